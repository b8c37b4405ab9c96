"""The clean folder of one probe, trial or script check, with its shell and stand-in commands."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from evallib.sandbox.shell import LONGEST_COMMAND, MAX_OUTPUT, Shell, clean_base
from evallib.sandbox.walls import Walls, private
from evallib.store.files import copy
from evallib.store.folders import work_files
from evallib.store.records import COMMAND, SKILLS_HOME, CallFailed, Event, TrialSpec
from evallib.suite.conditions import StandIn
from evallib.suite.contents import named_files
from evallib.suite.text import clip

MAX_REPOSITORIES = 5
GIT_STATE = """git() { command git --no-optional-locks -c core.quotePath=false "$@"; }
echo 'git status:'; git status --short --branch | head -40
echo 'git log:'; git log --all --decorate --stat --format='%h%d %B' -8 | head -80"""


class Refused(Exception):
    """Told to the agent, which may try something else."""


@dataclass
class Stage:
    base: Path
    calls: BinaryIO  # the stand-ins' log, held open so that a link cannot replace it
    shell: Shell | None = None
    mounts: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()

    @property
    def root(self) -> Path:
        return self.base / "work"

    def put(self, name: str, content: bytes) -> None:
        (file := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)

    def paused(self) -> AbstractContextManager[None]:
        return self.shell.paused() if self.shell else nullcontext()

    def place(self, path: str, *, writing: bool = False) -> Path:
        """Where a tool's path leads, which must be somewhere that the shell could go."""
        place = Path(os.path.realpath(self._as_the_shell_sees(path)))
        if writing and place.is_relative_to(self.root / ".claude"):
            raise Refused("Skills are read-only. Write in outputs/.")
        is_scratch = any(place.is_relative_to(self.base / name) for name in ("home", "tmp"))
        is_allowed = place.is_relative_to(self.root) or (is_scratch and place.parent.is_dir())
        if not is_allowed and (writing or not self._is_mounted(place)):
            raise Refused("That is outside the working folder. Use a relative path within it.")
        if place.exists() and not (place.is_file() or place.is_dir()):
            raise Refused("That is not a regular file.")
        return place

    def _as_the_shell_sees(self, path: str) -> Path:
        if re.match(r"~(/|$)", path):
            return self.base / "home" / path[2:]
        place = self.root / path
        has_own_tmp = self.shell and self.shell.walls.kind == "bubblewrap"
        is_shown = any(place.is_relative_to(one) for one in (self.base, *self.mounts))
        if has_own_tmp and place.is_relative_to("/tmp") and not is_shown:
            return self.base / "tmp" / place.relative_to("/tmp")
        return place

    def _is_mounted(self, place: Path) -> bool:
        """Not where a search from there could reach what is hidden within the mount."""
        for mount in map(Path.resolve, self.mounts):
            within = [one for one in self.hidden if mount in one.parents]
            if not any(
                place.is_relative_to(one) or place in one.parents for one in within
            ) and place.is_relative_to(mount):
                return True
        return False

    def relative(self, value: Any) -> Any:
        """Text without the folder's path, so that one golden path fits every trial."""
        if not isinstance(value, str):
            return value
        text = value.encode(errors="replace").decode()  # a file's name may be in no encoding
        text = text.replace(f"{self.root}{os.sep}", "").replace(str(self.root), ".")
        return text.replace(str(self.base / "home"), "~").replace(str(self.base / "tmp"), "/tmp")

    def state(self) -> dict[str, tuple[int, int]]:
        """Differs after a command that changed a file."""
        return {name: (one.st_mtime_ns, one.st_size) for name, one in work_files(self.root)}

    def commands(self) -> list[Event]:
        """The calls of stand-ins since the last time of asking."""
        lines = self.calls.read(MAX_OUTPUT).decode(errors="replace").split("\0")
        return [Event(tool=COMMAND, input={"command": self.relative(c)}) for c in lines if c]

    def hide_from_git(self, names: Iterable[str]) -> None:
        """What we put in the folder must not show as a change, nor get into a commit."""
        (file := self.base / "home/.config/git/ignore").parent.mkdir(parents=True, exist_ok=True)
        lines = ("/" + re.sub(r"([][\\*?! #])", r"\\\1", name) + "\n" for name in names)
        with file.open("ab") as patterns:
            patterns.write(os.fsencode("".join(lines)))

    def arrange(self, spec: TrialSpec) -> None:
        """Copy in the inputs and the skill, then run the case's set-up."""
        (self.root / "outputs").mkdir()
        self.hide_from_git([".claude"])
        for name, source in spec.inputs.items():
            if not name.lower().startswith(".claude/"):  # a host's settings can run commands
                copy(source, self.root / name)
        if spec.skill:
            for name, source in named_files(spec.skill).items():
                copy(source, self.root / SKILLS_HOME / spec.skill.name / name)
        if spec.conditions.needs_shell:
            self._set_up(spec.conditions.setup, spec.conditions.stand_ins)

    def _set_up(self, script: str, stand_ins: Mapping[str, StandIn]) -> None:
        if not self.shell:
            cure = "Install bubblewrap, or pass --unsafe-shell"
            raise CallFailed(f"the case needs a shell, and this machine has no sandbox. {cure}")
        for name, stand_in in stand_ins.items():
            lines = [
                "#!/usr/bin/env bash",
                f"printf '%s\\0' \"{name}${{*:+ $*}}\" >> {shlex.quote(self.calls.name)}",
                stand_in.script,
                f"printf '%s\\n' {shlex.quote(stand_in.stdout)}" if stand_in.stdout else "",
                f"exit {stand_in.exit}\n",
            ]
            (self.base / "bin" / name).write_bytes("\n".join(lines).encode())
            (self.base / "bin" / name).chmod(0o755)
        output, status = self.shell.run(f"(set -e\n{script}\n)", LONGEST_COMMAND)
        if status != 0:
            raise CallFailed(f"the case's set-up failed: {clip(self.relative(output[-300:]), 300)}")
        self.commands()

    def git_state(self) -> str:
        """A repository's settings can name commands, so git runs within the walls too."""
        found = [
            one.parent for depth in ("", "*/", "*/*/") for one in self.root.glob(f"{depth}.git")
        ]
        parts = []
        for folder in found[:MAX_REPOSITORIES] if self.shell else ():
            assert self.shell
            stand_ins_aside = "PATH=${PATH#*:}"
            command = f"{stand_ins_aside}; cd {shlex.quote(str(folder))} || exit\n{GIT_STATE}"
            parts.append(f"In {folder}:\n{self.shell.run(command, 20).output.strip()}")
        return str(self.relative("\n\n".join(parts)))


@contextmanager
def stage(
    shell: str | None = None, variables: Mapping[str, str] | None = None, **walls: Any
) -> Iterator[Stage]:
    """`shell` is its kind, and `walls` are the other fields of Walls."""
    with clean_base() as base, ExitStack() as held:
        calls = held.enter_context(open(str(base / "io/calls"), "w+b", buffering=0))
        folder = Stage(base, calls, mounts=tuple(walls.get("mounts", ())))
        folder.hidden = tuple(private(walls.get("hidden", ())))
        if packages := walls.get("packages"):  # where Node looks from any script in the folder
            (base / "node_modules").symlink_to(packages / "node_modules")
        if shell:
            folder.shell = Shell(Walls(shell, base, **walls), variables)
            held.callback(folder.shell.close)
        yield folder
