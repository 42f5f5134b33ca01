"""The output directory of a command: its records, its layout and incremental rebuilds."""
