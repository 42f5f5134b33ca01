"""Images, intensity scaling, label maps, region statistics and SIMD primitives, shared by all methods."""
