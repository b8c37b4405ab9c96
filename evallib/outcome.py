"""What a command hands back."""

from typing import Any, NamedTuple


class Outcome(NamedTuple):
    document: Any  # printed with --json
    text: str  # printed without
    status: int = 0
