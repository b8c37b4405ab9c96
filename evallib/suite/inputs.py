"""The author's files that go into a trial's folder: a case's inputs, and what scripts need."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from evallib.suite import git
from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case
from evallib.suite.contents import (
    BUILT,
    Contents,
    contents,
    is_within,
    may_hold_secrets,
    named_files,
    worth_naming,
)
from evallib.suite.skill import Skill
from evallib.suite.whole import Suite


def _kept_and_ignored(
    folder: Path, skip: Collection[str], included: Collection[Path]
) -> tuple[dict[str, Path], set[str]]:
    """The files that a trial may get, and the names of those that git ignores."""
    files = {
        name: file
        for name, file in named_files(folder, skip).items()
        if not may_hold_secrets(file) or file in included
    }
    ignored = {name for name in git.ignored(folder, files) if not is_within(files[name], included)}
    return {name: file for name, file in files.items() if name not in ignored}, ignored


def inputs_of(
    case: Case, roots: list[Path], withheld: Collection[Path] = (), included: Collection[Path] = ()
) -> dict[str, Path]:
    """A case's inputs by their place in a trial. A secret or ignored one must be named."""
    found: dict[str, Path] = {}
    for name in case.files:
        if not (source := input_path(name, roots_of(case, roots))):
            continue
        place = Path(*(part for part in Path(name).parts if part != ".."))
        files = (
            _kept_and_ignored(source, [".git"], included)[0] if source.is_dir() else {"": source}
        )
        found |= {(place / inside).as_posix(): file for inside, file in files.items()}
    return {name: file for name, file in found.items() if file.resolve() not in withheld}


def _input_sources(suite: Suite, roots: list[Path]) -> set[Path]:
    named = {(name, case.home): case for case in suite.cases for name in case.files}
    sources = (input_path(name, roots_of(case, roots)) for (name, _), case in named.items())
    return set(filter(None, sources))


def included_by(
    suite: Suite, roots: list[Path], names: Collection[str], *versions: Path
) -> set[Path]:
    """What trials get even if git ignores it: those names in each version, and cases' inputs."""
    found = {Path(os.path.realpath(folder / name)) for folder in versions for name in names}
    for source in _input_sources(suite, roots):
        files = _kept_and_ignored(source, [".git"], ())[0].values() if source.is_dir() else [source]
        found |= {file for file in files if not may_hold_secrets(file)}
    return found


def ignored_inputs(suite: Suite, roots: list[Path]) -> list[str]:
    """What git ignores in folders of inputs and beside scripts, by its path from the first root."""
    folders = {source for source in _input_sources(suite, roots) if source.is_dir()}
    found = set()
    for folder in folders.union(_script_folders(suite, roots).values()):
        files, ignored = _kept_and_ignored(folder, BUILT, suite.included)
        for name in worth_naming(ignored, files):
            if folder / name not in suite.private:
                place = Path(os.path.relpath(folder, roots[0].resolve())).as_posix()
                found.add(f"{place}/{name}".removeprefix("./"))
    return sorted(found)


def script_checks(suite: Suite, cases: Iterable[Case]) -> list[Assertion]:
    checks = [*suite.rubric.quality_checks, *suite.rubric.compliance_checks]
    checks += [check for case in cases for check in case.assertions]
    return [check for check in checks if check.type == "script"]


def _script_folders(suite: Suite, roots: list[Path]) -> dict[str, Path]:
    """The suite's folder and that of each script, at the places where a command looks for them."""
    if not (checks := script_checks(suite, suite.cases)):
        return {}
    folders = {"evals": home} if (home := input_path("evals", roots[:1])) else {}
    for name in {name for check in checks for name in check.scripts}:
        if (script := input_path(name, roots)) and ".." not in Path(name).parts:
            folders[str(Path(name).parent)] = script.parent
    return folders


def beside_scripts(suite: Suite, roots: list[Path]) -> dict[str, Path]:
    """The files that script checks can read: those of the suite's and the scripts' folders."""
    return {
        Path(place, name).as_posix(): file
        for place, folder in sorted(_script_folders(suite, roots).items())
        for name, file in _kept_and_ignored(folder, BUILT, suite.included)[0].items()
    }


def leave_out_ignored(suite: Suite, skill: Skill, include: Collection[str]) -> Contents:
    """Note in the suite what is included and what git ignores, and list the skill's files."""
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    suite.included = included_by(suite, roots, include, skill.folder)
    found = contents(skill.folder, suite.private, suite.included)
    suite.ignored = sorted({*found.ignored, *ignored_inputs(suite, roots)})
    return found


def paths_from_skill(given: Iterable[str], skill: Skill) -> list[str]:
    """Rewrite the paths of --include, which may start from the current folder, from the skill's."""
    names = []
    for path in (Path(one).expanduser() for one in given):
        is_from_here = os.path.lexists(path) and not os.path.lexists(skill.folder / path)
        place = path.absolute() if is_from_here else skill.folder / path
        names.append(Path(os.path.relpath(place, skill.folder)).as_posix())
    return sorted(set(names))


def input_path(name: str, roots: list[Path]) -> Path | None:
    """Where a case's input file is. It must lie within the roots: a suite is untrusted."""
    if Path(name).is_absolute() or "\0" in name:
        return None
    places = (Path(os.path.realpath(root / name)) for root in roots if os.path.exists(root / name))
    for place in places:
        if any(place.is_relative_to(root.resolve()) for root in roots):
            return place
    return None


def roots_of(case: Case, roots: list[Path]) -> list[Path]:
    homes = [input_path(case.home, [root]) for root in roots] if case.home else []
    return [*filter(None, homes), *roots]


def input_roots(evals: Path, skill: Skill | None) -> list[Path]:
    """The folders that authors give input paths from."""
    home = evals if evals.is_dir() else evals.parent
    roots = [skill.folder, home] if skill else [home]
    if home.name.lower().startswith(("eval", "test")):
        roots.append(home.parent)
    return [*roots, home / "files", home / "fixtures"]
