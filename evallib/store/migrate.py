"""Brings what format 1 stored up to format 2, in memory, as each file is read.

No other module knows that there was a format 1. Nothing here writes, and no key changes.
To migrate another kind of file, write a function that changes its JSON in place, and add it to
`STEPS` under the name of the class that reads the file.
"""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def _summary(summary: Json) -> None:
    """summary.json, catalogue.json, baseline.json and the rows of history.sqlite."""


STEPS: dict[str, Callable[[Json], None]] = {
    "Summary": _summary,
}


def from_format_1(data: Json, model: type) -> Json:
    """Returns the JSON of a file of format 1 as format 2 would have stored it for this class."""
    for kind in model.__mro__:
        if step := STEPS.get(kind.__name__):
            step(data)
    return data
