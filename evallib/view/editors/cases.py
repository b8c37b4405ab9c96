"""The widgets of the editor of cases: a list beside the untested passages, or one case's form."""

from functools import partial
from typing import Any, cast

from evallib.measure.run import Run
from evallib.store.links import SkillMap, passages_in, ties_of
from evallib.suite.passages import Passage
from evallib.suite.text import plural
from evallib.view.cases import NotebookRecords
from evallib.view.editors.case_state import CaseEditor, CaseLine
from evallib.view.editors.controls import column, label, refill, row, styled
from evallib.view.editors.form import FormWidgets, passage_title
from evallib.view.editors.form_state import quotation_of
from evallib.view.editors.panel import Panel, tag_of
from evallib.view.skill_map import skill_map
from evallib.view.widgets import html

PASSAGES_A_PAGE = 6


class CasePanel(Panel[CaseEditor]):
    noun = "case"

    def __init__(self, editor: CaseEditor, run: Run) -> None:
        self.run = run
        self.opened: CaseLine | None = None
        self.form = column()
        self.untested = column(classes="untested")
        self.passage_page = 0
        super().__init__(editor)
        self._read_map()

    def body(self) -> Any:
        self.overview = row(styled(super().body(), "grows"), self.untested, classes="top")
        if self.editor.checks is not None:
            self.untested.layout.display = self.add_button.layout.display = "none"
        return column(self.overview, self.form)

    def draw(self) -> None:
        self.overview.layout.display = "none" if self.opened else None
        if self.opened:
            return
        refill(self.form, [])
        super().draw()

    def row_of(self, line: CaseLine) -> Any:
        card = html(
            "case",
            case=line.case,
            name=line.case.title if line.source == "suite" else line.case.name,
            tag=f"some checks: {tag_of(line)}" if line.without_drafts else tag_of(line),
            note="" if line.choice else line.note,
        )
        if line.is_draft and not line.choice:  # to accept it is to accept all of this
            card = column(card, html("case_details", texts=self.editor.open(line).details()))
        if not line.written:
            return row(card, label("", "Change this one in its own file."), classes="entry top")
        buttons = self.choices(line)
        self.show_choices(line, buttons)
        if line.choice != "drop":
            buttons.insert(0, self.button("Edit", partial(self.open, line)))
        classes = "entry top dropped" if line.is_deleted else "entry top"
        return row(styled(card, "grows"), column(*buttons), classes=classes)

    def add(self, passage: Passage | None = None) -> None:
        rule = quotation_of(passage, self.skill_map.quotations) if passage else ""
        self.open(self.editor.add(rule))

    def open(self, line: CaseLine) -> None:
        form = FormWidgets(self, line, self.skill_map.quotations)
        title = line.title if line.source == "suite" else f"A {line.source} case"
        buttons = [
            self.button("‹ Back to the list", self.close),
            self.button("Undo my changes", partial(self.close, undo=True)),
        ]
        if line.is_draft:
            buttons.insert(1, self.button("Accept", self.accept))
        heading = label(title[:1].upper() + title[1:], strong=True)
        refill(self.form, [heading, form.widget, row(*buttons)])
        self.opened = line

    def accept(self) -> None:
        if self.opened:
            self.opened.choice = "keep"
        self.close()

    def close(self, *, undo: bool = False) -> None:
        """Leave the form, unless the reader finds fault with what was typed."""
        line = self.opened
        if line and line.choice and (undo or not self.editor.check(line)):
            self.editor.undo(line)
        self.opened = None

    def save(self) -> str:
        outcome = self.editor.save()
        self.opened = None
        if self.editor.checks is None:
            self.run.refresh()
            self._read_map()
            skill_map(cast(NotebookRecords, self.run), update=True)
        return outcome

    # The untested passages

    def _read_map(self) -> None:
        """Map the suite as it now is, which an iteration that was named does not have."""
        iteration = self.run.iteration
        self.skill_map = SkillMap(passages_in(iteration), self.editor.suite, ties_of(iteration))
        self._draw_untested()

    def _draw_untested(self, pages: int = 0) -> None:
        found = self.skill_map
        untested = found.untested
        last = max(0, len(untested) - 1) // PASSAGES_A_PAGE
        self.passage_page = page = max(0, min(self.passage_page + pages, last))
        rows = []
        for one in untested[page * PASSAGES_A_PAGE :][:PASSAGES_A_PAGE]:
            start = self.button("Test it", partial(self.add, one))
            text = styled(label(passage_title(one, 130)), "grows")
            rows.append(row(text, start, classes="entry top"))
        title = f"{len(untested)} of {plural(found.coverage.passages, 'passage')}"
        if found.untied and untested:
            checks = plural(len(found.untied), "check")
            title += " may be untested"
            hint = f"A run will find out which of them are tested by {checks} with no rule."
        else:
            title, hint = f"{title} untested", ""
        heading = [styled(label(title, hint, strong=True), "grows")]
        if last:
            heading += [
                self.button("‹", partial(self._draw_untested, -1), disabled=page == 0),
                self.button("›", partial(self._draw_untested, 1), disabled=page == last),
            ]
        refill(self.untested, [row(*heading, classes="top"), *rows])
