"""Says why a sandbox failed its proof and how to mend that, from facts about the machine."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from evallib.errors import NO_ROOM
from evallib.sandbox import bubblewrap, seatbelt
from evallib.store.records import CallFailed

ROOT = Path("/")  # under which the system tells of itself
LEAST_ROOM = 1_000_000  # bytes
NEWEST_OPTIONS = ("--as-pid-1", "--cap-drop", "--ro-bind-try")  # of bubblewrap's, that we use
INSTALL = {  # by the name that a distribution gives to itself, or to one that it is like
    "debian": "sudo apt-get update && sudo apt-get install bubblewrap",
    "fedora": "sudo dnf install bubblewrap",
    "arch": "sudo pacman -S bubblewrap",
    "suse": "sudo zypper install bubblewrap",
    "alpine": "sudo apk add bubblewrap bash",
    "gentoo": "sudo emerge sys-apps/bubblewrap",
    "nixos": "nix-env -iA nixos.bubblewrap",
}
AGENTS_SANDBOXES = {  # a variable that each sets for the commands in it
    "SANDBOX_RUNTIME": "Claude Code's sandbox",
    "CODEX_SANDBOX": "Codex's sandbox",
    "CODEX_SANDBOX_NETWORK_DISABLED": "Codex's sandbox",
}

WINDOWS = (
    "Windows has no sandbox. For a shell, run evallib in WSL 2, which `wsl --install` sets up."
)
WSL_1 = (
    "This is WSL 1, where bubblewrap cannot run. Change to WSL 2: in PowerShell, run "
    "`wsl --set-version {} 2`."
)
NESTED = (
    "evallib is itself running in {}, where it cannot start its own. Run it from a plain "
    "terminal, or allow your agent to run this command outside its sandbox."
)
APPARMOR = (
    "AppArmor denies bubblewrap a user namespace, as it does on Ubuntu 24.04 and later. Allow that "
    "for bubblewrap alone: `echo {} | sudo tee /etc/apparmor.d/bwrap && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
)
APPARMOR_PROFILE = 'abi <abi/4.0>, profile bwrap "{}" flags=(unconfined) {{ userns, }}'
NAMESPACES_OFF = "User namespaces are off, and bubblewrap needs one. Run `sudo sysctl -w {}`."
FILTERED = (
    "evallib runs under a seccomp filter, and bubblewrap can make no namespace there. Run it from "
    "a plain terminal, outside the service or sandbox that started it."
)
CONTAINER = (
    "This container {}. Start it with `--security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined --security-opt systempaths=unconfined`, or run evallib outside it."
)
APPARMOR_OF_HOST = (
    "Its host restricts user namespaces too, so there, run "
    "`sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`."
)
OWN_GIT = (
    "Your git needs something that the sandbox does not show. Put another first on your PATH, such "
    "as the one from {}."
)
OWN_PYTHON = (
    "Bubblewrap itself works, so {} may need a file or a variable that the sandbox does not give "
    "it. Install evallib with another Python, as `uv tool install --managed-python` does."
)


class GitFailed(CallFailed):
    """The user's git works outside the sandbox, and not in it."""


def of_leaks(kind: str, leaks: list[str]) -> str:
    could = " and ".join(filter(None, [", ".join(leaks[:-1]), leaks[-1]]))
    return f"The sandbox is not used, since a command in it could {could}. {_general_cure(kind)}"


def of_failure(kind: str, fault: Exception) -> str:
    """Give the cause and cure of a proof that could not be run to its end."""
    of_system = _on_macos if kind == "seatbelt" else _on_linux
    if cause := _of_temporary_folder(fault) or of_system():
        return cause
    if isinstance(fault, GitFailed):
        cure = OWN_GIT.format("Homebrew" if kind == "seatbelt" else "your distribution")
    elif outer := _outer_sandbox():
        return NESTED.format(outer)
    elif kind == "bubblewrap" and isinstance(fault, CallFailed) and _bubblewrap_works():
        cure = OWN_PYTHON.format(sys.executable)
    else:
        cure = _general_cure(kind)
    return f"The test of the sandbox failed: {fault}. {cure}"


def _general_cure(kind: str) -> str:
    if kind == "seatbelt":
        return "Please report this to evallib's authors. Until it is mended, run evallib on Linux."
    return "Check that `bwrap` on your PATH is your distribution's own, and up to date."


