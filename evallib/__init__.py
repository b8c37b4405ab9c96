"""evallib measures and improves Agent Skills. The notebooks are its method."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evallib.errors import Incomplete, InputError

if TYPE_CHECKING:
    from evallib.runner.publish import publish
    from evallib.runner.start import finish, start
    from evallib.store.frames import load

__version__ = "0.3.0"
__all__ = ["Incomplete", "InputError", "finish", "load", "publish", "start"]
_HOMES = {
    "start": "runner.start",
    "finish": "runner.start",
    "load": "store.frames",
    "publish": "runner.publish",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `evallib check` starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'evallib' has no attribute {name!r}")
    return getattr(import_module(f"evallib.{_HOMES[name]}"), name)
