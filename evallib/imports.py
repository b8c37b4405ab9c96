"""Makes our own processes start sooner."""

import gc
import sys
from collections.abc import Iterable
from importlib import import_module


def skip_unused() -> None:
    """jsonschema spends two seconds on an optional grammar, for a format that nothing checks."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def preload(modules: Iterable[str]) -> None:
    """Import them, sparing the garbage collector from ever going through what they make."""
    skip_unused()
    if missing := [name for name in modules if name not in sys.modules]:
        gc.disable()
        try:
            for name in missing:
                import_module(name)
            gc.freeze()
        finally:
            gc.enable()
