"""What most authors never meet. The core imports none of it, and finds it through this table."""

ADDONS: dict[str, dict[str, str]] = {}
