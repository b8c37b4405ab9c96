"""Watches the disk under a stage, so that a write that found no room is held against nobody."""

import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evallib.store.folders import MAX_BYTES

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
TEST_BYTES, LOOK_SECONDS = 65_536, 0.1


class Disk:
    """A trial is allowed MAX_BYTES. If the disk is full before it has that, the fault is ours."""

    def __init__(self, base: Path) -> None:
        self.base = base
        self.was_full = False
        self.was_overused = False  # it was full with more in this stage than a trial is allowed

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Other programs may fill the disk and free it again while one command runs."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(LOOK_SECONDS):
                self.look()

        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

    def look(self) -> None:
        """A real write also meets a quota, and a lack of inodes."""
        try:
            with tempfile.TemporaryFile(dir=self.base) as file:
                file.write(bytes(TEST_BYTES))
        except OSError as fault:
            if fault.errno in NO_ROOM:
                self.note_full()

    def look_after(self, complaint: str) -> None:
        """A program that finds no room may remove what it had written before we can look.

        Its complaint counts only if the disk really has less room than a trial is allowed.
        """
        if os.strerror(errno.ENOSPC).lower() not in complaint.lower():
            return
        if shutil.disk_usage(self.base).free + self._used() < MAX_BYTES:
            self.note_full()

    def note_full(self) -> None:
        if not self.was_full:
            self.was_overused = self._used() > MAX_BYTES
            self.was_full = True

    def _used(self) -> int:
        """In bytes. A file with holes counts for what it takes, and one with two names once."""
        sizes = {}
        for folder, _, names in os.walk(self.base):
            for name in names:
                with suppress(OSError):
                    state = os.lstat(os.path.join(folder, name))
                    blocks = getattr(state, "st_blocks", None)
                    sizes[state.st_ino] = state.st_size if blocks is None else 512 * blocks
        return sum(sizes.values())
