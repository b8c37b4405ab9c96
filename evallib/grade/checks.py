"""Runs the built-in checks that need no model, on the agent's reply, files or tool calls.

`ON_TEXT` and `ON_OUTPUT` map each type of check to its function. `script.py` runs the author's own.
"""

import csv
import json
import re
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import regex

from evallib.grade.targets import TARGET_TEXTS, as_claude_code_has, created_as
from evallib.grade.trial_output import TrialOutput
from evallib.rendering import (
    PARTLY_READ,
    UNCALCULATED,
    FileText,
    has_wrong_opening,
    is_damaged,
    is_meant_as_text,
    text_of,
)
from evallib.store.records import Verdict
from evallib.suite.assertions import ABSENCES, SEARCH_SECONDS, Assertion, Matcher, compiled
from evallib.suite.tables import separator_of
from evallib.suite.text import SPACELESS, UNCOUNTED, clip, fold, word_count

CheckResult = tuple[bool | None, str]  # whether it passed (None if ungraded), and the evidence
LABEL = re.compile(r"\*\*([^*]+)\*\*[:：]?(.*)|([^\s:：][^:：]{0,40})[:：](.*)")
LETTER = rf"(?:(?!{SPACELESS})[\p{{L}}\p{{M}}])"
NOT_WITHIN_WORD = rf"(?:(?<!{LETTER})|(?!{LETTER}))"
MAX_PARSED = 10_000_000  # characters of JSON or Markdown, which take far more room once parsed
MAX_DEPTH = 50
TOO_LONG = f"it is over {MAX_PARSED:,} characters, which only a script can check"
LARGE = 1_000_000  # bytes; such files are read one at a time, so that memory stays low
NOT_KEPT = "it held a secret or was past the limits, so it was not kept."
_one_large_file = threading.Lock()


def run_check(assertion: Assertion, output: TrialOutput) -> Verdict:
    """Give one check's verdict. A bad output fails; only a limit or a broken check is ungraded."""
    try:
        passed, evidence = _result_of(assertion, output, negated=False)
    except TimeoutError:
        passed, evidence = None, f"The pattern took over {SEARCH_SECONDS} s. Simplify it."
    return Verdict(text=assertion.text, passed=passed, evidence=evidence, by="script")


