"""evallib measures and improves Agent Skills. The notebooks show how its parts fit together."""

from typing import TYPE_CHECKING, Any

from evallib.errors import Incomplete, InputError

if TYPE_CHECKING:
    from evallib.notebook import finish, start

__version__ = "0.1.0"
__all__ = ["Incomplete", "InputError", "finish", "start"]


def __getattr__(name: str) -> Any:
    """Import late, so that `evallib check` starts at once."""
    if name in ("start", "finish"):
        from evallib import notebook

        return getattr(notebook, name)
    raise AttributeError(name)
