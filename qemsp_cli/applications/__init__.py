"""Algorithms that consume superpixels: clustering, saliency, region graphs, pooling and polygons."""

PROPERTY_GROUPS = ("color", "texture", "shape")  # here, so that the command line needs no NumPy for them
