"""Finds the pictures and styles that a web page or Markdown refers to, among a trial's files."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from evallib.rendering import pictures_of, text_of
from evallib.view.downloads import data_url

LEAST_PICTURE = 5_000  # bytes, below which a picture is not worth shrinking to
ON_THE_WEB = re.compile(r"(https?:)?//", re.IGNORECASE)


def picture_url(file: Path, room: int) -> str:
    """Give an image as an address of at most `room` bytes, or "" if that cannot be done."""
    most, url = room * 3 // 4 - 40, ""
    if file.suffix.lower() == ".svg":  # in an <img>, no script of it runs
        url = data_url("image/svg+xml", file.read_bytes()) if file.stat().st_size <= most else ""
    elif most >= min(LEAST_PICTURE, file.stat().st_size):
        url = "".join(picture.url for picture in pictures_of(file, 1, most))
    return url if len(url) <= room else ""


@dataclass
class LinkedFiles:
    """Puts what one document refers to into it, while there is room."""

    files: Callable[[], Mapping[str, Path]]  # by their place; listed only if one is referred to
    room: int  # bytes
    pictures: dict[str, str] = field(default_factory=dict)  # by their place
    missing: dict[str, None] = field(default_factory=dict)  # the addresses that gave nothing

    def picture(self, address: str, start: str) -> str:
        """Give an address that holds the picture itself, or "". `start` is the document's place."""
        if address.startswith("data:"):
            return self._if_it_fits(address, address)
        if (place := self._find(address, start)) and place not in self.pictures:
            self.pictures[place] = picture_url(self.files()[place], self.room // 2)
        return self._if_it_fits(address, self.pictures.get(place, ""))

    def style(self, address: str, start: str) -> tuple[str, str]:
        """Give a style sheet's text, or "", and its place."""
        file = self.files().get(place := self._find(address, start))
        text = file and file.stat().st_size <= self.room and text_of(file)
        return self._if_it_fits(address, text.plain if text else ""), place

    def _find(self, address: str, start: str) -> str:
        path = unquote(re.split("[?#]", address.strip()[:1_000])[0])
        places = [posixpath.join(posixpath.dirname(start), path.lstrip("/")), path]
        places.append(f"outputs/{path.rpartition('outputs/')[2]}")  # from anywhere in the trial
        found = (place for place in map(posixpath.normpath, places) if place in self.files())
        return "" if ON_THE_WEB.match(path) else next(found, "")

    def _if_it_fits(self, address: str, content: str) -> str:
        if not 0 < len(content) <= self.room:
            self.missing[address] = None
            return ""
        self.room -= len(content)
        return content
