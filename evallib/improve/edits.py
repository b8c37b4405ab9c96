"""Proposed edits to a skill: accepting or rejecting one."""

import os
from collections.abc import Sequence
from pathlib import Path

from evallib.errors import InputError
from evallib.improve.objections import objection_to
from evallib.measure.run import Run
from evallib.store.changes import Changes, together
from evallib.store.files import as_saved, locked
from evallib.store.iteration import Iteration
from evallib.store.proposals import FILE, Edit, Proposals
from evallib.store.workspace import files_now, without_private
from evallib.suite.skill import skill_file


def accept(run: Run, proposals: Proposals, edit: Edit) -> str:
    return accept_all(run, proposals, [edit])[0]


def accept_all(
    run: Run, proposals: Proposals, edits: Sequence[Edit], *, skipping: bool = False
) -> list[str]:
    """Write them into the skill together. The files as they were are kept in the iteration.

    One that cannot be made stops them all or, with `skipping`, is passed over.
    """
    iteration, said, made = run.iteration, [], []
    with locked(iteration.folder, "proposals"), together() as changes:
        proposals.catch_up(iteration)
        for edit in edits:
            try:
                said.append(_make(iteration, edit, changes))
                made.append(edit.number)
            except InputError as fault:
                if not skipping:
                    raise
                said.append(str(fault))
        record = proposals.model_copy(deep=True)
        for edit in record.pick(made):
            edit.status = "accepted"
        changes.put(iteration.folder / FILE, as_saved(record))
    proposals.catch_up(iteration)
    return said


def _make(iteration: Iteration, edit: Edit, changes: Changes) -> str:
    if edit.status == "accepted":
        return f"Edit {edit.number} is already in {edit.file}."
    if not (home := iteration.source("skill")):
        raise InputError("The skill's folder has moved. Make the edit by hand.")
    files = without_private(iteration, files_now(iteration))
    file, backup = file_in(home, edit.file), iteration.folder / "before" / str(edit.number)
    if edit.file not in files and os.path.lexists(file):
        why = f"{edit.file} is ignored by git, or kept from trials"
        raise InputError(f"Edit {edit.number} cannot be applied: {why}.")
    content = changes.read(file) or b""
    if edit.is_in(content) or _was_made(edit, content, backup / edit.file):
        changes.put(file, content)
        return f"Edit {edit.number} is already in {edit.file}."
    files |= {edit.file: content} if content else {}
    if why := objection_to(edit, files, iteration.suite.cases):
        raise InputError(f"Edit {edit.number} cannot be applied: {why}.")
    changes.put(file, edit.applied(content), backup / edit.file)
    return f"Edit {edit.number} is now in {edit.file}. Run the skill again to measure it."


def _was_made(edit: Edit, content: bytes, backup: Path) -> bool:
    """By a command that was killed before it could record that."""
    try:
        edit.applied(content)
    except ValueError:
        return backup.is_file()
    return False


def file_in(home: Path, name: str) -> Path:
    file = (skill_file(home) if name == "SKILL.md" else None) or home / name
    if name != "SKILL.md" and not file.resolve().is_relative_to(home):
        raise InputError(f"{file} leads outside the skill, so it is left alone.")
    return file


def reject(run: Run, proposals: Proposals, edit: Edit) -> str:
    proposals.catch_up(run.iteration)
    if edit.status == "accepted":
        raise InputError(f"Edit {edit.number} is in the skill. The old file is in before/.")
    edit.status = "rejected" if edit.status in ("open", "outdated") else edit.status
    proposals.save(run.iteration)
    return f"Edit {edit.number} is {edit.status}."
