"""Lists the edits between two runs, with those that no check tests and those that broke one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from evallib.analyse.figures import Finding
from evallib.store.summary import Outline, PassageResult, Summary, Triggers
from evallib.suite.passages import passages_of
from evallib.suite.rewording import counterparts, keeps_most_words, wording
from evallib.suite.text import likeness, sentences

CONTEXT = 30  # characters shown before the place where a line changes
SHOWN_CAUSES = 3
# The parts of a change that can affect what the agent does, and whether it loads the skill.
AFFECT_WORK, AFFECT_LOADING = ("body", "file"), ("description", "rivals")


class SkillChange(NamedTuple):
    """One edit to the skill, its rivals, its suite or the model."""

    part: str  # description, body, file, rivals, suite or model
    finding: Finding
    words: str = ""  # the words that were removed and added


class PassageChange(NamedTuple):
    """A passage of the earlier run's skill that was since reworded or removed."""

    old: PassageResult  # its line is 0 if that run has no map
    new: PassageResult | None
    is_mapped: bool  # whether a map says which checks are tied to it

    @property
    def how(self) -> str:
        return "changed" if self.new else "removed"

    @property
    def versions(self) -> list[PassageResult]:
        return [self.old, self.new] if self.new else [self.old]

    @property
    def is_background(self) -> bool:
        """Whether every map that has the passage says that it tells the agent nothing to do."""
        return {one.kind for one in self.versions if one.line} == {"background"}

    @property
    def has_check(self) -> bool:
        return any(map(_has_check, self.versions))

    @property
    def finding(self) -> Finding:
        latest = self.versions[-1]
        texts = _from_difference(self.old.text, self.new.text if self.new else "")
        place = latest.place if latest.line else latest.file
        return Finding(f"change.passage-{self.how}", place=place, **texts)

    @property
    def warning(self) -> Finding:
        """Says that no check is known to test it, and what to do about that."""
        code = self.how if self.is_mapped else "unmapped"
        return Finding(f"untested.{code}", change=self.finding)


def changes(before: Summary, after: Summary) -> list[SkillChange]:
    """Returns every difference in what the two runs were given."""
    found: list[SkillChange] = []
    if (old := before.version) and (new := after.version):
        found += _hunks("description", sentences(old.description), sentences(new.description))
        found += _hunks("body", _lines(old), _lines(new))
        has_modes = old.executable is not None and new.executable is not None
        found += _entries("file", _files(old, has_modes), _files(new, has_modes))
    if before.triggers and after.triggers:
        found += _listing(before.triggers, after.triggers, after.listed_as)
    if before.digests.get("world") != after.digests.get("world"):
        found.append(SkillChange("file", Finding("change.world")))
    if before.digests.get("suite") != after.digests.get("suite"):
        found.append(SkillChange("suite", Finding("change.suite")))
    if (before.backend, before.model) != (after.backend, after.model):
        found.append(SkillChange("model", Finding("change.model", before=before, after=after)))
    return found


def _files(version: Outline, with_modes: bool) -> dict[str, str]:
    """Returns for each file a text that changes with its content or, optionally, its mode."""
    programs = version.executable if with_modes else ()
    return {name: f"{one} {name in (programs or ())}" for name, one in version.files.items()}


def _lines(version: Outline) -> list[str]:
    front = [f"{key}: {value}" for key, value in version.front.items()]
    return front + [line for line in version.body.split("\n") if line.strip()]


def _hunks(part: str, before: list[str], after: list[str]) -> Iterator[SkillChange]:
    """Yields a change for each run of lines that was added, removed or replaced."""
    for kind, i, j, k, m in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if kind != "equal":
            old, new = " ".join(before[i:j]), " ".join(after[k:m])
            shown = _from_difference(old, new)
            finding = Finding(f"change.{kind}", place=Finding(f"change.{part}"), **shown)
            yield SkillChange(part, finding, f"{old} {new}")


def _from_difference(old: str, new: str) -> dict[str, str]:
    """Cuts off a long start that two texts share, or they would read as the same."""
    old, new = " ".join(old.split()), " ".join(new.split())
    differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    same = next(differing, min(len(old), len(new)))
    start, mark = (same - CONTEXT, "…") if same > 2 * CONTEXT else (0, "")
    return {"old": mark + old[start:], "new": mark + new[start:]}


