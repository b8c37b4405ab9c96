"""What differs between two runs, and which of those edits is the suspect."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from evallib.store.summary import Summary, Triggers
from evallib.suite.text import clip, likeness, sentences


class Change(NamedTuple):
    part: str  # description, body, file, rivals, suite or model
    what: str
    words: str = ""  # those that went and came

    def __str__(self) -> str:
        return self.what


def _hunks(part: str, place: str, before: list[str], after: list[str]) -> Iterator[Change]:
    for kind, i, j, k, m in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        old, new = " ".join(before[i:j]), " ".join(after[k:m])
        said = {
            "delete": f"lost “{clip(old, 140)}”",
            "insert": f"gained “{clip(new, 140)}”",
            "replace": f"has “{clip(new, 140)}” for “{clip(old, 140)}”",
        }
        if kind != "equal":
            yield Change(part, f"{place} {said[kind]}", f"{old} {new}")


def _listing(before: Triggers, after: Triggers, own: str) -> Iterator[Change]:
    old, new = (one.listing | one.descriptions for one in (before, after))
    for name in sorted(old.keys() | new.keys()):
        words = f"{name} {new.get(name, '')}"
        if old.get(name) != new.get(name) and name != own:
            verb = "joined" if name not in old else "left" if name not in new else "changed in"
            yield Change("rivals", f"{name} {verb} the listing", words)
        if before.listing.get(name) and name in after.descriptions:
            yield Change(
                "rivals", f"{name} is listed by name alone, as the listing filled up", words
            )


def changes(before: Summary, after: Summary) -> list[Change]:
    found: list[Change] = []
    if (old := before.version) and (new := after.version):
        found += _hunks(
            "description", "The description", *(sentences(v.description) for v in (old, new))
        )
        lines = (
            [*(f"{k}: {x}" for k, x in v.front.items()), *filter(str.strip, v.body.split("\n"))]
            for v in (old, new)
        )
        found += _hunks("body", "SKILL.md", *lines)
        for name in sorted(old.files.keys() | new.files.keys()):
            was, now = old.files.get(name), new.files.get(name)
            verb = "was added" if not was else "was removed" if not now else "changed"
            found += [Change("file", f"{name} {verb}", name)] * (was != now)
    if before.triggers and after.triggers:
        found += _listing(before.triggers, after.triggers, after.listed_as)
    if before.digests.get("suite") != after.digests.get("suite"):
        found.append(Change("suite", "The suite changed"))
    if (before.backend, before.model) != (after.backend, after.model):
        found.append(
            Change(
                "model",
                (
                    f"The model is {after.model} ({after.backend}), "
                    f"not {before.model} ({before.backend})"
                ),
            )
        )
    return found


def suspect(found: list[Change], parts: tuple[str, ...], symptoms: str) -> str:
    """Of the edits that could have done it, the one whose words are most like what broke."""
    if not (able := [change for change in found if change.part in parts]):
        return "Nothing that bears on it was edited, so suspect the model, the judge or chance."
    scores = likeness(symptoms, [change.words for change in able])
    best = max(range(len(able)), key=lambda at: (scores[at], able[at].part == parts[0]))
    others = f" (the likeliest of {len(able)} edits)" * (len(able) > 1)
    return f"{able[best]}{others}."
