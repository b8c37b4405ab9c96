"""Writes the programs that stand in for shell commands, and reads the log of their calls."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import regex

from evallib.suite.assertions import SEARCH_SECONDS, compiled
from evallib.suite.trial_setup import NO_REPLY, StandIn

CALLED, FAILED, UNMATCHED = "called", "failed", "unmatched"  # the kinds of entry in the log
END = "\x1e\n"  # ends an entry, whose arguments may hold line breaks
NOT_FOUND = 127  # a shell's status for a program that is not there
# Prints the number of the first pattern that is found in the standard input. It gets a copy of
# our `regex`, which may lie where no sandbox sees it. A pattern then means what it does elsewhere.
FIRST_MATCH = f"""import sys
sys.path.append(sys.argv.pop(1))
import regex
arguments = sys.stdin.buffer.read().decode(errors="replace")
for number, file in enumerate(sys.argv[1:]):
    pattern = open(file, "rb").read().decode()
    if regex.search(pattern, arguments, regex.FULLCASE, timeout={SEARCH_SECONDS}):
        print(number)
        break"""


class LogEntry(NamedTuple):
    kind: str
    name: str
    arguments: str

    @property
    def command(self) -> str:
        return f"{self.name} {self.arguments}" if self.arguments else self.name


def entries(log: str) -> Iterator[LogEntry]:
    for line in log.split(END):
        if len(parts := line.split(" ", 2)) == 3:
            yield LogEntry(*parts)


def install(name: str, stand_in: StandIn, folder: Path, log: str) -> str:
    """Put a stand-in's program in a folder. Gives a command that fails if it could not work."""
    program = folder / name
    lines = [
        "#!/usr/bin/env bash",
        "evallib_arguments=$*",
        # Unlike printf, cat writes an entry in one piece, so calls in parallel do not mix.
        # macOS's bash keeps the text in the current folder meanwhile, so that must be writable.
        f"evallib_log() (cd {shlex.quote(str(Path(log).parent))}; "
        f'command -p cat >>{shlex.quote(log)} <<<"$1 {name} $evallib_arguments"'
        f"{shlex.quote(END[0])})",
        f"evallib_refuse() {{ evallib_log {UNMATCHED}; echo '{name}: {NO_REPLY}' >&2; exit 1; }}",
        f"evallib_log {CALLED}",
        "(",
        stand_in.script,
        f"[ $? != {NOT_FOUND} ] || evallib_refuse",
        *_replying(stand_in, folder / f".{name}"),
        ")",
        "status=$?",
        f"[ $status = 0 ] || evallib_log {FAILED}",
        "exit $status\n",
    ]
    program.write_bytes("\n".join(lines).encode(errors="replace"))
    program.chmod(0o755)
    test = f"bash -n {shlex.quote(str(program))}"
    return f"{test}; {_matcher(folder)} </dev/null" if stand_in.replies else test


def _matcher(folder: Path) -> str:
    """Give the command for FIRST_MATCH, whose package is put in this folder."""
    if not (packages := folder / ".-packages").exists():  # no stand-in's own folder is named so
        ignored = shutil.ignore_patterns("test*")
        shutil.copytree(Path(regex.__file__).parent, packages / "regex", ignore=ignored)
    return shlex.join([sys.executable, "-I", "-S", "-c", FIRST_MATCH, str(packages)])


def _replying(stand_in: StandIn, folder: Path) -> list[str]:
    """Write the replies' patterns and outputs as files. Gives the lines that choose among them."""
    folder.mkdir()

    def saved(name: str, text: str) -> str:
        (folder / name).write_bytes(text.encode(errors="replace"))
        return shlex.quote(str(folder / name))

    def answer(name: str, stdout: str, status: int) -> str:
        return f"command -p cat {saved(name, stdout)}; exit {status}"

    otherwise = "evallib_refuse"
    if stand_in.answers_every_call:
        otherwise = answer("stdout", stand_in.stdout and f"{stand_in.stdout}\n", stand_in.exit)
    if not stand_in.replies:
        return [otherwise]
    replies = list(enumerate(stand_in.replies))
    patterns = [saved(f"when-{number}", compiled(one.when).pattern) for number, one in replies]
    match = " ".join([_matcher(folder.parent), *patterns])
    return [
        f'case $(printf %s "$evallib_arguments" | {match} 2>/dev/null) in',
        *(f"{n}) {answer(f'stdout-{n}', one.stdout, one.exit)} ;;" for n, one in replies),
        "esac",
        otherwise,
    ]
