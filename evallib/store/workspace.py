"""A skill's workspace: where it is, its numbered folders, and the state that they share."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from evallib import registry
from evallib.errors import InputError
from evallib.store.files import Files, copy, is_executable, locked, relative, restore, save, write
from evallib.store.iteration import MANIFEST, Iteration, Manifest, inputs_in
from evallib.store.published import reserve
from evallib.suite import git
from evallib.suite.cases import Case
from evallib.suite.contents import (
    Contents,
    contents,
    file_digest,
    folder_digest,
    ignored_by_git,
    may_hold_secrets,
    named_files,
)
from evallib.suite.inputs import beside_scripts, included_by, input_roots, inputs_of
from evallib.suite.queries import Side
from evallib.suite.skill import Skill, read_skill
from evallib.suite.split import Holdout
from evallib.suite.text import digest
from evallib.suite.whole import Suite

SELECTION, SHARED = "selection.json", "workspace.json"
Content = TypeVar("Content")


class Selection(BaseModel):
    """selection.json: the skills that a run of several did not measure, and why."""

    passed_over: dict[str, str] = {}
    refused: dict[str, str] = {}
    without_suite: list[str] = []  # of those passed over; the rest were not selected


class Applied(BaseModel):
    """A note that a tuned body was written into the skill."""

    name: str  # of the tuning
    when: str
    after: int  # the number of the latest iteration at that time
    reasons: list[str]


class Shared(BaseModel):
    """workspace.json: what must stay the same from one iteration to the next."""

    sides: dict[str, Side] = {}
    rivals: list[str] | None = None
    holdout: Holdout = Holdout()
    baseline: str | None = None  # the pinned iteration
    tested_on: dict[str, list[str]] = {}  # by tuning, the held-out cases that decided it
    applied: list[Applied] = []

    @classmethod
    def of(cls, workspace: Path) -> "Shared":
        """Reads a workspace's state, which is empty at first."""
        return restore(workspace / SHARED, cls) or cls()

    @classmethod
    @contextmanager
    def editing(cls, workspace: Path) -> Iterator["Shared"]:
        """Gives the state to change under a lock, and saves it afterwards."""
        reserve(workspace, [SHARED], "--workspace")
        with locked(workspace, "workspace"):
            yield (shared := cls.of(workspace))
            save(workspace / SHARED, shared)

    def adopt(self, iteration: Iteration, *, rivals: bool) -> None:
        """Takes over a new iteration's split and rivals. A case that was once shown stays shown."""
        self.sides |= iteration.manifest.sides
        holdout = iteration.manifest.holdout
        shown = {*self.holdout.shown, *holdout.shown}
        self.holdout = Holdout(
            held=sorted({*self.holdout.held, *holdout.held} - shown),
            shown=sorted(shown),
            burned=max(self.holdout.burned, holdout.burned, key=len),
            size=holdout.size,
        )
        if rivals and not self.rivals:
            self.rivals = sorted(rival.name for rival in iteration.rivals)


@dataclass
class Revised(Iteration):
    """A saved iteration with today's suite, whose inputs wait in `temporary` until agreed."""

    temporary: Path

    def inputs(self, case: Case) -> Path:
        return inputs_in(self.temporary, case)

    def put_in_place(self) -> Iteration:
        _swap_inputs(self.folder, self.temporary / "replaced", self.temporary)
        return Iteration(self.folder, self.manifest, self.suite, elsewhere=self.elsewhere)

    def take_back(self) -> None:
        _swap_inputs(self.folder, self.temporary, self.temporary / "replaced")


def _swap_inputs(folder: Path, old_to: Path, new_from: Path) -> None:
    for part in ("snapshot/inputs", "snapshot/beside"):
        for source, target in ((folder / part, old_to / part), (new_from / part, folder / part)):
            if source.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, target)


