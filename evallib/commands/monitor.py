"""`monitor`: compare how often the skill loads in real use with the measured rate."""

from dataclasses import asdict
from pathlib import Path

from evallib.analyse.real_use import RealUse
from evallib.commands import Outcome
from evallib.errors import InputError
from evallib.settings import Settings
from evallib.store import history
from evallib.store.files import may_replace, unused, write_json
from evallib.store.workspace import ignore_workspace, workspace_of
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.text import clip, plural
from evallib.suite.transcripts import requests_in
from evallib.view.wording import worded

STATUS = {False: 0, True: 1, None: 3}  # the exit status, by whether the rate has drifted


def _measured_rate(workspace: Path) -> float:
    for summary in reversed(history.rounds(workspace)):
        queries = summary.triggers.queries if summary.triggers else []
        if rates := [q.rate or 0 for q in queries if q.expect == "trigger" and q.measured]:
            return sum(rates) / len(rates)
    raise InputError(
        f"{workspace} has no trigger rate to expect. Use `evallib run`, or --expected."
    )


def monitor(settings: Settings) -> Outcome:
    skill, workspace = read_skill(settings.skill or ""), workspace_of(settings)
    requests = requests_in(settings.transcripts or Path(), skill)
    queries = read_suite(skill, settings.triggers).queries
    expected = settings.expected or _measured_rate(workspace)
    found = RealUse(requests, queries, expected, of_all=bool(settings.expected))
    odd = [{"query": one.text, "should_trigger": None, "fired": one.fired} for one in found.odd]
    lines = [f"{plural(len(requests), 'request')}. {worded(found.findings())}"]
    for one in found.odd[:10]:
        lines.append(f"  {'fired' if one.fired else 'did not fire':<13}{clip(one.text)}")
    if odd:
        ignore_workspace(settings)
        file = workspace / "odd-requests.json"  # kept if the author has begun to label it
        file = write_json(file if may_replace(file) else unused(file), odd)
        cure = "Label them, and add them to the trigger set."
        lines.append(f"{plural(len(odd), 'odd request')} in {file}. {cure}")
    document = {
        "requests": len(requests),
        "rate": asdict(found.rate),
        "over": worded(found.over),
        "expected": expected,
        "alarm": found.alarm,
        "odd": odd,
    }
    return Outcome(document, "\n".join(lines), STATUS[found.alarm])
