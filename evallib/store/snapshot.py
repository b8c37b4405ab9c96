"""An iteration's snapshot/ folder: its copies of the skill and of each case's input files.

Trials run on these copies, so that later edits change no result. The suite's answers are never
copied with the skill, and files that git ignores stay ignored.
"""

import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from evallib.store.files import Files, copy, is_executable, relative, write
from evallib.store.iteration import Iteration, inputs_in
from evallib.store.repos.stored import STORE
from evallib.store.repos.suites import read_repos
from evallib.suite import git
from evallib.suite.cases import Case
from evallib.suite.skill import Skill, read_skill
from evallib.suite.suite import Suite
from evallib.suite.text import digest
from evallib.suite.trial_files import (
    Contents,
    beside_scripts,
    contents,
    file_digest,
    folder_digest,
    ignored_by_git,
    included_by,
    input_roots,
    inputs_of,
    may_hold_secrets,
    named_files,
)
from evallib.suite.unit import read_unit

Content = TypeVar("Content")


def snapshot(iteration: Iteration, versions: dict[str, Skill]) -> None:
    """Copies each version of the skill and each case's inputs, without the suite's answers."""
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
        stage(iteration, version, Files.read(given))
        if one is skill:
            iteration.manifest.answer_files = [*answers, *found.left_out]
        else:
            others = [name for name in found.ignored if name not in suite.ignored]
            iteration.manifest.lint += ignored_by_git(others, "the old version's ")
            suite.ignored += others
    snapshot_inputs(iteration, skill)


def stage(iteration: Iteration, version: str, files: Files) -> None:
    """Writes one version into the snapshot, and notes its digests in the manifest.

    The body's digest leaves out the description, on which no trial depends.
    """
    files.save(home := iteration.staged(version))
    private = files.keys() - without_private(iteration, files).keys()
    keep_from_git(iteration, [home / name for name in private])
    programs = sorted(name for name in files if files.executable.get(name))
    skill, digests = read_unit(home), iteration.manifest.digests
    others = {name: sha256(data).hexdigest() for name, data in files.items() if name != "SKILL.md"}
    digests[version] = folder_digest(home)
    digests[f"{version} body"] = digest(skill.instructions, others, *programs)


def snapshot_inputs(iteration: Iteration, skill: Skill, earlier: Path | None = None) -> None:
    """Copies each case's input files, and notes the files that script checks read.

    `earlier` is the iteration being resumed. It may hold inputs that git has come to ignore, which
    alone is no reason to measure again.
    """
    suite = iteration.suite
    private = {path.resolve() for path in suite.private}
    hidden = private | {(skill.folder / "SKILL.md").resolve()}
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    copies = {}  # from each copy to its source
    for case in suite.cases:
        files = inputs_of(case, roots, hidden, suite.included)
        had = named_files(inputs_in(earlier, case)) if earlier else {}
        if had.keys() > files.keys():
            with_ignored = inputs_of(case, roots, hidden, {root.resolve() for root in roots})
            if had.keys() <= with_ignored.keys() and _are_among(files, had):
                files = had
        for name, file in files.items():
            copy(file, iteration.inputs(case) / name)
            copies[iteration.inputs(case) / name] = file
        finish_inputs(iteration, case)
    set_script_files(iteration, beside_scripts(suite, roots), private)
    if iteration.manifest.include:
        copies |= {iteration.folder / "snapshot/beside" / n: f for n, f in suite.beside.items()}
        names = {place: relative(file, skill.folder) for place, file in copies.items()}
        shareable = without_private(iteration, dict.fromkeys(names.values(), b""))
        keep_from_git(iteration, [place for place in names if names[place] not in shareable])


def finish_inputs(iteration: Iteration, case: Case) -> None:
    """Writes the inputs that a drafted case carries, and notes a digest of all the case's."""
    for name, text in case.drafted_files.items():
        write(iteration.inputs(case) / name, text)
    iteration.manifest.digests[case.folder] = folder_digest(iteration.inputs(case))