def locate(name: str, subject: Path, chosen: Path | None) -> Path:
    """Returns the chosen workspace or else reports/<name>, but never one inside the skill."""
    name = re.sub(r"[^\w.+-]+", "-", name).strip(".")[:100] or "skill"
    place = chosen or Path(os.environ.get("EVALLIB_HOME", ".")).absolute() / "reports" / name
    if not place.resolve().is_relative_to(subject.resolve()):
        return place
    if chosen:
        raise InputError(f"{chosen} is inside {subject}. Choose a workspace outside it.")
    return subject.parent / f"{name}-workspace"


def numbered(workspace: Path, prefix: str = "iteration") -> dict[int, Path]:
    """Returns the folders with this prefix by their number, oldest first."""
    matches = ((re.fullmatch(rf"{prefix}-(\d+)", f.name), f) for f in workspace.glob(f"{prefix}-*"))
    return dict(sorted((int(match[1]), folder) for match, folder in matches if match))


def latest(workspace: Path, prefix: str) -> Path | None:
    """Returns the folder with this prefix that has the highest number."""
    return next(reversed(numbered(workspace, prefix).values()), None)


def previous(folder: Path, holding: str = "") -> Path | None:
    """Returns the iteration before this one, among those that hold a file named `holding`."""
    folders = list(numbered(folder.parent).values())
    earlier = folders[: folders.index(folder)] if folder in folders else []
    return next((one for one in reversed(earlier) if (one / holding).exists()), None)


def claim_next(workspace: Path, prefix: str, used: int = 0) -> Path:
    """Makes the next numbered folder above `used`. Two commands at once get different ones."""
    while True:
        folder = workspace / f"{prefix}-{max([used, *numbered(workspace, prefix)]) + 1}"
        try:
            folder.mkdir(parents=True)
        except OSError as fault:
            if not folder.exists():
                cure = "Choose another --workspace."
                raise InputError(f"Cannot make {folder}: {fault.strerror}. {cure}") from None
        else:
            return folder


def open_iteration(folder: Path) -> Iteration:
    """Opens one of our iterations or, through an add-on, another tool's workspace."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give an iteration, like reports/x/iteration-1."
        )
    if not (manifest := restore(folder / MANIFEST, Manifest)):
        return _open_with_addon(folder)
    if not (suite := restore(folder / "snapshot" / "suite.json", Suite)):
        raise InputError(f"{folder} has lost snapshot/suite.json. Restore it, or run again.")
    return Iteration(folder, manifest, suite)


def _open_with_addon(folder: Path) -> Iteration:
    """Offers the folder to each reader of other tools' workspaces, a user's own first."""
    for read in reversed(registry.load_all("workspace reader").values()):
        iteration: Iteration | None = read(folder)
        if iteration:
            return iteration
    raise InputError(
        f"{folder} has no {MANIFEST}, and no installed add-on reads it. "
        "Give an iteration, like reports/x/iteration-1."
    )


def included_in(iteration: Iteration, *versions: Path) -> set[Path]:
    """What its trials get even if git ignores it, in the skill's folder and in other versions."""
    if not (home := iteration.source("skill")):
        return included_by(iteration.suite, [], iteration.manifest.include, *versions)
    roots = input_roots(iteration.source("evals") or home, read_skill(home))
    return included_by(iteration.suite, roots, iteration.manifest.include, home, *versions)


def contents_of(iteration: Iteration, folder: Path) -> Contents:
    """What the iteration's agent would get of the skill, or of another version, in `folder`."""
    withheld, home = iteration.manifest.withheld, iteration.source("skill")
    answers = {(folder / name).resolve() for name in withheld}
    found = contents(folder, answers, included_in(iteration, folder), version_of=home)
    found.files = {name: file for name, file in found.files.items() if name not in withheld}
    return found


def staged_files(iteration: Iteration, folder: Path) -> Files:
    return Files.read(contents_of(iteration, read_skill(folder).folder).files)


def measured_files(iteration: Iteration) -> Files:
    """The skill's files as they were measured, with their modes where those are known."""
    files = Files.read(named_files(iteration.staged()))
    return files if iteration.manifest.has_modes else Files(files)


