"""Who answers: the backends, their tool loop and its tools."""

import inspect
import os
import re
import sys
from importlib import import_module

from evallib.backends.base import Backend
from evallib.backends.claude import Claude
from evallib.backends.claude_code import ClaudeCode
from evallib.backends.local.backend import Local
from evallib.errors import InputError
from evallib.store.records import Event, Probe, Reply, Traits, Usage

__all__ = ["Backend", "Event", "Probe", "Reply", "Traits", "Usage"]

BUILT_IN: dict[str, type[Backend]] = {
    "local": Local,
    "anthropic": Claude,
    "claude-code": ClaudeCode,
}


def backend_named(name: str) -> type[Backend]:
    """One of ours, or the class that `package.module:name` means."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise InputError(
            f"There is no backend {name!r}. "
            f"Use {', '.join(BUILT_IN)}, or package.module:name for one of your own."
        )
    module, _, attribute = name.partition(":")
    if (home := os.environ.get("EVALLIB_HOME", os.getcwd())) not in sys.path:
        sys.path.append(home)
    try:
        found = getattr(import_module(module), attribute)
    except Exception as fault:  # a user's module can fail in any way
        raise InputError(
            f"The backend {name} cannot be loaded ({type(fault).__name__}: {fault}). "
            "Its module must be installed, or lie in the current folder."
        ) from None
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise InputError(f"{name} is no backend. Make it a subclass of evallib.backends.Backend.")
    if inspect.isabstract(found):
        lacking = " and ".join(sorted(found.__abstractmethods__))
        raise InputError(f"The backend {name} is not finished. Give it {lacking}.")
    return found
