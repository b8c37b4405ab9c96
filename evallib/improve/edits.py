"""Proposed edits to a skill: accepting or rejecting one."""

from pathlib import Path

from evallib.errors import InputError
from evallib.improve.objections import objection_to
from evallib.measure.run import Run
from evallib.store.files import replace
from evallib.store.proposals import Edit, Proposals
from evallib.store.workspace import files_now
from evallib.suite.skill import skill_file


def accept(run: Run, proposals: Proposals, edit: Edit) -> str:
    """Write it into the skill. The file as it was is kept in the iteration."""
    iteration = run.iteration
    if edit.status == "accepted":
        return f"Edit {edit.number} is already in {edit.file}."
    if not (home := iteration.source("skill")):
        raise InputError("The skill's folder has moved. Make the edit by hand.")
    if why := objection_to(edit, files_now(iteration), iteration.suite.cases):
        raise InputError(f"Edit {edit.number} cannot be applied: {why}.")
    file = file_in(home, edit.file)
    content = edit.applied(file.read_bytes() if file.exists() else b"")
    replace(file, content, iteration.folder / "before" / str(edit.number) / edit.file)
    edit.status = "accepted"
    proposals.save(iteration)
    return f"Edit {edit.number} is now in {edit.file}. Run the skill again to measure it."


def file_in(home: Path, name: str) -> Path:
    file = (skill_file(home) if name == "SKILL.md" else None) or home / name
    if name != "SKILL.md" and not file.resolve().is_relative_to(home):
        raise InputError(f"{file} leads outside the skill, so it is left alone.")
    return file


def reject(run: Run, proposals: Proposals, edit: Edit) -> str:
    if edit.status == "accepted":
        raise InputError(f"Edit {edit.number} is in the skill. The old file is in before/.")
    edit.status = "rejected" if edit.status in ("open", "outdated") else edit.status
    proposals.save(run.iteration)
    return f"Edit {edit.number} is {edit.status}."
