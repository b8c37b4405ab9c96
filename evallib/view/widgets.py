"""What the widgets have in common. A headless run shows the static tables alone."""

from collections.abc import Callable
from typing import Any

from evallib.errors import Stop
from evallib.measure.run import Run
from evallib.settings import KernelSettings
from evallib.view.templates import part


def interactive(run: Run) -> bool:
    return run.measuring and not KernelSettings.received().headless


def guarded(act: Callable[[], str], status: Any) -> None:
    """Show what an action says, or why it stopped."""
    try:
        status.value = act()
    except Stop as fault:
        status.value = str(fault)


def button(text: str, act: Callable[[], str], status: Any, **looks: Any) -> Any:
    import ipywidgets as w

    made = w.Button(description=text, layout={"width": "auto", "flex": "none"}, **looks)
    made.on_click(lambda _: guarded(act, status))
    return made


def html(macro: str, **values: Any) -> Any:
    import ipywidgets as w

    return w.HTML(part(macro, **values))
