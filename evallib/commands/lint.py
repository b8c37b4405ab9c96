"""check. It imports nothing slow."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from evallib.commands import Outcome
from evallib.grade.idle import passes_on_nothing
from evallib.suite.check import check as check_path
from evallib.suite.text import plural


def check(paths: Sequence[str]) -> Outcome:
    entries, lines = [check_path(Path(path), passes_on_nothing) for path in paths], []
    for path, entry in zip(paths, entries, strict=True):
        counts = "".join(
            f", {name.replace('_', ' ')}: {n}" for name, n in entry["counts"].items() if n
        )
        lines.append(f"{path}: {entry['kind'] or 'unreadable'}{counts}")
        lines += [f"  {p['severity']} [{p['rule']}] {p['message']}" for p in entry["problems"]]
        lines += [f"  {entry['advice']}"] if "advice" in entry else []
    found = Counter(problem["severity"] for entry in entries for problem in entry["problems"])
    lines.append(", ".join(plural(found[severity], severity) for severity in ("error", "warning")))
    return Outcome(entries, "\n".join(lines), int(found["error"] > 0))
