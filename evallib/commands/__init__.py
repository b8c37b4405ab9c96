"""What each command does, from its settings to an outcome."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Outcome(NamedTuple):
    document: Any  # printed with --json
    text: str  # printed without
    status: int = 0
    interrupted: bool = False
    then: Callable[[list[str]], int] | None = None  # runs after that, with the flags left over


def dry(plan: dict[str, Any]) -> Outcome:
    return Outcome({"dry_run": True, **plan}, "Dry run: nothing was spent or saved.")