def _entries(part: str, before: dict[str, str], after: dict[str, str]) -> Iterator[SkillChange]:
    """Yields a change for each file or rival that was added, removed or changed."""
    for name in sorted(before.keys() | after.keys()):
        how = "changed"
        if name not in before:
            how = "added"
        elif name not in after:
            how = "removed"
        if before.get(name) != after.get(name):
            words = f"{name} {after.get(name, '')}"
            yield SkillChange(part, Finding(f"change.{part}-{how}", name=name), words)


def _listing(before: Triggers, after: Triggers, own: str) -> Iterator[SkillChange]:
    """Yields the changes to the other skills that the agent was offered."""
    old, new = (one.listing | one.descriptions | {own: ""} for one in (before, after))
    yield from _entries("rivals", old, new)
    for name, description in sorted(after.descriptions.items()):
        if before.listing.get(name):
            yield SkillChange(
                "rivals", Finding("change.crowded", name=name), f"{name} {description}"
            )


# Passages


def passage_changes(before: Summary, after: Summary) -> list[PassageChange]:
    """Returns the passages that were reworded or removed, but for background.

    One that only moved, or was rewrapped or renumbered, has not changed.
    """
    if not (before.version and after.version) or before.skill != after.skill:
        return []
    old = before.rules or _unmapped_passages(before.version)
    new = after.rules or _unmapped_passages(after.version)
    if not after.rules:  # of a file that is still there, only a map has the text
        old = [one for one in old if one.file not in after.version.files]
    found = []
    places = counterparts([one.text for one in old], [one.text for one in new])
    claims = Counter(places)
    for was, at in zip(old, places, strict=True):
        if at is None or _only_looks_tested(was, new[at], is_shared=claims[at] > 1):
            found.append(PassageChange(was, None, bool(before.rules)))
        elif wording(was.text) != wording(new[at].text):
            found.append(PassageChange(was, new[at], bool(after.rules)))
    return [one for one in found if not one.is_background]


def _has_check(passage: PassageResult) -> bool:
    return bool(passage.checks or passage.held_out_checks)


def _only_looks_tested(old: PassageResult, new: PassageResult, *, is_shared: bool) -> bool:
    """Whether a passage with no check has gone, and one with a check merely resembles it."""
    if _has_check(old) or not _has_check(new) or wording(old.text) in wording(new.text):
        return False
    return is_shared or not keeps_most_words(old.text, new.text)


def _unmapped_passages(version: Outline) -> list[PassageResult]:
    """Returns the passages of a stored body, of which neither the lines nor checks are known."""
    content = f"---\n---\n{version.body}".encode()
    passages = passages_of({"SKILL.md": content})
    return [PassageResult(file=one.file, line=0, last_line=0, text=one.text) for one in passages]


# The cause of a regression


def cause_in_listing(found: Sequence[SkillChange], symptoms: str) -> Finding:
    """Picks the edit to a description or a rival whose words are most like the failing queries."""
    if not (able := [change for change in found if change.part in AFFECT_LOADING]):
        return Finding("suspect.none")
    scores = likeness(symptoms, [change.words for change in able])
    best = max(range(len(able)), key=lambda at: (scores[at], able[at].part == "description"))
    code = "suspect.likeliest" if len(able) > 1 else "suspect.only"
    return Finding(code, change=able[best].finding, count=len(able))


def cause_in_instructions(
    found: Sequence[SkillChange], passages: Sequence[PassageChange], fallen: Iterable[str]
) -> Finding:
    """Names the edited passage that a fallen check is tied to or, failing that, every edit.

    `fallen` has the words of checks, and departures from the golden path, which end in a step's.
    """
    for text in fallen:
        for change in passages:
            for check in (check for one in change.versions for check in one.checks):
                if text == check or text.endswith(f": {check}"):
                    return Finding("suspect.tied", change=change.finding, check=check)
    able = [change.finding for change in found if change.part in AFFECT_WORK]
    if len(able) > 1:
        return Finding("suspect.several", changes=able[:SHOWN_CAUSES], count=len(able))
    return Finding("suspect.only", change=able[0]) if able else Finding("suspect.none")
