"""The backends that answer evallib's calls, and how one is found by its name."""

import inspect
import os
import re

from evallib import registry
from evallib.backends.base import Backend
from evallib.errors import InputError
from evallib.store.records import Event, Probe, Reply, Traits, Usage

__all__ = ["Backend", "Event", "Probe", "Reply", "Traits", "Usage"]

CORE_BACKENDS = {
    "anthropic": "evallib.backends.claude:Claude",
    "claude-code": "evallib.backends.claude_code.backend:ClaudeCode",
}


def listed_backends() -> dict[str, str]:
    """Where each backend that has a short name is: the core's, then the add-ons'."""
    return CORE_BACKENDS | registry.places("backend")


def default_backend() -> str | None:
    """The backend that EVALLIB_BACKEND names. A key in the environment names none."""
    return os.environ.get("EVALLIB_BACKEND") or None


def examples_backend() -> str | None:
    """The free backend that the bundled examples fall back on, if an add-on has one."""
    return registry.places("for examples").get("backend")


def backend_named(name: str) -> type[Backend]:
    """Import the backend that has this short name, or the one at `package.module:name`."""
    listed = listed_backends()
    if name not in listed and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise InputError(
            f"There is no backend {name!r}. "
            f"Use {', '.join(listed)}, or package.module:name for one of your own."
        )
    found = registry.load(listed.get(name, name))
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise InputError(f"{name} is no backend. Make it a subclass of evallib.backends.Backend.")
    if inspect.isabstract(found):
        lacking = " and ".join(sorted(found.__abstractmethods__))
        raise InputError(f"The backend {name} is not finished. Give it {lacking}.")
    return found


def listed_backend(name: str | None) -> type[Backend]:
    """The backend with this short name, or else the base class with its default traits.

    This is safe for a name from a stored file, since it never imports a `package.module:name`.
    """
    return backend_named(name) if name and name in listed_backends() else Backend


def found_backends() -> dict[str, str]:
    """What this machine has for each backend that it seems ready for. No server is asked."""
    return {name: words for name in listed_backends() if (words := backend_named(name).found())}


def backends_at_hand() -> list[str]:
    """The flags for the backends that were found, and are no proxy for a stronger model."""
    flags = []
    for name in found_backends():
        if not (kind := backend_named(name)).traits.proxy:
            flags.append(f"--backend {name}" + ("" if kind.default_model else " --model NAME"))
    return flags
