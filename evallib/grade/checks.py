"""Script checks. Each is a function from an assertion and a text or product to an outcome."""

import re
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from evallib.grade.product import Product
from evallib.grade.text_checks import ON_TEXT, Outcome, within
from evallib.rendering.text import UNCALCULATED, Text, text_of
from evallib.store.records import Verdict
from evallib.suite.assertions import ABSENCES, SEARCH_SECONDS, Assertion, Matcher
from evallib.suite.text import clip

LARGE = 1_000_000  # bytes; such files are read one at a time, so that memory stays low
_one_large_file = threading.Lock()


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
        text = "\n".join([*lines, *product.files])
        return check(assertion, Text(text, text))
    if not assertion.file:
        passed, evidence = check(assertion, Text(product.reply, product.reply))
        return passed, f"The reply: {evidence}"
    decisive, outcomes = assertion.type not in ABSENCES, []
    with product.named(assertion.file) as files:
        for name, file in files.items():
            passed, evidence = _on_file(assertion, file)
            outcomes.append((passed, f"{name}: {evidence}"))
            if passed is decisive:
                return outcomes[-1]
    graded = (outcome for outcome in outcomes if outcome[0] is not None)
    return next(graded, outcomes[0] if outcomes else _no_file(assertion.file, product))


def _on_file(assertion: Assertion, file: Path) -> Outcome:
    with _one_large_file if file.stat().st_size > LARGE else nullcontext():
        if not (text := text_of(file)):
            return None, "it has no text to read."
        passed, evidence = ON_TEXT[assertion.type](assertion, text)
    found_nothing = passed is (assertion.type in ABSENCES)
    seeks_figure = re.search(r"\d|\\d", " ".join(assertion.values))
    if found_nothing and text.doubt and (text.doubt != UNCALCULATED or seeks_figure):
        return None, f"{evidence}, but {text.doubt}."
    return passed, evidence


def _no_file(pattern: str, product: Product) -> Outcome:
    if product.was_not_kept(pattern):
        return None, f"{pattern} was made, but not kept: it held a secret, or was past the limits."
    return False, f"No output file {pattern}. Found: {clip(', '.join(product.shown)) or 'none'}."


def _file_exists(assertion: Assertion, product: Product) -> Outcome:
    with product.named(assertion.file or "") as files:
        sizes = {name: file.stat().st_size for name, file in files.items()}
    if not sizes:
        passed, evidence = _no_file(assertion.file or "", product)
        return None if passed is None else not assertion.exists, evidence
    fits = any(within(size, assertion.min, assertion.max) for size in sizes.values())
    found = "; ".join(f"{name} has {size:,} bytes" for name, size in sizes.items())
    return fits and assertion.exists, clip(found, 400)


def _time_limit(assertion: Assertion, product: Product) -> Outcome:
    if product.seconds is None:
        return None, "No time was recorded."
    return within(product.seconds, None, assertion.max), f"Took {product.seconds:.1f} s."


def _unobservable(product: Product, *tools: str | None) -> str | None:
    if product.events is None:
        return "There is no trace to look in."
    absent = [str(tool) for tool in tools if Matcher(tool=tool).tools.isdisjoint(product.tools)]
    return f"This run offered no {absent[0]} tool." if absent else None


def _tool_used(assertion: Assertion, product: Product) -> Outcome:
    if reason := _unobservable(product, assertion.tool):
        return None, reason
    calls = product.calls(Matcher(tool=assertion.tool, pattern=next(iter(assertion.values), None)))
    where = f": {', '.join(f'event {at + 1}' for at in calls[:5])}" if calls else ""
    fits = within(len(calls), assertion.least, assertion.max, assertion.exactly)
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


def _all(assertion: Assertion, product: Product) -> Outcome:
    verdicts = [run_check(part, product) for part in assertion.parts]
    failed = [verdict for verdict in verdicts if verdict.passed is False]
    if not failed and (unknown := [verdict for verdict in verdicts if verdict.passed is None]):
        return None, unknown[0].evidence
    evidence = " ".join(verdict.evidence for verdict in failed or verdicts)
    return bool(failed) == assertion.negated, clip(evidence, 600)


ON_PRODUCT: dict[str, Callable[[Assertion, Product], Outcome]] = {
    "all": _all,
    "file_exists": _file_exists,
    "time_limit": _time_limit,
    "tool_used": _tool_used,
    "tool_order": _tool_order,
    "manual": lambda assertion, product: (None, "Awaits a person's score."),
    "unsupported": lambda assertion, product: (None, "This type of check cannot be run."),
}
