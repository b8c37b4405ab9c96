"""Suites written for other tools. Each format is one module, and is known by its content."""
