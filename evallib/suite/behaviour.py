"""Behaviour cases: a conversation that goes as it should, and checks on the documents behind it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evallib.suite.cases import is_held_out
from evallib.suite.documents import Document, items, read_text
from evallib.suite.names import listed, plain
from evallib.suite.skill import Skill, skill_file
from evallib.suite.text import digest, slug

LEVELS_UP = 5
CHECKS = ("behavioralchecks", "behaviouralchecks", "behaviorchecks", "behaviourchecks", "checks")
ANTI_CHECKS = ("antichecks", "antipatterns")
ROLES = {"user": "user", "human": "user", "assistant": "assistant", "agent": "assistant"}


class Check(BaseModel):
    id: str
    text: str
    anti: bool = False  # about what must not happen

    @property
    def wording(self) -> str:
        return f"The agent avoids this fault: {self.text}" if self.anti else self.text


class Behaviour(BaseModel):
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


def read_behaviour(document: Document, skill: Skill | None) -> Behaviour:
    if not isinstance(document.data, dict):
        raise document.refuse("", "a behaviour case is `key: value` lines, one case a file.")
    given = {plain(key): value for key, value in document.data.items()}
    checks = [
        _check(document, item, place, f"{'AC' if anti else 'BC'}-{number}", anti)
        for anti, names in ((False, CHECKS), (True, ANTI_CHECKS))
        for key in given.keys() & set(names)
        for number, (item, place) in enumerate(items(listed(given[key]), names[0]), 1)
    ]
    if not checks:
        raise document.refuse("", "it has no checks. Add `behavioral_checks` or `anti_checks`.")
    for key, value in document.data.items():
        if value and "check" in plain(key) and plain(key) not in CHECKS + ANTI_CHECKS:
            document.warn("not-checked", key, "name it `behavioral_checks` or `anti_checks`.")
    scenario = given.get("scenario") or ""
    said = given.get("conversations") or given.get("conversation")
    names = [str(name).strip() for name in listed(given.get("skillfiles"))] or ["SKILL.md"]
    files = {name: _locate(name, document.path, skill) for name in names}
    for name in (name for name, file in files.items() if skill and not file):
        cure = "Give its path from the skill's folder or the repository's root."
        document.warn("missing-document", "skill_files", f"{name} was not found. {cure}")
    return Behaviour(
        name=str(given.get("name") or document.path.stem),
        description=str(given.get("description") or "").strip(),
        scenario=scenario
        if isinstance(scenario, str)
        else json.dumps(scenario, ensure_ascii=False, default=str),
        turns=list(_turns(document, said, "conversations")),
        checks=checks,
        documents={name: read_text(file) if file else None for name, file in files.items()},
        held_out=is_held_out(document, document.data),
    )


def _check(document: Document, item: Any, place: str, usual_id: str, anti: bool) -> Check:
    row = {plain(k): v for k, v in item.items()} if isinstance(item, dict) else {"check": item}
    text = row.get("check") or row.get("text") or row.get("description")
    if not text and isinstance(item, dict) and len(item) == 1 and " " in next(iter(item)):
        text = "{}: {}".format(*next(iter(item.items())))  # YAML took a colon for a key's
    if not isinstance(text, str) or not text.strip():
        raise document.refuse(place, "write a sentence, or an object with `check`.")
    return Check(id=str(row.get("id") or usual_id), text=" ".join(text.split()), anti=anti)


def _turns(document: Document, node: Any, place: str) -> Iterator[tuple[str, str]]:
    for item, where in items(listed(node), place):
        row = {plain(k): v for k, v in item.items()} if isinstance(item, dict) else {}
        inner = item if isinstance(item, list) else row.get("turns") or row.get("messages")
        if inner:
            yield from _turns(document, inner, where)
        elif isinstance(item, str):
            yield "user", item.strip()
        elif "role" in row and (said := row.get("content") or row.get("text")):
            yield ROLES.get(role := plain(str(row["role"])), role), str(said).strip()
        elif row.keys() & ROLES.keys():
            yield from ((ROLES[k], str(v).strip()) for k, v in row.items() if k in ROLES)
        else:
            raise document.refuse(where, "write each turn with a `role` and its `content`.")


def _locate(name: str, case: Path, skill: Skill | None) -> Path | None:
    """A case is untrusted, so it reaches only into the skill and its repository."""
    if not skill or "\0" in name or Path(name := name.replace("\\", "/")).name.startswith("."):
        return None
    if name.lower() == "skill.md":
        return skill_file(skill.folder)
    home = skill.folder.resolve()
    for root in (home, *home.parents[:LEVELS_UP]):
        file, is_top = Path(os.path.realpath(root / name)), (root / ".git").exists()
        shared = case.resolve().is_relative_to(root) and not case.resolve().is_relative_to(home)
        within = file.is_relative_to(root if is_top or shared else home)
        if within and ".git" not in file.parts and os.path.isfile(file):
            return file
        if is_top or shared:
            break
    return None
