"""What all widgets in JupyterLab share. A headless run shows none of them.

A button's action gives the sentence to show as its status.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from evallib.errors import Stop
from evallib.measure.run import Run
from evallib.settings import KernelSettings, in_readers_terms
from evallib.view.templates import part

LABELS = [("should trigger", "trigger"), ("should not", "skip"), ("borderline", "borderline")]


def interactive(run: Run) -> bool:
    """Tell whether a person is at the notebook and may change things."""
    return run.measuring and not KernelSettings.received().headless


def guarded(act: Callable[[], str], status: Any) -> None:
    """Run an action, and show in `status` what it says or why it stopped."""
    try:
        status.value = act()
    except Stop as fault:
        status.value = in_readers_terms(str(fault))


def button(text: str, act: Callable[[], str], status: Any, **looks: Any) -> Any:
    """Make a button that runs an action, and shows the outcome in `status`."""
    import ipywidgets as w

    made = w.Button(description=text, layout={"width": "auto", "flex": "none"}, **looks)
    made.on_click(lambda _: guarded(act, status))
    return made


def form(
    rows: Iterable[Any], actions: Mapping[str, Callable[[], str]], then: Callable[[], object] = bool
) -> Any:
    """Stack some rows above a button for each action, what the action prints, and its outcome.

    `then` is called after any action.
    """
    import ipywidgets as w

    printed, status, outcome = w.Output(), w.Label(), w.HTML()  # a label would show only one line
    w.dlink((status, "value"), (outcome, "value"), lambda text: part("status", text=text, tone=""))
    buttons = [w.Button(description=text, layout={"width": "auto"}) for text in actions]

    def press(pressed: Any) -> None:
        status.value = ""
        printed.clear_output()
        with printed:  # such as a plan and its progress
            guarded(actions[pressed.description], status)
        then()

    for one in buttons:
        one.on_click(press)
    return w.VBox([*rows, w.HBox(buttons), printed, outcome])


def html(macro: str, **values: Any) -> Any:
    """Make a widget of a template's macro."""
    import ipywidgets as w

    return w.HTML(part(macro, **values))
