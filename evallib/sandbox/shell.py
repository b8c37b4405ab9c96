"""Runs an agent's commands in a sandbox: bubblewrap on Linux, and Seatbelt on macOS.

One sandbox lasts for a whole trial, so what a command leaves running is there for the next.
"""

import json
import math
import os
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from evallib.sandbox import bubblewrap, posix, seatbelt
from evallib.sandbox.policy import READ_ONLY, WRITABLE, SandboxPolicy
from evallib.store.records import UNSAFE, CallFailed
from evallib.suite.text import clip

COMMAND_SECONDS, LONGEST_COMMAND = 120, 600
ANSWER_SECONDS = 60  # for the sandbox to start, or to take an order
LONGEST_WAIT = 1_000_000  # seconds; the system takes no endless one
MAX_OUTPUT = 30_000  # the most bytes of a command's output that are kept
MAX_FILE_KB = 2_000_000
RESERVED = "\0"  # takes a block for the output, so that a command can still say the disk is full
DIED = "the sandbox was ended from outside. If memory is short, lower --concurrency"
# Each command is a new shell, which starts where the last one ended.
PRELUDE = f"""ulimit -f {MAX_FILE_KB} 2>/dev/null
evallib_cwd=${{1%/*}}/cwd
cd "$(cat "$evallib_cwd" 2>/dev/null || echo .)" 2>/dev/null
trap 'pwd > "$evallib_cwd"' EXIT
eval "set --; $(<"$1")"
""".strip().replace("\n", "; ")  # so that an error names the command's own line
LAUNCHER = Path(__file__).with_name("launcher.py").read_text(encoding="utf-8")


class CommandResult(NamedTuple):
    output: str
    status: int | None  # the exit status, or None after a time-out


class Job(NamedTuple):
    """An order that a sandbox has been given."""

    channel: socket.socket  # its status comes here
    on_silence: Callable[[bool], None]  # called if none does, with whether the sandbox has ended

    def wait(self, seconds: float = math.inf, or_until_readable: Any = None) -> int | None:
        """Give the exit status. If the wait ends before that comes, kill the job and give None."""
        with self.channel:
            awaited = [self.channel, *filter(None, [or_until_readable])]
            if self.channel in _readable(awaited, seconds):
                return self._status()
            with suppress(OSError):
                self.channel.shutdown(socket.SHUT_WR)
            self._status()
            return None

    def _status(self) -> int | None:
        try:
            return int(self.channel.recv(16))
        except (OSError, ValueError) as fault:
            self.on_silence(not isinstance(fault, TimeoutError))
            return None


