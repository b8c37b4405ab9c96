"""Opens a report in the user's browser, but never in one that would take over the terminal."""

import os
import webbrowser
from functools import partial
from pathlib import Path

from evallib.commands import Outcome
from evallib.errors import warn
from evallib.measure.terminal import says_yes
from evallib.settings import Settings

SCREENS = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")  # with one of these, a page can cross ssh
TEXT_BROWSERS = ("www-browser", "links", "links2", "elinks", "lynx", "w3m")


def _browser() -> webbrowser.BaseBrowser | None:
    """Give the usual browser, if it has a window that the user can see."""
    if "SSH_CONNECTION" in os.environ and not any(map(os.environ.get, SCREENS)):
        return None
    try:
        browser = webbrowser.get()
    except webbrowser.Error:
        return None
    return None if Path(getattr(browser, "name", "")).name in TEXT_BROWSERS else browser


def opening(outcome: Outcome, settings: Settings, *, may_ask: bool = False) -> Outcome:
    """Have an outcome's report or index opened once it is printed, under --open or on a yes."""
    page = outcome.document.get("report") or outcome.document.get("index")
    if not page or outcome.interrupted or not (settings.open or may_ask):
        return outcome
    return outcome._replace(then=partial(_open, Path(page), settings, outcome.status))


def _open(page: Path, settings: Settings, status: int, _unknown_flags: list[str]) -> int:
    browser = _browser()
    if not browser:
        if settings.open:
            warn("There is no browser to open the report in.")
    elif settings.open or says_yes(settings, "Open the report?", on_enter=True):
        browser.open(page.absolute().as_uri())
    return status
