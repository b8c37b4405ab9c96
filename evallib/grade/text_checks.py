"""Checks on one text: searches, sections, length, JSON and CSV."""

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import regex

from evallib.rendering import Text
from evallib.suite.assertions import ABSENCES, SEARCH_SECONDS, Assertion, compiled
from evallib.suite.text import SPACELESS, UNCOUNTED, clip, fold, word_count

Outcome = tuple[bool | None, str]  # passed or not or ungraded, and the evidence
LABEL = re.compile(r"\*\*([^*]+)\*\*[:：]?(.*)|([^\s:：][^:：]{0,40})[:：](.*)")
LETTER = rf"(?:(?!{SPACELESS})[\p{{L}}\p{{M}}])"
MAX_PARSED = 10_000_000  # characters of JSON or Markdown, which take far more room once parsed
MAX_DEPTH = 50
TOO_LONG: Outcome = (False, f"it is over {MAX_PARSED:,} characters, which only a script can check")


def within(
    count: float, low: float | None, high: float | None, exactly: float | None = None
) -> bool:
    return (
        (low is None or count >= low)
        and (high is None or count <= high)
        and exactly in (None, count)
    )


def _as_it_reads(text: str) -> str:
    """An accent may be stored with its letter or after it, and a space may be unbreakable."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\u202f", " ")


def _search(assertion: Assertion, text: Text) -> Outcome:
    """In a web page it looks at the source, and then at the words that a reader sees."""
    forms = [_as_it_reads(form) for form in (text.source, text.plain) if form is not None]
    bounds = (assertion.min, assertion.max, assertion.exactly)
    is_counted = any(bound is not None for bound in bounds)
    seconds = SEARCH_SECONDS * (1 + len(forms[0]) / 1e6)
    found, absent, counts = [], [], []
    for value in assertion.values:
        wanted = _as_it_reads(value)
        literal = "contains" in assertion.type
        pattern = compiled(re.escape(wanted) if literal else wanted, assertion.flags)
        first = next(filter(None, (pattern.search(one, timeout=seconds) for one in forms)), None)
        if not first:
            absent.append(f"no {clip(value)!r}")
        else:
            found.append(f"found {clip(first[0][:200])!r}")
        if is_counted:
            counts.append(
                sum(1 for _ in pattern.finditer(first.string, timeout=seconds)) if first else 0
            )
    if assertion.type in ABSENCES:
        return not found, "; ".join(found or absent)
    if assertion.type == "contains_any":
        return bool(found), "; ".join(found or absent)
    if is_counted:
        return all(within(count, *bounds) for count in counts), f"{sum(counts)} matches"
    return not absent, "; ".join(absent or found)


def _blocks(text: str) -> Iterator[tuple[int, str, str]]:
    """A heading's level and title, or 0 and nothing; and the content that stands there."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type != "inline":
            yield 0, "", token.content  # code
        elif before and before.type == "heading_open" and before.markup.startswith("#"):
            yield int(before.tag[1]), token.content, ""
        else:
            *lines, last = (line.strip() for line in token.content.split("\n"))
            yield from map(_labelled, lines)
            is_underlined = before and before.type == "heading_open" and not LABEL.fullmatch(last)
            yield (int(before.tag[1]), last, "") if before and is_underlined else _labelled(last)


def _labelled(line: str) -> tuple[int, str, str]:
    if label := LABEL.fullmatch(line):
        return 7, label[1] or label[3], label[2] or label[4] or ""
    return 0, "", line


def sections(text: str) -> dict[str, bool]:
    """Each heading, and whether anything but headings stands under it."""
    filled: dict[str, bool] = {}
    open_headings: list[tuple[int, str]] = []
    for level, title, content in _blocks(text):
        if level:
            open_headings = [one for one in open_headings if one[0] < level]
            open_headings.append((level, fold(title)))
            filled.setdefault(fold(title), False)
        if content.strip("-=*_ \n"):
            filled |= {title: True for _, title in open_headings}
    return filled


def _sections(assertion: Assertion, text: Text) -> Outcome:
    if len(text.marked) > MAX_PARSED:
        return TOO_LONG
    found, faults = sections(text.marked), []
    for wanted in assertion.values:
        name = regex.escape(fold(wanted).strip("#*: "))
        whole = regex.compile(
            rf"(?:(?<!{LETTER})|(?!{LETTER})){name}(?:(?!{LETTER})|(?<!{LETTER}))"
        )
        states = [full for title, full in found.items() if whole.search(title)]
        if not any(states):
            faults.append(f"{wanted!r} is {'empty' if states else 'missing'}")
    return not faults, "; ".join(faults) or f"has {', '.join(assertion.values)}"


