"""Runs notebooks through papermill, and gives each the `run` object that its cells call."""
