"""A version of a skill's files: made by edits or given by the author, and written back."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel

from evallib.errors import InputError, warn
from evallib.improve.edits import file_in
from evallib.improve.growing import workspace_of
from evallib.measure.run import Run
from evallib.store.changes import Changes, together
from evallib.store.files import Files, as_saved, decoded, locked, restore, save
from evallib.store.iteration import Iteration
from evallib.store.proposals import Edit
from evallib.store.workspace import (
    SHARED,
    Applied,
    Shared,
    contents_of,
    files_now,
    numbered,
    with_modes,
    without_private,
)
from evallib.suite.behaviour import Behaviour
from evallib.suite.contents import ignored_by_git
from evallib.suite.skill import head_and_body, read_skill
from evallib.suite.text import clip, digest

CANDIDATE = "candidate"


class Modes(BaseModel):
    """Beside a candidate: the files that can be run where the skill's cannot, and the reverse."""

    executable: dict[str, bool] = {}


@dataclass(frozen=True)
class Version:
    files: Mapping[str, bytes]

    @property
    def changed_modes(self) -> dict[str, bool]:
        return self.files.executable if isinstance(self.files, Files) else {}

    @property
    def key(self) -> str:
        contents = {name: sha256(data).hexdigest() for name, data in self.files.items()}
        return digest(contents, *sorted(self.changed_modes.items()))

    @property
    def size(self) -> int:
        """Of the body, in bytes. All of it is read at every load."""
        _, body = head_and_body(self.files["SKILL.md"])
        return len(body.strip())

    @property
    def texts(self) -> dict[str, str]:
        return {
            name: decoded(data) or f"({len(data):,} bytes)" for name, data in self.files.items()
        }

    def with_edit(self, edit: Edit) -> "Version":
        edited = {edit.file: edit.applied(self.files.get(edit.file, b""))}
        return Version(Files(self.files, self.changed_modes) | edited)

    def diff_from(self, old: "Version") -> str:
        before, after, lines = old.texts, self.texts, list[str]()
        for name in sorted(before.keys() | after.keys()):
            if name in self.changed_modes:
                mode = 755 if self.changed_modes[name] else 644
                lines += [f"diff --git a/{name} b/{name}", f"new mode 100{mode}"]
            was, now = (texts.get(name, "").splitlines() for texts in (before, after))
            lines += difflib.unified_diff(was, now, f"a/{name}", f"b/{name}", lineterm="")
        return "".join(f"{line}\n" for line in lines)

    def behaviours(self, iteration: Iteration, original: "Version") -> list[Behaviour]:
        """The suite's behaviour cases, with this version's text in place of the original's."""
        now = {text: self.texts.get(name) for name, text in original.texts.items()}
        return [
            case.model_copy(
                update={"documents": {k: now.get(v or "", v) for k, v in case.documents.items()}}
            )
            for case in iteration.suite.behaviours
        ]

    def save(self, iteration: Iteration) -> Path:
        """As a skill's folder, beside the report."""
        home = iteration.out / CANDIDATE / iteration.manifest.listed_as
        with_modes(iteration, self.files).only(without_private(iteration, self.files)).save(home)
        return home


def given(iteration: Iteration) -> Version | None:
    """That of --candidate, under the skill's own front matter. It is read once, and then kept."""
    if not (named := iteration.manifest.candidate):
        return None
    if len(named) > 1:
        raise InputError("With --body, give one --candidate: each would use up the hidden cases.")
    home = iteration.staged(CANDIDATE)
    modes = home.parent.with_suffix(".json")
    if not home.is_dir():
        files = _candidate(iteration, named[0])
        save(modes, Modes(executable=files.executable))
        with_modes(iteration, files).save(home)
    changed = restore(modes, Modes) or Modes()
    return Version(Files(iteration.files(CANDIDATE), changed.executable))


