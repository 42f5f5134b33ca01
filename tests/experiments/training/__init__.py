"""Training of the `learned` preset's network. docs/learned.md describes the procedure and its rationale."""
