"""`monitor`: compare how often the skill loads in real use with the measured rate."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from evallib.analyse.real_use import RealUse
from evallib.commands import Outcome
from evallib.errors import InputError
from evallib.settings import Settings
from evallib.store import history
from evallib.store.files import may_replace, unused, write_json
from evallib.store.workspace import workspace_of
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.text import clip, plural
from evallib.suite.transcripts import requests_in
from evallib.view.wording import worded


def _measured_rate(workspace: Path) -> float:
    for summary in reversed(history.rounds(workspace)):
        queries = summary.triggers.queries if summary.triggers else []
        if rates := [q.rate or 0 for q in queries if q.expect == "trigger" and q.measured]:
            return sum(rates) / len(rates)
    raise InputError(
        f"{workspace} has no trigger rate to expect. Use `evallib run`, or --expected."
    )


def _save_odd(workspace: Path, odd: list[dict[str, Any]]) -> Path:
    """A file in which the author has begun to label them is left alone."""
    file = workspace / "odd-requests.json"
    return write_json(file if may_replace(file) else unused(file), odd)


def monitor(settings: Settings) -> Outcome:
    skill, workspace = read_skill(settings.skill or ""), workspace_of(settings)
    requests = requests_in(settings.transcripts or Path(), skill)
    queries = read_suite(skill, settings.triggers).queries
    found = RealUse.of(
        requests,
        queries,
        settings.expected or _measured_rate(workspace),
        of_all=bool(settings.expected),
    )
    odd = [{"query": one.text, "should_trigger": None, "fired": one.fired} for one in found.odd]
    lines = [f"{plural(len(requests), 'request')}. {worded(found.findings())}"]
    if odd:
        lines += [
            f"  {'fired' if r.fired else 'did not fire':<13}{clip(r.text)}" for r in found.odd[:10]
        ]
        file = _save_odd(workspace, odd)
        lines.append(
            f"{plural(len(odd), 'odd request')} in {file}. "
            f"Label them, and add them to the trigger set."
        )
    document = {
        "requests": len(requests),
        "rate": asdict(found.rate),
        "over": worded(found.over),
        "expected": found.expected,
    }
    status = {True: 1, False: 0, None: 3}[found.alarm]
    return Outcome(document | {"alarm": found.alarm, "odd": odd}, "\n".join(lines), status)
