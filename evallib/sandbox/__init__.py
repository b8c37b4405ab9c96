"""Where an agent's commands run: a clean folder, a sandboxed shell, and the skill's packages."""
