"""Script checks. Each is a function from an assertion and a text or product to an outcome."""

import re
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from evallib.grade import said
from evallib.grade.product import Product
from evallib.grade.text_checks import ON_TEXT, Outcome, within
from evallib.rendering.damage import has_wrong_opening, is_damaged, is_meant_as_text
from evallib.rendering.text import PARTLY_READ, UNCALCULATED, Text, text_of
from evallib.store.records import Verdict
from evallib.suite.assertions import SEARCH_SECONDS, Assertion, Matcher
from evallib.suite.text import clip

LARGE = 1_000_000  # bytes; such files are read one at a time, so that memory stays low
NOT_KEPT = "it held a secret or was past the limits, so it was not kept."
_one_large_file = threading.Lock()


def run_check(assertion: Assertion, product: Product) -> Verdict:
    """It is ungraded only for a limit of ours or a fault of the check, never for a bad output."""
    try:
        passed, evidence = _outcome(assertion, product, negated=False)
    except TimeoutError:
        passed, evidence = None, f"The pattern took over {SEARCH_SECONDS} s. Simplify it."
    return Verdict(text=assertion.text, passed=passed, evidence=evidence, by="script")


def _outcome(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    """`negated` says that it is a part of a check which passes if this one fails."""
    if assertion.type in ON_PRODUCT:
        return ON_PRODUCT[assertion.type](assertion, product, negated)
    if assertion.on_trace:
        return _on_trace(assertion, product, negated)
    if assertion.file:
        return _on_files(assertion, product, negated)
    passed, evidence = _on_reply(assertion, product, negated)
    if passed is negated and (longer := said.with_turn_before(product)):
        return _outcome(assertion, longer, negated)
    return passed, f"The reply: {evidence}"


def _against_agent(evidence: str, negated: bool) -> Outcome:
    """The outcome of a part that makes the whole check fail, whichever way round that is."""
    return negated, evidence


def _on_trace(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    if product.events is None:
        return None, "There is no trace to search."
    text = said.trace(product, attempts=assertion.may_fail or assertion.must_be_absent(negated))
    return ON_TEXT[assertion.type](assertion, Text(text, text))


def _on_reply(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    check = ON_TEXT[assertion.type]
    if assertion.type in ("json", "json_schema", "csv"):
        form = assertion.type.removesuffix("_schema")
        return check(assertion, said.joined([said.in_form(product, form)]))
    if assertion.type == "length":
        longest = max(said.answers(product), key=len, default="")
        return check(assertion, said.joined([longest]))
    if assertion.max or assertion.exactly or assertion.type not in ("regex", "not_regex"):
        messages = said.messages(product, every_turn=assertion.must_be_absent(negated))
        return check(assertion, said.joined(messages))
    # A pattern may be anchored to one message. If silence passes it, as with (?!…), it forbids.
    forbids = check(assertion, said.joined([]))[0]
    must_be_absent = not forbids if negated else bool(forbids)
    messages = said.messages(product, every_turn=must_be_absent)
    alone = messages if must_be_absent else said.standing_alone(product)
    readings = [messages, *([message] for message in alone)]
    outcomes = [check(assertion, said.joined(reading)) for reading in readings]
    unlike_silence = (outcome for outcome in outcomes if outcome[0] is not forbids)
    return next(unlike_silence, outcomes[0])


def _on_files(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    """One file may pass a check, but what is forbidden must be absent from every one."""
    pattern = assertion.file or ""
    unreadable = dict.fromkeys(product.not_kept(pattern), NOT_KEPT)
    wordless, outcomes = [], []
    verdict_if_found = not assertion.forbids
    with product.named(pattern) as files:
        for name, file in files.items():
            if outcome := _on_file(assertion, file):
                outcomes.append((outcome[0], f"{name}: {outcome[1]}"))
                if outcome[0] is verdict_if_found:
                    return outcomes[-1]
            elif is_damaged(file) or (is_meant_as_text(file) and not text_of(file)):
                unreadable[name] = "it is damaged, or too large to read."
            else:  # such as a picture or an empty __init__.py, among others
                wordless.append(name)
    causes = [f"{name}: {cause}" for name, cause in unreadable.items()]
    if causes and (assertion.must_be_absent(negated) or not outcomes):
        return _against_agent(causes[0], negated)
    if not outcomes:
        cause = f"{wordless[0]} has no text." if wordless else _no_file(pattern, product)
        return _against_agent(cause, negated)
    return next((outcome for outcome in outcomes if outcome[0] is None), outcomes[0])


def _on_file(assertion: Assertion, file: Path) -> Outcome | None:
    """None where it has no words, or is not what its name says."""
    if has_wrong_opening(file):
        return None
    with _one_large_file if file.stat().st_size > LARGE else nullcontext():
        text = text_of(file)
        if not text or not (text.source or text.plain).strip():
            return None
        passed, evidence = ON_TEXT[assertion.type](assertion, text)
    found_nothing = passed is assertion.forbids
    if text.doubt == PARTLY_READ and (found_nothing or assertion.type == "length"):
        return False, f"{evidence}, but {text.doubt}."
    seeks_figure = re.search(r"\d|\\d", " ".join(assertion.values))
    if text.doubt == UNCALCULATED and found_nothing and seeks_figure:
        return None, f"{evidence}, but {text.doubt}."
    return passed, evidence


def _no_file(pattern: str, product: Product) -> str:
    return f"No output file {pattern}. Found: {clip(', '.join(product.shown)) or 'none'}."


def _file_exists(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    """A damaged file is not the one that was asked for, yet it is there where none should be."""
    pattern, is_wanted = assertion.file or "", assertion.exists != negated
    with product.named(pattern) as files:
        sizes = {name: file.stat().st_size for name, file in files.items()}
        fitting = (n for n, size in sizes.items() if within(size, assertion.min, assertion.max))
        fits = any(not (is_wanted and is_damaged(files[name])) for name in fitting)
    if not sizes and (withheld := product.not_kept(pattern)):
        return _against_agent(f"{withheld[0]}: {NOT_KEPT}", negated)
    if not sizes:
        return not assertion.exists, _no_file(pattern, product)
    found = clip("; ".join(f"{name} has {size:,} bytes" for name, size in sizes.items()), 400)
    if not fits and any(within(size, assertion.min, assertion.max) for size in sizes.values()):
        return _against_agent(f"{found}, but is damaged or is not what its name says.", negated)
    return fits and assertion.exists, found


def _time_limit(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    if product.seconds is None:
        return None, "No time was recorded."
    return within(product.seconds, None, assertion.max), f"Took {product.seconds:.1f} s."


def _unobservable(product: Product, *tools: str | None) -> str | None:
    """The arm without the skill has no Skill tool, and that is a result."""
    if product.events is None:
        return "There is no trace to look in."
    offered = {"Skill", *product.tools}
    absent = [str(tool) for tool in tools if Matcher(tool=tool).tools.isdisjoint(offered)]
    return f"This run offered no {absent[0]} tool." if absent else None


def _tool_used(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    """A call must work to count for the agent. To count against it, an attempt is enough."""
    worked, attempts = product.worked(assertion.call), product.calls(assertion.call)
    is_forbidden_attempt = attempts and assertion.must_be_absent(negated)
    if not is_forbidden_attempt and (reason := _unobservable(product, assertion.tool)):
        return None, reason
    for_floor, for_ceiling = (attempts, worked) if negated else (worked, attempts)
    fits = len(for_floor) >= max(assertion.least, assertion.exactly or 0)
    fits &= all(within(len(for_ceiling), None, most) for most in (assertion.max, assertion.exactly))
    failed = f", of which {len(attempts) - len(worked)} failed" if attempts != worked else ""
    where = f": {', '.join(f'event {at + 1}' for at in attempts[:5])}" if attempts else ""
    return fits, f"{len(attempts)} matching {assertion.tool} calls{failed}{where}."


def _tool_order(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    """Both must have worked, and the second must not even have been tried before the first."""
    first, second = assertion.before or Matcher(), assertion.after or Matcher()
    if reason := _unobservable(product, first.tool, second.tool):
        return None, reason
    for call in (first, second):
        if not product.worked(call):
            return False, f"No matching {call.tool} call worked."
    before, after = product.worked(first)[0], product.calls(second)[0]
    return before < after, f"{first.tool} at event {before + 1}, {second.tool} at {after + 1}."


def _all(assertion: Assertion, product: Product, negated: bool) -> Outcome:
    outcomes = [_outcome(part, product, negated != assertion.negated) for part in assertion.parts]
    failed = [outcome for outcome in outcomes if outcome[0] is False]
    if not failed and (unknown := [outcome for outcome in outcomes if outcome[0] is None]):
        return unknown[0]
    evidence = " ".join(evidence for _, evidence in failed or outcomes)
    return bool(failed) == assertion.negated, clip(evidence, 600)


ON_PRODUCT: dict[str, Callable[[Assertion, Product, bool], Outcome]] = {
    "all": _all,
    "file_exists": _file_exists,
    "time_limit": _time_limit,
    "tool_used": _tool_used,
    "tool_order": _tool_order,
    "manual": lambda *_: (None, "Awaits a person's score."),
    "unsupported": lambda *_: (None, "This type of check cannot be run."),
}
