"""Rendering of overlays, comparison sheets and plots from arrays."""
