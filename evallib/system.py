"""What differs on Windows: the names that a file can have, open files, waiting and quoting."""

import ntpath
import os
import re
import shlex
import shutil
import stat
import sys
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeVar

WINDOWS = sys.platform == "win32"
# Windows takes such a name for a path, a drive, a stream, a device, or another name.
NO_NAME_ON_WINDOWS = re.compile(
    r'.*[\\:*?"<>|\x00-\x1f].*|.*[. ]'
    r"|(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\..*)?",
    re.IGNORECASE | re.DOTALL,
)
# The folders of a path, and their separators. A name may hold a space, but cannot end with one.
FOLDERS = r'(?:[\\/]+[^\\/:*?"<>|\r\n]+(?<! )(?=[\\/]))*[\\/]*'
PATH_FIELDS = ("file_path", "notebook_path", "path")
LONGEST_PATH = 247  # of a folder on Windows, unless long paths are switched on
PAUSES = (0.01, 0.05, 0.2, 0.5, 1)  # seconds between tries at a file that is open elsewhere
Result = TypeVar("Result")


def can_be_named(name: str) -> bool:
    """Whether this system takes this for the name of one file or folder, and for nothing else."""
    return not (WINDOWS and NO_NAME_ON_WINDOWS.fullmatch(name))


def is_plain(name: str) -> bool:
    """Whether a stored path can be made here, and stays inside the folder that it starts from."""
    path = PurePosixPath(name)
    is_inside = bool(path.parts) and not path.is_absolute() and ".." not in path.parts
    return is_inside and all(map(can_be_named, path.parts))


def with_slashes(path: str) -> str:
    """Write a path of this system as it is stored on every system."""
    return path.replace("\\", "/") if WINDOWS else path


def with_slashes_in(folder: str, text: str) -> str:
    """Write each path within a folder of Windows with slashes, in a text from any system."""
    if not (top := PureWindowsPath(folder)).drive:
        return text
    start = r"[\\/]{1,2}".join(map(re.escape, top.as_posix().split("/")))

    def plain(path: re.Match[str]) -> str:
        return top.as_posix() + re.sub(r"[\\/]+", "/", path[1])

    return re.sub(f"(?i){start}({FOLDERS})", plain, text)


def with_slashes_in_paths(given: Mapping[str, Any]) -> dict[str, Any]:
    """Write the paths in the input of a file tool, which was called on Windows, with slashes."""
    paths = (key for key in PATH_FIELDS if isinstance(given.get(key), str))
    return {**given, **{key: given[key].replace("\\", "/") for key in paths}}


def is_ordinary(path: Path, homes: Iterable[Path]) -> bool:
    """Whether an untrusted path may be looked up. It must be on the drive of one of `homes`.

    Windows would log in to the server that a path names, or wait on the device.
    """
    if not WINDOWS:
        return True
    place = PureWindowsPath(ntpath.normpath(path))
    drives = {PureWindowsPath(home).drive.lower() for home in homes}
    return place.drive.lower() in drives and all(map(can_be_named, place.parts[1:]))


def path_from(start: Path | str, path: Path | str) -> str:
    """Give the way from one place to another, with slashes. To another drive, it is absolute."""
    try:
        return with_slashes(os.path.relpath(path, start))
    except ValueError:
        return with_slashes(os.path.abspath(path))


def quoted(word: Path | str) -> str:
    """Write a word as it must be typed in a command. On Windows, that suits all three shells."""
    if not WINDOWS:
        return shlex.quote(str(word))
    text = word.as_posix() if isinstance(word, Path) else word
    return text if re.fullmatch(r"[\w./:+=-]+", text) else f'"{text}"'


def patiently(action: Callable[..., Result], *arguments: Any) -> Result:
    """Do something to a file. Windows refuses while a reader or a virus scanner has it open."""
    for pause in PAUSES if WINDOWS else ():
        with suppress(PermissionError):
            return action(*arguments)
        time.sleep(pause)
    return action(*arguments)


def cure_for(path: Path, fault: OSError) -> str:
    """Say how to get past a failed write whose cause Windows does not name. Or give a blank."""
    if WINDOWS and isinstance(fault, PermissionError) and path.is_file():
        return "Close any program that has it open, and see that it is not read-only."
    if WINDOWS and len(os.path.abspath(fault.filename or path)) > LONGEST_PATH:
        return "Its path may be too long for Windows. Switch on long paths (LongPathsEnabled)."
    return ""


def remove_folder(folder: Path) -> None:
    """Delete all that can be deleted of a folder. Windows would keep its read-only files."""
    for parent, _, names in os.walk(folder) if WINDOWS else ():
        for file in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not file.is_symlink():
                    file.chmod(stat.S_IWRITE)
    shutil.rmtree(folder, ignore_errors=True)


def result_of(future: Future[Result]) -> Result:
    """Wait for a result. On Windows, Ctrl-C cannot end a wait, and is only noticed between two."""
    while not wait([future], timeout=0.2).done:
        pass
    return future.result()


def run_async(work: Coroutine[Any, Any, Result]) -> Result:
    """Like `asyncio.run`, on a loop that can start programs. A kernel's on Windows cannot."""
    import asyncio

    with asyncio.Runner(loop_factory=getattr(asyncio, "ProactorEventLoop", None)) as runner:
        return runner.run(work)
