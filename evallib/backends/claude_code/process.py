"""A running client's process, which can be killed, and which never outlives evallib."""

import atexit
import json
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

import platformdirs
import psutil

_telling = threading.Lock()


class ClientProcess:
    """The process of the client that works in this folder."""

    def __init__(self, project: Path) -> None:
        self._process: psutil.Process | None = None
        # Its logs of MCP servers are all that it writes outside the trial's folder.
        logs = platformdirs.user_cache_path("claude-cli-nodejs", appauthor=False)
        self._logs = logs / re.sub(r"[^a-zA-Z0-9]", "-", str(project))

    def started(self, pid: int | None) -> None:
        """Take the number that it gives. Within a container, that would be another process's."""
        with suppress(psutil.Error):
            if pid and psutil.Process() in (process := psutil.Process(pid)).parents():
                self._process = process
                _tell_watchdog(pid, str(self._logs))

    def kill(self) -> None:
        if self._process:
            with suppress(psutil.Error):
                self._process.kill()

    def ended(self) -> None:
        shutil.rmtree(self._logs, ignore_errors=True)
        if self._process:  # its number may now be given to another
            _tell_watchdog(self._process.pid, None)


def _tell_watchdog(pid: int, logs: str | None) -> None:
    with _telling, suppress(OSError):
        _watchdog().write(f"{json.dumps([pid, logs])}\n".encode())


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