def files_now(iteration: Iteration) -> Files:
    """The skill's files as they are now or, if its folder has gone, as they were measured."""
    home = iteration.source("skill")
    return staged_files(iteration, home) if home else measured_files(iteration)


def without_private(iteration: Iteration, files: Mapping[str, Content]) -> dict[str, Content]:
    """A version's files, less those that may be in no prompt, page or change to the skill.

    A snapshot holds such a file if it was included, or was taken before the file was ignored.
    """
    home = iteration.source("skill")
    ignored = git.ignored(home, {"SKILL.md", *files}) - {"SKILL.md"} if home else set()
    return {
        name: content
        for name, content in files.items()
        if name not in ignored and not may_hold_secrets(Path(name))
    }


def with_modes(iteration: Iteration, files: Mapping[str, bytes]) -> Files:
    """A file that does not say whether it can be run is as the iteration's snapshot has it."""
    usual = {name: is_executable(file) for name, file in named_files(iteration.staged()).items()}
    return Files(files, usual | (files.executable if isinstance(files, Files) else {}))


def _stage(iteration: Iteration, version: str, files: Files) -> None:
    """The body's digest leaves out the description, on which no trial depends."""
    files.save(home := iteration.staged(version))
    private = files.keys() - without_private(iteration, files).keys()
    _keep_from_git(iteration, [home / name for name in private])
    programs = sorted(name for name in files if files.executable.get(name))
    skill, digests = read_skill(home), iteration.manifest.digests
    others = {name: sha256(data).hexdigest() for name, data in files.items() if name != "SKILL.md"}
    digests[version] = folder_digest(home)
    digests[f"{version} body"] = digest(skill.instructions, others, *programs)


def _keep_from_git(iteration: Iteration, files: Collection[Path]) -> None:
    """A workspace gets committed, and the rules that ignore a file may not reach its copy."""
    if files:
        home = iteration.folder / "snapshot"
        rules = {*_rules_in(home), *(_rule_for(file, home) for file in files)}
        write(home / ".gitignore", "".join(f"{rule}\n" for rule in sorted(rules)))


def _rules_in(home: Path) -> list[str]:
    file = home / ".gitignore"
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []


def _rule_for(file: Path, home: Path) -> str:
    literal = re.sub(r"[\\*?\[ ]", r"\\\g<0>", file.relative_to(home).as_posix())
    return "/" + re.sub(r"[\r\n]", "?", literal)


def source_digest(path: Path) -> str:
    """Of a suite's file, or of its folder of cases."""
    return folder_digest(path) if path.is_dir() else sha256(path.read_bytes()).hexdigest()[:16]


def _paths_from(folder: Path, iteration: Iteration) -> dict[str, str]:
    sources = {name: iteration.source(name) for name in iteration.manifest.paths}
    return {name: relative(path, folder) for name, path in sources.items() if path}


def move(iteration: Iteration, folder: Path) -> None:
    """Put a drafted iteration in its place."""
    for part in iteration.folder.iterdir():
        shutil.move(part, folder)
    iteration.manifest.paths = _paths_from(folder, iteration)
    iteration.folder = folder


def fork(
    iteration: Iteration,
    folder: Path,
    cases: list[Case],
    versions: Mapping[str, Mapping[str, bytes]],
) -> Iteration:
    """Some of an iteration's cases, to try in a folder of their own on other versions."""
    arms = ["with_skill", "old_skill"] if "old_skill" in versions else ["with_skill"]
    changes = {"parts": ["tasks"], "arms": arms, "compare": False, "lint": [], "ablate": False}
    changes["looked"] = False
    changes["paths"] = _paths_from(folder, iteration)
    manifest = iteration.manifest.model_copy(update=changes, deep=True)
    side = Iteration(folder, manifest, Suite(cases=cases, rubric=iteration.suite.rubric))
    side.suite.beside = iteration.beside
    side.suite.ignored = iteration.suite.ignored
    for version, files in versions.items():
        allowed = {*without_private(iteration, files), *named_files(iteration.staged())}
        _stage(side, version, with_modes(iteration, files).only(allowed))
    for case in cases:
        if iteration.inputs(case).is_dir():
            shutil.copytree(iteration.inputs(case), side.inputs(case), dirs_exist_ok=True)
    side.save()
    return side