def snapshot_repos(
    iteration: Iteration, skill: Skill, workspace: Path, mounts: Sequence[Path]
) -> None:
    """Reads each `repo` of the suite. Its content goes into the workspace when that is saved."""
    suite, manifest = iteration.suite, iteration.manifest
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    private = [workspace, *filter(None, map(iteration.source, manifest.paths))]
    manifest.repos, manifest.repo_places, problems = read_repos(suite, roots, mounts, private)
    manifest.repo_store = relative(workspace / STORE, iteration.folder) if manifest.repos else ""
    manifest.lint += problems


def _are_among(files: Mapping[str, Path], others: Mapping[str, Path]) -> bool:
    """Returns whether each of `files` is in `others` with the same content."""
    return all(file_digest(file) == file_digest(others[name]) for name, file in files.items())


def set_script_files(
    iteration: Iteration, files: dict[str, Path], suite_files: Collection[Path]
) -> None:
    """Gives script checks these files, and notes a digest of those that are not the suite's."""
    own = {name: file_digest(f) for name, f in files.items() if f.resolve() not in suite_files}
    iteration.suite.beside = files
    if own:
        iteration.manifest.digests["beside"] = digest(own)


def note_answer_files(iteration: Iteration, skill: Skill) -> None:
    """Lists new suite files in the skill's folder, so that they count as no change to the skill."""
    private = {path.resolve() for path in iteration.suite.private}
    hidden = iteration.manifest.answer_files
    files = contents(skill.folder, private, iteration.suite.included).files
    hidden += [name for name, file in files.items() if file in private and name not in hidden]


def keep_from_git(iteration: Iteration, files: Collection[Path]) -> None:
    """Lists files in the snapshot's .gitignore, as a workspace may get committed."""
    if not files:
        return
    listing = iteration.folder / "snapshot" / ".gitignore"
    rules = set(listing.read_text(encoding="utf-8").splitlines() if listing.exists() else ())
    for file in files:
        literal = re.sub(r"[\\*?\[ ]", r"\\\g<0>", file.relative_to(listing.parent).as_posix())
        rules.add("/" + re.sub(r"[\r\n]", "?", literal))
    write(listing, "".join(f"{rule}\n" for rule in sorted(rules)))


def included_in(iteration: Iteration, *versions: Path) -> set[Path]:
    """Returns the paths that trials get even if git ignores them, in any of these versions."""
    if not (home := iteration.source("skill")):
        return included_by(iteration.suite, [], iteration.manifest.include, *versions)
    roots = input_roots(iteration.source("evals") or home, read_unit(home))
    return included_by(iteration.suite, roots, iteration.manifest.include, home, *versions)


def contents_of(iteration: Iteration, folder: Path) -> Contents:
    """Returns what the agent would be given of the version of the skill in `folder`."""
    hidden, home = iteration.manifest.answer_files, iteration.source("skill")
    answers = {(folder / name).resolve() for name in hidden}
    found = contents(folder, answers, included_in(iteration, folder), version_of=home)
    found.files = {name: file for name, file in found.files.items() if name not in hidden}
    return found


def staged_files(iteration: Iteration, folder: Path) -> Files:
    """Reads the files that the agent would be given of the skill in `folder`."""
    return Files.read(contents_of(iteration, read_skill(folder).folder).files)


def measured_files(iteration: Iteration) -> Files:
    """Reads the skill's files as they were measured, with their modes where those are known."""
    files = Files.read(named_files(iteration.staged()))
    return files if iteration.manifest.has_modes else Files(files)


def files_now(iteration: Iteration) -> Files:
    """Reads the skill's files as they are now or, if its folder has gone, as they were measured."""
    home = iteration.source("skill")
    return staged_files(iteration, home) if home else measured_files(iteration)


