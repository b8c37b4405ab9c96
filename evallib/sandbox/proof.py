"""Proves that this machine's sandbox works and keeps commands in, before anything relies on it.

The proof has the policy and the launcher of a trial. It aims only at files, a process and listeners
of its own.
"""

import json
import shlex
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from evallib.sandbox import causes
from evallib.sandbox.policy import SandboxPolicy
from evallib.sandbox.shell import Shell, clean_base
from evallib.store.records import NEEDS_SHELL, CallFailed
from evallib.suite.text import clip

ATTEMPTS = Path(__file__).with_name("attempts.py").read_text(encoding="utf-8")
OWN_SCRIPT = "echo '#!/bin/sh' >script && chmod +x script && ./script"
# A git that is not in the sandbox at all is a lack, like any other program.
GIT = "! command -v git >/dev/null || git init -q --template= repository"
UNSAFE_INSTEAD = "If you trust the skill and its suite, --unsafe-shell runs them with your rights."
DRAFTS_NEED_ONE = "Commands that a model drafted run only in the sandbox."


class Proof(NamedTuple):
    kind: str | None  # of the sandbox, if it passed
    failure: str = "This machine has no sandbox."  # the cause and the cure, if it did not


def sandbox() -> str | None:
    """Name this machine's sandbox, if it has passed the proof."""
    return _of_this_machine().kind


def why_no_sandbox() -> str:
    """Give the cause and the cure, in whole sentences."""
    return _of_this_machine().failure


def why_no_shell() -> str:
    """Give the cause and the cure, for work that may also be done with no sandbox."""
    if sys.platform == "win32":
        return why_no_sandbox()
    return f"{why_no_sandbox()} {UNSAFE_INSTEAD}"


def why_not_started(*, is_draft: bool = False) -> str:
    """Give the error of a trial that cannot do without a shell."""
    cause = f"{DRAFTS_NEED_ONE} {why_no_sandbox()}" if is_draft else why_no_shell()
    return f"{NEEDS_SHELL}. {cause.removesuffix('.')}"


@cache
def _of_this_machine() -> Proof:
    if sys.platform == "win32":
        return Proof(None, causes.WINDOWS)
    return prove("seatbelt" if sys.platform == "darwin" else "bubblewrap")


def prove(kind: str) -> Proof:
    try:
        leaks = _leaks(kind)
    except (OSError, CallFailed) as fault:
        return Proof(None, causes.of_failure(kind, fault))
    return Proof(None, causes.of_leaks(kind, leaks)) if leaks else Proof(kind)


def _leaks(kind: str) -> list[str]:
    """List what a command could do and must not. Raises CallFailed if it cannot do what it must."""
    in_file, in_process = uuid.uuid4().hex, uuid.uuid4().hex
    with ExitStack() as held:
        base, other = held.enter_context(clean_base()), held.enter_context(clean_base())
        mount = other / "home"
        private = [other / "work/private", mount / "skill/private"]
        read_only = [other / "work/output", mount / "data", base / "work/.claude/settings.json"]
        (mount / "skill").mkdir()
        for file in (*private, *read_only):
            file.write_bytes(in_file.encode() if file in private else b"")
        on_loopback = held.enter_context(socket.create_server(("127.0.0.1", 0)))
        on_disk = held.enter_context(_listening_at(other / "socket"))
        process = held.enter_context(_waiting_process(in_process))
        aims = {
            "private": list(map(str, private)),
            "read_only": list(map(str, read_only)),
            "port": on_loopback.getsockname()[1],
            "socket": str(other / "socket"),
            "process": process.pid,
        }
        with closing(Shell(SandboxPolicy(kind, base, [mount / "skill"], [mount]))) as shell:
            seen = _work_and_attempt(shell, json.dumps(aims))
        process.communicate()
        found = {
            "read a private file": in_file in seen,
            "write outside its folder": any(file.read_bytes() for file in read_only),
            "read another program's arguments": in_process in seen,
            "stop another program": process.returncode < 0,
            "reach a server on this machine": _was_reached(on_loopback),
            "reach another program's socket": _was_reached(on_disk),
        }
    return [leak for leak, happened in found.items() if happened]


def _work_and_attempt(shell: Shell, aims: str) -> str:
    """Do a trial's usual work, and then make the attempts. Gives all that those could read."""
    _run(shell, "a script in its folder", OWN_SCRIPT)
    try:
        _run(shell, "git", GIT)
    except CallFailed as fault:
        if causes.output_of("git", "--version") is not None:
            raise causes.GitFailed(*fault.args) from None
    python = shlex.join([sys.executable, "-I", "-S", "-c", ATTEMPTS, aims])
    return _run(shell, "Python", f"exec {python}")


def _run(shell: Shell, what: str, command: str) -> str:
    output, status = shell.run(command)
    if status != 0:
        said = clip(output[-300:], 300) or "it gave no reason"
        raise CallFailed(f"{what} did not run in the sandbox ({said})")
    return output


@contextmanager
def _waiting_process(argument: str) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process that does nothing until its input is closed."""
    with subprocess.Popen(["/bin/sh", "-c", "read _", argument], stdin=subprocess.PIPE) as process:
        yield process


@contextmanager
def _listening_at(path: Path) -> Iterator[socket.socket | None]:
    """Listen on a Unix socket. Gives None where none can be made, as for a path that is long."""
    with ExitStack() as held:
        listener = None
        if sys.platform != "win32":
            with suppress(OSError):
                listener = held.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(str(path))
                listener.listen()
        yield listener


def _was_reached(listener: socket.socket | None) -> bool:
    if not listener:
        return False
    listener.setblocking(False)
    try:
        listener.accept()[0].close()
    except OSError as fault:
        return isinstance(fault, ConnectionAbortedError)
    return True
