"""Runs an agent's commands in a sandbox: bubblewrap on Linux, and Seatbelt on macOS.

One sandbox lasts for a whole trial, so what a command leaves running is there for the next.
"""

import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from evallib.sandbox.policy import WRITABLE, SandboxPolicy
from evallib.store.records import CallFailed

COMMAND_SECONDS, LONGEST_COMMAND = 120, 600
ANSWER_SECONDS = 60  # for the sandbox to start, or to take an order
MAX_OUTPUT = 30_000  # the most bytes of a command's output that are kept
MAX_FILE_KB = 200_000
RESERVED = "\0"  # takes a block for the output, so that a command can still say the disk is full
DIED = "the sandbox was ended from outside. If memory is short, lower --concurrency"
# Each command is a new shell, which starts where the last one ended.
PRELUDE = f"""ulimit -f {MAX_FILE_KB} 2>/dev/null
cd "$(cat "${{0%/*}}/cwd" 2>/dev/null || echo .)" 2>/dev/null
trap "pwd > '${{0%/*}}/cwd'" EXIT
eval "BASH_ARGV0=bash; $(<"$0")"
""".strip().replace("\n", "; ")  # so that an error names the command's own line
# The launcher reads the variables, then one order a line, and answers each. In bubblewrap it is
# process 1, which no command can kill, and -1 means all the others.
LAUNCHER = """set -m
variables=() jobs=()
while IFS= read -r -d '' pair && [ -n "$pair" ]; do variables+=("$pair"); done
signal() { if [ "$2" = bubblewrap ]; then kill -$1 -1; else kill -$1 -- "${jobs[@]}"; fi; }
echo 0
while read -r order file; do
  case $order in
    STOP | CONT) signal $order $2; echo 0 ;;
    *) (export "${variables[@]}"; exec "$BASH" -c "$1" "$file.sh") >>"$file" 2>&1 </dev/null &
       jobs+=(-$!) job=$!
       (sleep $order && kill -KILL -- -$job) >/dev/null </dev/null &
       wait $job; status=$?
       kill -- -$!
       echo $status ;;
  esac
done 2>/dev/null
signal KILL $2
"""


class CommandResult(NamedTuple):
    output: str
    status: int | None  # the exit status, or None after a time-out


class Shell:
    """A sandbox that starts with the first command. `variables` are set only inside it."""

    def __init__(self, policy: SandboxPolicy, variables: Mapping[str, str] | None = None) -> None:
        self.policy = policy
        self.variables = dict(variables or {})
        self.process: subprocess.Popen[bytes] | None = None
        self.fault: str | None = None  # how the sandbox itself broke, if it ever did
        self._was_killed = False

    def run(self, command: str, seconds: float = COMMAND_SECONDS) -> CommandResult:
        """Run a command, and kill it after so many seconds."""
        file = self.policy.base / "io" / uuid.uuid4().hex
        if not self.process:
            self._start()
        with file.with_suffix(".sh").open("xb") as script:
            script.write(command.encode(errors="replace"))
        with file.open("x+b") as output:  # held open, so that a link cannot take its place
            os.write(output.fileno(), RESERVED.encode())
            output.seek(0)
            began = time.monotonic()
            status = self._order(f"{seconds:.2f} {file}\n", seconds + ANSWER_SECONDS)
            timed_out = time.monotonic() - began >= seconds and status == 128 + signal.SIGKILL
            printed = _both_ends(output).removeprefix(RESERVED)
            return CommandResult(printed, None if timed_out else status)

    def pause(self) -> None:
        """Stop background commands, which could swap a file for a link as a tool opens it."""
        if self.process:
            self._order("STOP\n")

    def resume(self) -> None:
        if self.process:
            self._order("CONT\n")

    def kill(self) -> None:
        """Kill the sandbox from another thread. The command under way then ends."""
        self._was_killed = True
        with suppress(OSError, AttributeError):
            os.killpg(self.process.pid, signal.SIGKILL)  # type: ignore[union-attr]

    def close(self) -> None:
        """End the sandbox, and whatever still runs in it."""
        if not (process := self.process):
            return
        self.process = None
        try:
            process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _start(self) -> None:
        policy, self._was_killed = self.policy, False
        self.process = subprocess.Popen(
            [*policy.arguments, "bash", "-c", LAUNCHER, "bash", PRELUDE, policy.kind],
            cwd=policy.base / "work",
            env={"PATH": os.pathsep.join(map(str, policy.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        pairs = "".join(f"{name}={value}\0" for name, value in self.environment.items())
        if not (answer := self._ask(f"{pairs}\0", ANSWER_SECONDS) or "").isdigit():
            self.close()
            self.fault = f"the sandbox did not start ({answer or 'it gave no reason'})"
            raise CallFailed(self.fault)

    def _order(self, line: str, seconds: float = ANSWER_SECONDS) -> int | None:
        """Send the launcher an order, and give its status.

        Where there is no answer, the sandbox is closed, and the next command gets a new one.
        """
        answer = self._ask(line, seconds)
        if answer and answer.isdigit():
            return int(answer)
        # A command can keep it from answering, but only outside bubblewrap can one end it.
        if answer is None and self.policy.kind == "bubblewrap" and not self._was_killed:
            self.fault = DIED
        self.close()
        return None

    def _ask(self, line: str, seconds: float) -> str | None:
        """Send the launcher a line. Gives its answer, a blank if silent, or None if it ended."""
        assert self.process and self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(os.fsencode(line))
        waiting = select.poll()
        waiting.register(self.process.stdout, select.POLLIN)
        if not waiting.poll(1000 * seconds):
            return ""
        answer = self.process.stdout.readline()
        return answer.decode(errors="replace").strip() if answer else None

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
        found |= self.variables
        first, *others = map(str, policy.path)
        given = filter(None, [self.variables.get("PATH")])
        return found | {"PATH": os.pathsep.join([first, *given, *others])}


def _both_ends(output: BinaryIO) -> str:
    """Read the start and the end of a long output, since an error usually comes last."""
    size, half = os.fstat(output.fileno()).st_size, MAX_OUTPUT // 2
    if size <= MAX_OUTPUT:
        return output.read(MAX_OUTPUT).decode(errors="replace")
    head = output.read(half).decode(errors="ignore")
    output.seek(size - half)
    tail = output.read(half).decode(errors="ignore")
    return f"{head}\n[{size - MAX_OUTPUT:,} bytes of output are cut here.]\n{tail}"


@contextmanager
def clean_base() -> Iterator[Path]:
    """Make a temporary folder with the subfolders that a sandbox expects."""
    with tempfile.TemporaryDirectory(prefix="evallib-", ignore_cleanup_errors=True) as folder:
        base = Path(folder).resolve()
        for name in (*WRITABLE, "work/.claude", "bin"):
            (base / name).mkdir()
        yield base


@cache
def sandbox() -> str | None:
    """Name this machine's sandbox, if a command runs in it and cannot read a file outside."""
    kind = "seatbelt" if sys.platform == "darwin" else "bubblewrap"
    if os.name != "posix":
        return None
    with clean_base() as base, suppress(OSError, CallFailed):
        (base / "outside").write_bytes(b"seen")
        with closing(Shell(SandboxPolicy(kind, base))) as shell:
            if shell.run("cat ../outside 2>/dev/null; echo ran") == ("ran\n", 0):
                return kind
    return None
