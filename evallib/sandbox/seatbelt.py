"""macOS's sandbox: puts a policy into a profile for Seatbelt, and fits Apple's tools to it.

Seatbelt only refuses. It cannot give a sandbox a /tmp or a loopback of its own, and the machine's
are shared with the user and with other trials. So a trial has neither: see `lacks/macos.py`.
"""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from evallib.sandbox.policy import LOGINS, READ_ONLY, SandboxPolicy, Visibility, entries

PROGRAM = "/usr/bin/sandbox-exec"
# Not the whole of /System, since every user's files also lie under /System/Volumes/Data.
SYSTEM = """/System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /System/iOSSupport
/Library/Apple /Library/Developer/CommandLineTools /Library/Fonts /Library/Frameworks /Library/Java
/Library/Perl /Library/Ruby /Library/TeX /Library/Preferences/com.apple.dt.Xcode.plist
/private/var/db/dyld /private/var/db/timezone /private/var/select"""
HOMEBREW = (Path("/opt/homebrew"), Path("/usr/local"))
STATE_FILES = r'(regex #"/work/\.claude/[^/]+\.local\.md[^/]*$")'  # see PLUGIN_STATE
# Addresses, names and certificates. The keychain, and other programs' sockets, stay closed.
NETWORK = """(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.dnssd.service") (global-name "com.apple.networkd")
  (global-name "com.apple.trustd.agent") (global-name "com.apple.ocspd"))"""


def arguments(policy: SandboxPolicy) -> list[str]:
    """Give the words to put before a command so that it runs in the sandbox.

    This writes the profile, which is too long for a command line, where no command can change it.
    """
    (file := policy.base / "profile.sb").write_bytes(os.fsencode(profile(policy)))
    if not (mktemp := policy.base / "bin/mktemp").exists():
        mktemp.write_bytes(Path(__file__).with_name("mktemp.sh").read_bytes())
        mktemp.chmod(0o755)
    return [PROGRAM, "-f", str(file)]


def variables(policy: SandboxPolicy) -> dict[str, object]:
    """Give the variables that keep Apple's tools to the sandbox's own files."""
    tmp = policy.base / "tmp"
    return {
        "LANG": "en_US.UTF-8",
        "xcrun_db": tmp / "xcrun_db",  # the cache behind /usr/bin/cc, make and the like
        "TMPPREFIX": tmp / "zsh",
        "GIT_CONFIG_NOSYSTEM": 1,  # those settings call on the keychain
    }


def search_path(folders: Sequence[Path]) -> Iterator[Path]:
    """Put Apple's real git before /usr/bin/git, which would search for it anew in each trial."""
    for folder in folders:
        if folder == Path("/usr/bin") and (tools := developer_tools()):
            yield tools / "usr/libexec/git-core"
        yield folder


@cache
def developer_tools() -> Path | None:
    """Find the folder of Xcode or of the Command Line Tools, whichever is in use."""
    with suppress(OSError, subprocess.SubprocessError):
        found = subprocess.check_output(
            ["/usr/bin/xcode-select", "-p"], stderr=subprocess.DEVNULL, timeout=60
        )
        return Path(os.fsdecode(found).rstrip("\n"))
    return None


def profile(policy: SandboxPolicy) -> str:
    writable = [_true_name(path) for path in policy.writable]
    work = _true_name(policy.base / "work")
    rules = [
        Path(__file__).with_name("seatbelt.sb").read_text(encoding="utf-8"),
        *_reading(policy),
        f"(allow network* {_each('subpath', writable)})",  # its own Unix sockets
        f"(allow file-write* {_each('subpath', writable)})",
        f"(deny file-write* (subpath {_quoted(work / '.claude')}))",
        f"(allow file-write* (require-all (subpath {_quoted(work)}) {STATE_FILES}))",
        # A folder that could be moved would take what is read-only in it out from under its rule.
        f"(deny file-write-unlink {_each('literal', writable)})",
    ]
    if policy.network:
        rules.append(NETWORK)
    return "\n".join([*rules, ""])


def _reading(policy: SandboxPolicy) -> Iterator[str]:
    """Yield the rules for reading. A deeper path comes later, and so overrules those above it."""
    own = [*policy.writable, *(policy.base / name for name in READ_ONLY)]
    usual, apples = policy.visibility(), _on_macos()
    verdicts: dict[Path, str] = {}
    for verdict, paths in (
        ("deny", policy.private),  # which --mount may name, to show it
        ("allow", [*usual.shown, *apples.shown, *own]),
        ("deny", [*usual.masked, *apples.masked]),
    ):
        verdicts |= dict.fromkeys(map(_true_name, paths), verdict)
    for path, verdict in sorted(verdicts.items()):
        inherited = next((verdicts[one] for one in path.parents if one in verdicts), "deny")
        if verdict != inherited:
            yield f"({verdict} file-read* (subpath {_quoted(path)}))"
    # A path can be followed through any folder or link. That lists no folder, and shows no file.
    yield "(allow file-read-metadata (vnode-type DIRECTORY) (vnode-type SYMLINK))"


def _on_macos() -> Visibility:
    """List what programs need on macOS beyond the usual, and what Homebrew keeps beside them."""
    shown, masked = list(map(Path, SYSTEM.split())), []
    if tools := developer_tools():
        shown.append(next((one for one in tools.parents if one.suffix == ".app"), tools))
    if (python := Path(sys.base_prefix)).parent.parent.suffix == ".framework":
        shown.append(python)  # the interpreter is beside its bin/ and lib/
    for home in HOMEBREW:
        masked += [home / "var", *(one for one in entries(home / "etc") if LOGINS.match(one.name))]
        shown.append(home / "var/cache/fontconfig")
    return Visibility(shown, masked)


def _true_name(path: Path) -> Path:
    """Spell a path as Seatbelt will see it: past links and firmlinks, in the disk's own letters."""
    real = Path(os.path.realpath(path))
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):
            folder = os.open(real, os.O_RDONLY | os.O_DIRECTORY)
            try:
                name = fcntl.fcntl(folder, fcntl.F_GETPATH, bytes(1024))
            finally:
                os.close(folder)
            return Path(os.fsdecode(name.partition(b"\0")[0]))
        if real != real.parent:
            return _true_name(real.parent) / real.name
    return real


def _each(kind: str, paths: Iterable[Path]) -> str:
    return " ".join(f"({kind} {_quoted(path)})" for path in paths)


def _quoted(path: Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
