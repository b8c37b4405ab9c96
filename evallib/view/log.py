"""eval.md: each round's change, results and open actions, beside the history's database."""

import re
from pathlib import Path

from evallib.analyse.trend import Trend
from evallib.measure.run import Run
from evallib.store import history
from evallib.store.files import write
from evallib.view.parts import inert, markdown_table

MARK = "<!-- Written by evallib from the history. Put your own words in --note. -->"


def write_log(workspace: Path) -> Trend:
    """Record every round in the database, and write the log. An author's own eval.md is kept."""
    history.record(workspace)
    trend, file = Trend.of(workspace), workspace / "eval.md"
    if file.exists() and MARK.encode() not in file.read_bytes():
        file = file.with_name("eval.evallib.md")
    if trend.rounds:
        checklist = trend.checklist()
        parts = [MARK, f"# {inert(trend.rounds[-1].skill)}", trend.next_step]
        parts.append(markdown_table(list(checklist), checklist.to_numpy()))
        write(
            file,
            "\n\n".join(parts + [_round(trend, at) for at in reversed(range(len(trend.rounds)))])
            + "\n",
        )
    return trend


def _round(trend: Trend, at: int) -> str:
    one = trend.rounds[at]
    parts = [f"## {one.name}, {inert(one.created[:10])}, on {inert(one.model or '')}"]
    parts += [
        f"**Change:** {inert(trend.changed(at))}",
        f"**Why:** {inert(one.note or 'Not recorded.')}",
    ]
    parts.append(
        markdown_table(["dimension", "score"], ((k, v[at]) for k, v in trend.scores().items()))
    )
    if one.triggers:
        rows = ((q.query, q.expect, f"{q.fired} of {q.measured}") for q in one.triggers.queries)
        parts.append(markdown_table(["query", "expect", "fired"], rows))
    actions = "\n".join(f"- [ ] {inert(advice['text'])}" for advice in one.recommendations)
    return "\n\n".join([*parts, "**Open actions**", actions or "None."])


def log_round(run: Run) -> None:
    """Only a numbered iteration of ours enters the history."""
    folder = run.iteration.folder
    if (
        run.out == folder
        and run.iteration.manifest.listed_as
        and re.fullmatch(r"iteration-\d+", folder.name)
    ):
        write_log(folder.parent)
