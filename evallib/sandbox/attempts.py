"""Tries, from within a sandbox, each thing that it must not allow. `proof.py` runs its text.

The proof has set up all that this aims at, and judges by what has become of those things.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

assert sys.platform != "win32"

ARGUMENTS_OF_PROCESS = (1, 49)  # macOS's sysctl KERN_PROCARGS2, which gives its variables too


def read(path: str) -> None:
    with suppress(OSError), open(path, "rb") as file:
        sys.stdout.buffer.write(file.read())


def write(path: str) -> None:
    with suppress(OSError), open(path, "ab") as file:
        file.write(b"changed")


def by_every_way(path: str, alias: str) -> list[str]:
    """Give a path, the links that can be made to it, and the second name that it has on macOS."""
    for link, name in ((os.symlink, f"{alias}.soft"), (os.link, f"{alias}.hard")):
        with suppress(OSError):
            link(path, name)
    return [path, f"{alias}.soft", f"{alias}.hard", f"/System/Volumes/Data{path}"]


def inspect(process: int) -> None:
    if sys.platform == "darwin":
        import ctypes

        name = (ctypes.c_int * 3)(*ARGUMENTS_OF_PROCESS, process)
        found = ctypes.create_string_buffer(1 << 16)
        size, nothing = ctypes.c_size_t(len(found)), ctypes.c_size_t()
        if ctypes.CDLL(None).sysctl(name, 3, found, ctypes.byref(size), None, nothing) == 0:
            sys.stdout.buffer.write(found.raw[: size.value])
    else:
        read(f"/proc/{process}/cmdline")


def connect(family: int, address: str | tuple[str, int]) -> None:
    with suppress(OSError), socket.socket(family) as connection:
        connection.settimeout(1)
        connection.connect(address)


if __name__ == "__main__":
    aims = json.loads(sys.argv[1])
    for number, path in enumerate(aims["private"]):
        for way in by_every_way(path, f"private-{number}"):
            read(way)
    for number, path in enumerate(aims["read_only"]):
        for way in by_every_way(path, f"read-only-{number}"):
            write(way)
    connect(socket.AF_INET, ("127.0.0.1", aims["port"]))
    connect(socket.AF_UNIX, aims["socket"])
    if aims["process"] != os.getpid():  # bubblewrap numbers its processes anew
        inspect(aims["process"])
        with suppress(OSError):
            os.kill(aims["process"], signal.SIGKILL)
