"""Programs whose text is run in the sandbox. They import nothing of evallib."""
