"""Writes the history in words: as eval.md in the workspace, and for the terminal."""

from pathlib import Path

from evallib.analyse.figures import Finding
from evallib.analyse.history import History
from evallib.compare.rounds import history_of
from evallib.store.files import may_replace, write
from evallib.store.history import record
from evallib.store.summary import QueryResult
from evallib.view.parts import inert, markdown_table
from evallib.view.wording import worded, worded_frame

MARK = "<!-- Written by evallib from the history. Put your own words in --note. -->"


def write_log(workspace: Path) -> History:
    """Records every round in the database, and writes eval.md. An author's own is kept."""
    record(workspace)
    history, file = history_of(workspace), workspace / "eval.md"
    if not may_replace(file):
        file = file.with_name("eval.evallib.md")
    if history.rounds:
        parts = [MARK, f"# {inert(history.rounds[-1].skill)}"]
        parts.append("\n".join(f"- [ ] {inert(text)}" for text in _to_do(history)))
        parts += [_round(history, at) for at in reversed(range(len(history.rounds)))]
        write(file, "\n\n".join(parts) + "\n")
    return history


def _to_do(history: History) -> list[str]:
    """Returns the last round's list of what to do. Those of earlier rounds no longer apply."""
    listed = (advice["text"] for advice in history.rounds[-1].recommendations)
    return list(dict.fromkeys([worded(history.next_step()), *listed]))


def _round(history: History, at: int) -> str:
    """Returns one round's section of eval.md."""
    one = history.rounds[at]
    parts = [
        f"## {one.name}, {inert(one.created[:10])}, on {inert(one.model or '')}",
        f"**Decision:** {worded(Finding(f'decision.{history.decisions[at]}'))}",
        f"**Change:** {inert(worded(history.changed(at)))}",
        f"**Why:** {inert(one.note or 'Not recorded.')}",
        markdown_table(["what", "score"], _scores(history, at)),
    ]
    if one.triggers:
        rows = (
            (q.query, worded(Finding(f"value.{q.expect}")), _loads(q)) for q in one.triggers.queries
        )
        parts.append(markdown_table(["request", "label", "loaded"], rows))
    return "\n\n".join(parts)


def _loads(query: QueryResult) -> str:
    return f"{query.fired} of {query.measured}" if query.measured else "not measured"


def _scores(history: History, at: int) -> list[tuple[str, str]]:
    """Returns the name and the value of each score that one round has."""
    found = []
    for name, rates in history.scores().items():
        if rates[at].n:
            value = Finding(
                "history.score" if name == "overall" else "history.part", score=rates[at]
            )
            found.append((worded(Finding(f"score.{name}")), worded(value)))
    return found


def as_text(history: History) -> str:
    """Returns the rounds and the next step, as `evallib history` prints them."""
    lines = []
    for at, row in enumerate(worded_frame(history.table()).to_dict("records")):
        grade = f" Grade {row['grade']}." if isinstance(row["grade"], str) else ""
        lines.append(f"{row['round']}, {row['date']}, {row['model']}: {row['decision']}{grade}")
        lines += [f"    {name}: {value}" for name, value in _scores(history, at)]
        lines.append(f"    Changed: {row['what changed']}" if at else f"    {row['what changed']}")
        if row["why"]:
            lines.append(f"    Why: {row['why']}")
    closing = [*map(worded, history.warnings()), worded(history.held_out()).replace("**", "")]
    closing.append(f"Next: {worded(history.next_step())}")
    return "\n".join([*lines, "", *filter(None, closing)])