def _lines(text: str) -> Iterator[str]:
    """One at a time, since a file may have millions."""
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _length(assertion: Assertion, text: Text) -> Outcome:
    plain = _as_it_reads(text.plain)
    words, characters = word_count(plain), len(plain.strip())
    evidence = f"{words} words, {characters} characters"
    if not within(characters, assertion.min_chars, assertion.max_chars):
        return False, evidence
    least, most = assertion.min or assertion.exactly, assertion.max or assertion.exactly
    # Where no spaces part the words, they are no fewer than counted, nor more than the characters.
    could_fit = within(characters, least, None) and within(words, None, most)
    if (least or most) and could_fit and regex.search(rf"[{UNCOUNTED}]{{20}}", plain):
        return None, "its script has no spaces to count words by. Use min_chars or max_chars."
    return within(words, assertion.min, assertion.max, assertion.exactly), evidence


def _unfenced(assertion: Assertion, text: str) -> str:
    """A reply may put its data in a code block."""
    fenced = None if assertion.file else re.fullmatch(r"```\w*\n(.*)```", text.strip(), re.DOTALL)
    return fenced[1] if fenced else text


def _json(assertion: Assertion, text: Text) -> Outcome:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    if len(plain := text.plain) > MAX_PARSED:
        return TOO_LONG
    try:
        data = json.loads(_unfenced(assertion, plain), parse_constant=refuse)
    except (ValueError, RecursionError) as fault:
        return False, f"not valid JSON ({clip(str(fault))})"
    if assertion.shape is None:
        return True, "valid JSON"
    return _against_schema(data, assertion.shape)


def _against_schema(data: Any, shape: dict[str, Any]) -> Outcome:
    import jsonschema
    import referencing.exceptions

    # An empty registry keeps a remote $ref from being fetched.
    validator = jsonschema.validators.validator_for(shape)(
        shape, registry=referencing.Registry(), format_checker=jsonschema.FormatChecker()
    )
    try:
        fault = jsonschema.exceptions.best_match(validator.iter_errors(data))
    except referencing.exceptions.Unresolvable:
        return None, "the schema has a $ref that is remote. Write it out."
    except RecursionError:
        if _depth(data) > MAX_DEPTH:
            return False, f"it is nested over {MAX_DEPTH} levels deep"
        return None, "the schema has a $ref that is endless. Write it out."
    if fault:
        return False, f"at {fault.json_path}, {clip(fault.message)}"
    return True, "fits the schema"


def _depth(data: Any) -> int:
    depth, level = 0, [data]
    while level := [one for one in level if isinstance(one, dict | list)]:
        depth += 1
        level = [
            inner for one in level for inner in (one.values() if isinstance(one, dict) else one)
        ]
    return depth


def _csv(assertion: Assertion, text: Text) -> Outcome:
    plain = _unfenced(assertion, text.plain)
    separator = max(",;\t", key=next(filter(str.strip, _lines(plain)), "").count)
    table = csv.reader(_lines(plain), delimiter=separator, strict=True)
    filled = (row for row in table if any(cell.strip() for cell in row))
    rows = ragged = 0
    try:
        header = next(filled)
        for row in filled:
            rows += 1
            ragged += len(row) != len(header)
    except (csv.Error, StopIteration):
        return False, "not a CSV table"
    wanted = assertion.columns
    if wanted is None and len(header) == 1 and not rows:  # which any sentence would be
        return False, "not a CSV table"
    if isinstance(wanted, list):
        has_columns = {fold(name) for name in wanted} <= {fold(name) for name in header}
    else:
        has_columns = wanted in (None, len(header))
    has_rows = within(rows, assertion.min, assertion.max, assertion.exactly)
    note = f"; {ragged} ragged" if ragged else ""
    return (
        has_columns and has_rows and not ragged,
        f"{rows} rows of {clip(', '.join(header))}{note}",
    )


ON_TEXT: dict[str, Callable[[Assertion, Text], Outcome]] = {
    **dict.fromkeys(("regex", "not_regex", "contains", "contains_any", "not_contains"), _search),
    "sections": _sections,
    "length": _length,
    "json": _json,
    "json_schema": _json,
    "csv": _csv,
}
