"""Superpixels by quadratic error minimization (Dong et al. 2019). See docs/algorithm.md."""
