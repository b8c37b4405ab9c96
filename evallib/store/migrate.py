"""Upgrades files saved by older releases (format 1) to today's format 2, in memory, on reading.

No file's content is rewritten here and no key changes, so nothing is paid for again. Format 1
gained fields over several releases, so each step fills in only what is absent. What was never
recorded becomes None, which other code treats as unknown.

To migrate another kind of file, write a function that changes its JSON in place, and add it to
`STEPS` under the name of the class that reads the file.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from evallib.store.calls import WorkWithoutSkill, fits
from evallib.store.records import Probe, Reply, Review, Trace, Verdict
from evallib.suite.assertions import Assertion, Matcher
from evallib.suite.text import number_repeats
from evallib.suite.trial_files import named_files

Json = dict[str, Any]

# The three backends that there were before a manifest stored its backend's traits.
TRAITS: dict[str, Json] = {
    "anthropic": {
        "about": "It ran on the Messages API in evallib's tool loop, a proxy for a real host.",
        "provider": "anthropic",
        "batches": True,
        "shortest_cached": 1_024,
    },
    "claude-code": {
        "about": "It ran in the real Claude Code client.",
        "real_host": True,
        "provider": "anthropic",
        "shortest_cached": 1_024,
    },
    "local": {
        "about": "It is an open model on this machine.",
        "deterministic": True,
        "proxy": True,
        "sees_images": False,
        "context": 12_000,
        "lenient": True,
        "parallel": False,
        "served": False,
    },
}


def _blank_to_none(data: Json, *names: str) -> None:
    for name in names:
        data[name] = data.get(name) or None


def _manifest(manifest: Json) -> None:
    """Migrates iteration.json."""
    manifest.setdefault("candidate", manifest.pop("candidates", []))
    manifest.setdefault("has_modes", False)
    manifest["answer_files"] = manifest.get("withheld", [])
    _blank_to_none(manifest, "agent_key", "judge_key", "shell")
    if manifest["judge_key"] is None:  # the judge could only be on the agent's server
        manifest["judge_base_url"] = manifest.get("base_url")
    for role, prefix in (("agent", ""), ("judge", "judge_")):
        backend, traits = manifest.get(f"{prefix}backend"), manifest.get(f"{prefix}traits", {})
        if manifest["agent_key"] is None and backend in TRAITS:
            traits = TRAITS[backend]
        manifest[role] = {
            "backend": backend,
            "model": manifest.get(f"{prefix}model"),
            "address": manifest.get(f"{prefix}base_url") if traits.get("served", True) else None,
            "traits": traits,
            "key": manifest[f"{role}_key"],
        }


def _judged_record(record: Json) -> None:
    """Migrates grading.json and ruling.json."""
    _blank_to_none(record, "judge")


def _summary(summary: Json) -> None:
    """Migrates summary.json, catalogue.json, baseline.json and the rows of history.sqlite."""
    _blank_to_none(summary, "agent_key", "judge_key")
    if not summary.get("decision"):
        is_to_ship = summary.get("score", {}).get("ship")
        summary["decision"] = {"verdict": "ship" if is_to_ship else "not_sure"}
    if review := summary.get("review"):
        review.setdefault("own_scored", review.get("scored", 0))
    for result in (summary.get("behaviour") or {}).get("cases", ()):
        _judged_record(result)
    for trial in (summary.get("tasks") or {}).get("trials", ()):
        for verdict in trial.get("assertions", ()):
            if verdict.get("by") == "person":  # the judge's was not kept, so this stands for it
                verdict.setdefault("judged", verdict["passed"])


STEPS: dict[str, Callable[[Json], None]] = {
    "Manifest": _manifest,
    "JudgedRecord": _judged_record,
    "Summary": _summary,
}


def from_format_1(data: Json, model: type, file: Path) -> Json:
    """Returns the JSON of a file of format 1 as format 2 would have stored it for this class."""
    if issubclass(model, Probe | Reply):
        data.setdefault("key", file.stem)
    for kind in model.__mro__:
        if step := STEPS.get(kind.__name__):
            step(data)
    return data


def rename_rubric_rules(summary: Any) -> Any:
    """Moves a rubric's rules from `rules`, where summaries of both formats once had them."""
    if isinstance(summary, dict) and isinstance(summary.get("rules"), dict):
        return summary | {"rubric_rules": summary["rules"], "rules": []}
    return summary


# The rest can be worked out only beside the case and the trial, so it is done where those are
# read. It leaves a record of format 2 as it is.


def complete_verdicts(
    verdicts: Sequence[Verdict],
    checks: Mapping[str, Assertion],
    trace_with_skill: Trace | None,
    scripts: Sequence[PurePosixPath],
) -> None:
    """Says of each verdict which check it is about, and whether a pass needed the skill.

    Format 1 listed verdicts in the order of their checks. It did not try a pass again without the
    skill's own calls, so that is told from the calls in the trace.
    """
    if len(verdicts) == len(checks) and not all(verdict.check for verdict in verdicts):
        for verdict, name in zip(verdicts, checks, strict=True):
            verdict.check = name
    if not trace_with_skill:
        return
    work_without_skill = WorkWithoutSkill(trace_with_skill, scripts)
    for verdict in verdicts:
        if verdict.passed and verdict.needed_skill is None and (check := checks.get(verdict.check)):
            verdict.needed_skill = _lacks_call_for(check, work_without_skill)


def _lacks_call_for(check: Assertion, work: WorkWithoutSkill) -> bool:
    """Returns whether every call that met the check was a use of the skill."""
    with suppress(TimeoutError):
        for matcher in _calls_sought(check):
            fitting = [event for event in work.whole.events if fits(matcher, event)]
            if fitting and not any(fits(matcher, work.left_of(event)) for event in fitting):
                return True
    return False


def _calls_sought(check: Assertion) -> Iterator[Matcher]:
    yield from filter(None, (check.before, check.after))
    for part in check.parts:
        yield from _calls_sought(part)
    if check.type == "tool_used" and check.least:
        yield check.call
    if check.on_trace and check.type in ("contains", "regex"):
        for value in check.values:
            pattern = re.escape(value) if check.type == "contains" else value
            yield Matcher(tool="Skill|Bash|Read", pattern=pattern)


def name_checks_alike(verdicts_by_trial: Sequence[Sequence[Verdict]]) -> None:
    """Names every check by its wording if any verdict names none, so that they can be compared.

    Early summaries of format 1 named no checks, and nor do other tools.
    """
    if all(verdict.check for verdicts in verdicts_by_trial for verdict in verdicts):
        return
    for verdicts in verdicts_by_trial:
        names = number_repeats(verdict.text for verdict in verdicts)
        for verdict, name in zip(verdicts, names, strict=True):
            verdict.check = name


def complete_review(review: Review, verdicts: Sequence[Verdict]) -> None:
    """Files each answer under its check. Format 1 used the wording, for every check so worded."""
    wordings = {verdict.text for verdict in verdicts} - {verdict.check for verdict in verdicts}
    kinds: list[dict[str, Any]] = [review.scores, review.verdicts]
    for answers in kinds:
        by_wording = {text: answers.pop(text) for text in wordings if text in answers}
        for verdict in verdicts:
            if verdict.text in by_wording:
                answers.setdefault(verdict.check, by_wording[verdict.text])


def make_scripts_executable(snapshot: Path) -> None:
    """Lets each file that begins with #! be run, in a snapshot that recorded no file modes."""
    for file in named_files(snapshot, limited=False).values():
        with file.open("rb") as content:
            if content.read(2) == b"#!":
                file.chmod(0o755)
