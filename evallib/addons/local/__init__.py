"""Runs an open-weights model in this process, with all that only such a small model needs."""
