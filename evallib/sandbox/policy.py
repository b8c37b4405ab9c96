"""Decides what a sandbox shows of a machine: programs and their settings, but no private files."""

import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from evallib.bundled import DATASETS, OWN_SKILL
from evallib.errors import InputError
from evallib.store.records import PLUGINS_HOME, UNSAFE
from evallib.store.repos.checkout import HISTORY
from evallib.suite.text import digest

PROGRAM_FOLDERS = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /opt/homebrew"
PROGRAM_DATA = "/var/cache/fontconfig /var/lib/ghostscript /var/lib/texmf"
SYSTEM = [Path(name) for name in f"{PROGRAM_FOLDERS} {PROGRAM_DATA}".split()]
USUAL_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
BASIC_SETTINGS = """alternatives fonts group hosts ld.so.cache localtime mime.types nsswitch.conf
os-release papersize passwd pki protocols resolv.conf services ssl timezone"""
# Settings that belong to an installed program, but are where its logins go.
LOGINS = re.compile(
    r"apt|claude|codex|cron|dnf|docker|git|gradle|kube|mail|maven|mysql|npm|opencode|pip|postgres"
    r"|environment|init|opt|redis|ssh|sudo|systemd|uv|wget|xdg|yum|.*(cred|secret|token)"
)
PROGRAM_PARTS = ("bin", "lib", "lib64", "libexec", "conf", "share", "etc/fonts", "pyvenv.cfg")
HOMEBREW_PARTS = ("Cellar", "opt", "etc/ca-certificates", "etc/openssl@3")  # its links lead there


class Visibility(NamedTuple):
    """The paths that a sandbox shows, and those within them that it hides again."""

    shown: list[Path]
    masked: list[Path]  # paths to hide, although they lie within those that are shown


def _is_system(path: Path) -> bool:
    return any(path.is_relative_to(top) for top in SYSTEM)


def python() -> list[Path]:
    """List this interpreter and its packages, without whatever else lies beside them."""
    program = Path(sys.executable)
    linked = program.parent / os.readlink(program) if program.is_symlink() else program
    homes = {Path(sys.prefix), Path(sys.base_prefix), linked.parent.parent}
    homes.add(program.resolve().parent.parent)
    return [home / part for home in sorted(homes) for part in ("bin", "lib", "lib64", "pyvenv.cfg")]


