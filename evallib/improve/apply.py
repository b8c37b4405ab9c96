"""Changes the description in SKILL.md, and no other byte."""

import json
import re
import shutil
from pathlib import Path

from evallib.errors import InputError
from evallib.store.files import write
from evallib.suite.skill import parse_skill

# The key, then its value: the rest of the line and any indented lines that follow.
ENTRY = re.compile(
    (
        rb"^([\"']?description[\"']?[ \t]*:[ "
        rb"\t]*)([^\r\n]*(?:(?:\r?\n[ \t]*)*\r?\n[ \t]+[^\s][^\r\n]*)*)"
    ),
    re.MULTILINE,
)
TRAILING_COMMENT = re.compile(rb"""(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')([ \t]+#[^\r\n]*)""")


def with_description(content: bytes, description: str) -> bytes:
    """The file with a new description. It is read back, so that a surprise changes nothing."""

    def read(data: bytes) -> tuple[dict[str, object], str]:
        skill = parse_skill(Path(), data.decode("utf-8-sig").replace("\r\n", "\n"))
        return skill.front, skill.body

    front, body = read(content)
    if entry := ENTRY.search(content):
        comment = TRAILING_COMMENT.fullmatch(entry[2])
        gap = b"" if entry[1].endswith((b" ", b"\t")) else b" "
        value = (
            gap
            + json.dumps(description, ensure_ascii=False).encode()
            + (comment[1] if comment else b"")
        )
        changed = content[: entry.start(2)] + value + content[entry.end(2) :]
        now, rest = read(changed)
        if (now.keys(), now.get("description"), rest) == (front.keys(), description, body):
            return changed
    raise InputError("The description could not be replaced safely. Paste it in by hand.")


def apply(file: Path, original: str, description: str, backup: Path) -> None:
    """Keep the old file at `backup`, then replace the description that was tuned."""
    content = file.read_bytes()
    current = parse_skill(
        file.parent, content.decode("utf-8-sig").replace("\r\n", "\n")
    ).description
    if current == description:
        return
    if current != original:
        raise InputError(f"The description in {file} has changed since tuning began. Tune again.")
    changed = with_description(content, description)
    write(backup, content)
    shutil.copymode(file, backup)
    write(file.resolve(), changed)
    shutil.copymode(backup, file)
