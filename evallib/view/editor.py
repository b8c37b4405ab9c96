"""Widgets that change the author's suite and skill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from IPython.display import display

from evallib.improve.edits import accept, reject
from evallib.improve.scaffold import save_assertions, save_queries
from evallib.improve.tryout import try_out
from evallib.measure.run import Run
from evallib.store.proposals import Edit, Proposals
from evallib.suite.find import read_suite
from evallib.suite.queries import Query
from evallib.suite.skill import read_skill
from evallib.suite.text import fold, plural
from evallib.suite.transcripts import Request
from evallib.view.widgets import button, html, interactive

PAGE = 15
LABELS = [("should trigger", "trigger"), ("should not", "skip"), ("borderline", "borderline")]


@dataclass
class Line:
    """A query being edited. `label` None keeps it out of the suite."""

    query: Query
    text: str
    label: str | None
    accepted: bool
    source: str

    def edited(self) -> Query:
        changes: dict[str, Any] = {"text": self.text.strip(), "expect": self.label}
        if self.label != self.query.expect:
            changes |= {"kind": None, "scenario": None, "rival": None, "threshold": None}
        if self.accepted and self.query.labelled_by == "model":
            changes["labelled_by"] = None
        return self.query.model_copy(update=changes)


class QueryEditor:
    """Accept, edit, relabel, add and remove queries. Nothing is written before Save."""

    def __init__(
        self,
        folder: Path,
        queries: Sequence[Query],
        drafts: Sequence[Query],
        mined: Sequence[Request],
    ) -> None:
        import ipywidgets as w

        known = {fold(query.text) for query in queries}
        self.folder = folder
        self.lines = [Line(q, q.text, q.expect, False, "draft") for q in drafts]
        self.lines += [
            Line(
                Query(text=r.text, expect="borderline"),
                r.text,
                None,
                True,
                "mined: fired" if r.fired else "mined: not fired",
            )
            for r in mined
            if fold(r.text) not in known
        ]
        self.lines += [
            Line(q, q.text, q.expect, q.labelled_by != "model", "suite") for q in queries
        ]
        self.rows, self.status = w.VBox(), w.Label()
        self.page = w.BoundedIntText(1, min=1, description="Page", layout={"width": "11em"})
        self.page.observe(lambda _: self._draw(), "value")
        buttons = [
            button("Add a query", self.add, self.status),
            button("Save", self.save, self.status),
        ]
        self.widget = w.VBox([self.rows, w.HBox([self.page, *buttons, self.status])])
        self._draw()

    def _draw(self) -> None:
        self.page.max = max(1, -(-len(self.lines) // PAGE))
        start = (self.page.value - 1) * PAGE
        self.rows.children = [self._row(line) for line in self.lines[start : start + PAGE]]

    def _row(self, line: Line) -> Any:
        import ipywidgets as w

        text = w.Textarea(line.text, rows=1, layout={"flex": "1"})
        label = w.Dropdown(
            options=[*LABELS, ("leave out", None)], value=line.label, layout={"width": "11em"}
        )
        accepted = w.Checkbox(
            line.accepted, description="accepted", indent=False, layout={"width": "8em"}
        )

        def changed(change: Any) -> None:
            accepted.value |= change.owner is not accepted  # to edit a row is to vouch for it
            line.text, line.label, line.accepted = text.value, label.value, accepted.value
            self.status.value = "Not saved yet."

        for control in (text, label, accepted):
            control.observe(changed, "value")
        return w.HBox([text, label, accepted, w.Label(line.source, layout={"width": "9em"})])

    def add(self) -> str:
        self.lines.insert(0, Line(Query(text="", expect="trigger"), "", "trigger", True, "new"))
        self.page.value = 1
        self._draw()
        return ""

    def save(self) -> str:
        lines = sorted(self.lines, key=lambda line: line.source != "suite")
        queries = [line.edited() for line in lines if line.label and line.text.strip()]
        save_queries(self.folder, queries)
        return f"Saved {plural(len(queries), 'query')} to evals/triggers.json."


def query_editor(run: Run, drafts: Sequence[Query] = (), mined: Sequence[Request] = ()) -> None:
    """It starts from the suite as it now is on disk, so that a save loses nothing."""
    if interactive(run) and (folder := run.iteration.source("skill")):
        suite = read_suite(read_skill(folder), run.settings.triggers)
        display(QueryEditor(folder, suite.queries, drafts, mined).widget)


def assertion_editor(run: Run, drafts: Mapping[int | str, Sequence[str]]) -> None:
    """Drafted assertions, one a line, to edit and then save."""
    if not interactive(run) or not any(drafts.values()):
        return
    import ipywidgets as w

    layout, status = {"width": "auto"}, w.Label()
    boxes = {
        case: w.Textarea("\n".join(texts), description=f"Case {case}", rows=4, layout=layout)
        for case, texts in drafts.items()
    }

    def save() -> str:
        kept = {
            case: [line.strip() for line in box.value.split("\n") if line.strip()]
            for case, box in boxes.items()
        }
        return f"Saved to {save_assertions(run, kept).name}. Now run `evallib grade`."

    display(w.VBox([*boxes.values(), w.HBox([button("Save assertions", save, status), status])]))


def edit_picker(run: Run, proposals: Proposals) -> None:
    """Each open edit, to try on a copy, accept into the skill or reject."""
    if not interactive(run) or not proposals.open:
        return
    import ipywidgets as w

    def row(edit: Edit) -> Any:
        status = w.Label()
        acts = {
            "Try on a copy": partial(try_out, run, proposals, edit),
            "Accept": partial(accept, run.iteration, proposals, edit),
            "Reject": partial(reject, run.iteration, proposals, edit),
        }
        buttons = [button(text, act, status) for text, act in acts.items()]
        return w.VBox([html("edits", edits=[edit]), w.HBox(buttons), status])

    display(w.VBox([row(edit) for edit in proposals.open]))
