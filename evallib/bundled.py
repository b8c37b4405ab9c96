"""The notebooks and examples: inside the package once installed, beside it in a clone."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent
NOTEBOOKS, DATASETS = _HOME / "notebooks", _HOME / "datasets"
DEMO_SKILL = DATASETS / "support-ticket"
