"""What the user sees and is asked while work runs: the plan's lines, progress, and consent.

Every question goes through `says_yes`, `pick` or `ask`, which ask nothing unless `can_ask`.
Only `pick` and `ask_for_name` also ask in a cell that a person runs.
The user is asked before more than $2 is spent. --yes, --max-cost or --max-calls counts as a yes.
"""

import os
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TextIO, TypeVar

from tqdm import tqdm

from evallib.errors import InputError
from evallib.settings import (
    KernelSettings,
    Settings,
    in_kernel,
    in_readers_terms,
    is_interactive_notebook,
    progress_stream,
)
from evallib.store.ledger import ASK_ABOVE, Halted, Ledger
from evallib.suite.text import plural

UNATTENDED_WORTH = 10.0  # the most of a subscription that is used unasked, in dollars at API prices
Answer = TypeVar("Answer")
BAR = "{desc}: {n_fmt}/{total_fmt} {bar:20} {elapsed}{postfix}"


def say(heading: str, text: str) -> None:
    print(f"{heading:<10}{in_readers_terms(text)}", file=progress_stream(), flush=True)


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
    """Give the terminal at which a person can answer, also from within a kernel, or a blank."""
    with suppress(OSError, ValueError, AttributeError):
        return KernelSettings.received().terminal or _own_terminal()
    return ""


if sys.platform == "win32":
    import ctypes
    import msvcrt

    SCREEN = "CONOUT$"

    def _own_terminal() -> str:
        """Give the console, if stdin is one. `isatty` would also say so of NUL."""
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(sys.stdin.fileno()))
        is_console = ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong()))
        return "CONIN$" if is_console else ""

    def _drop_typed_ahead(keyboard: TextIO) -> None:
        while msvcrt.kbhit():
            msvcrt.getwch()

else:
    import termios

    SCREEN = ""  # the keyboard's device is the screen's too

    def _own_terminal() -> str:
        """Give stdin's terminal, unless this is a background job, which reading it would stop."""
        if not os.isatty(keyboard := sys.stdin.fileno()):
            return ""
        with suppress(OSError):  # it is not this process's controlling terminal
            if os.tcgetpgrp(keyboard) not in (os.getpgrp(), 0):
                return ""
        with suppress(OSError):  # after `su` or in a container, its name may be of no use
            if os.access(name := os.ttyname(keyboard), os.R_OK | os.W_OK):
                return name
        return "/dev/tty"

    def _drop_typed_ahead(keyboard: TextIO) -> None:
        with suppress(termios.error):
            termios.tcflush(keyboard, termios.TCIFLUSH)


def can_ask(settings: Settings) -> bool:
    """Whether a person is at a terminal, and has not passed --no-input."""
    return not settings.no_input and bool(device_path())


def _is_cell_attended() -> bool:
    """Whether a cell is running for a front end that takes input, which papermill does not."""
    if not is_interactive_notebook():
        return False
    from IPython.core.getipython import get_ipython

    shell: Any = get_ipython()
    return bool(shell.get_parent().get("content", {}).get("allow_stdin"))


def can_pick(settings: Settings) -> bool:
    """Whether a person is at a terminal or in JupyterLab, and has not passed --no-input."""
    return not settings.no_input and (_is_cell_attended() or can_ask(settings))


def _open_device(path: str, mode: Literal["r", "w"]) -> TextIO:
    flags = os.O_RDWR | getattr(os, "O_NOCTTY", 0)
    return open(os.open(path, flags), mode, encoding="utf-8", errors="replace")


def ask(settings: Settings, question: str, *, typed_ahead: bool = False) -> str | None:
    """Ask the person at the terminal, and give the answer in lower case.

    Gives None if nobody is there, or at the end of input. What was typed before the question
    appeared is no answer to it, unless `typed_ahead` allows that.
    """
    said = _line_from_terminal(settings, question, typed_ahead=typed_ahead)
    return said and said.lower()


def _line_from_person(settings: Settings, question: str) -> str | None:
    """Ask in the running cell or else at the terminal, and give the answer as it was typed."""
    if settings.no_input or not _is_cell_attended():
        return _line_from_terminal(settings, question)
    above, _, prompt = question.rpartition("\n")
    if above:  # JupyterLab puts the box beside its prompt, so that must be short
        print(above, flush=True)
    with suppress(EOFError):
        return input(f"{prompt} ").strip()
    return None


