"""Who answers: the backends, their tool loop and its tools."""

from evallib.backends.base import Backend
from evallib.backends.claude import Claude
from evallib.backends.local import Local

__all__ = ["BACKENDS", "Backend"]

BACKENDS: dict[str, type[Backend]] = {"local": Local, "anthropic": Claude}
