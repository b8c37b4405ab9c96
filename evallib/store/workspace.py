"""A skill's workspace: its numbered folders, and the split and rivals that they share."""

import os
import re
import shutil
from pathlib import Path

from pydantic import BaseModel

from evallib.errors import InputError
from evallib.store.files import restore, save, write
from evallib.store.foreign import open_foreign
from evallib.store.iteration import MANIFEST, Iteration, Manifest
from evallib.suite.find import Suite, input_path, input_roots
from evallib.suite.queries import Side
from evallib.suite.skill import Skill, files_under, folder_digest


class Shared(BaseModel):
    """workspace.json: what must stay the same from one iteration to the next."""

    sides: dict[str, Side] = {}
    rivals: list[str] | None = None

    @classmethod
    def of(cls, workspace: Path) -> "Shared":
        return restore(workspace / "workspace.json", cls) or cls()

    def save(self, workspace: Path) -> None:
        save(workspace / "workspace.json", self)


def locate(name: str, subject: Path, chosen: Path | None) -> Path:
    """The chosen workspace, or reports/<name>, but never one inside the skill."""
    name = re.sub(r"[^\w.+-]+", "-", name).strip(".")[:100] or "skill"
    place = chosen or Path(os.environ.get("EVALLIB_HOME", ".")).absolute() / "reports" / name
    if not place.resolve().is_relative_to(subject.resolve()):
        return place
    if chosen:
        raise InputError(f"{chosen} is inside {subject}. Choose a workspace outside it.")
    return subject.parent / f"{name}-workspace"


def latest(workspace: Path, prefix: str) -> Path | None:
    numbered = {
        int(match[1]): folder
        for folder in workspace.glob(f"{prefix}-*")
        if (match := re.fullmatch(rf"{prefix}-(\d+)", folder.name))
    }
    return numbered[max(numbered)] if numbered else None


def claim_next(workspace: Path, prefix: str) -> Path:
    """Make the next numbered folder. Two commands at once get different ones."""
    while True:
        last = latest(workspace, prefix)
        folder = workspace / f"{prefix}-{int(last.name.rpartition('-')[2]) + 1 if last else 1}"
        try:
            folder.mkdir(parents=True)
        except OSError as fault:
            if not folder.exists():
                cure = "Choose another --workspace."
                raise InputError(f"Cannot make {folder}: {fault.strerror}. {cure}") from None
        else:
            return folder


def open_iteration(folder: Path) -> Iteration:
    """One of ours, or another tool's."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give an iteration, like reports/x/iteration-1."
        )
    if not (manifest := restore(folder / MANIFEST, Manifest)):
        return open_foreign(folder)
    if not (suite := restore(folder / "snapshot" / "suite.json", Suite)):
        raise InputError(f"{folder} has lost snapshot/suite.json. Restore it, or run again.")
    return Iteration(folder, manifest, suite)


def snapshot(iteration: Iteration, versions: dict[str, Skill]) -> None:
    """Copy each version of the skill and each case's inputs, without the suite's answers."""
    suite, skill = iteration.suite, versions["skill"]
    private = {path.resolve() for path in suite.private}
    private_names = {path.name for path in private if path.suffix != ".md"}
    shutil.rmtree(iteration.folder / "snapshot", ignore_errors=True)
    for version, one in versions.items():
        for file in files_under(one.folder):
            inside = file.relative_to(one.folder)
            is_main = inside.as_posix().lower() == "skill.md"
            answers = file.resolve() in private or (one is not skill and file.name in private_names)
            if is_main or (file.resolve().is_relative_to(one.folder.resolve()) and not answers):
                write(
                    iteration.staged(version) / ("SKILL.md" if is_main else inside),
                    file.read_bytes(),
                )
        iteration.manifest.digests[version] = folder_digest(iteration.staged(version))
    withheld = private | {(skill.folder / "SKILL.md").resolve()}
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    for case in suite.cases:
        for name in case.files:
            if source := input_path(name, roots):
                place = iteration.inputs(case).joinpath(*(p for p in Path(name).parts if p != ".."))
                for file in (
                    files_under(source, re.compile(r"\.git")) if source.is_dir() else [source]
                ):
                    if file.resolve().is_relative_to(source) and file.resolve() not in withheld:
                        write(place / file.relative_to(source), file.read_bytes())
        iteration.manifest.digests[case.folder] = folder_digest(iteration.inputs(case))
