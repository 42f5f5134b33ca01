"""Region merging for the tuned presets."""