def without_private(iteration: Iteration, files: Mapping[str, Content]) -> dict[str, Content]:
    """Leaves out the files that git ignores or that may hold secrets.

    Those may be in no prompt, page or change to the skill. A snapshot holds such a file if it was
    included, or was taken before the file was ignored.
    """
    home = iteration.source("skill")
    ignored = git.ignored(home, {"SKILL.md", *files}) - {"SKILL.md"} if home else set()
    return {
        name: content
        for name, content in files.items()
        if name not in ignored and not may_hold_secrets(Path(name))
    }


def with_modes(iteration: Iteration, files: Mapping[str, bytes]) -> Files:
    """Adds modes to files that lack them, taking each from the iteration's snapshot."""
    usual = {name: is_executable(file) for name, file in named_files(iteration.staged()).items()}
    return Files(files, usual | (files.executable if isinstance(files, Files) else {}))


def source_digest(path: Path) -> str:
    return folder_digest(path) if path.is_dir() else sha256(path.read_bytes()).hexdigest()[:16]


def move(iteration: Iteration, folder: Path) -> None:
    """Moves an iteration from the temporary folder in which it was planned to its own."""
    for part in iteration.folder.iterdir():
        shutil.move(part, folder)
    iteration.manifest.paths = _paths_from(folder, iteration)
    iteration.manifest.repo_store = _store_from(folder, iteration)
    iteration.folder = folder


def fork(
    iteration: Iteration,
    folder: Path,
    cases: list[Case],
    versions: Mapping[str, Mapping[str, bytes]],
) -> Iteration:
    """Makes an iteration in `folder` that tries some cases on other versions of the skill."""
    arms = ["with_skill", "old_skill"] if "old_skill" in versions else ["with_skill"]
    manifest = iteration.manifest.model_copy(deep=True)
    manifest.parts, manifest.arms, manifest.lint = ["tasks"], arms, []
    manifest.compare = manifest.ablate = manifest.looked = manifest.trials_by_case = False
    manifest.paths = _paths_from(folder, iteration)
    manifest.repo_store = _store_from(folder, iteration)
    side = Iteration(folder, manifest, Suite(cases=cases, rubric=iteration.suite.rubric))
    side.suite.beside = iteration.beside
    side.suite.ignored = iteration.suite.ignored
    side.suite.shared = iteration.suite.shared
    for version, files in versions.items():
        allowed = {*without_private(iteration, files), *named_files(iteration.staged())}
        stage(side, version, with_modes(iteration, files).only(allowed))
    for case in cases:
        if iteration.inputs(case).is_dir():
            shutil.copytree(iteration.inputs(case), side.inputs(case), dirs_exist_ok=True)
    share_world(iteration, side)
    side.save()
    return side


def share_world(source: Iteration, side: Iteration) -> None:
    """Gives a side run the world of another iteration, or none if that has none."""
    manifest, place = side.manifest, side.folder / "snapshot" / "world"
    shutil.rmtree(place, ignore_errors=True)
    manifest.digests.pop("world", None)
    manifest.world_home, manifest.named = source.manifest.world_home, source.manifest.named
    if world := source.world:
        if world.folder.is_dir():  # a plugin may have nothing around it
            shutil.copytree(world.folder, place)
        keep_from_git(side, [place])
        manifest.digests["world"] = world.digest


def _store_from(folder: Path, iteration: Iteration) -> str:
    return iteration.manifest.repo_store and relative(iteration.repo_store, folder)


def _paths_from(folder: Path, iteration: Iteration) -> dict[str, str]:
    """Returns the manifest's paths as they are seen from another folder."""
    sources = {name: iteration.source(name) for name in iteration.manifest.paths}
    return {name: relative(path, folder) for name, path in sources.items() if path}


@dataclass
class RevisedIteration(Iteration):
    """A saved iteration with today's suite. Its inputs wait in `temporary` for consent."""

    temporary: Path

    def inputs(self, case: Case) -> Path:
        return inputs_in(self.temporary, case)

    def put_in_place(self) -> Iteration:
        """Moves today's inputs into the snapshot, and returns an ordinary iteration."""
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
