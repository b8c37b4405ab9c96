"""Finds LibreOffice, Chromium and the user's fonts, and the folders that a sandbox must show."""

import os
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from evallib.sandbox.policy import installation, search_path
from evallib.suite.text import digest

LIBREOFFICE = ("soffice", "libreoffice", "LibreOffice.app/Contents/MacOS/soffice")
CHROMIUM = (
    *("chromium", "google-chrome", "google-chrome-stable", "chromium-browser"),
    "Chromium.app/Contents/MacOS/Chromium",
    "Google Chrome.app/Contents/MacOS/Google Chrome",
)
APPLICATIONS = ("/Applications", "~/Applications")  # on macOS, where programs are not on the PATH
SYSTEM_FONTS = ("/usr/share/fonts", "/usr/local/share/fonts", "/Library/Fonts")
USERS_FONTS = (".fonts", ".local/share/fonts", "Library/Fonts")  # within the home folder


def find(names: Sequence[str]) -> Path | None:
    """Find the first of these programs, but no snap, which cannot start in a sandbox."""
    folders = [*search_path(), *(Path(one).expanduser() for one in APPLICATIONS)]
    found = (shutil.which(folder / name) for name in names for folder in folders)
    real = (Path(one).resolve() for one in found if one)
    return next((one for one in real if one.name != "snap"), None)


def folders_for(program: Path) -> list[Path]:
    """List what a sandbox must show for this program to run, with the user's own fonts."""
    fonts = [folder for name in USERS_FONTS if (folder := Path.home() / name).is_dir()]
    return [*filter(Path.exists, installation(program.parent, Path.home()) or [program]), *fonts]


def link_fonts(shown: Sequence[Path], home: Path) -> None:
    """Put the user's fonts where a program looks for them in a sandbox's own home."""
    for name in USERS_FONTS:
        if (folder := Path.home() / name) in shown:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).symlink_to(folder)


def state_of(program: Path) -> str:
    """Give a key that changes when this program is upgraded, or a font is added."""
    return digest(program.stat().st_mtime, _fonts(Path.home()))


@cache
def _fonts(home: Path) -> str:
    folders = [*map(Path, SYSTEM_FONTS), *(home / name for name in USERS_FONTS)]
    return digest(sorted(name for top in folders for _, _, names in os.walk(top) for name in names))
