"""Reads behaviour cases: an example conversation, and checks that the skill's text leads to it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evallib.suite.assertions import RULES, split_rule
from evallib.suite.cases import is_held_out
from evallib.suite.names import by_plain_name, listed, plain, section
from evallib.suite.parsing import Document, items, read_text
from evallib.suite.safe_yaml import as_sentence
from evallib.suite.skill import Skill, skill_file
from evallib.suite.text import as_text, digest, slug

LEVELS_UP = 5
FIELDS = section("behaviour_fields")
ROLES = section("roles")
USED = ("name", "description", "scenario", "skill_files", "conversations", "checks", "anti_checks")
HELD_OUT = re.compile("heldout|holdout|split")
BEHAVIOUR_RULES: dict[str, Any] = {"checks": RULES}


class Check(BaseModel):
    id: str
    text: str
    anti: bool = False  # whether the check is about what must not happen
    rule: str = ""  # words quoted from the skill, naming the passage that it tests

    @property
    def wording(self) -> str:
        return f"The agent avoids this fault: {self.text}" if self.anti else self.text


class Behaviour(BaseModel):
    """A scenario, with the checks that the skill's documents must meet in it."""

    name: str
    description: str = ""
    scenario: str = ""
    turns: list[tuple[str, str]] = []  # who speaks, and what they say
    checks: list[Check]
    documents: dict[str, str | None] = {}  # the text of each of its skill_files, if it was found
    held_out: bool = False

    @property
    def key(self) -> str:
        return digest("behaviour", self.name)

    @property
    def folder(self) -> str:
        return slug(self.name)


def is_behaviour(data: Any) -> bool:
    """Whether data is a behaviour case. Plain `checks` is no sign, as other files have it too."""
    keys = by_plain_name(data).keys() - {"checks", "antipatterns"}
    return any(FIELDS.ours(key) in ("checks", "anti_checks") for key in keys)


def read_behaviour(document: Document, skill: Skill | None) -> Behaviour:
    data = document.data
    if not isinstance(data, dict):
        raise document.refuse("", "a behaviour case is `key: value` lines, one case a file.")
    if not (checks := list(_checks(document))):
        raise document.refuse("", "it has no checks. Add `behavioral_checks` or `anti_checks`.")
    used = [key for ours in USED for key in FIELDS.keys(data, ours)]
    if held_out := is_held_out(document, data):
        used += [key for key in data if HELD_OUT.fullmatch(plain(key))]
    document.use(data, "", used)
    names = [str(name).strip() for name in listed(FIELDS.pick(data, "skill_files"))]
    files = {name: _locate(name, document.path, skill) for name in names or ["SKILL.md"]}
    for name, file in files.items():
        if skill and not file:
            cure = "Give its path from the skill's folder or the repository's root."
            document.warn("missing-document", "skill_files", f"{name} was not found. {cure}")
    conversations = FIELDS.pick(data, "conversations", bool)
    return Behaviour(
        name=str(FIELDS.pick(data, "name") or document.path.stem),
        description=str(FIELDS.pick(data, "description") or "").strip(),
        scenario=as_text(FIELDS.pick(data, "scenario") or ""),
        turns=list(_turns(document, conversations, "conversations")),
        checks=checks,
        documents={name: read_text(file) if file else None for name, file in files.items()},
        held_out=held_out,
    )


def _checks(document: Document) -> Iterator[Check]:
    for field, prefix in (("checks", "BC"), ("anti_checks", "AC")):
        for written in FIELDS.every(document.data, field):
            for number, (item, place) in enumerate(items(listed(written), field), 1):
                yield _check(document, item, place, f"{prefix}-{number}", field == "anti_checks")


def _check(document: Document, item: Any, place: str, usual_id: str, anti: bool) -> Check:
    row, rule = split_rule(document, item if isinstance(item, dict) else {"check": item}, place)
    text = FIELDS.pick(row, "check", bool)
    if not text and len(row) == 1:
        text = as_sentence(row)
    else:
        document.use(row, place, [*FIELDS.keys(row, "check")[:1], *FIELDS.keys(row, "id")])
    if not isinstance(text, str) or not text.strip():
        raise document.refuse(place, "write a sentence, or an object with `check`.")
    identity = str(FIELDS.pick(row, "id") or usual_id)
    return Check(id=identity, text=" ".join(text.split()), anti=anti, rule=rule)


def _turns(document: Document, node: Any, place: str) -> Iterator[tuple[str, str]]:
    for item, where in items(listed(node), place):
        row = by_plain_name(item)
        inner = item if isinstance(item, list) else FIELDS.pick(item, "turns", bool)
        if inner:
            yield from _turns(document, inner, where)
        elif isinstance(item, str):
            yield "user", item.strip()
        elif "role" in row and (said := FIELDS.pick(item, "content", bool)):
            role = str(row["role"])
            yield ROLES.ours(role) or plain(role), str(said).strip()
        elif speakers := [key for key in row if key in ROLES.known]:
            yield from ((ROLES.known[key], str(row[key]).strip()) for key in speakers)
        else:
            raise document.refuse(where, "write each turn with a `role` and its `content`.")


def _locate(name: str, case: Path, skill: Skill | None) -> Path | None:
    """Find a document within the skill or its repository, and no further: a case is untrusted."""
    name = name.replace("\\", "/")
    if not skill or "\0" in name or Path(name).name.startswith("."):
        return None
    if name.lower() == "skill.md":
        return skill_file(skill.folder)
    home = skill.folder.resolve()
    for root in (home, *home.parents[:LEVELS_UP]):
        file = Path(os.path.realpath(root / name))
        is_top = (root / ".git").exists()
        shared = case.resolve().is_relative_to(root) and not case.resolve().is_relative_to(home)
        within = file.is_relative_to(root if is_top or shared else home)
        if within and ".git" not in file.parts and os.path.isfile(file):
            return file
        if is_top or shared:
            break
    return None
