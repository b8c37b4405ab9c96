"""Script checks. Each is a function from an assertion and a text or product to an outcome."""

import csv
import io
import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

from evallib.grade.product import SEARCH_SECONDS, Product
from evallib.store.records import Verdict
from evallib.suite.assertions import Assertion, Matcher, compiled
from evallib.suite.text import clip, fold, word_count

Outcome = tuple[bool | None, str]  # passed or not or ungraded, and the evidence
HEADING = re.compile(r"(#{1,6})\s+(.+)|\*\*([^*]+)\*\*[:：]?(.*)|([^\s:：][^:：]{0,40})[:：](.*)")
ABSENCES = ("not_regex", "not_contains")
UNREADABLE: Outcome = (None, "it has no text to read.")


def run_check(assertion: Assertion, product: Product) -> Verdict:
    try:
        if assertion.type in ON_PRODUCT:
            passed, evidence = ON_PRODUCT[assertion.type](assertion, product)
        else:
            passed, evidence = _on_text(assertion, product)
    except TimeoutError:
        passed, evidence = None, f"The pattern took over {SEARCH_SECONDS} s. Simplify it."
    return Verdict(text=assertion.text, passed=passed, evidence=evidence, by="script")


def _on_text(assertion: Assertion, product: Product) -> Outcome:
    """Check the reply, the trace or the named files. An absence must hold in every file."""
    check = ON_TEXT[assertion.type]
    if assertion.on_trace:
        if product.events is None:
            return None, "There is no trace to search."
        lines = (event.model_dump_json(exclude_defaults=True) for event in product.events)
        return check(assertion, "\n".join([*lines, *product.files]))
    if not assertion.file:
        passed, evidence = check(assertion, product.reply)
        return passed, f"The reply: {evidence}"
    if not (names := product.named(assertion.file)):
        return (
            False,
            f"No output file {assertion.file}. Found: {clip(', '.join(product.files)) or 'none'}.",
        )
    outcomes = dict.fromkeys(names, UNREADABLE)
    outcomes |= {n: check(assertion, product.texts[n]) for n in names if n in product.texts}
    decisive = assertion.type not in ABSENCES
    name = next((name for name in names if outcomes[name][0] is decisive), names[0])
    passed, evidence = outcomes[name]
    return passed, f"{name}: {evidence}"


def _within(
    count: float, low: float | None, high: float | None, exactly: float | None = None
) -> bool:
    return (
        (low is None or count >= low)
        and (high is None or count <= high)
        and exactly in (None, count)
    )


def _search(assertion: Assertion, text: str) -> Outcome:
    literal = "contains" in assertion.type
    hits = {}
    for value in assertion.values:
        pattern = compiled(re.escape(value) if literal else value, assertion.flags)
        hits[value] = [match[0] for match in pattern.finditer(text, timeout=SEARCH_SECONDS)]
    found = [f"found {clip(matches[0])!r}" for matches in hits.values() if matches]
    absent = [f"no {clip(value)!r}" for value, matches in hits.items() if not matches]
    bounds = (assertion.min, assertion.max, assertion.exactly)
    if assertion.type in ABSENCES:
        return not found, "; ".join(found or absent)
    if assertion.type == "contains_any":
        return bool(found), "; ".join(found or absent)
    if any(bound is not None for bound in bounds):
        counts = [len(matches) for matches in hits.values()]
        return all(_within(count, *bounds) for count in counts), f"{sum(counts)} matches"
    return not absent, "; ".join(absent or found)


def sections(text: str) -> dict[str, bool]:
    """Each heading, and whether anything but headings stands under it."""
    filled: dict[str, bool] = {}
    open_headings: list[tuple[int, str]] = []
    for line in filter(None, (line.strip() for line in text.split("\n"))):
        match = HEADING.fullmatch(line)
        content = (match[4] or match[6] or "") if match else line.strip("-=*_ ")
        if match:
            level, title = len(match[1] or "#" * 7), fold(match[2] or match[3] or match[5])
            open_headings = [one for one in open_headings if one[0] < level] + [(level, title)]
            filled.setdefault(title, False)
        if content.strip():
            filled |= {title: True for _, title in open_headings}
    return filled


def _sections(assertion: Assertion, text: str) -> Outcome:
    found, faults = sections(text), []
    for wanted in assertion.values:
        name = re.escape(fold(wanted).strip("#*: "))
        states = [
            full for title, full in found.items() if re.search(rf"(?<![a-z]){name}(?![a-z])", title)
        ]
        if not any(states):
            faults.append(f"{wanted!r} is {'empty' if states else 'missing'}")
    return not faults, "; ".join(faults) or f"has {', '.join(assertion.values)}"


