"""The errors that users see: bad input and unfinished work. Warnings are printed here too."""

import errno
import sys
from importlib.util import find_spec

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)  # a full disk, or a quota that is used up


class Stop(Exception):
    """The base of the errors whose message is written for the user."""

    def _render_traceback_(self) -> list[str]:
        """Make IPython show the message alone."""
        return [f"{type(self).__name__}: {self}"]


class InputError(Stop):
    """Bad usage, unreadable input or refused credentials. The message says what to fix."""


class Incomplete(Stop):
    """Calls failed or a cap was reached. Finished work is saved."""


class NothingToRun(InputError):
    """A skill has no tests to run. A run of several skills skips it and goes on."""


def warn(message: str) -> None:
    print(f"Warning   {message}", file=sys.stderr, flush=True)


def require_extra(extra: str, *modules: str, needed_by: str, advice: str = "") -> None:
    if not all(map(find_spec, modules)):
        cure = f"In evallib's environment, run: pip install 'evallib[{extra}]'"
        raise InputError(f"{needed_by} needs more packages. {cure}. {advice}".strip())
