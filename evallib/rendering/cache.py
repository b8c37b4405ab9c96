"""Keeps what was converted in the user's cache, where no trial and no other user can read it.

A workspace may be read-only, shared or another tool's, so nothing is kept there. The cache is only
an aid: where it cannot be read or written, the work is done again.
"""

import io
import os
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evallib.errors import Stop
from evallib.sandbox.policy import cache_home
from evallib.store.files import write

MAX_BYTES, MAX_DAYS = 500_000_000, 30  # past these, what was used longest ago goes first
FAILURE = "failure"  # the name of the one file of a conversion that failed
FAILURE_SECONDS = 900  # long enough that one run does not try the same file again and again


def read(key: str) -> dict[str, bytes] | None:
    """Give the files that are kept under a key."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file := _file(key)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
        if FAILURE in files:
            return files if time.time() - file.stat().st_mtime < FAILURE_SECONDS else None
        with suppress(OSError):
            os.utime(file)
        return files
    return None


def keep(key: str, files: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    with suppress(OSError, Stop):
        (file := _file(key)).parent.mkdir(0o700, parents=True, exist_ok=True)
        write(file, packed.getvalue())
        _make_room(file.parent)


def _file(key: str) -> Path:
    return cache_home() / "converted" / f"{key}.zip"


def _make_room(folder: Path) -> None:
    room, oldest = MAX_BYTES, time.time() - MAX_DAYS * 86_400
    found = {file: file.stat() for file in folder.glob("*.zip")}
    for file in sorted(found, key=lambda file: -found[file].st_mtime):
        room -= found[file].st_size
        if room < 0 or found[file].st_mtime < oldest:
            file.unlink(missing_ok=True)
