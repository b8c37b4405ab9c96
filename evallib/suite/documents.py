"""Finds a skill's documents: its SKILL.md, the text files that it names, and those they name."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from evallib import system
from evallib.suite.skill import FRONT_MATTER, Skill, skill_file
from evallib.suite.text import decode
from evallib.suite.unit import WholePlugin

MAIN = ("SKILL.md",)
# For all of a skill. A document that would pass one of these limits is left out.
MAX_DOCUMENTS, MAX_BYTES, MAX_LINES = 200, 500_000, 10_000
SUFFIXES = (".md", ".mdx", ".markdown", ".rst", ".txt")
NOT_FOR_THE_AGENT = re.compile(r"(?i)(licen[cs]e|notice)\.\w+|requirements.*\.txt")
LINE_END = re.compile(r"\r\n?|\n")
A_FIELD = re.compile(r"(?m)^[\w-]+:")
# What may stand before a path: no other path, or one that leads to the skill's own folder.
BEFORE_PATH = re.compile(
    r"(?:(?<![\w./-])(?:\./|\$\w+/|(?:\.\w+/)?skills/[\w.-]+/)?|[}>]\"?/)\Z", re.ASCII
)
AFTER_PATH = r"(?![\w-]|\.\w)"
REACH = 120  # how many characters before a path are looked at


class Documents(NamedTuple):
    """The text of each document, with blank lines for its front matter so that no line moves."""

    texts: dict[str, str]
    left_out: list[str]  # those that are over the limits


def is_document(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix.lower() in SUFFIXES and not NOT_FOR_THE_AGENT.fullmatch(path.name)


def read_documents(files: Mapping[str, Path]) -> dict[str, bytes]:
    """Read those of a skill's files that may be documents, as far as shows one to be too large."""
    contents = {}
    for name in filter(is_document, files):
        with files[name].open("rb") as file:
            contents[name] = file.read(MAX_BYTES + 1)
    return contents


def main_files(unit: Skill) -> Sequence[str]:
    """The files that a host loads: SKILL.md, or those of a plugin's skills, commands and agents."""
    if not isinstance(unit, WholePlugin):
        return MAIN
    files = (skill_file(part.folder) or part.folder for _, part in unit.components)
    return [system.path_from(unit.folder, file) for file in files]


def documents_in(files: Mapping[str, bytes], main: Sequence[str] = MAIN) -> Documents:
    """Give the `main` files and then all that they lead to, in the order that they are named."""
    by_name = {
        MAIN[0] if name.lower() == "skill.md" else name: content
        for name, content in files.items()
        if is_document(name)
    }
    queue = [name for name in dict.fromkeys(main) if name in by_name]
    unnamed = by_name.keys() - set(queue)
    found, size, lines = Documents({}, []), 0, 0
    for name in queue:  # which grows on the way
        is_full = size + len(by_name[name]) > MAX_BYTES or len(found.texts) == MAX_DOCUMENTS
        if is_full or lines + (text := _text(by_name[name])).count("\n") > MAX_LINES:
            found.left_out.append(name)
        elif text:
            found.texts[name] = text
            size, lines = size + len(by_name[name]), lines + text.count("\n")
            named = [one for one in _named_in(name, text, by_name.keys()) if one in unnamed]
            queue += named
            unnamed -= set(named)
    return found


def _text(content: bytes) -> str:
    if not (decoded := decode(content)) or "\0" in decoded[0]:
        return ""
    text = LINE_END.sub("\n", decoded[0].removeprefix("\ufeff"))
    front = FRONT_MATTER.match(text, len(text) - len(text.lstrip()))
    if front and A_FIELD.search(front[1].partition("\n\n")[0]):  # or its `---` are mere lines
        return "\n" * text.count("\n", 0, front.end()) + text[front.end() :]
    return text


def _named_in(name: str, text: str, documents: Collection[str]) -> list[str]:
    """List the documents that one names: from its folder or one above, or by a unique name."""
    text = unquote(text).replace("\\_", "_").replace("\\", "/")
    likely = [one for one in documents if posixpath.basename(one) in text]
    namesakes = Counter(map(posixpath.basename, likely))
    by_path = {base: one for one in likely if namesakes[base := posixpath.basename(one)] == 1}
    for folder in reversed(PurePosixPath("/", name).parents):  # so that the nearest wins
        by_path |= {posixpath.relpath(f"/{one}", folder.as_posix()): one for one in likely}
    mentions = sorted((at, one) for path, one in by_path.items() for at in _places(path, text))
    return list(dict.fromkeys(one for _, one in mentions))


def _places(path: str, text: str) -> Iterator[int]:
    """Yield where a path stands whole in a text."""
    for found in re.finditer(re.escape(path) + AFTER_PATH, text, re.ASCII):
        if BEFORE_PATH.search(text, max(0, found.start() - REACH), found.start()):
            yield found.start()
