"""The public functions, which validate their arguments and operate on arrays."""
