"""Saves edits into the author's own files, in the dialect that each file has."""
