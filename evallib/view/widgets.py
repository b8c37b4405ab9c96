"""What all widgets in JupyterLab share. A headless run shows none of them.

A button's action gives the sentence to show as its status.
"""

from collections.abc import Callable
from typing import Any

from evallib.errors import Stop
from evallib.measure.run import Run
from evallib.settings import KernelSettings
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
        status.value = str(fault)


def button(text: str, act: Callable[[], str], status: Any, **looks: Any) -> Any:
    """Make a button that runs an action, and shows the outcome in `status`."""
    import ipywidgets as w

    made = w.Button(description=text, layout={"width": "auto", "flex": "none"}, **looks)
    made.on_click(lambda _: guarded(act, status))
    return made


def html(macro: str, **values: Any) -> Any:
    """Make a widget of a template's macro."""
    import ipywidgets as w

    return w.HTML(part(macro, **values))
