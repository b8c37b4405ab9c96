"""The record types, and records on disk."""
