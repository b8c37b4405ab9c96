"""The widgets with which an author decides on a proposed edit, or on the result of a tuning."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from IPython.display import display

from evallib.improve.description import Search
from evallib.improve.edits import accept, reject, try_out
from evallib.improve.tuning import WORTH_APPLYING, Result, Tuning
from evallib.measure.run import Run
from evallib.store.proposals import Proposals
from evallib.view.templates import part
from evallib.view.widgets import LABELS, button, html, interactive
from evallib.view.wording import worded


def _form(rows: Iterable[Any], actions: Mapping[str, Callable[[], str]]) -> Any:
    """Stack some rows above a button for each action, and a line for the outcome."""
    import ipywidgets as w

    status, shown = w.Label(), w.HTML()  # a label would cut a long outcome off at one line
    w.dlink((status, "value"), (shown, "value"), lambda text: part("status", text=text, tone=""))
    buttons = [button(text, act, status) for text, act in actions.items()]
    return w.VBox([*rows, w.HBox(buttons), shown])


def edit_picker(run: Run, proposals: Proposals) -> None:
    """Show each open edit, with buttons to try it on a copy, accept it or reject it."""
    actions = {"Try on a copy": try_out, "Accept": accept, "Reject": reject}
    for edit in proposals.open if interactive(run) else ():
        on_edit = {text: partial(act, run, proposals, edit) for text, act in actions.items()}
        display(_form([html("edits", edits=[edit])], on_edit))


def label_editor(search: Search, queries: Iterable[str]) -> None:
    """Show the drafted queries on which a tuning's decision rests, for a person to label."""
    if not interactive(search.run):
        return
    import ipywidgets as w

    choices = {text: w.Dropdown(options=LABELS, value=None) for text in queries}

    def save() -> str:
        search.label({text: choice.value for text, choice in choices.items() if choice.value})
        return "Saved. Run the notebook again, at no further cost, for the new decision."

    rows = [
        w.HBox([choice, html("bullets", items=[text], anchor="")])
        for text, choice in choices.items()
    ]
    display(_form(rows, {"Save labels": save}))


def apply_button(search: Tuning[Result], result: Result, decision: str | None) -> None:
    """Offer to write an adopted or promising result into the skill, unless that is done."""

    def write() -> str:
        return worded(search.apply(result, decision, asked=True))

    is_open = decision in WORTH_APPLYING and not search.is_told_to_apply(decision)
    if is_open and interactive(search.run):
        display(_form([], {"Write it into the skill": write}))
