"""The widgets in which one case is edited."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as w

from evallib.suite.passages import Passage
from evallib.suite.quotations import Quotations
from evallib.suite.text import clip
from evallib.view.editors.case_state import CaseEditor, CaseLine
from evallib.view.editors.controls import bound, column, label, refill, row, styled, text_box
from evallib.view.editors.form_state import CheckForm, FileForm, plain_words, quotation_of
from evallib.view.editors.panel import Panel

ADD_CHECK = "Add a check…"
NEW_CHECKS = {  # what the menu says, and the fields that the check starts with
    "a sentence, which a model judges": "",
    "the reply contains a text": "type: contains\nvalue: ",
    "the reply does not contain a text": "type: not_contains\nvalue: ",
    "the reply matches a pattern": "type: regex\npattern: ",
    "a file contains a text": "type: contains\nfile: \nvalue: ",
    "a file exists": "type: file_exists\nfile: ",
    "a tool is used": "type: tool_used\ntool: Bash\npattern: ",
    "a tool is not used": "type: tool_used\ntool: Bash\npattern: \nmax: 0",
    "a command or script succeeds": "type: script\ncommand: ",
}
OTHER_FIELDS = """name: A short title
setup: git init -q .
stand_ins: {gh: {stdout: Created.}}
tools: [{name: search, replies: [{text: Nothing found.}]}]
user: What the user wants and knows, for a model that plays them."""


def passage_title(passage: Passage, length: int) -> str:
    place = f"Line {passage.line}" if passage.file == "SKILL.md" else passage.place
    return f"{place}: {clip(plain_words(passage), length)}"


class FormWidgets:
    def __init__(self, panel: Panel[CaseEditor], line: CaseLine, quotations: Quotations) -> None:
        self.panel = panel
        self.line = line
        self.quotations = quotations
        self.form = form = panel.editor.open(line)
        self.checks, self.files = column(), column()
        self._draw_checks()
        self._draw_files()
        menu = w.Dropdown(options=[ADD_CHECK, *NEW_CHECKS])
        bound(menu, partial(self._add_check, menu))
        name = w.Text(placeholder="data.csv", continuous_update=False)
        adders = (
            panel.button(text, partial(self._add_file, name, is_input=is_input))
            for text, is_input in (("Add an input file", True), ("Add a script", False))
        )
        about_rest = (
            "Any other field of evals.json, in YAML: a set-up, stand-ins, mock tools, a user."
        )
        tabs = {
            "Checks": column(self.checks, menu),
            "Files and scripts": column(self.files, row(name, *adders)),
            "Set-up and the rest": column(
                label("", about_rest), self._box(form, "rest", OTHER_FIELDS, "code")
            ),
        }
        self.widget = column(
            row(
                styled(label("Prompt"), "name"),
                self._box(form, "prompt", "The task, as a user would put it"),
            ),
            row(
                styled(label("A good result"), "name"),
                self._box(form, "expected_output", "Optional"),
            ),
            w.Tab(list(tabs.values()), titles=list(tabs)),
        )

    def _edited(self) -> None:
        self.line.choice = "keep"
        self.panel.say()

    def _setter(self, owner: object, name: str) -> Callable[[Any], None]:
        def change(value: Any) -> None:
            setattr(owner, name, value)
            self._edited()

        return change

    def _box(self, owner: object, name: str, hint: str = "", classes: str = "") -> Any:
        return text_box(getattr(owner, name), self._setter(owner, name), hint, classes)

    def _remover(self, items: list[Any], item: Any, draw: Callable[[], None]) -> Any:
        def remove() -> None:
            items.remove(item)
            self._edited()
            draw()

        return self.panel.button("Remove", remove)

    # Checks

    def _draw_checks(self) -> None:
        refill(self.checks, [self._check(check) for check in self.form.checks])

    def _add_check(self, menu: Any, kind: str) -> None:
        if kind in NEW_CHECKS:
            self.form.add_check(NEW_CHECKS[kind])
            self._edited()
            self._draw_checks()
            menu.value = ADD_CHECK

    def _check(self, check: CheckForm) -> Any:
        must_pass = w.Checkbox(check.must_pass, description="must pass", indent=False)
        return column(
            row(
                self._box(check, "text", "What is true of a good result"),
                self._box(check, "details", "Other fields, in YAML", "code"),
            ),
            row(
                self._rule_menu(check),
                styled(bound(must_pass, self._setter(check, "must_pass")), "tick"),
                self._remover(self.form.checks, check, self._draw_checks),
            ),
            classes="entry",
        )

    def _rule_menu(self, check: CheckForm) -> Any:
        """List the passages. The one that the check names keeps the author's own quotation."""
        named = self.quotations.named_by(check.rule)
        options: dict[str, str | Passage] = {"no passage in particular": ""}
        if check.rule and len(named) != 1:
            options[f"“{clip(check.rule, 70)}” (in {len(named)} passages)"] = check.rule
        for one in self.quotations.passages:
            options[passage_title(one, 100)] = check.rule if named == [one] else one
        menu = w.Dropdown(options=list(options.items()), value=check.rule, description="It tests")

        def pick(value: str | Passage) -> None:
            check.rule = value if isinstance(value, str) else quotation_of(value, self.quotations)
            self._edited()

        return styled(bound(menu, pick), "grows")

    # Files

    def _draw_files(self) -> None:
        refill(self.files, [self._file(file) for file in self.form.files])

    def _add_file(self, name: Any, *, is_input: bool) -> None:
        self.form.add_file(name.value, self.panel.editor.skill.folder, is_input=is_input)
        name.value = ""
        self._edited()
        self._draw_files()

    def _file(self, file: FileForm) -> Any:
        hint = "The agent gets this file."
        if not file.is_input:
            hint = "The agent never sees this. Give its path as a check's command, or as the setup."
        if file.text is None:
            hint += " Its text cannot be changed here."
        heading = [styled(label(file.name, hint), "grows")]
        if file.is_input or self.line.source != "suite" or file.name not in self.form.written.files:
            heading.append(self._remover(self.form.files, file, self._draw_files))
        text = [] if file.text is None else [self._box(file, "text", classes="code")]
        return column(row(*heading), *text, classes="entry")