def _candidate(iteration: Iteration, folder: str) -> Files:
    """What git ignores is no part of a change, so there it has what the skill was given."""
    if not Path(folder).is_dir():
        raise InputError(f"With --body, --candidate is a skill's folder. {folder:.80} is none.")
    found = contents_of(iteration, read_skill(folder).folder)
    for problem in ignored_by_git(found.ignored, "the candidate's "):
        warn(problem.message)
    own, theirs = with_modes(iteration, iteration.files()), Files.read(found.files)
    private = own.only(own.keys() - without_private(iteration, own).keys())
    head, _ = head_and_body(own["SKILL.md"])
    its_head, body = head_and_body(theirs["SKILL.md"])
    if its_head.split() != head.split():
        warn("The candidate's front matter is not used. It gets the skill's own.")
    files = {**theirs, **private, "SKILL.md": head + body}
    if lacking := sorted(own.keys() - files.keys()):
        names = clip(", ".join(lacking), 300)
        warn(f"The candidate lacks {names}. It is tried so, and --apply deletes what it lacks.")
    changed_modes = {
        name: executable
        for name, executable in theirs.executable.items()
        if executable != own.executable.get(name, False) and name not in private
    }
    return Files(files, changed_modes)


def apply(run: Run, original: Version, version: Version, reasons: Sequence[str]) -> None:
    """The files as they were are kept in before/, and the workspace records why."""
    iteration, workspace = run.iteration, workspace_of(run)
    if not (home := iteration.source("skill")):
        raise InputError(f"The skill's folder has moved. Copy the files in {CANDIDATE}/ by hand.")
    with locked(workspace, "workspace"), together() as changes:
        shared = Shared.of(workspace)
        _change(iteration, home, original, version, changes)
        if changes.are_needed or all(one.name != iteration.folder.name for one in shared.applied):
            applied = Applied(
                name=iteration.folder.name,
                when=datetime.now(UTC).date().isoformat(),
                after=max(numbered(workspace), default=0),
                reasons=list(reasons) or ["The author's own version did better."],
            )
            shared.applied.append(applied)
        changes.put(workspace / SHARED, as_saved(shared))


def _change(
    iteration: Iteration, home: Path, original: Version, version: Version, changes: Changes
) -> None:
    """New files come first and deletions last, so that SKILL.md never names a missing one."""
    old, new, now = (
        without_private(iteration, files)
        for files in (original.files, version.files, files_now(iteration))
    )
    if any(now.get(name) not in (old.get(name), new.get(name)) for name in {*old, *new, *now}):
        raise InputError(f"{home} has changed since this tuning began, so it is left alone.")
    modes, backups = version.changed_modes, iteration.folder / "before"
    deleted = {_to_delete(home, name, new): name for name in old if name not in new}
    content_at = {home / name: content for name, content in new.items()}
    for name in sorted(new, key=lambda name: (name in old, name == "SKILL.md")):
        loses_target = (home / name).resolve() in deleted
        if new[name] == old.get(name) and name not in modes and not loses_target:
            continue
        file = file_in(home, name)
        if name not in now and os.path.lexists(file):
            raise InputError(f"{file} is kept from trials, so the skill is left alone.")
        stays_a_link = not loses_target and content_at.get(file.resolve(), new[name]) == new[name]
        if not stays_a_link:
            _require_own_folder(home, name)
        executable = modes.get(name)
        changes.put(
            file, new[name], backups / name, executable=executable, through_link=stays_a_link
        )
    for file, name in deleted.items():
        changes.put(file, None, backups / name, through_link=False)


def _to_delete(home: Path, name: str, kept: Mapping[str, bytes]) -> Path:
    """The file or, if it is reached through a link to a folder, that link."""
    for folder in reversed(Path(name).parents[:-1]):
        is_unused = not any(Path(other).is_relative_to(folder) for other in kept)
        if is_unused and (home / folder).is_symlink():
            return home / folder
    real = (home / name).parent.resolve() / Path(name).name
    if not real.is_relative_to(home) or real.relative_to(home).as_posix() in kept:
        _require_own_folder(home, name)
    return real


def _require_own_folder(home: Path, name: str) -> None:
    if (folder := (home / name).parent).resolve() != folder:
        cause = f"{name} lies behind a link to a folder, and cannot be changed on its own"
        raise InputError(f"{cause}, so the skill is left alone. Copy {CANDIDATE}/ by hand.")