def _line_from_terminal(
    settings: Settings, question: str, *, typed_ahead: bool = False
) -> str | None:
    if not can_ask(settings):
        return None
    device = device_path()
    with (
        suppress(OSError),
        _open_device(device, "r") as keyboard,
        _open_device(SCREEN or device, "w") as screen,
    ):
        if not typed_ahead:
            _drop_typed_ahead(keyboard)
        line = ""
        try:
            print(f"{question} ", end="", file=screen, flush=True)
            line = keyboard.readline()
        finally:
            if not line.endswith("\n"):
                print(file=screen)
        return line.strip() if line.endswith("\n") else None
    return None


def _ask_until_understood(
    put: Callable[[str], str | None], question: str, meanings: Mapping[str, Answer], hint: str
) -> Answer | None:
    """Give what the answer means. Nobody, the end of input and Ctrl-C give None."""
    with suppress(KeyboardInterrupt):
        while (said := put(question)) is not None:
            if said.lower() in meanings:
                return meanings[said.lower()]
            question = hint
    return None


def says_yes(settings: Settings, question: str, *, on_enter: bool = False) -> bool:
    """Ask for a yes or a no. Nobody, the end of input and Ctrl-C are a no."""
    keys = "[Y/n]" if on_enter else "[y/N]"
    meanings = {"y": True, "yes": True, "n": False, "no": False, "": on_enter}
    hint = f"Please type y or n. {keys}"
    return bool(_ask_until_understood(partial(ask, settings), f"{question} {keys}", meanings, hint))


def pick(
    settings: Settings, question: str, options: Sequence[str], *, has_default: bool = True
) -> int | None:
    """Ask for one of some options, and give its index. With `has_default`, Enter takes the first.

    Nobody, the end of input, Ctrl-C and "n" give None.
    """
    rows = [f"  {number}. {as_text(option)}" for number, option in enumerate(options, 1)]
    meanings: dict[str, int | None] = {str(index + 1): index for index in range(len(options))}
    meanings |= {"": None, "n": None, "no": None}
    if has_default:
        meanings |= {"": 0, "y": 0, "yes": 0}
    hint = f"Type a number, or n to stop. [{1 if has_default else 'n'}]"
    put = partial(_line_from_person, settings)
    return _ask_until_understood(put, "\n".join([question, *rows, hint]), meanings, hint)


def ask_for_name(settings: Settings, question: str) -> str | None:
    """Ask for a name, and keep its case. Nobody, Enter, the end of input and Ctrl-C give None."""
    with suppress(KeyboardInterrupt):
        return _line_from_person(settings, f"{question} [Enter stops]") or None
    return None


def as_text(text: str) -> str:
    """Spell out what a terminal would obey or hide, such as an escape. Line breaks stay."""

    def shown(character: str) -> str:
        is_blank = character in "\n\t" or unicodedata.category(character) == "Zs"
        if is_blank or character.isprintable():
            return character
        return character.encode("unicode_escape").decode()

    return "".join(map(shown, text))


def has_consent(settings: Settings) -> bool:
    return settings.yes or (settings.max_cost, settings.max_calls) != (None, None)


def confirm(settings: Settings, cost: float) -> bool:
    """Ask about a cost if it needs consent, and say whether the user has just agreed.

    Raises InputError if they must agree and do not.
    """
    if cost <= ASK_ABOVE or has_consent(settings):
        return False
    if says_yes(settings, f"This may cost ${cost:.2f}. Go on?"):
        return True
    cure = "To go on, set a cap with --max-cost or --max-calls, or add --yes."
    raise InputError(f"This may cost ${cost:.2f}, which is over ${ASK_ABOVE:.0f}. {cure}")


def require_bound(settings: Settings, worth: float) -> None:
    """Refuse large work on a subscription, if nobody is there and no flag has agreed to it.

    `worth` is what its tokens would cost through the API.
    """
    most = max(UNATTENDED_WORTH, settings.max_cost or 0)
    is_agreed = settings.yes or settings.max_calls is not None
    if worth > most and not (is_agreed or can_ask(settings) or _is_cell_attended()):
        raise InputError(
            f"This would use as much of your subscription as ${worth:.2f} buys through the API, "
            f"which is over ${most:.0f}. To go on, set a cap with --max-calls."
        )


_may_go_on: dict[object, bool] = {}


def may_go_on(settings: Settings, command: object) -> bool:
    """Ask whether a command may spend past $2. Its notebooks share the one answer."""
    if command not in _may_go_on:
        question = f"\nThis has cost about ${ASK_ABOVE:.0f} so far, and is not finished. Go on?"
        _may_go_on[command] = says_yes(settings, question)
    return _may_go_on[command]
