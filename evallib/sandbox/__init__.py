"""Where commands run: a clean folder, a shell within walls, and the skill's packages."""
