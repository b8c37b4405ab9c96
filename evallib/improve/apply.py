"""Changes the description in SKILL.md, and no other byte."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from evallib.errors import InputError
from evallib.store.changes import together
from evallib.suite import safe_yaml
from evallib.suite.skill import Skill, parse_skill

# The key, then its value: the rest of the line and any indented lines that follow.
ENTRY = re.compile(
    r"""^(["']?description["']?[ \t]*:[ \t]*)"""
    r"([^\r\n]*(?:(?:\r?\n[ \t]*)*\r?\n[ \t]+\S[^\r\n]*)*)",
    re.MULTILINE,
)


def _read(text: str) -> Skill:
    return parse_skill(Path(), text.removeprefix("\ufeff").replace("\r\n", "\n"))


def _value_span(entry: re.Match[str], description: str) -> tuple[int, int]:
    """Where the description is typed, without the comments around it."""
    with suppress(yaml.YAMLError):
        events = safe_yaml.events(entry[0])
        scalars: list[Any] = [event for event in events if isinstance(event, yaml.ScalarEvent)]
        value = scalars[-1]
        if len(scalars) == 2 and value.value.partition("---")[0].strip() == description:
            typed = entry[0][value.start_mark.index : value.end_mark.index].rstrip()
            start = entry.start() + value.start_mark.index
            return start, start + len(typed)
    return entry.span(2)  # it is not YAML, and the host takes all of it for text


def with_description(content: bytes, description: str) -> bytes:
    """The file with a new description. It is read back, so that a surprise changes nothing."""
    text = content.decode()
    old = _read(text)
    if entry := ENTRY.search(text):
        start, end = _value_span(entry, old.description)
        gap = "" if text[start - 1].isspace() else " "
        value = json.dumps(description, ensure_ascii=False)
        comment = safe_yaml.header_comment(text[start:end])
        changed = text[:start] + gap + value + comment + text[end:]
        new = _read(changed)
        is_rest_kept = new.front.keys() == old.front.keys() and new.body == old.body
        if is_rest_kept and new.front.get("description") == description:
            return changed.encode()
    raise InputError("The description could not be replaced safely. Paste it in by hand.")


def apply(file: Path, original: str, description: str, backup: Path) -> None:
    """Keep the old file at `backup`, then replace the description that was tuned."""
    content = file.read_bytes()
    current = _read(content.decode()).description
    if current not in (original, description):
        raise InputError(f"The description in {file} has changed since tuning began. Tune again.")
    with together() as changes:
        is_done = current == description
        changes.put(file, content if is_done else with_description(content, description), backup)
