"""What a tuning shows in its notebook: the work before and after, and a button to take it."""

from dataclasses import replace

from IPython.display import display

from evallib.improve.body import OLD_ARM, BodySearch, Revision
from evallib.improve.tuning import WORTH_APPLYING, Result, Tuning
from evallib.view.attempts import side_by_side
from evallib.view.widgets import button, interactive
from evallib.view.wording import worded


def before_and_after(search: BodySearch, best: Revision) -> None:
    """Show the first trial of each open case, with the original and with the best version."""
    before = [replace(one, arm=OLD_ARM) for one in search.open_records(best.original)]
    firsts = [one for one in (*before, *search.open_records(best.version)) if one.number == 1]
    side_by_side(firsts, search.run.iteration.folder)


def apply_button(search: Tuning[Result], result: Result, decision: str | None) -> None:
    """Offer to write an adopted or promising result into the skill, unless that is done."""
    is_open = decision in WORTH_APPLYING and not search.is_told_to_apply(decision)
    if is_open and interactive(search.run):
        import ipywidgets as w

        def act() -> str:
            return worded(search.apply(result, decision, asked=True))

        status = w.Label()
        display(w.HBox([button("Write it into the skill", act, status), status]))
