"""check. It imports nothing slow unless a real host is to be asked."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evallib.commands import Outcome
from evallib.grade.idle import passes_on_nothing
from evallib.settings import Settings
from evallib.store.ledger import Ledger
from evallib.suite.check import check as check_path
from evallib.suite.skill import Skill, read_skill
from evallib.suite.text import plural


def check(paths: Sequence[str], settings: Settings) -> Outcome:
    entries, lines = [check_path(Path(path), passes_on_nothing) for path in paths], []
    for path, entry in zip(paths, entries, strict=True):
        counts = "".join(
            f", {name.replace('_', ' ')}: {n}" for name, n in entry["counts"].items() if n
        )
        lines.append(f"{path}: {entry['kind'] or 'unreadable'}{counts}")
        lines += [f"  {p['severity']} [{p['rule']}] {p['message']}" for p in entry["problems"]]
        if settings.host:
            skill = read_skill(entry["path"]) if entry["kind"] == "skill" else None
            entry["hosts"] = {name: _sight(name, skill) for name in settings.host if skill}
            lines += [f"  {name} {_told(seen, entry)}" for name, seen in entry["hosts"].items()]
        lines += [f"  {entry['advice']}"] if "advice" in entry else []
    found = Counter(problem["severity"] for entry in entries for problem in entry["problems"])
    lines.append(", ".join(plural(found[severity], severity) for severity in ("error", "warning")))
    return Outcome(entries, "\n".join(lines), int(found["error"] > 0))


def _sight(host: str, skill: Skill) -> dict[str, Any]:
    from evallib.backends import BUILT_IN

    kind, nothing_to_spend = BUILT_IN[host], Ledger(skill.folder, None, 0, 0)
    backend = kind(kind.default_model or "any", "http://127.0.0.1:1", nothing_to_spend)
    backend.key = ""
    return backend.sight(skill)


def _told(seen: dict[str, Any], entry: dict[str, Any]) -> str:
    if not seen["listed"]:
        return "does not list this skill, so its model can never choose it."
    if not seen["description"]:
        return "tells its model the skill's name, and no description."
    is_whole = " ".join((entry["description"] or "").split()) in " ".join(
        seen["description"].split()
    )
    how = "the whole description" if is_whole else "only this of the description"
    return f"tells its model {how}: {seen['description']}"
