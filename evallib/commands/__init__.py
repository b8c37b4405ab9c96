"""The commands. Each is a function that takes settings and returns an `Outcome` to print."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Outcome(NamedTuple):
    document: Any  # printed with --json
    text: str  # printed without --json
    status: int = 0
    interrupted: bool = False
    then: Callable[[list[str]], int] | None = None  # called after printing, with unknown flags


def dry(plan: dict[str, Any]) -> Outcome:
    return Outcome({"dry_run": True, **plan}, "Dry run: nothing was spent or saved.")
