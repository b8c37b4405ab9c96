"""Shows a cell's value by its number format, as Excel does in English.

A format with conditions, a fraction, or digits in several groups leaves the value as it is stored.
"""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache
from typing import Any

LONGEST = 255  # as in Excel
PIECE = re.compile(
    r'"[^"]*"|[\\_*].|\[[^]]*\]|AM/PM|General|y+|m+|d+|h+|s+|[#0?][#0?,.]*(?:E[+-]0+)?|.', re.I
)
DIGITS = re.compile(r"([#0?,]*?)(?:\.(0*)([#?]*))?(,*)(E[+-]0+)?", re.I)
CONDITION = re.compile(r"\[[<>=]")
NAMES = {"mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "yy": "%y", "yyyy": "%Y"}
SECONDS_IN = {"h": 3600, "m": 60, "s": 1}
DAY_ZERO = datetime(1899, 12, 30)
SHORT_DATE = "mm-dd-yy"  # openpyxl's name for a format that Excel takes from the reader's country


@lru_cache(10_000, typed=True)
def displayed(stored: str, value: Any, number_format: str | None) -> str:
    """Give what the cell shows. `stored` is its value as text, for when no format applies."""
    form = (number_format or "")[:LONGEST]
    if form in ("", "General", SHORT_DATE) or CONDITION.search(form):
        return stored
    with suppress(ArithmeticError):  # a value past all bounds
        if type(value) in (int, float):
            return _number(Decimal(stored), _sections(form)) or stored
        if isinstance(value, date | time | timedelta):
            return _moment(value, _sections(form)[0]) or stored
    return stored


@lru_cache(256)
def _sections(form: str) -> list[list[str]]:
    """Split a format into the pieces for a positive number, a negative one, and zero."""
    sections: list[list[str]] = [[]]
    for piece in PIECE.findall(form):
        if piece == ";":
            sections.append([])
        else:
            sections[-1].append(piece)
    return sections


def _literal(piece: str) -> str:
    """Give the text of a piece that stands for no value. Padding and colours have none."""
    if piece.startswith("[$"):
        return piece[2:-1].partition("-")[0]
    if piece[0] in "_*[":
        return ""
    return piece[1:] if piece[0] == "\\" else piece.strip('"')


def _number(value: Decimal, sections: list[list[str]]) -> str | None:
    sign, pieces = "-" if value < 0 else "", sections[0]
    if value < 0 and len(sections) > 1:
        sign, pieces = "", sections[1]
    elif not value and len(sections) > 2:
        pieces = sections[2]
    patterns = [piece for piece in pieces if piece[0] in "#0?"]
    is_stored = any(piece.lower() in ("general", "@") for piece in pieces)
    if is_stored or len(patterns) > 1 or not all(map(DIGITS.fullmatch, patterns)):
        return None
    size = abs(value) * 100 ** pieces.count("%")
    shown = (_digits(size, piece) if piece in patterns else _literal(piece) for piece in pieces)
    return sign + "".join(shown).strip()


def _digits(size: Decimal, pattern: str) -> str:
    found = DIGITS.fullmatch(pattern)
    assert found
    whole, zeros, optional, thousands, exponent = found.groups("")
    places = len(zeros + optional)
    if exponent:
        return f"{float(size):.{places}E}"
    with localcontext(rounding=ROUND_HALF_UP):
        rounded = f"{size / 1000 ** len(thousands):{',' if ',' in whole else ''}.{places}f}"
    before, _, after = rounded.partition(".")
    after = after.rstrip("0").ljust(len(zeros), "0")
    return before.lstrip("0").zfill(whole.count("0")) + (after and f".{after}")


def _moment(value: date | time | timedelta, pieces: list[str]) -> str:
    if isinstance(value, timedelta):
        moment = DAY_ZERO + abs(value)
    elif isinstance(value, time):
        moment = datetime.combine(DAY_ZERO, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    codes = [piece.lower() for piece in pieces]
    hour = (moment.hour % 12 or 12) if "am/pm" in codes else moment.hour
    units = [code.strip("[")[0] for code in codes if re.match(r"\[?[ymdhs]", code)]
    shown, position = [], 0
    for piece, code in zip(pieces, codes, strict=True):
        is_minute = units[position - 1 : position] == ["h"] or units[position + 1 :][:1] == ["s"]
        position += bool(re.match(r"\[?[ymdhs]", code))
        parts = {"d": moment.day, "h": hour, "s": moment.second, "y": moment.year}
        parts["m"] = moment.minute if is_minute else moment.month
        if code in NAMES:
            shown.append(moment.strftime(NAMES[code]))
        elif code == "am/pm":
            shown.append("AM" if moment.hour < 12 else "PM")
        elif re.fullmatch(r"\[(h+|m+|s+)\]", code):
            shown.append(str(int((moment - DAY_ZERO).total_seconds() // SECONDS_IN[code[1]])))
        elif code[0] in parts:
            shown.append(str(parts[code[0]]).zfill(min(len(code), 2)))
        elif code[0] == "0":
            shown.append(f"{moment.microsecond:06}"[: len(code)])
        else:
            shown.append(_literal(piece))
    return ("-" if isinstance(value, timedelta) and value.days < 0 else "") + "".join(shown).strip()
