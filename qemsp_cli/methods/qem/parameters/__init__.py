"""The parameters of the tuned presets, and their adaptation to the size and contrast of an image."""