def snapshot(iteration: Iteration, versions: dict[str, Skill]) -> None:
    """Copy each version of the skill and each case's inputs, without the suite's answers."""
    suite, skill = iteration.suite, versions["skill"]
    private = {path.resolve() for path in suite.private}
    private_names = {path.name for path in private if path.suffix != ".md"}
    shutil.rmtree(iteration.folder / "snapshot", ignore_errors=True)
    for version, one in versions.items():
        included = suite.included if one is skill else included_in(iteration, one.folder)
        found = contents(one.folder, private, included, None if one is skill else skill.folder)
        answers = [
            name
            for name, file in found.files.items()
            if file in private or (one is not skill and file.name in private_names)
        ]
        given = {name: file for name, file in found.files.items() if name not in answers}
        _stage(iteration, version, Files.read(given))
        if one is skill:
            iteration.manifest.withheld = [*answers, *found.left_out]
        else:
            others = [name for name in found.ignored if name not in suite.ignored]
            iteration.manifest.lint += ignored_by_git(others, "the old version's ")
            suite.ignored += others
    snapshot_inputs(iteration, skill)


def withhold_answers(iteration: Iteration, skill: Skill) -> None:
    """A file of the suite that is new in the skill's folder is no change to the skill."""
    private = {path.resolve() for path in iteration.suite.private}
    withheld = iteration.manifest.withheld
    files = contents(skill.folder, private, iteration.suite.included).files
    withheld += [name for name, file in files.items() if file in private and name not in withheld]


def snapshot_inputs(iteration: Iteration, skill: Skill, earlier: Path | None = None) -> None:
    """Each case's, and what script checks read. `earlier` is an iteration that is carried on.

    It may hold inputs that git has come to ignore, which alone is no reason to measure again.
    """
    suite = iteration.suite
    private = {path.resolve() for path in suite.private}
    withheld = private | {(skill.folder / "SKILL.md").resolve()}
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    copies = {}  # the source of each
    for case in suite.cases:
        files = inputs_of(case, roots, withheld, suite.included)
        had = named_files(inputs_in(earlier, case)) if earlier else {}
        if had.keys() > files.keys():
            with_ignored = inputs_of(case, roots, withheld, {root.resolve() for root in roots})
            if had.keys() <= with_ignored.keys() and _are_among(files, had):
                files = had
        for name, file in files.items():
            copy(file, iteration.inputs(case) / name)
            copies[iteration.inputs(case) / name] = file
        iteration.manifest.digests[case.folder] = folder_digest(iteration.inputs(case))
    set_beside(iteration, beside_scripts(suite, roots), private)
    if iteration.manifest.include:
        copies |= {iteration.folder / "snapshot/beside" / n: f for n, f in suite.beside.items()}
        names = {place: relative(file, skill.folder) for place, file in copies.items()}
        shareable = without_private(iteration, dict.fromkeys(names.values(), b""))
        _keep_from_git(iteration, [place for place in names if names[place] not in shareable])


def _are_among(files: Mapping[str, Path], others: Mapping[str, Path]) -> bool:
    return all(file_digest(file) == file_digest(others[name]) for name, file in files.items())


def set_beside(iteration: Iteration, files: dict[str, Path], suite_files: Collection[Path]) -> None:
    """Give script checks these files. A change in the suite's own files shows in other keys."""
    own = {name: file_digest(f) for name, f in files.items() if f.resolve() not in suite_files}
    iteration.suite.beside = files
    if own:
        iteration.manifest.digests["beside"] = digest(own)
