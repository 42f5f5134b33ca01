"""The `paper` preset: Algorithms 1 to 3 of Dong et al. as published."""
