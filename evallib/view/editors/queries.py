"""The widgets of the editor of queries."""

from typing import Any

import ipywidgets as w

from evallib.view.editors.controls import bound, row, styled, text_box
from evallib.view.editors.panel import Panel, tag_of
from evallib.view.editors.query_state import QueryEditor, QueryLine
from evallib.view.widgets import LABELS


class QueryPanel(Panel[QueryEditor]):
    noun = "query"

    def add(self) -> None:
        self.editor.add()

    def row_of(self, line: QueryLine) -> Any:
        def show() -> None:
            tag.value = tag_of(line) if line.choice else line.note or tag_of(line)
            self.show_choices(line, buttons)

        def edit(**changes: Any) -> None:
            line.edit(**changes)
            show()
            self.say()

        text = text_box(
            line.text, lambda text: edit(text=text), "A request, as a user would put it"
        )
        label = bound(w.Dropdown(options=LABELS, value=line.label), lambda one: edit(label=one))
        text.disabled = label.disabled = line.choice == "drop"
        tag, buttons = styled(w.Label(), "tag"), self.choices(line)
        show()
        controls = styled(label, "label"), tag, row(*buttons, classes="choices")
        return row(text, *controls, classes="entry dropped" if text.disabled else "entry")
