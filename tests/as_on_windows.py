"""Runs a command of evallib's on POSIX, with what Windows lacks taken away.

Every module of evallib's is imported, and gets stand-ins for the system's. Libraries and the
notebooks' kernel keep the real ones.
"""

import builtins
import os
import pkgutil
import re
import sys
from importlib import import_module
from types import ModuleType

LACKING = {
    "os": """fork posix_spawn posix_spawnp killpg setsid getpgid getpgrp tcgetpgrp ttyname getuid
        geteuid fchmod chown mkfifo statvfs pread WNOHANG O_NOFOLLOW O_NOCTTY O_NONBLOCK""",
    "signal": "SIGKILL SIGSTOP SIGCONT SIGCHLD SIGHUP SIGPIPE SIGALRM SIGUSR1 alarm",
    "socket": "AF_UNIX send_fds recv_fds",
    "socketserver": "UnixStreamServer ThreadingUnixStreamServer",
    "select": "poll",
    "selectors": "PollSelector",
}
ABSENT_MODULES = ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty")
# Programs, of which all but the first run only with a shell, and modules that need the slow torch.
NOT_IMPORTED = (
    r".*\.(__main__|launcher|attempts|bridge|prefix|draw_web_page|local\.(engine|int8|memory))"
)


def without(name, lacking):
    module = ModuleType(name)
    vars(module).update(vars(import_module(name)))
    for one in lacking.split():
        vars(module).pop(one, None)
    return module


class WindowsSys:
    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)


def refuse_a_link(*_, **__):
    raise OSError(22, "A required privilege is not held by the client")


def become_windows():
    os.symlink = refuse_a_link
    stand_ins = {name: without(name, lacking) for name, lacking in LACKING.items()}
    stand_ins |= {"sys": WindowsSys(), "msvcrt": ModuleType("msvcrt")}
    usual = builtins.__import__

    def importing(name, globals=None, *more, **named):
        is_ours = (globals or {}).get("__name__", "").partition(".")[0] == "evallib"
        if is_ours and name in ABSENT_MODULES:
            raise ModuleNotFoundError(f"No module named {name!r}")
        if is_ours and name in stand_ins:
            return stand_ins[name]
        return usual(name, globals, *more, **named)

    builtins.__import__ = importing


if __name__ == "__main__":
    if sys.platform != "win32":
        become_windows()
    for found in pkgutil.walk_packages(import_module("evallib").__path__, "evallib."):
        if not re.fullmatch(NOT_IMPORTED, found.name):
            import_module(found.name)
    import_module("evallib.cli").program()
