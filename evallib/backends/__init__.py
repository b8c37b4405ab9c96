"""Who answers: the backends, their tool loop and its tools."""

from evallib.backends.base import Backend
from evallib.backends.claude import Claude
from evallib.backends.claude_code import ClaudeCode
from evallib.backends.local import Local

__all__ = ["BACKENDS", "Backend"]

BACKENDS: dict[str, type[Backend]] = {one.name: one for one in (Local, Claude, ClaudeCode)}
