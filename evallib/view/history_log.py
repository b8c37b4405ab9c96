"""Writes the history in words: as eval.md in the workspace, and for the terminal."""

from pathlib import Path

from evallib.analyse.figures import Finding
from evallib.analyse.history import History
from evallib.compare.rounds import history_of
from evallib.store.files import may_replace, write
from evallib.store.history import record
from evallib.view.parts import inert, markdown_table
from evallib.view.wording import worded, worded_frame

MARK = "<!-- Written by evallib from the history. Put your own words in --note. -->"
TICKS = {"pass": "x", "fail": " "}


def write_log(workspace: Path) -> History:
    """Records every round in the database, and writes eval.md. An author's own is kept."""
    record(workspace)
    history, file = history_of(workspace), workspace / "eval.md"
    if not may_replace(file):
        file = file.with_name("eval.evallib.md")
    if history.rounds:
        checklist = worded_frame(history.checklist())
        parts = [MARK, f"# {inert(history.rounds[-1].skill)}", worded(history.next_step())]
        parts.append(markdown_table(list(checklist), checklist.to_numpy()))
        parts += [_round(history, at) for at in reversed(range(len(history.rounds)))]
        write(file, "\n\n".join(parts) + "\n")
    return history


def _round(history: History, at: int) -> str:
    """Returns one round's section of eval.md."""
    one = history.rounds[at]
    scores = [(name, rates[at]) for name, rates in history.scores().items()]
    parts = [
        f"## {one.name}, {inert(one.created[:10])}, on {inert(one.model or '')}",
        f"**Decision:** {worded(Finding(f'decision.{history.decisions[at]}'))}",
        f"**Change:** {inert(worded(history.changed(at)))}",
        f"**Why:** {inert(one.note or 'Not recorded.')}",
        markdown_table(["dimension", "score"], scores),
    ]
    if one.triggers:
        rows = ((q.query, q.expect, f"{q.fired} of {q.measured}") for q in one.triggers.queries)
        parts.append(markdown_table(["query", "expect", "fired"], rows))
    actions = "\n".join(f"- [ ] {inert(advice['text'])}" for advice in one.recommendations)
    return "\n\n".join([*parts, "**Open actions**", actions or "None."])


def as_text(history: History) -> str:
    """Returns the rounds, the checklist and the next step, as `evallib history` prints them."""
    lines, scores = [], history.scores()
    for at, row in enumerate(worded_frame(history.table()).to_dict("records")):
        grade = history.comparable_score(history.rounds[at]).grade or "no grade"
        lines.append(f"{row['round']}, {row['date']}, {row['model']}: {grade}, {row['score']}")
        lines.append(f"    {row['decision']}")
        for name in ("trigger", "compliance", "quality"):
            if scores[name][at].n:
                lines.append(f"    {name:<11}{scores[name][at]}")
        lines.append(f"    {row['what changed']}")
        if row["why"]:
            lines.append(f"    Why: {row['why']}")
    lines.append("")
    for condition, result, why_not in worded_frame(history.checklist()).to_numpy():
        lines.append(f"[{TICKS.get(result, '-')}] {condition}. {why_not}")
    closing = [*map(worded, history.warnings()), worded(history.held_out())]
    closing.append(worded(history.next_step()))
    return "\n".join([*lines, "", *filter(None, closing)]).replace("**", "")
