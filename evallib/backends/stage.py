"""The clean folder of one probe, trial or script check, with its shell and stand-in commands."""

import hashlib
import os
import shlex
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from evallib.backends.sandbox import MAX_OUTPUT, Shell
from evallib.store.records import COMMAND, SKILLS_HOME, CallFailed, Event, TrialSpec
from evallib.suite.conditions import StandIn
from evallib.suite.skill import MAX_FILES, MAX_TOTAL_BYTES, files_under
from evallib.suite.text import clip

NOT_WORK = {".git", ".claude", "__pycache__", ".pytest_cache", "node_modules", ".venv"}


class Refused(Exception):
    """Told to the agent, which may try something else."""


@dataclass
class Stage:
    base: Path
    calls: BinaryIO  # the stand-ins' log, held open so that a link cannot replace it
    shell: Shell | None = None
    before: dict[str, bytes] = field(default_factory=dict)  # digests, by file

    @property
    def root(self) -> Path:
        return self.base / "work"

    def put(self, name: str, content: bytes) -> None:
        (file := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        if content.startswith(b"#!"):
            file.chmod(0o755)

    def place(self, path: str, *, writing: bool = False) -> Path:
        """Where a tool's path leads, which must be within the folder."""
        place = Path(os.path.realpath(self.root / path))
        if not place.is_relative_to(self.root) or path.startswith("~"):
            raise Refused("That is outside the working folder. Use a relative path within it.")
        if writing and place.is_relative_to(self.root / ".claude"):
            raise Refused("Skills are read-only. Write in outputs/.")
        if place.exists() and not (place.is_file() or place.is_dir()):
            raise Refused("That is not a regular file.")
        return place

    def relative(self, value: Any) -> Any:
        """Text without the folder's path, so that one golden path fits every trial."""
        if not isinstance(value, str):
            return value
        return value.replace(f"{self.root}{os.sep}", "").replace(str(self.root), ".")

    def files(self) -> dict[str, os.stat_result]:
        """The agent's regular files. A link that a command made is never followed."""
        found = {}
        for parent, folders, names in os.walk(self.root):
            folders[:] = sorted(set(folders) - NOT_WORK)
            for file in (Path(parent, name) for name in sorted(names)):
                if stat.S_ISREG((state := file.lstat()).st_mode):
                    found[file.relative_to(self.root).as_posix()] = state
        return found

    def state(self) -> dict[str, tuple[int, int]]:
        """Differs after a command that changed a file."""
        return {name: (one.st_mtime_ns, one.st_size) for name, one in self.files().items()}

    def commands(self) -> list[Event]:
        """The calls of stand-ins since the last time of asking."""
        lines = self.calls.read(MAX_OUTPUT).decode(errors="replace").split("\0")
        return [Event(tool=COMMAND, input={"command": self.relative(c)}) for c in lines if c]

    def _contents(self) -> Iterator[tuple[str, bytes]]:
        files = self.files()
        if len(files) > 2 * MAX_FILES or sum(f.st_size for f in files.values()) > MAX_TOTAL_BYTES:
            raise CallFailed(f"its folder grew past {2 * MAX_FILES:,} files or 200 MB")
        for name in files:
            (self.root / name).chmod(0o700 | files[name].st_mode)
            yield name, (self.root / name).read_bytes()

    def arrange(self, spec: TrialSpec) -> None:
        """Copy in the inputs and the skill, then run the case's set-up."""
        (self.root / "outputs").mkdir()
        for name, source in spec.inputs.items():
            if not name.lower().startswith(".claude/"):  # a host's settings can run commands
                self.put(name, source.read_bytes())
        for file in files_under(spec.skill, skip=None) if spec.skill else ():
            inside = file.relative_to((spec.skill or file).parent).as_posix()
            self.put(f"{SKILLS_HOME}/{inside}", file.read_bytes())
        if spec.conditions.needs_shell:
            self._set_up(spec.conditions.setup, spec.conditions.stand_ins)
        self.before = {name: hashlib.sha256(data).digest() for name, data in self._contents()}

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
        output, status = self.shell.run(f"(set -e\n{script}\n)")
        if status != 0:
            raise CallFailed(f"the case's set-up failed: {clip(self.relative(output[-300:]), 300)}")
        self.commands()

    def collect(self) -> dict[str, bytes]:
        """New and changed files, by their path within outputs/ or else within the folder."""
        files = {}
        for name, content in self._contents():
            if self.before.get(name) != hashlib.sha256(content).digest():
                if name.startswith("outputs/"):
                    name = name.removeprefix("outputs/")
                elif (self.root / "outputs" / name.split("/")[0]).exists():
                    name = f"_outside/{name}"
                files[name] = content
        return files


@contextmanager
def stage(shell: str | None = None, **options: Any) -> Iterator[Stage]:
    """`shell` is its kind, and `options` are its other fields."""
    with tempfile.TemporaryDirectory(prefix="evallib-", ignore_cleanup_errors=True) as folder:
        base = Path(folder).resolve()
        for name in ("work/.claude", "home", "bin"):
            (base / name).mkdir(parents=True)
        with open(str(base / "home/.calls"), "w+b", buffering=0) as calls:
            yield Stage(base, calls, Shell(shell, base, **options) if shell else None)
