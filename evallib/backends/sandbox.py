"""A shell that sees the system's programs, this Python and one folder, and no more."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from evallib.bundled import DATASETS
from evallib.store.records import UNSAFE

COMMAND_SECONDS = 120
MAX_OUTPUT = 30_000  # bytes
MAX_FILE_KB = 200_000
SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /opt/homebrew"
SETTINGS = "alternatives fonts group hosts ld.so.cache localtime nsswitch.conf passwd pki/tls/certs"
SETTINGS += " resolv.conf ssl/certs"
PRIVATE_ON_MACOS = ("/Users", "/Volumes", "/private/tmp", "/private/var/folders")
# Each command is a new shell, which starts where the last one ended.
PRELUDE = f"""ulimit -f {MAX_FILE_KB} 2>/dev/null
cd "$(cat "$HOME/.cwd" 2>/dev/null || echo .)" 2>/dev/null
trap 'pwd > "$HOME/.cwd"' EXIT
eval "$1"
"""


class Done(NamedTuple):
    output: str
    status: int | None  # None after a time-out


@dataclass(frozen=True)
class Shell:
    """Under `base`, work/ and home/ can be written, and bin/ is first on the PATH."""

    kind: str  # bubblewrap, seatbelt or UNSAFE
    base: Path
    network: bool = False
    hidden: Sequence[Path] = ()  # kept out even where they lie among the system's folders

    def arguments(self, command: str) -> list[str]:
        programs = [self.base / "bin", Path(sys.executable).parent]
        usual = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
        path = os.environ.get("PATH", usual) if self.kind == UNSAFE else usual
        environment = {
            "PATH": os.pathsep.join([*map(str, programs), path]),
            **dict.fromkeys(("HOME", "TMPDIR"), self.base / "home"),
            **dict.fromkeys(("PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"), 1),
            **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "agent"),
            **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "agent@example.com"),
            "LANG": "C.UTF-8",
        }
        sandboxes = {"bubblewrap": self._bubblewrap, "seatbelt": self._seatbelt}
        walls = [] if self.kind == UNSAFE else sandboxes[self.kind]()
        # `env -i` comes first, since a sandbox's own environment can be read from inside it.
        clean = ["env", "-i", *(f"{name}={value}" for name, value in environment.items())]
        return [*clean, *walls, "bash", "-c", PRELUDE, "bash", command]

    def run(self, command: str, seconds: float = COMMAND_SECONDS) -> Done:
        with tempfile.TemporaryFile(dir=self.base) as output:
            process = subprocess.Popen(
                self.arguments(command),
                cwd=self.base / "work",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with suppress(OSError, AttributeError):  # with whatever it left running
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()
            output.seek(0)
            text = output.read(MAX_OUTPUT).decode(errors="replace")
            return Done(text + "\n[The output is cut here.]" * bool(output.read(1)), status)

    def _private(self) -> list[Path]:
        return [path.resolve() for path in (Path.home(), Path.cwd(), DATASETS, *self.hidden)]

    def _bubblewrap(self) -> list[str]:
        visible = [*map(Path, SYSTEM.split()), *(Path("/etc", name) for name in SETTINGS.split())]
        visible += _python()
        mounts = {path: ["--ro-bind", str(path)] for path in visible if path.exists()}
        for path in self._private():
            if path.exists() and any(top in path.parents for top in visible):
                mounts[path] = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
        mounts[Path("/tmp")] = ["--bind", str(self.base / "home")]
        for name, how in {"work": "", "home": "", "bin": "ro-", "work/.claude": "ro-"}.items():
            mounts[self.base / name] = [f"--{how}bind-try", str(self.base / name)]
        return [
            shutil.which("bwrap") or "bwrap",
            *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *["--share-net"] * self.network,
            *("--proc", "/proc", "--dev", "/dev"),
            *(word for path in sorted(mounts) for word in (*mounts[path], str(path))),
            *("--remount-ro", "/", "--chdir", str(self.base / "work")),
        ]

    def _seatbelt(self) -> list[str]:
        def under(*paths: Path | str) -> str:
            quoted = (json.dumps(str(path), ensure_ascii=False) for path in paths)
            return " ".join(f"(subpath {path})" for path in quoted)

        own = (self.base / "work", self.base / "home")
        rules = [  # the last that matches wins
            "(version 1) (allow default) (deny file-write*)",
            "(deny mach-lookup) (deny appleevent-send)",
            "(allow mach-lookup)" if self.network else "(deny network*)",
            f"(deny file-read-data {under(*PRIVATE_ON_MACOS, *self._private())})",
            f"(allow file-read-data {under(*_python(), *own, self.base / 'bin')})",
            f"(deny file-read-data {under(DATASETS)})",
            f"(allow file-write* {under(*own, '/dev/null', '/dev/fd')})",
            f"(deny file-write* {under(self.base / 'work/.claude')})",
        ]
        return ["/usr/bin/sandbox-exec", "-p", " ".join(rules)]


def _python() -> list[Path]:
    """This interpreter and its packages, without whatever else lies beside them."""
    program = Path(sys.executable)
    linked = program.parent / os.readlink(program) if program.is_symlink() else program
    homes = {Path(sys.prefix), Path(sys.base_prefix), linked.parent.parent}
    homes.add(program.resolve().parent.parent)
    return [home / part for home in sorted(homes) for part in ("bin", "lib", "lib64", "pyvenv.cfg")]


@cache
def sandbox() -> str | None:
    """This machine's sandbox, if a command runs in it and cannot read a file outside."""
    kind = "seatbelt" if sys.platform == "darwin" else "bubblewrap"
    with tempfile.TemporaryDirectory(prefix="evallib-") as folder, suppress(OSError):
        base = Path(folder).resolve()
        for name in ("work", "home"):
            (base / name).mkdir()
        (base / "outside").write_bytes(b"seen")
        if Shell(kind, base).run("cat ../outside 2>/dev/null; echo ran") == ("ran\n", 0):
            return kind
    return None
