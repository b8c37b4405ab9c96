"""Builds the list of skills that the agent is shown, and picks the other skills (rivals) in it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from evallib.bundled import INSTALLATION, OWN_SKILL
from evallib.errors import InputError
from evallib.suite.mentions import Mentions
from evallib.suite.skill import Skill, read_skill, skill_file
from evallib.suite.text import likeness, nearest_texts
from evallib.suite.trial_files import ASIDE

MAX_ENTRY = 1_536
BUILT_IN = 6_450  # characters that Claude Code's own skills take
SMALL_BUDGET = 8_000  # characters for the list of skills, with a context of 200k tokens
LARGE_BUDGET = 30_000  # the same, with a context of 1M tokens
NEAREST = 10
NEAREST_FROM = 100  # with more skills than this, a catalogue lists each with its nearest rivals
BODY_COMPARED = 5_000  # characters from the start of each skill's body
MAX_SEARCH_DEPTH = 6
MAX_FOLDERS = 20_000


class ListingEntry(BaseModel):
    """One skill as the host lists it for the agent."""

    name: str
    description: str
    when_to_use: str = ""

    @classmethod
    def of(cls, skill: Skill) -> "ListingEntry":
        return cls(name=skill.name, description=skill.description, when_to_use=skill.when_to_use)

    @classmethod
    def of_installed(cls, name: str, skill: Skill) -> "ListingEntry":
        """The entry of a skill or a command. With no description, a host lists its first line."""
        first_line = skill.body.strip().partition("\n")[0].lstrip("# ")
        description = skill.description or first_line
        return cls(name=name, description=description, when_to_use=skill.when_to_use)

    @property
    def text(self) -> str:
        whole = " ".join(" - ".join(filter(None, [self.description, self.when_to_use])).split())
        return whole if len(whole) <= MAX_ENTRY else whole[: MAX_ENTRY - 1] + "…"


def shown(entries: Sequence[ListingEntry], budget: int) -> dict[str, str]:
    """What the agent sees, by name. Every name is listed; descriptions while the budget lasts."""
    left = budget - BUILT_IN - sum(len(f"- {entry.name}\n") for entry in entries)
    listing = {}
    for entry in sorted(entries, key=lambda entry: entry.name):
        listing[entry.name] = ""
        if (length := len(f": {entry.text}")) <= left:
            listing[entry.name] = entry.text
            left -= length
    return listing


def as_lines(listing: dict[str, str]) -> str:
    return "\n".join(f"- {name}: {text}" if text else f"- {name}" for name, text in listing.items())


def skills_in(folder: Path) -> list[Skill]:
    """The skills in or below a folder. Of two with one name, the shallower is taken."""
    by_name = {one.name: one for one in reversed(skill_folders(folder))}
    if not by_name and skill_file(folder):
        return [read_skill(folder)]
    return [read_skill(by_name[name]) for name in sorted(by_name)]


def skills_under(path: Path) -> list[Path]:
    """The author's skills below a path. There are none if it is itself a skill, or a file."""
    found = skill_folders(path) if path.is_dir() and not skill_file(path) else []
    return sorted(one for one in found if not _was_installed_by_us(one))


def _was_installed_by_us(skill: Path) -> bool:
    return skill.name == OWN_SKILL.name and (skill / INSTALLATION).is_file()


def skill_folders(folder: Path) -> list[Path]:
    """The folders of the skills below a folder, the shallowest first."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the skills.")
    found = []
    level = [folder]
    visited: set[str] = set()
    for _ in range(MAX_SEARCH_DEPTH):
        below = []
        for parent in level:
            for child in sorted(parent.iterdir()):
                real = os.path.realpath(child)
                if not child.is_dir() or real in visited:
                    continue
                visited.add(real)
                if len(visited) > MAX_FOLDERS:
                    cure = "Name a lower one."
                    raise InputError(f"{folder} has over {MAX_FOLDERS:,} folders. {cure}")
                if skill_file(child):
                    found.append(child)
                elif not ASIDE.fullmatch(child.name) and not _is_workspace(child):
                    below.append(child)
        level = below
    return found


def _is_workspace(folder: Path) -> bool:
    """Whether a folder holds results and copies of a skill, unlike a real `google-workspace`."""
    marks = re.compile(r"iteration-\d+|.*snapshot.*|workspace\.json|scratch")
    if (folder / "iteration.json").exists() and (folder / "snapshot").is_dir():
        return True
    return folder.name.endswith("workspace") and any(map(marks.fullmatch, os.listdir(folder)))


def siblings(skill: Skill) -> list[Skill]:
    """The skills beside this one. One that cannot be read is no rival."""
    found = []
    with suppress(OSError):
        for folder in sorted(skill.folder.parent.iterdir()):
            with suppress(InputError, OSError):
                if folder.is_dir() and folder != skill.folder:
                    found.append(read_skill(folder))
    return found


def eligible(others: Sequence[Skill], versions: Sequence[Skill]) -> list[Skill]:
    """The skills that can be rivals: no namesake, and none that the agent may not load."""
    taken = {name.lower() for version in versions for name in version.aliases}
    return [
        other
        for other in others
        if not other.manual_only and not taken & {name.lower() for name in other.aliases}
    ]


def nearest(skill: Skill, others: Sequence[Skill], budget: int) -> list[Skill]:
    """The skills most like this one, as many as fit the listing with every description whole."""
    chosen: list[Skill] = []
    for other in _nearest_first(skill, others):
        entries = [ListingEntry.of(one) for one in (skill, *chosen, other)]
        if len(chosen) < NEAREST and all(shown(entries, budget).values()):
            chosen.append(other)
    return chosen


def _nearest_first(skill: Skill, others: Sequence[Skill]) -> list[Skill]:
    """Rank the skills that this one names first, and then by the words that they share with it.

    Bodies count too: two short descriptions of one field, such as git, may share no word.
    """
    listed = [f"{one.name} {one.description}" for one in (skill, *others)]
    bodies = [one.body[:BODY_COMPARED] for one in (skill, *others)]
    whole = [f"{entry} {body}" for entry, body in zip(listed, bodies, strict=True)]
    by_entry, by_whole = likeness(listed[0], listed[1:]), likeness(whole[0], whole[1:])
    mentions = Mentions(f"{skill.description}\n{skill.body}")

    def rank(at: int) -> tuple[bool, float]:
        return mentions.names(others[at].name), by_entry[at] + by_whole[at]

    return [others[at] for at in sorted(range(len(others)), key=rank, reverse=True)]


def neighbours(entries: Sequence[ListingEntry], budget: int) -> dict[str, list[str]]:
    """For each skill of a large catalogue, itself and its nearest rivals, as many as fit whole."""
    texts = [entry.text for entry in entries]
    found = {}
    for entry, places in zip(entries, nearest_texts(texts, texts, 2 * NEAREST + 1), strict=True):
        group = [entry, *(entries[at] for at in places if entries[at] is not entry)]
        while len(group) > 1 and not all(shown(group, budget).values()):
            group.pop()
        found[entry.name] = sorted(one.name for one in group)
    return found
