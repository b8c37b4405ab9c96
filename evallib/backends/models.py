"""Whether two names mean one model, however an alias, a date or a gateway spells it."""

import re
from collections.abc import Iterable
from functools import cache

from evallib.backends.prices import listed_price

LINE = re.compile(r"(claude|gpt|gemini)[-_ ]?(.*)")
VERSION = re.compile(r"(?<![a-z\d])\d{1,2}(?:[._-]\d(?![\dbkm]))?o?(?![\dbkm])")
SIZE = re.compile(r"\b(?:haiku|sonnet|opus|fable|nano|mini|pro|flash|lite)\b")
DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d-\d\d\b|:\d+$")


@cache
def _identity(name: str) -> tuple[str, ...] | None:
    """Its line, version and size. None for an alias or a private name, which could be any model."""
    plain = DATE.sub("", name.lower().replace("mythos", "fable"))
    if not (line := LINE.search(plain.rpartition("/")[2])):
        return ("another maker's",) if re.search(r"\d", name) and listed_price(name) else None
    if not (version := VERSION.search(line[2])):
        return None
    return line[1], re.sub(r"[._-]0?", "", version[0]), *sorted(SIZE.findall(line[2]))


def other_model(names: Iterable[str]) -> str | None:
    """The first that is surely another model than one before it."""
    if len(distinct := list(dict.fromkeys(filter(None, names)))) < 2:
        return None
    known = [name for name in distinct if _identity(name)]
    return next((name for name in known if _identity(name) != _identity(known[0])), None)


def change_of_model(asked: str, *answered: str) -> str | None:
    """Why nothing was measured, if another model gave a reply."""
    if not (other := other_model([asked, *answered])):
        return None
    cure = "If that happens again, name the model that answers with --model or --judge-model"
    return f"{other:.80} answered in place of {asked}. {cure}"
