"""Runs notebooks through papermill, and gives each its `run`."""