class Shell:
    """A sandbox that starts with the first command. `variables` are set only inside it.

    Several threads may run commands in it at once.
    """

    def __init__(self, policy: SandboxPolicy, variables: Mapping[str, str] | None = None) -> None:
        self.policy = policy
        self.variables = dict(variables or {})
        self.process: subprocess.Popen[bytes] | None = None
        self.fault: str | None = None  # how the sandbox itself broke, if it ever did
        self._was_killed = False
        self._lock = threading.RLock()

    def run(self, command: str, seconds: float = COMMAND_SECONDS) -> CommandResult:
        """Run a command, and kill it after so many seconds."""
        file = self.policy.base / "io" / uuid.uuid4().hex
        with file.with_suffix(".sh").open("xb") as script:
            script.write(command.encode(errors="replace"))
        # The output is held open, so that a link cannot take its place.
        with open(os.devnull, "rb") as nothing, open(file, "a+b", 0, opener=_new) as output:
            output.write(RESERVED.encode())
            streams = [nothing.fileno(), output.fileno(), output.fileno()]
            job = self.start(["bash", "-c", PRELUDE, "bash", script.name], streams, {})
            status = job.wait(seconds)
            return CommandResult(_both_ends(output.fileno()).removeprefix(RESERVED), status)

    def start(
        self, program: Sequence[str], streams: Sequence[int], variables: Mapping[str, str]
    ) -> Job:
        """Start a program on this standard input, output and error, with further variables."""
        usual = {name: str(value) for name, value in self.environment.items()}
        return self._send({"program": program, "variables": usual | dict(variables)}, streams)

    def pause(self) -> None:
        """Stop background commands, which could swap a file for a link as a tool opens it."""
        self._signal("SIGSTOP")

    def resume(self) -> None:
        self._signal("SIGCONT")

    def kill(self) -> None:
        """Kill the sandbox from another thread. The command under way then ends."""
        self._was_killed = True
        with suppress(OSError, AttributeError):
            posix.kill_group(self.process.pid)  # type: ignore[union-attr]

    def close(self) -> None:
        """End the sandbox, and whatever still runs in it."""
        with self._lock:
            if not (process := self.process):
                return
            self.process = None
            self._orders.close()
            try:
                process.communicate(timeout=5)
            except subprocess.TimeoutExpired:
                with suppress(OSError):
                    posix.kill_group(process.pid)
                process.wait()
            self._parent.shutdown()

    def _start(self) -> None:
        policy, self._was_killed = self.policy, False
        launcher = [*_arguments(policy), sys.executable, "-I", "-S", "-c", LAUNCHER, policy.kind]
        self._orders, theirs = socket.socketpair()
        self._orders.settimeout(ANSWER_SECONDS)
        # Bubblewrap ends with the thread that started it, so that one is kept until `close`.
        self._parent = ThreadPoolExecutor(1)
        with theirs:
            self.process = process = self._parent.submit(
                subprocess.Popen[bytes],
                launcher,
                cwd=policy.base / "work",
                env={"PATH": os.pathsep.join(map(str, policy.path[1:]))},
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            ).result()
        assert process.stdout
        if refusal := _why_not_ready(process.stdout):
            self.close()
            self.fault = f"the sandbox did not start ({refusal})"
            raise CallFailed(self.fault)

    def _signal(self, name: str) -> None:
        if self.process:
            self._send({"signal": name}).wait(0)

    def _send(self, order: Mapping[str, object], streams: Sequence[int] = ()) -> Job:
        with self._lock:
            if not self.process:
                self._start()
            channel, theirs = socket.socketpair()
            channel.settimeout(ANSWER_SECONDS)
            with suppress(ConnectionError, TimeoutError):  # the lack of a status then tells
                with theirs:
                    posix.send_fds(self._orders, [b"."], [theirs.fileno(), *streams])
                    self._orders.recv(1)  # macOS may drop a socket that is closed on its way
                channel.sendall(f"{json.dumps(order)}\n".encode())
            return Job(channel, partial(self._give_up, self.process))

    def _give_up(self, process: object, has_ended: bool) -> None:
        """Close a sandbox that gave no answer. The next command gets a new one."""
        with self._lock:
            if process is not self.process:
                return
            # A command can keep it from answering, but only outside bubblewrap can one end it.
            if has_ended and self.policy.kind == "bubblewrap" and not self._was_killed:
                self.fault = DIED
            self.close()

    @property
    def environment(self) -> dict[str, object]:
        """The variables that each command gets."""
        policy = self.policy
        found: dict[str, object] = {
            "HOME": policy.base / "home",
            "TMPDIR": "/tmp" if policy.kind == "bubblewrap" else policy.base / "tmp",
            "LANG": "C.UTF-8",
            **dict.fromkeys(("PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"), 1),
            **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "agent"),
            **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "agent@example.com"),
        }
        if not policy.network:  # installers then say so at once, and do not try for minutes
            found |= {"UV_OFFLINE": 1, "PIP_RETRIES": 0, "npm_config_fetch_retries": 0}
        if policy.packages and not policy.building:
            found["NODE_PATH"] = policy.packages / "node_modules"
            found |= dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), policy.packages / "wheels")
        path = policy.path
        if policy.kind == "seatbelt":
            found |= seatbelt.variables(policy)
            path = list(seatbelt.search_path(path))
        found |= self.variables
        first, *others = map(str, path)
        given = filter(None, [self.variables.get("PATH")])
        return found | {"PATH": os.pathsep.join([first, *given, *others])}


def _arguments(policy: SandboxPolicy) -> list[str]:
    """Give the words to put before a command so that it runs in the sandbox."""
    if policy.kind == UNSAFE:
        return []
    return seatbelt.arguments(policy) if policy.kind == "seatbelt" else bubblewrap.arguments(policy)


def _why_not_ready(output: IO[bytes]) -> str | None:
    """Wait for the launcher's word, which a warning may precede. Gives what came in its place."""
    said = ""
    while _readable([output], ANSWER_SECONDS):
        if (line := output.readline()) == b"ready\n":
            return None
        said += line.decode(errors="replace")
        if not line or len(said) > MAX_OUTPUT:
            return clip(" ".join(said.split()), 300) or "it gave no reason"
    return f"it gave no answer in {ANSWER_SECONDS} s"


def _new(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_EXCL, 0o666)


def _readable(files: Sequence[Any], seconds: float) -> list[Any]:
    """Wait until any of these can be read, or has been closed from the other side."""
    with posix.PollSelector() as waiting:
        for file in files:
            waiting.register(file, selectors.EVENT_READ)
        return [key.fileobj for key, _ in waiting.select(min(seconds, LONGEST_WAIT))]


def _both_ends(output: int) -> str:
    """Read the start and the end of a long output, since an error usually comes last."""
    size, half = os.fstat(output).st_size, MAX_OUTPUT // 2
    if size <= MAX_OUTPUT:
        return posix.pread(output, MAX_OUTPUT, 0).decode(errors="replace")
    head = posix.pread(output, half, 0).decode(errors="ignore")
    tail = posix.pread(output, half, size - half).decode(errors="ignore")
    return f"{head}\n[{size - MAX_OUTPUT:,} bytes of output are cut here.]\n{tail}"


@contextmanager
def clean_base() -> Iterator[Path]:
    """Make a temporary folder with the subfolders that a sandbox expects."""
    with tempfile.TemporaryDirectory(prefix="evallib-", ignore_cleanup_errors=True) as folder:
        base = Path(folder).resolve()
        for name in (*WRITABLE, *READ_ONLY):
            (base / name).mkdir(parents=True)
        yield base
