"""Finds add-ons, such as extra backends, by kind and name, and imports each on first use.

A module offers add-ons in a table `ADDONS`, of the form `{kind: {name: "package.module:object"}}`.
Ours is in `evallib/addons/__init__.py`. The variable EVALLIB_ADDONS names a user's own modules.
"""

import os
import sys
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from evallib.errors import InputError

OURS = "evallib.addons"


def load(place: str) -> Any:
    """Import the object at `package.module:name`. The module may lie in the current folder."""
    if place.startswith("evallib."):
        return resolve_name(place)
    if (home := os.environ.get("EVALLIB_HOME", os.getcwd())) not in sys.path:
        sys.path.append(home)
    try:
        return resolve_name(place)
    except Exception as fault:  # a user's module can fail in any way
        raise InputError(
            f"{place} cannot be loaded ({type(fault).__name__}: {fault}). "
            "Its module must be installed, or lie in the current folder."
        ) from None


def places(kind: str) -> dict[str, str]:
    """Map each add-on of this kind to its `package.module:name`, without importing it."""
    modules = [OURS] if find_spec(OURS) else []
    modules += os.environ.get("EVALLIB_ADDONS", "").replace(",", " ").split()
    found: dict[str, str] = {}
    for module in modules:
        found |= load(f"{module}:ADDONS").get(kind, {})
    return found


def load_all(kind: str) -> dict[str, Any]:
    return {name: load(place) for name, place in places(kind).items()}


def require(kind: str, name: str, *, needed_by: str) -> Any:
    """Import one add-on, or raise InputError if no table has it."""
    if not (place := places(kind).get(name)):
        raise InputError(
            f"{needed_by} needs an add-on that is not installed (the {kind} {name!r}). "
            "Reinstall evallib, or name a module that offers it in EVALLIB_ADDONS."
        )
    return load(place)
