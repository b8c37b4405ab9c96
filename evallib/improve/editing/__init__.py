"""Saves edits into the author's test files, keeping each file's format and key names."""
