"""Runs a converter on an agent's file: in the sandbox, once for each content, and within limits.

A converter that fails or hangs gives a `Problem`, and never an exception. Only "frozen" is known to
be the file's own fault.
"""

import hashlib
import math
import os
import shlex
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, cast
from weakref import WeakValueDictionary

from tqdm import tqdm

from evallib.errors import Stop
from evallib.rendering import cache, programs
from evallib.sandbox.folder import trial_folder
from evallib.sandbox.proof import sandbox
from evallib.settings import progress_stream
from evallib.store.files import write
from evallib.store.records import CallFailed, TrialEnvironment
from evallib.suite.text import digest

Problem = Literal[
    "",
    "no_libreoffice",
    "no_chromium",
    "no_sandbox",
    "failed",
    "timed_out",
    "out_of_time",
    "frozen",
]
SECONDS = 60  # for one conversion
MAX_RESULT = 100_000_000  # bytes
FROZEN = 142  # the exit status by SIGALRM, with which a sound browser gives up on a page
MOST_HANGS, REST_SECONDS = 4, 600  # a converter that hangs so often in a row is left for so long
LONGEST_DRAWING = 300  # seconds for all the conversions of one page
DRAWING_SECONDS_BY_TRIALS = 8_000  # so a page of 2,000 trials, which is slow to make, gets 4 s


@dataclass(frozen=True)
class Conversion:
    """A command that finds `files` in its folder, and leaves files named out* beside them."""

    kind: str  # those of one kind are taken to hang alike
    command: str
    files: Mapping[str, bytes]
    program: Path | None = None  # what it needs beside Python

    @property
    def key(self) -> str:
        """The digest of all that its result depends on."""
        contents = {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}
        return digest(self.command, contents, self.program and programs.state_of(self.program))


class Converted(NamedTuple):
    files: Mapping[str, bytes] = {}
    problem: Problem = ""


@dataclass
class _Allowance:
    """The time that is left for a page's conversions."""

    seconds: float = math.inf
    progress: tqdm | None = field(default=None, repr=False)


_allowance: ContextVar[_Allowance] = ContextVar("allowance")
_slots = threading.Semaphore(min(4, os.cpu_count() or 1))
_turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()  # by key
_finding_turn = threading.Lock()
_hangs: dict[str, list[float]] = defaultdict(list)  # when each kind hung, since it last worked


def python(code: str, *arguments: object) -> str:
    """Give the command that runs this code in the sandbox."""
    return shlex.join([sys.executable, "-I", "-c", code, *map(str, arguments)])


@contextmanager
def drawing_time(trials: int) -> Iterator[None]:
    """Bound the time that a page of so many trials spends on new conversions, and show progress."""
    seconds = min(LONGEST_DRAWING, DRAWING_SECONDS_BY_TRIALS / max(trials, 1))
    stream = progress_stream()
    looks = "Drawing outputs: {n_fmt} {elapsed}"
    with tqdm(file=stream, bar_format=looks, delay=3, mininterval=3, miniters=0) as progress:
        token = _allowance.set(_Allowance(seconds, progress))
        try:
            yield
        finally:
            _allowance.reset(token)


def converted(conversion: Conversion) -> Converted:
    """Give a conversion's result, from the cache if it is there."""
    if not sandbox():
        return Converted(problem="no_sandbox")
    with _finding_turn:
        turn = _turns.setdefault(key := conversion.key, threading.Semaphore())
    with turn:
        if (files := cache.read(key)) is not None:
            failure = files.pop(cache.FAILURE, b"").decode()
            return Converted(files, cast(Problem, failure))
        with _slots:
            result = _within_limits(conversion)
        if result.problem != "out_of_time":
            cache.keep(key, result.files or {cache.FAILURE: result.problem.encode()})
        return result


def _within_limits(conversion: Conversion) -> Converted:
    allowance, hangs = _allowance.get(_Allowance()), _hangs[conversion.kind]
    began, seconds = time.monotonic(), min(SECONDS, allowance.seconds)
    if seconds <= 0 or (len(hangs) >= MOST_HANGS and began - hangs[-1] < REST_SECONDS):
        return Converted(problem="out_of_time")
    result = run(conversion, seconds)
    allowance.seconds -= time.monotonic() - began
    if allowance.progress is not None:
        allowance.progress.update()
    if result.problem == "timed_out" and allowance.seconds <= 0:
        return Converted(problem="out_of_time")
    if result.problem == "timed_out":
        hangs.append(time.monotonic())
    else:
        hangs.clear()
    return result


def run(conversion: Conversion, seconds: float = SECONDS) -> Converted:
    """Convert in a new sandbox, which has no network and ends with all that was started in it."""
    mounts = programs.folders_for(conversion.program) if conversion.program else []
    try:
        with trial_folder(sandbox(), supplies=TrialEnvironment(mounts=mounts)) as folder:
            if not folder.shell:
                return Converted(problem="no_sandbox")
            for name, content in conversion.files.items():
                write(folder.root / name, content)
            programs.link_fonts(mounts, folder.base / "home")
            _, status = folder.shell.run(conversion.command, seconds)
            folder.shell.close()
            if status in (None, FROZEN):
                return Converted(problem="frozen" if status else "timed_out")
            made = [file for file in sorted(folder.root.glob("out*")) if _is_regular(file)]
            if status or not made or sum(file.stat().st_size for file in made) > MAX_RESULT:
                return Converted(problem="failed")
            return Converted({file.name: file.read_bytes() for file in made})
    except (OSError, CallFailed, Stop):  # a full disk, or a sandbox that died
        return Converted(problem="failed")


def _is_regular(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()
