"""The feature channels of an image, and their pyramid."""
