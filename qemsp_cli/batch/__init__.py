"""Batch processing: file discovery and pairing, jobs, and their execution."""
