"""Reads suites that were written for other tools. Each tool's format has a module.

To add one, write a module that yields `ToolTest`s, and list it in `FORMATS` in reader.py.
"""
