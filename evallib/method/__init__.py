"""What a notebook stands on: its `run`, the figures that it records, and its own cells as code."""