def _of_temporary_folder(fault: Exception) -> str | None:
    try:
        folder = tempfile.gettempdir()
    except FileNotFoundError:
        return "No temporary folder can be written. Set TMPDIR to one that can."
    if getattr(fault, "errno", None) in NO_ROOM or shutil.disk_usage(folder).free < LEAST_ROOM:
        cure = "Free some space there, or set TMPDIR to another folder."
        return f"The temporary folder {folder} is full. {cure}"
    if sys.platform == "linux" and os.statvfs(folder).f_flag & os.ST_NOEXEC:
        cure = "Set TMPDIR to a folder on another disk."
        return f"No script can run in the temporary folder {folder}, mounted noexec. {cure}"
    return None


def _on_macos() -> str | None:
    if not shutil.which(seatbelt.PROGRAM):
        return f"This macOS has no {seatbelt.PROGRAM}. Run evallib on Linux."
    if output_of(seatbelt.PROGRAM, "-p", "(version 1) (allow default)", "/usr/bin/true") is None:
        return NESTED.format(_outer_sandbox() or "a sandbox")
    return None


def _on_linux() -> str | None:
    if "Microsoft" in _text("proc/sys/kernel/osrelease"):  # WSL 2 spells it in lower case
        return WSL_1.format(os.environ.get("WSL_DISTRO_NAME") or "NAME")
    if not (program := bubblewrap.program()):
        return f"The sandbox needs bubblewrap, which is not installed. {_how_to_install()}"
    usage = output_of(program, "--help")
    if usage and (lacking := [one for one in NEWEST_OPTIONS if one not in usage]):
        cure = "Install version 0.4 or later."
        return f"The bubblewrap at {program} is too old, as it has no {lacking[0]}. {cure}"
    if usage and not _bubblewrap_works():
        return _why_no_namespaces(program)
    if usage and not _bubblewrap_works("--proc", "/proc") and not _outer_sandbox():
        return CONTAINER.format("hides parts of /proc, so bubblewrap cannot mount its own")
    return None


def _bubblewrap_works(*options: str) -> bool:
    """Say whether it can make the simplest sandbox, with these options too."""
    program = bubblewrap.program() or bubblewrap.PROGRAM
    return output_of(program, "--unshare-all", "--ro-bind", "/", "/", *options, "true") is not None


def _why_no_namespaces(program: str) -> str | None:
    if outer := _outer_sandbox():
        return NESTED.format(outer)
    if _text("proc/sys/user/max_user_namespaces") == "0":
        return NAMESPACES_OFF.format("user.max_user_namespaces=15000")
    if _text("proc/sys/kernel/unprivileged_userns_clone") == "0":
        return NAMESPACES_OFF.format("kernel.unprivileged_userns_clone=1")
    is_filtered = "Seccomp:\t2" in _text("proc/self/status")
    is_restricted = _text("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1"
    if _is_container():
        how = "has a seccomp filter, which " if is_filtered else ""
        cause = CONTAINER.format(f"{how}lets bubblewrap make no namespace")
        return f"{cause} {APPARMOR_OF_HOST}" if is_restricted else cause
    if is_restricted:
        return APPARMOR.format(shlex.quote(APPARMOR_PROFILE.format(os.path.realpath(program))))
    return FILTERED if is_filtered else None


def _outer_sandbox() -> str | None:
    for variable, name in AGENTS_SANDBOXES.items():
        if os.environ.get(variable):
            return name
    return "a sandbox" if _text("proc/1/comm") == bubblewrap.PROGRAM else None


def _is_container() -> bool:
    has_mark = any(os.path.exists(ROOT / name) for name in (".dockerenv", "run/.containerenv"))
    return has_mark or "KUBERNETES_SERVICE_HOST" in os.environ


def _how_to_install() -> str:
    with suppress(OSError):
        about = platform.freedesktop_os_release()
        for name in f"{about['ID']} {about.get('ID_LIKE', '')}".split():
            if name in INSTALL:
                return f"Install it: `{INSTALL[name]}`."
    return "Install your distribution's package of that name."


def _text(name: str) -> str:
    try:
        return (ROOT / name).read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def output_of(*words: str) -> str | None:
    """Run a program outside the sandbox. Gives what it printed, or None if it failed."""
    try:
        printed = subprocess.check_output(
            words, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return printed.decode(errors="replace")
