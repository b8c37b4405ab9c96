"""The widgets with which an author decides on the result of a tuning."""

from collections.abc import Iterable

from IPython.display import display

from evallib.improve.description import Search
from evallib.improve.tuning import WORTH_APPLYING, Result, Tuning
from evallib.view.widgets import LABELS, form, html, interactive
from evallib.view.wording import worded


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
    display(form(rows, {"Save labels": save}))


def apply_button(search: Tuning[Result], result: Result, decision: str | None) -> None:
    """Offer to write an adopted or promising result into the skill, unless that is done."""

    def write() -> str:
        return worded(search.apply(result, decision, asked=True))

    is_open = decision in WORTH_APPLYING and not search.is_told_to_apply(decision)
    if is_open and interactive(search.run):
        display(form([], {"Write it into the skill": write}))