def entries(folder: Path | str) -> list[Path]:
    return sorted(Path(folder).iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []


def _stem(name: str) -> str:
    return re.split(r"[-.\d]", name.lower())[0]


@cache
def settings() -> Visibility:
    """Find the parts of /etc that are named after an installed program and that anyone may read."""
    homes = ("/usr/bin", "/usr/lib", "/usr/share")
    programs = {_stem(entry.name) for home in homes for entry in entries(home)} - {""}
    shown = []
    for entry in entries("/etc"):
        is_a_programs = entry.is_dir() and _stem(entry.name) in programs
        if entry.name in BASIC_SETTINGS.split() or (is_a_programs and not LOGINS.match(entry.name)):
            shown.append(entry)
    return Visibility(shown, [one for entry in shown for one in _not_world_readable(entry)])


def _not_world_readable(path: Path) -> Iterator[Path]:
    mode = path.lstat().st_mode
    if not mode & stat.S_IROTH:
        yield path
    elif stat.S_ISDIR(mode):
        for entry in entries(path):
            yield from _not_world_readable(entry)


def search_path() -> list[Path]:
    """List the user's PATH, less a version manager's shims, which would not work in there."""
    folders = map(Path, f"{os.environ.get('PATH', '')}:{USUAL_PATH}".split(":"))
    usable = (one for one in folders if one.is_absolute() and one.name != "shims")
    return [one for one in dict.fromkeys(usable) if os.path.isdir(one)]


@cache
def programs_in(folder: Path, home: Path) -> Visibility:
    """Find the programs in a folder on the PATH, each with the rest of its installation."""
    shown, masked = [], []
    found = [entry for entry in entries(folder) if entry.is_symlink() or not _is_system(folder)]
    if not _is_system(folder):
        shown += installation(folder, home) or [folder]
    for entry in found:
        real = Path(os.path.realpath(entry))
        is_program = os.path.isfile(real) and os.access(real, os.X_OK)
        if not is_program and not entry.is_symlink():
            masked.append(entry)
        elif is_program and not _is_system(real) and real.parent != folder:
            shown += installation(real.parent, home) or [real]
    return Visibility(shown, masked)


def installation(folder: Path, home: Path) -> list[Path]:
    """List the folders that a program in this folder needs, if they are safe to show."""
    if folder.is_relative_to("/opt") and len(folder.parts) > 2:
        return [Path(*folder.parts[:3])]
    for above in reversed(folder.parents):
        if above.suffix == ".app" and os.path.isfile(above / "Contents/Info.plist"):  # on macOS
            return [above]
    if "node_modules" in folder.parts:  # a program there needs the packages beside it
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    prefix = folder.parent
    is_shared = home.is_relative_to(prefix) or prefix == home / ".local"
    if folder.name != "bin" or is_shared or (prefix / ".git").exists():
        return []
    is_homebrew = os.path.isdir(prefix / "Cellar")
    return [prefix / part for part in (*PROGRAM_PARTS, *(HOMEBREW_PARTS if is_homebrew else ()))]


# The folder of a client that runs outside the sandbox, and the parts of it that commands need:
# transcripts and long results, the output of background commands, and plugins' own files.
CLIENT_HOME = "host"
CLIENT_RECORDS, CLIENT_TMP = f"{CLIENT_HOME}/projects", f"{CLIENT_HOME}/tmp"
PLUGIN_DATA = f"{CLIENT_HOME}/plugins/data"
WRITABLE = ("work", "home", "tmp", "io", "client", PLUGIN_DATA)
READ_ONLY = ("bin", "work/.claude", CLIENT_RECORDS, CLIENT_TMP, HISTORY)
# Plugins keep their state in files such as .claude/NAME.local.md. In bubblewrap those lie in this
# folder, where the client does not look, so nothing written there can become its settings.
PLUGIN_STATE = "state"
NEVER_MOUNTED = ("/proc", "/dev", "/run", "/sys", "/var/run")


def private(hidden: Sequence[Path]) -> list[Path]:
    """List what a sandbox never shows: the user's home, the current folder, and `hidden`."""
    return [path.resolve() for path in (Path.home(), Path.cwd(), DATASETS, OWN_SKILL, *hidden)]


def cache_home() -> Path:
    """Give evallib's folder in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evallib")


def packages_home(key: str) -> Path:
    """Give the folder in the user's cache that holds the packages that were built with this key."""
    return (cache_home() / "packages" / digest(key)).resolve()


def checked_mount(folder: Path, hidden: Sequence[Path]) -> Path:
    """Give the path of a folder that --mount names, or raise InputError if it would leak."""
    real = folder.resolve()
    if not real.exists():
        raise InputError(f"--mount {folder}: there is no such folder. Check the path.")
    shared = [Path(one).resolve() for one in ("/", "/tmp", tempfile.gettempdir())]
    if real in shared or any(real.is_relative_to(Path(one).resolve()) for one in NEVER_MOUNTED):
        raise InputError(f"--mount {folder} would open the sandbox. Name the folder needed.")
    if any(real.is_relative_to(one.resolve()) for one in hidden):
        cure = "Name its files in a case's `files`, or move it."
        raise InputError(f"--mount {folder} would show both arms the skill or its suite. {cure}")
    return Path(os.path.normpath(folder))


@dataclass(frozen=True)
class SandboxPolicy:
    """What one sandbox may read, write and reach. bubblewrap.py or seatbelt.py enforces it.

    Under `base`, the WRITABLE folders can be written, and bin/ is first on the PATH.
    """

    kind: str  # bubblewrap, seatbelt or UNSAFE
    base: Path
    hidden: Sequence[Path] = ()  # paths kept out even where they lie within what is shown
    mounts: Sequence[Path] = ()
    packages: Path | None = None
    network: bool = False
    building: bool = False  # whether packages are being built, so `packages` can be written

    @property
    def writable(self) -> list[Path]:
        own = [self.base / name for name in WRITABLE]
        return [*own, self.packages] if self.packages and self.building else own

    @property
    def private(self) -> list[Path]:
        """What is kept out even where it lies within what is shown, with other trials' folders."""
        return [*private(self.hidden), self.base.parent]

    @property
    def path(self) -> list[Path]:
        """The PATH inside the sandbox."""
        folders = [self.base / "bin"]
        if self.packages and not self.building:
            folders += [self.packages / "python/bin", self.packages / "node_modules/.bin"]
        of_plugins = sorted(self.base.glob(f"work/{PLUGINS_HOME}/*/bin"))
        return [*folders, Path(sys.executable).parent, *self._users_path(), *of_plugins]

    @property
    def keeps_plugin_state(self) -> bool:
        """Whether commands see PLUGIN_STATE in the place of `.claude`, around what is installed."""
        return self.kind == "bubblewrap" and (self.base / PLUGIN_STATE).is_dir()

    def _users_path(self) -> list[Path]:
        if self.kind == UNSAFE:
            return [Path(one) for one in os.environ.get("PATH", "").split(os.pathsep) if one]
        skills = [path.resolve() for path in self.hidden if (path / "SKILL.md").exists()]
        return [
            folder
            for folder in search_path()
            if not any(one.is_relative_to(folder) for one in (Path.home(), Path.cwd()))
            and not any(folder.is_relative_to(one) for one in skills)
        ]

    def visibility(self) -> Visibility:
        on_path = [programs_in(folder, Path.home()) for folder in self._users_path()]
        given = [*self.mounts, *filter(None, [self.packages])]
        shown = [*SYSTEM, *python(), *given]
        masked = []
        for visibility in (settings(), *on_path):
            shown += visibility.shown
            masked += [one for one in visibility.masked if not any(map(one.is_relative_to, given))]
        return Visibility([path for path in shown if os.path.exists(path)], masked)