def _result_of(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    """Run a check on what it names. With `negated`, it is part of one that passes if it fails."""
    if assertion.type in ON_OUTPUT:
        if assertion.target == "messages" and output.events:
            output = replace(output, events=list(map(as_claude_code_has, output.events)))
        return ON_OUTPUT[assertion.type](assertion, output, negated)
    if assertion.on_trace:
        return _on_trace(assertion, output, negated)
    if assertion.target:
        return _on_target(assertion, output)
    if assertion.file:
        return _on_files(assertion, output, negated)
    passed, evidence = _on_reply(assertion, output, negated)
    if passed is negated and (longer := output.without_last_user_turn()):
        return _result_of(assertion, longer, negated)
    return passed, f"The reply: {evidence}"


def _against_agent(evidence: str, negated: bool) -> CheckResult:
    """Give the result that makes the whole check fail, whether or not this part is negated."""
    return negated, evidence


def _on_trace(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    """Run a text check on the agent's calls and their results."""
    if output.events is None:
        return None, "There is no trace to search."
    text = output.trace_text(attempts=assertion.may_fail or assertion.must_be_absent(negated))
    return ON_TEXT[assertion.type](assertion, FileText(text, text))


def _on_target(assertion: Assertion, output: TrialOutput) -> CheckResult:
    """Run a text check on the final message, the created files' paths, or some of the calls."""
    if output.events is None and assertion.target in ("mock_calls", "messages"):
        return None, "There is no trace to search."
    return ON_TEXT[assertion.type](assertion, TARGET_TEXTS[str(assertion.target)](output))


def _on_reply(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    """Run a text check on those of the agent's messages that suit its type."""
    check = ON_TEXT[assertion.type]
    if assertion.type in ("json", "json_schema", "csv"):
        form = assertion.type.removesuffix("_schema")
        return check(assertion, _as_one_text([output.message_in_format(form)]))
    if assertion.type == "length":
        longest = max(output.answers(), key=len, default="")
        return check(assertion, _as_one_text([longest]))
    if assertion.max or assertion.exactly or assertion.type not in ("regex", "not_regex"):
        messages = output.messages(every_turn=assertion.must_be_absent(negated))
        return check(assertion, _as_one_text(messages))
    # A pattern may be anchored to one message. If silence passes it, as with (?!…), it forbids.
    forbids = check(assertion, _as_one_text([]))[0]
    must_be_absent = not forbids if negated else bool(forbids)
    messages = output.messages(every_turn=must_be_absent)
    alone = messages if must_be_absent else output.possible_answers()
    readings = [messages, *([message] for message in alone)]
    outcomes = [check(assertion, _as_one_text(reading)) for reading in readings]
    unlike_silence = (outcome for outcome in outcomes if outcome[0] is not forbids)
    return next(unlike_silence, outcomes[0])


def _as_one_text(messages: list[str]) -> FileText:
    """Join messages with an empty heading between, so that none fills a section of the last."""
    return FileText("\n\n".join(messages), "\n\n#\n\n".join(messages))


def _on_files(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    """Run a text check on files. One may pass it, but what is forbidden must be in none."""
    pattern = assertion.file or ""
    unreadable = dict.fromkeys(output.not_kept(pattern), NOT_KEPT)
    wordless, outcomes = [], []
    verdict_if_found = not assertion.forbids
    with output.named(pattern) as files:
        for name, file in files.items():
            if outcome := _on_file(assertion, file):
                outcomes.append((outcome[0], f"{name}: {outcome[1]}"))
                if outcome[0] is verdict_if_found:
                    return outcomes[-1]
            elif is_damaged(file) or (is_meant_as_text(file) and not text_of(file)):
                unreadable[name] = "it is damaged, or too large to read."
            else:  # a file with no text, such as a picture or an empty __init__.py
                wordless.append(name)
    causes = [f"{name}: {cause}" for name, cause in unreadable.items()]
    if causes and (assertion.must_be_absent(negated) or not outcomes):
        return _against_agent(causes[0], negated)
    if not outcomes:
        cause = f"{wordless[0]} has no text." if wordless else _no_such_file(pattern, output)
        return _against_agent(cause, negated)
    return next((outcome for outcome in outcomes if outcome[0] is None), outcomes[0])


def _on_file(assertion: Assertion, file: Path) -> CheckResult | None:
    """Run a text check on one file. Give None if it has no words or is not what its name says."""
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


def _no_such_file(pattern: str, output: TrialOutput) -> str:
    return f"No output file {pattern}. Found: {clip(', '.join(output.shown)) or 'none'}."


def _file_exists(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    """Check that a file is there, or is not. A damaged file fails either way."""
    pattern, is_wanted = assertion.file or "", assertion.exists != negated
    if assertion.target == "files":
        made = clip(", ".join(created_as(pattern, output)), 400)
        return bool(made) == assertion.exists, f"The agent created {made or f'no file {pattern}'}."
    with output.named(pattern) as files:
        sizes = {name: file.stat().st_size for name, file in files.items()}
        fitting = (n for n, size in sizes.items() if within(size, assertion.min, assertion.max))
        fits = any(not (is_wanted and is_damaged(files[name])) for name in fitting)
    if not sizes and (left_out := output.not_kept(pattern)):
        return _against_agent(f"{left_out[0]}: {NOT_KEPT}", negated)
    if not sizes:
        return not assertion.exists, _no_such_file(pattern, output)
    found = clip("; ".join(f"{name} has {size:,} bytes" for name, size in sizes.items()), 400)
    if not fits and any(within(size, assertion.min, assertion.max) for size in sizes.values()):
        return _against_agent(f"{found}, but is damaged or is not what its name says.", negated)
    return fits and assertion.exists, found


def _time_limit(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    if output.seconds is None:
        return None, "No time was recorded."
    return within(output.seconds, None, assertion.max), f"Took {output.seconds:.1f} s."


def _why_unobservable(output: TrialOutput, *tools: str | None) -> str | None:
    """Say why calls of these tools could not be seen, or give None if they could.

    The arm without the skill has no Skill tool, and that counts as a result. So does any tool that
    the case itself keeps from the agent.
    """
    if output.events is None:
        return "There is no trace to look in."
    offered = {"Skill", *output.tools, *output.conditions.disallowed_tools}
    offered.update(tool.name for tool in output.conditions.tools)
    absent = [str(tool) for tool in tools if Matcher(tool=tool).tools.isdisjoint(offered)]
    return f"This run offered no {absent[0]} tool." if absent else None


def _tool_used(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    """Count matching calls. Only one that worked counts for the agent, but any counts against."""
    worked, attempts = output.worked(assertion.call), output.calls(assertion.call)
    is_forbidden_attempt = attempts and assertion.must_be_absent(negated)
    if not is_forbidden_attempt and (reason := _why_unobservable(output, assertion.tool)):
        return None, reason
    for_floor, for_ceiling = (attempts, worked) if negated else (worked, attempts)
    fits = len(for_floor) >= max(assertion.least, assertion.exactly or 0)
    fits &= all(within(len(for_ceiling), None, most) for most in (assertion.max, assertion.exactly))
    failed = f", of which {len(attempts) - len(worked)} failed" if attempts != worked else ""
    where = f": {', '.join(f'event {at + 1}' for at in attempts[:5])}" if attempts else ""
    return fits, f"{len(attempts)} matching {assertion.tool} calls{failed}{where}."


def _tool_order(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    """Check that both calls worked, and that the second was not even tried before the first."""
    first, second = assertion.before or Matcher(), assertion.after or Matcher()
    if reason := _why_unobservable(output, first.tool, second.tool):
        return None, reason
    for call in (first, second):
        if not output.worked(call):
            return False, f"No matching {call.tool} call worked."
    before, after = output.worked(first)[0], output.calls(second)[0]
    return before < after, f"{first.tool} at event {before + 1}, {second.tool} at {after + 1}."


def _all(assertion: Assertion, output: TrialOutput, negated: bool) -> CheckResult:
    """Check that every part passes or, if the check is negated, that one fails."""
    outcomes = [_result_of(part, output, negated != assertion.negated) for part in assertion.parts]
    failed = [outcome for outcome in outcomes if outcome[0] is False]
    if not failed and (unknown := [outcome for outcome in outcomes if outcome[0] is None]):
        return unknown[0]
    evidence = " ".join(evidence for _, evidence in failed or outcomes)
    return bool(failed) == assertion.negated, clip(evidence, 600)


ON_OUTPUT: dict[str, Callable[[Assertion, TrialOutput, bool], CheckResult]] = {
    "all": _all,
    "file_exists": _file_exists,
    "time_limit": _time_limit,
    "tool_used": _tool_used,
    "tool_order": _tool_order,
    "manual": lambda *_: (None, "Awaits a person's score."),
    "unsupported": lambda *_: (None, "This type of check cannot be run."),
}


def within(
    count: float, low: float | None, high: float | None, exactly: float | None = None
) -> bool:
    """Tell whether a count meets each of the bounds that are set."""
    return (
        (low is None or count >= low)
        and (high is None or count <= high)
        and exactly in (None, count)
    )


def _normalised(text: str) -> str:
    """Join accents to their letters, and make unbreakable spaces plain ones."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\u202f", " ")


def absence_of(value: str) -> str:
    """Give the evidence that a search found nothing. Prompts quote it, so cache keys hold it."""
    return f"no {clip(value)!r}"


def _search(assertion: Assertion, text: FileText) -> CheckResult:
    """Search for each value. In a web page, look at the source and then at the visible words."""
    forms = [_normalised(form) for form in (text.source, text.plain) if form is not None]
    bounds = (assertion.min, assertion.max, assertion.exactly)
    is_counted = any(bound is not None for bound in bounds)
    seconds = SEARCH_SECONDS * (1 + len(forms[0]) / 1e6)
    found, absent, counts = [], [], []
    for value in assertion.values:
        wanted = _normalised(value)
        literal = "contains" in assertion.type
        pattern = compiled(re.escape(wanted) if literal else wanted, assertion.flags)
        first = next(filter(None, (pattern.search(one, timeout=seconds) for one in forms)), None)
        if first:
            found.append(f"found {clip(first[0][:200])!r}")
        else:
            absent.append(absence_of(value))
        if is_counted:
            matches = pattern.finditer(first.string, timeout=seconds) if first else ()
            counts.append(sum(1 for _ in matches))
    if assertion.type in ABSENCES:
        return not found, "; ".join(found or absent)
    if assertion.type == "contains_any":
        return bool(found), "; ".join(found or absent)
    if is_counted:
        return all(within(count, *bounds) for count in counts), f"{sum(counts)} matches"
    return not absent, "; ".join(absent or found)


def _blocks(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield each piece of Markdown as its level of heading (or 0), its title and its content."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type != "inline":
            yield 0, "", token.content  # a block of code
        elif before and before.type == "heading_open" and before.markup.startswith("#"):
            yield int(before.tag[1]), token.content, ""
        else:
            *lines, last = (line.strip() for line in token.content.split("\n"))
            yield from (_labelled(line, token.level) for line in lines)
            is_underlined = before and before.type == "heading_open" and not LABEL.fullmatch(last)
            if before and is_underlined:
                yield int(before.tag[1]), last, ""
            else:
                yield _labelled(last, token.level)


def _labelled(line: str, nesting: int) -> tuple[int, str, str]:
    """Read a line such as "Summary: text" as a heading below all the others, with content.

    A label stands under one that is less deep in a list, and a plain one under a bold one.
    """
    if not (label := LABEL.fullmatch(line)):
        return 0, "", line
    level = 7 + 2 * nesting
    return (level, label[1], label[2]) if label[1] else (level + 1, label[3], label[4])


def sections(text: str) -> dict[str, bool]:
    """Map each heading to whether anything but headings stands under it."""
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


def _sections(assertion: Assertion, text: FileText) -> CheckResult:
    """Check that each wanted heading is there and has something under it."""
    if len(text.marked) > MAX_PARSED:
        return False, TOO_LONG
    found, faults = sections(text.marked), []
    for wanted in assertion.values:
        name = regex.escape(fold(wanted).strip("#*: "))
        whole = regex.compile(f"{NOT_WITHIN_WORD}{name}{NOT_WITHIN_WORD}")
        states = [full for title, full in found.items() if whole.search(title)]
        if not any(states):
            faults.append(f"{wanted!r} is {'empty' if states else 'missing'}")
    return not faults, "; ".join(faults) or f"has {', '.join(assertion.values)}"


def _lines(text: str) -> Iterator[str]:
    """Yield the lines one at a time, since a file may have millions."""
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _length(assertion: Assertion, text: FileText) -> CheckResult:
    plain = _normalised(text.plain)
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
    """Take a reply's data out of its code block, if it is in one."""
    fenced = None if assertion.file else re.fullmatch(r"```\w*\n(.*)```", text.strip(), re.DOTALL)
    return fenced[1] if fenced else text


def _json(assertion: Assertion, text: FileText) -> CheckResult:
    """Check that the text is JSON, and that it fits the schema if there is one."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    if len(plain := text.plain) > MAX_PARSED:
        return False, TOO_LONG
    try:
        data = json.loads(_unfenced(assertion, plain), parse_constant=refuse)
    except (ValueError, RecursionError) as fault:
        return False, f"not valid JSON ({clip(str(fault))})"
    if assertion.shape is None:
        return True, "valid JSON"
    return _against_schema(data, assertion.shape)


def _against_schema(data: Any, shape: dict[str, Any]) -> CheckResult:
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
        level = list(chain(*(one.values() if isinstance(one, dict) else one for one in level)))
    return depth


def _csv(assertion: Assertion, text: FileText) -> CheckResult:
    """Check that the text is a table with even rows, the wanted columns and enough rows."""
    plain = _unfenced(assertion, text.plain)
    table = csv.reader(_lines(plain), delimiter=separator_of(plain), strict=True)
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
    if wanted is None and len(header) == 1 and not rows:  # any sentence would parse as that
        return False, "not a CSV table"
    if isinstance(wanted, list):
        has_columns = {fold(name) for name in wanted} <= {fold(name) for name in header}
    else:
        has_columns = wanted in (None, len(header))
    has_rows = within(rows, assertion.min, assertion.max, assertion.exactly)
    evidence = f"{rows} rows of {clip(', '.join(header))}"
    if ragged:
        return False, f"{evidence}; {ragged} ragged"
    return has_columns and has_rows, evidence


ON_TEXT: dict[str, Callable[[Assertion, FileText], CheckResult]] = {
    **dict.fromkeys(("regex", "not_regex", "contains", "contains_any", "not_contains"), _search),
    "sections": _sections,
    "length": _length,
    "json": _json,
    "json_schema": _json,
    "csv": _csv,
}
