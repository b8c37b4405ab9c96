"""Real clients that are found on the PATH: one backend, and a small profile for each host."""
