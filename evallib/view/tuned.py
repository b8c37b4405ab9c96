"""What a tuning of the body shows: the work before and after, and a button to take the result."""

from dataclasses import replace

from IPython.display import display

from evallib.improve.body import UNCHANGED, BodySearch
from evallib.view.attempts import side_by_side
from evallib.view.widgets import button, interactive
from evallib.view.wording import worded


def before_and_after(search: BodySearch) -> None:
    """The first trial of each open case."""
    before = [replace(one, arm=UNCHANGED) for one in search.records(search.original)]
    firsts = [one for one in (*before, *search.records(search.best)) if one.number == 1]
    side_by_side(firsts, search.run.iteration.folder)


def apply_button(search: BodySearch, decision: str | None) -> None:
    if decision == "adopt" and interactive(search.run) and not search.applied:
        import ipywidgets as w

        def act() -> str:
            return worded(search.apply(decision, asked=True))

        status = w.Label()
        display(w.HBox([button("Write it into the skill", act, status), status]))
