"""Writes into the author's skill: a new version of its files, or a new description alone.

Each change is made whole or not at all, and the files as they were are kept beside the report.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from evallib.compare.versions import Version
from evallib.errors import InputError
from evallib.measure.run import Run
from evallib.store.changes import Changes, together
from evallib.store.files import Files, as_saved, locked
from evallib.store.iteration import Iteration
from evallib.store.snapshot import files_now, without_private
from evallib.store.workspace import SHARED, AppliedTuning, WorkspaceState, numbered
from evallib.suite import safe_yaml
from evallib.suite.skill import Skill, parse_skill, skill_file

# The key, then its value: the rest of the line and any indented lines that follow.
ENTRY = re.compile(
    r"""^(["']?description["']?[ \t]*:[ \t]*)"""
    r"([^\r\n]*(?:(?:\r?\n[ \t]*)*\r?\n[ \t]+\S[^\r\n]*)*)",
    re.MULTILINE,
)


class SkillFolder:
    """The author's own folder of a skill, as it is now. Private files are never changed."""

    def __init__(self, iteration: Iteration) -> None:
        if not (home := iteration.source("skill")):
            raise InputError("The skill's folder has moved. Make the change by hand.")
        self.home = home
        self.files = without_private(iteration, files_now(iteration))

    def path(self, name: str) -> Path:
        """Where one of the skill's files is, or is to be. Raises InputError if it is off limits."""
        if name == "SKILL.md":
            return skill_file(self.home) or self.home / name
        file = self.home / name
        if not file.resolve().is_relative_to(self.home):
            raise InputError(f"{file} leads outside the skill, so it is left alone.")
        if name not in self.files and os.path.lexists(file):
            raise InputError(f"{file} is ignored by git or kept from trials, so it is left alone.")
        return file

    def apply(self, before: Version, after: Version, changes: Changes, backups: Path) -> None:
        """Add to `changes` whatever differs between two versions of some or all of the files.

        New files come first and deletions last, so that SKILL.md never names a missing one.
        """
        home, old, new, modes = self.home, before.files, after.files, after.changed_modes
        deleted = {self._to_delete(name, new): name for name in old if name not in new}
        content_at = {home / name: content for name, content in new.items()}
        for name in sorted(new, key=lambda name: (name in old, name == "SKILL.md")):
            loses_target = (home / name).resolve() in deleted
            if new[name] == old.get(name) and name not in modes and not loses_target:
                continue
            file, content = self.path(name), new[name]
            stays_a_link = not loses_target and content_at.get(file.resolve(), content) == content
            if not stays_a_link:
                self._require_own_folder(name)
            changes.put(
                file, content, backups / name, executable=modes.get(name), through_link=stays_a_link
            )
        for file, name in deleted.items():
            changes.put(file, None, backups / name, through_link=False)

    def _to_delete(self, name: str, kept: Mapping[str, bytes]) -> Path:
        """The file or, if it is reached through a link to a folder, that link."""
        for folder in reversed(Path(name).parents[:-1]):
            is_unused = not any(Path(other).is_relative_to(folder) for other in kept)
            if is_unused and (self.home / folder).is_symlink():
                return self.home / folder
        real = (self.home / name).parent.resolve() / Path(name).name
        if not real.is_relative_to(self.home) or real.relative_to(self.home).as_posix() in kept:
            self._require_own_folder(name)
        return real

    def _require_own_folder(self, name: str) -> None:
        if (folder := (self.home / name).parent).resolve() != folder:
            cause = f"{name} lies behind a link to a folder, and cannot be changed on its own"
            raise InputError(f"{cause}, so the skill is left alone. Copy candidate/ by hand.")


def apply_version(run: Run, original: Version, version: Version, reasons: Sequence[str]) -> None:
    """Write a tuned version into the skill, and record the reasons in the workspace."""
    iteration, workspace = run.iteration, run.workspace
    with locked(workspace, "workspace"), together() as changes:
        skill, shared = SkillFolder(iteration), WorkspaceState.of(workspace)
        old, new = (without_private(iteration, one.files) for one in (original, version))
        names = {*old, *new, *skill.files}
        if any(skill.files.get(name) not in (old.get(name), new.get(name)) for name in names):
            cause = f"{skill.home} has changed since this tuning began"
            raise InputError(f"{cause}, so it is left alone.")
        after = Version(Files(new, version.changed_modes))
        skill.apply(Version(old), after, changes, iteration.folder / "before")
        if changes.are_needed or all(one.name != iteration.folder.name for one in shared.applied):
            applied = AppliedTuning(
                name=iteration.folder.name,
                when=datetime.now(UTC).date().isoformat(),
                after=max(numbered(workspace), default=0),
                reasons=list(reasons) or ["The author's own version did better."],
            )
            shared.applied.append(applied)
        changes.put(workspace / SHARED, as_saved(shared))


# The description


def apply_description(iteration: Iteration, original: str, description: str) -> None:
    """Replace the description that was tuned. Other edits since the tuning began are kept."""
    file = SkillFolder(iteration).path("SKILL.md")
    content = file.read_bytes()
    current = _read(content.decode()).description
    if current not in (original, description):
        raise InputError(f"The description in {file} has changed since tuning began. Tune again.")
    if current != description:
        content = with_description(content, description)
    with together() as changes:
        changes.put(file, content, iteration.folder / "SKILL.before.md")


def has_description(iteration: Iteration, description: str) -> bool:
    """Whether the author's SKILL.md now has this description."""
    with suppress(InputError, OSError, UnicodeError):
        content = SkillFolder(iteration).path("SKILL.md").read_bytes()
        return _read(content.decode()).description == description
    return False


def with_description(content: bytes, description: str) -> bytes:
    """The file with a new description and no other byte changed.

    The result is parsed again, and InputError is raised if anything else would differ.
    """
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
