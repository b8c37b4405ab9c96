"""Speeds up imports, so that the command line and the notebooks' kernel start sooner."""

import gc
import sys
from collections.abc import Iterable
from importlib import import_module


def skip_unused() -> None:
    """Stop jsonschema from loading an optional grammar, which takes two seconds and is unused."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def preload(modules: Iterable[str]) -> None:
    """Import modules, and keep the garbage collector from ever scanning their objects."""
    skip_unused()
    if missing := [name for name in modules if name not in sys.modules]:
        gc.disable()
        try:
            for name in missing:
                import_module(name)
            gc.freeze()
        finally:
            gc.enable()
