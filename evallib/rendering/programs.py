"""Finds LibreOffice, Chromium and the user's fonts, and the folders that a sandbox must show."""

import os
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from evallib.sandbox.policy import installation
from evallib.suite.text import digest

NAMES = {
    "libreoffice": ("soffice", "libreoffice"),
    "chromium": ("chromium", "google-chrome", "google-chrome-stable", "chromium-browser"),
}
PLACES = {  # where each is installed without being put on the PATH
    "libreoffice": ("LibreOffice.app/Contents/MacOS/soffice", "libreoffice*/program/soffice"),
    "chromium": (
        "Chromium.app/Contents/MacOS/Chromium",
        "Google Chrome.app/Contents/MacOS/Google Chrome",
    ),
}
APPLICATIONS = ("/Applications", "~/Applications", "/opt")
SYSTEM_FONTS = ("/usr/share/fonts", "/usr/local/share/fonts", "/Library/Fonts")
USERS_FONTS = (".fonts", ".local/share/fonts", "Library/Fonts")  # within the home folder


def find(program: str) -> Path | None:
    """Find "libreoffice" or "chromium". Its variable may name its file, or be blank for none."""
    if (named := os.environ.get(f"EVALLIB_{program.upper()}")) is not None:
        candidates = [named]
    else:
        folders = [Path(one).expanduser() for one in APPLICATIONS]
        places = (str(one) for top in folders for at in PLACES[program] for one in top.glob(at))
        candidates = [*NAMES[program], *places]
    found = (Path(one).resolve() for one in map(shutil.which, filter(None, candidates)) if one)
    return next((one for one in found if one.name != "snap"), None)  # no snap starts in a sandbox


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
