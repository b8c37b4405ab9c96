"""A running client's process, which can be killed, and which never outlives evallib."""

import atexit
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

import psutil

_telling = threading.Lock()


class ClientProcess:
    """The process with the number that a client gives as its own.

    If a wrapper runs the client in a container, that number is not ours to kill.
    """

    def __init__(self, pid: int | None) -> None:
        self._process = None
        with suppress(psutil.Error):
            if pid and psutil.Process() in (process := psutil.Process(pid)).parents():
                self._process = process
                _tell_watchdog(f"+{pid}")

    def kill(self) -> None:
        if self._process:
            with suppress(psutil.Error):
                self._process.kill()

    def forget(self) -> None:
        """Note that it has ended, since its number may then be given to another."""
        if self._process:
            _tell_watchdog(f"-{self._process.pid}")


def _tell_watchdog(line: str) -> None:
    with _telling, suppress(OSError):
        _watchdog().write(f"{line}\n".encode())


@cache
def _watchdog() -> IO[bytes]:
    watchdog = subprocess.Popen(
        [sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py")],
        bufsize=0,
        cwd=Path(__file__).parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(watchdog.communicate)
    assert watchdog.stdin
    return watchdog.stdin
