"""What the user sees and is asked while work runs: the plan's lines, progress, and consent.

The user is asked before more than $2 is spent. --yes, --max-cost or --max-calls counts as a yes.
"""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from typing import Any, TextIO

from tqdm import tqdm

from evallib.errors import InputError
from evallib.settings import KernelSettings, Settings, in_kernel, is_interactive_notebook
from evallib.store.ledger import ASK_ABOVE, Halted, Ledger
from evallib.suite.text import plural

BAR = "{desc}: {n_fmt}/{total_fmt} {bar:20} {elapsed}{postfix}"


def progress_stream() -> TextIO:
    """Give stderr, except in JupyterLab, which would show plans and progress as errors, in red."""
    return sys.stdout if is_interactive_notebook() else sys.stderr


def say(heading: str, text: str) -> None:
    print(f"{heading:<10}{text}", file=progress_stream(), flush=True)


def _spending(ledger: Ledger, calls_before: int) -> str:
    """Word the calls and cost so far, with a new estimate once some trials have ended."""
    said = plural(ledger.calls - calls_before, "call")
    if ledger.cost:
        said += f", ${ledger.cost:.2f}"
    if ledger.cost and (ended := ledger.ended_rounds) and not ledger.capped:
        each = sum(one.cost for one in ended) / sum(one.trials for one in ended)
        rest = sum(max(0, each * one.trials - one.cost) for one in list(ledger.open_rounds))
        said += f" of about ${ledger.cost + rest:.2f}"
    return said


def show_progress(
    label: str, futures: Sequence[Future[Any]], ledger: Ledger, calls_before: int
) -> None:
    """Show a progress bar until all are done. It moves even while one item takes long."""
    watched = sys.stderr.isatty() or in_kernel()
    every = 1 if watched and not KernelSettings.received().logs_progress else 10
    looks = {"file": progress_stream(), "bar_format": BAR, "mininterval": every, "miniters": 0}
    with tqdm(total=len(futures), desc=label, **looks) as bar:
        for future in futures:
            while not wait([future], timeout=2).done:
                bar.set_postfix_str(_spending(ledger, calls_before), refresh=False)
                bar.update(0)
            bar.set_postfix_str(_spending(ledger, calls_before), refresh=False)
            if not isinstance(future.exception(), Halted):
                future.result()
                bar.update(1)


def device_path() -> str:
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
    with suppress(OSError), open(os.open(device_path(), flags), "r+b", 0) as device:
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
