"""Asks the user before more than $2 is spent. --yes, --max-cost or --max-calls counts as a yes."""

import os
import sys
from contextlib import suppress
from functools import cache

from evallib.errors import InputError
from evallib.settings import KernelSettings, Settings
from evallib.store.ledger import ASK_ABOVE


def terminal() -> str:
    """Give the terminal's device, also from within a command's kernel, or a blank."""
    with suppress(OSError, ValueError, AttributeError):
        return KernelSettings.received().terminal or os.ttyname(sys.stdin.fileno())
    return ""


def ask(question: str) -> str | None:
    """Ask the person at the terminal. Gives the answer in lower case, or None for nobody."""
    if sys.stdin and sys.stdin.isatty():
        print(f"{question} ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower()
    flags = os.O_RDWR | getattr(os, "O_NOCTTY", 0)
    with suppress(OSError), open(os.open(terminal(), flags), "r+b", 0) as device:
        device.write(f"{question} ".encode(errors="replace"))
        return device.readline().decode(errors="replace").strip().lower()
    return None


def _says_yes(question: str) -> bool:
    return ask(f"{question} [y/N]") in ("y", "yes")


def has_consent(settings: Settings) -> bool:
    return settings.yes or (settings.max_cost, settings.max_calls) != (None, None)


def confirm(settings: Settings, cost: float) -> bool:
    """Ask about a cost if it needs consent, and say whether the user has just agreed.

    Raises InputError if they must agree and do not.
    """
    if cost <= ASK_ABOVE or has_consent(settings):
        return False
    if _says_yes(f"This may cost ${cost:.2f}. Go on?"):
        return True
    cure = "Pass --yes, --max-cost or --max-calls (in a notebook: yes, max_cost or max_calls)."
    raise InputError(f"This may cost ${cost:.2f}, which is over ${ASK_ABOVE:.0f}. {cure}")


@cache
def may_go_on(command: object) -> bool:
    """Ask whether a command may spend past $2. Its notebooks share the one cached answer."""
    return _says_yes(f"\nThis has cost about ${ASK_ABOVE:.0f} so far, and is not finished. Go on?")
