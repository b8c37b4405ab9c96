"""Shows the answer of a tuning, and the widgets with which an author acts on it."""

from collections.abc import Iterable, Mapping
from typing import Any

from IPython.display import display

from evallib.analyse.figures import Finding
from evallib.improve.description import Search
from evallib.improve.tuning import WORTH_APPLYING, Result, Tuning
from evallib.view.overview import verdict
from evallib.view.widgets import LABELS, form, html, interactive
from evallib.view.wording import worded

TONES = {"adopt": "good", "promising": "fair", "keep": "plain", None: "fair"}


def tuning_answer(search: Tuning[Any], summary: Mapping[str, Any], *, evidence: str = "") -> None:
    """Show the decision, its reason, before against after, and the next step."""

    def said(name: str) -> str:
        return worded(Finding(f"{search.sentences}.{name}"))

    rates = summary["rates"]
    verdict(
        summary["headline"],
        TONES[summary["decision"]],
        summary["reason"],
        rates={said(name): rates[name] for name in ("after", "before")} if rates else None,
        caption=said("caption"),
        note=said("note"),
        next_step=summary["next"],
        evidence=evidence if summary["decision"] else "",
    )


def label_editor(search: Search, queries: Iterable[str]) -> None:
    """Show the drafted queries on which a tuning's decision rests, for a person to label."""
    if not interactive(search.run):
        return
    import ipywidgets as w

    choices = {text: w.Dropdown(options=LABELS, value=None) for text in queries}

    def save() -> str:
        search.label({text: choice.value for text, choice in choices.items() if choice.value})
        return worded(Finding("tuning.labels-saved"))

    rows = [
        w.HBox([choice, html("bullets", items=[text], anchor="")])
        for text, choice in choices.items()
    ]
    display(form(rows, {"Save labels": save}))


def apply_button(search: Tuning[Result], result: Result, decision: str | None) -> None:
    """Offer to write an adopted or promising result into the skill. A second press does no harm."""

    def write() -> str:
        return worded(search.next_step(decision, search.apply(result, decision, asked=True)))

    if decision in WORTH_APPLYING and interactive(search.run):
        display(form([], {"Write it into the skill": write}))
