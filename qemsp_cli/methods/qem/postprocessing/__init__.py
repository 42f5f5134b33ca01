"""Post-processing that enforces connectivity and the minimum region size."""
