"""An open model in this process, and everything that only such a small model needs."""
