"""The summary, tables and plots of `qemsp evaluate`."""
