"""What a sandbox shows of this machine: its programs and their settings, and nobody's files."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /opt/homebrew"
SYSTEM += " /var/cache/fontconfig /var/lib/ghostscript /var/lib/texmf"
USUAL_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
BASIC_SETTINGS = """alternatives fonts group hosts ld.so.cache localtime mime.types nsswitch.conf
os-release papersize passwd pki protocols resolv.conf services ssl timezone"""
# Settings that belong to an installed program, but are where its logins go.
LOGINS = re.compile(
    r"apt|claude|codex|cron|dnf|docker|git|gradle|kube|mail|maven|mysql|npm|opencode|pip|postgres"
    r"|environment|init|opt|redis|ssh|sudo|systemd|uv|wget|xdg|yum|.*(cred|secret|token)"
)
PROGRAM_PARTS = ("bin", "lib", "lib64", "libexec", "conf", "share", "pyvenv.cfg")


class Sight(NamedTuple):
    shown: list[Path]
    masked: list[Path]  # within those


def system() -> list[Path]:
    return [Path(name) for name in SYSTEM.split()]


def _is_system(path: Path) -> bool:
    return any(path.is_relative_to(top) for top in system())


def python() -> list[Path]:
    """This interpreter and its packages, without whatever else lies beside them."""
    program = Path(sys.executable)
    linked = program.parent / os.readlink(program) if program.is_symlink() else program
    homes = {Path(sys.prefix), Path(sys.base_prefix), linked.parent.parent}
    homes.add(program.resolve().parent.parent)
    return [home / part for home in sorted(homes) for part in ("bin", "lib", "lib64", "pyvenv.cfg")]


def _entries(folder: Path | str) -> list[Path]:
    return sorted(Path(folder).iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []


def _stem(name: str) -> str:
    return re.split(r"[-.\d]", name.lower())[0]


@cache
def settings() -> Sight:
    """The parts of /etc that are named after an installed program, and that anyone may read."""
    homes = ("/usr/bin", "/usr/lib", "/usr/share")
    programs = {_stem(entry.name) for home in homes for entry in _entries(home)} - {""}
    shown = []
    for entry in _entries("/etc"):
        is_a_programs = entry.is_dir() and _stem(entry.name) in programs
        if entry.name in BASIC_SETTINGS.split() or (is_a_programs and not LOGINS.match(entry.name)):
            shown.append(entry)
    return Sight(shown, [one for entry in shown for one in _not_for_all(entry)])


def _not_for_all(path: Path) -> Iterator[Path]:
    mode = path.lstat().st_mode
    if not mode & stat.S_IROTH:
        yield path
    elif stat.S_ISDIR(mode):
        for entry in _entries(path):
            yield from _not_for_all(entry)


def search_path() -> list[Path]:
    """The user's PATH. A version manager's shims would find neither it nor its settings."""
    folders = map(Path, f"{os.environ.get('PATH', '')}:{USUAL_PATH}".split(":"))
    usable = (one for one in folders if one.is_absolute() and one.name != "shims")
    return [one for one in dict.fromkeys(usable) if os.path.isdir(one)]


@cache
def programs_in(folder: Path, home: Path) -> Sight:
    """Those of a folder on the PATH, each with the rest of its installation."""
    shown, masked = [], []
    entries = [entry for entry in _entries(folder) if entry.is_symlink() or not _is_system(folder)]
    if not _is_system(folder):
        shown += _installation(folder, home) or [folder]
    for entry in entries:
        real = Path(os.path.realpath(entry))
        is_program = os.path.isfile(real) and os.access(real, os.X_OK)
        if not is_program and not entry.is_symlink():
            masked.append(entry)
        elif is_program and not _is_system(real) and real.parent != folder:
            shown += _installation(real.parent, home) or [real]
    return Sight(shown, masked)


def _installation(folder: Path, home: Path) -> list[Path]:
    if folder.is_relative_to("/opt") and len(folder.parts) > 2:
        return [Path(*folder.parts[:3])]
    if "node_modules" in folder.parts:  # a program there needs the packages beside it
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    prefix = folder.parent
    is_shared = home.is_relative_to(prefix) or prefix == home / ".local"
    if folder.name != "bin" or is_shared or (prefix / ".git").exists():
        return []
    return [prefix / part for part in PROGRAM_PARTS]