def _length(assertion: Assertion, text: str) -> Outcome:
    words, characters = word_count(text), len(text.strip())
    fits = _within(words, assertion.min, assertion.max, assertion.exactly)
    fits &= _within(characters, assertion.min_chars, assertion.max_chars)
    return fits, f"{words} words, {characters} characters"


def _json(assertion: Assertion, text: str) -> Outcome:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    fenced = None if assertion.file else re.fullmatch(r"```\w*\n(.*)```", text.strip(), re.DOTALL)
    try:
        data = json.loads(fenced[1] if fenced else text, parse_constant=refuse)
    except (ValueError, RecursionError) as fault:
        return False, f"not valid JSON ({clip(str(fault))})"
    return (
        (True, "valid JSON") if assertion.shape is None else _against_schema(data, assertion.shape)
    )


def _against_schema(data: Any, shape: dict[str, Any]) -> Outcome:
    import jsonschema
    import referencing.exceptions

    # An empty registry keeps a remote $ref from being fetched.
    validator = jsonschema.validators.validator_for(shape)(shape, registry=referencing.Registry())
    try:
        fault = jsonschema.exceptions.best_match(validator.iter_errors(data))
    except (referencing.exceptions.Unresolvable, RecursionError):
        return None, "the schema has a $ref that is remote or endless. Write it out."
    return (
        (False, f"at {fault.json_path}, {clip(fault.message)}")
        if fault
        else (True, "fits the schema")
    )


def _csv(assertion: Assertion, text: str) -> Outcome:
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    try:
        table = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
        header, *rows = [row for row in table if any(cell.strip() for cell in row)]
    except (csv.Error, ValueError):
        return False, "not a CSV table"
    wanted = assertion.columns
    if isinstance(wanted, list):
        has_columns = {fold(name) for name in wanted} <= {fold(name) for name in header}
    else:
        has_columns = wanted in (None, len(header))
    ragged = sum(len(row) != len(header) for row in rows)
    fits = (
        has_columns
        and not ragged
        and _within(len(rows), assertion.min, assertion.max, assertion.exactly)
    )
    note = f"; {ragged} ragged" if ragged else ""
    return fits, f"{len(rows)} rows of {clip(', '.join(header))}{note}"


def _file_exists(assertion: Assertion, product: Product) -> Outcome:
    sizes = {name: len(product.files[name]) for name in product.named(assertion.file or "")}
    fits = any(_within(size, assertion.min, assertion.max) for size in sizes.values())
    found = "; ".join(f"{name} has {size:,} bytes" for name, size in sizes.items())
    return fits if assertion.exists else not sizes, found or f"No output file {assertion.file}."


def _time_limit(assertion: Assertion, product: Product) -> Outcome:
    if product.seconds is None:
        return None, "No time was recorded."
    return _within(product.seconds, None, assertion.max), f"Took {product.seconds:.1f} s."


def _unobservable(product: Product, *tools: str | None) -> str | None:
    if product.events is None:
        return "There is no trace to look in."
    absent = [str(tool) for tool in tools if Matcher(tool=tool).tools.isdisjoint(product.tools)]
    return f"This run offered no {absent[0]} tool." if absent else None


def _tool_used(assertion: Assertion, product: Product) -> Outcome:
    if reason := _unobservable(product, assertion.tool):
        return None, reason
    calls = product.calls(Matcher(tool=assertion.tool, pattern=next(iter(assertion.values), None)))
    least = (
        1
        if assertion.min is None and 0 not in (assertion.max, assertion.exactly)
        else assertion.min
    )
    where = f": {', '.join(f'event {at + 1}' for at in calls[:5])}" if calls else ""
    fits = _within(len(calls), least, assertion.max, assertion.exactly)
    return fits, f"{len(calls)} matching {assertion.tool} calls{where}."


def _tool_order(assertion: Assertion, product: Product) -> Outcome:
    first, second = assertion.before or Matcher(), assertion.after or Matcher()
    if reason := _unobservable(product, first.tool, second.tool):
        return None, reason
    before, after = product.calls(first), product.calls(second)
    if not before or not after:
        return False, f"No matching {(second if before else first).tool} call."
    where = f"{first.tool} at event {before[0] + 1}, {second.tool} at {after[0] + 1}."
    return before[0] < after[0], where


ON_TEXT: dict[str, Callable[[Assertion, str], Outcome]] = {
    **dict.fromkeys(("regex", "not_regex", "contains", "contains_any", "not_contains"), _search),
    "sections": _sections,
    "length": _length,
    "json": _json,
    "json_schema": _json,
    "csv": _csv,
}
ON_PRODUCT: dict[str, Callable[[Assertion, Product], Outcome]] = {
    "file_exists": _file_exists,
    "time_limit": _time_limit,
    "tool_used": _tool_used,
    "tool_order": _tool_order,
    "manual": lambda assertion, product: (None, "Awaits a person's score."),
    "unsupported": lambda assertion, product: (None, "This type of check cannot be run."),
}
