"""The walls around a shell: bubblewrap on Linux, and sandbox-exec on macOS."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evallib.bundled import DATASETS
from evallib.sandbox import machine
from evallib.store.records import UNSAFE

WRITABLE = ("work", "home", "tmp", "io", "client")
PRIVATE_ON_MACOS = ("/Users", "/Volumes", "/private/tmp", "/private/var/folders")


def private(hidden: Sequence[Path]) -> list[Path]:
    return [path.resolve() for path in (Path.home(), Path.cwd(), DATASETS, *hidden)]


@dataclass(frozen=True)
class Walls:
    """Under `base`, the WRITABLE folders can be written, and bin/ is first on the PATH."""

    kind: str  # bubblewrap, seatbelt or UNSAFE
    base: Path
    network: bool = False
    hidden: Sequence[Path] = ()  # kept out even where they lie within what is shown
    mounts: Sequence[Path] = ()
    packages: Path | None = None
    building: bool = False  # then `packages` can be written

    @property
    def arguments(self) -> list[str]:
        """What goes before a command."""
        if self.kind == UNSAFE:
            return []
        return self._bubblewrap() if self.kind == "bubblewrap" else self._seatbelt()

    @property
    def path(self) -> list[Path]:
        """Where commands are looked for."""
        folders = [self.base / "bin"]
        if self.packages and not self.building:
            folders += [self.packages / "python/bin", self.packages / "node_modules/.bin"]
        return [*folders, Path(sys.executable).parent, *self._users_path()]

    def _users_path(self) -> list[Path]:
        if self.kind == UNSAFE:
            return [Path(one) for one in os.environ.get("PATH", "").split(os.pathsep) if one]
        skills = [path.resolve() for path in self.hidden if (path / "SKILL.md").exists()]
        return [
            folder
            for folder in machine.search_path()
            if not any(one.is_relative_to(folder) for one in (Path.home(), Path.cwd()))
            and not any(folder.is_relative_to(one) for one in skills)
        ]

    def _sight(self) -> machine.Sight:
        sights = [machine.programs_in(folder, Path.home()) for folder in self._users_path()]
        given = [*self.mounts, *filter(None, [self.packages])]
        shown = [*machine.system(), *machine.python(), *given]
        masked = []
        for sight in (machine.settings(), *sights):
            shown += sight.shown
            masked += [one for one in sight.masked if not any(map(one.is_relative_to, given))]
        return machine.Sight([path for path in shown if os.path.exists(path)], masked)

    def _bubblewrap(self) -> list[str]:
        shown, masked = self._sight()
        tops = set(shown)
        mounts = {path: ["--ro-bind", str(path)] for path in tops if tops.isdisjoint(path.parents)}
        within = [path for path in private(self.hidden) if not tops.isdisjoint(path.parents)]
        for path in filter(os.path.exists, [*within, *masked]):
            mounts[path] = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
        mounts |= {
            path: ["--ro-bind", str(path)]
            for path in tops
            if any(mounts.get(parent) == ["--tmpfs"] for parent in path.parents)
        }
        mounts[Path("/tmp")] = ["--bind", str(self.base / "tmp")]
        mounts |= {path: ["--bind", str(path)] for path in self._writable()}
        for name in ("bin", "work/.claude", "node_modules"):
            mounts[self.base / name] = ["--ro-bind-try", str(self.base / name)]
        return [
            shutil.which("bwrap") or "bwrap",
            *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *(["--share-net"] if self.network else []),
            *("--as-pid-1", "--proc", "/proc", "--dev", "/dev"),
            *(word for path in sorted(mounts) for word in (*mounts[path], str(path))),
            *("--remount-ro", "/", "--chdir", str(self.base / "work")),
        ]

    def _writable(self) -> list[Path]:
        own = [self.base / name for name in WRITABLE]
        return [*own, self.packages] if self.packages and self.building else own

    def _seatbelt(self) -> list[str]:
        def under(*paths: Path | str) -> str:
            quoted = (json.dumps(str(path), ensure_ascii=False) for path in paths)
            return " ".join(f"(subpath {path})" for path in quoted)

        shown, masked = self._sight()
        rules = [  # the last that matches wins
            "(version 1) (allow default) (deny file-write*)",
            "(deny mach-lookup) (deny appleevent-send)",
            "(allow mach-lookup)" if self.network else "(deny network*)",
            f"(deny file-read-data {under(*PRIVATE_ON_MACOS, Path.home(), Path.cwd())})",
            f"(allow file-read-data {under(*shown)})",
            f"(deny file-read-data {under(DATASETS, *self.hidden, *masked)})",
            f"(allow file-read-data {under(*machine.python(), *self._writable(), self.path[0])})",
            f"(allow file-write* {under(*self._writable(), '/dev/null', '/dev/fd')})",
            f"(deny file-write* {under(self.base / 'work/.claude')})",
        ]
        return ["/usr/bin/sandbox-exec", "-p", " ".join(rules)]
