"""The author's files that go into a trial's folder: a case's inputs, and what scripts need."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case
from evallib.suite.contents import BUILT, may_hold_secrets, named_files
from evallib.suite.skill import Skill
from evallib.suite.whole import Suite


def _without_secrets(folder: Path, skip: Collection[str]) -> dict[str, Path]:
    return {n: file for n, file in named_files(folder, skip).items() if not may_hold_secrets(file)}


def inputs_of(case: Case, roots: list[Path], withheld: Collection[Path] = ()) -> dict[str, Path]:
    """By their place in the folder. A file like .env is taken only where it is named outright."""
    found: dict[str, Path] = {}
    for name in case.files:
        if not (source := input_path(name, roots_of(case, roots))):
            continue
        place = Path(*(part for part in Path(name).parts if part != ".."))
        files = _without_secrets(source, [".git"]) if source.is_dir() else {"": source}
        found |= {(place / inside).as_posix(): file for inside, file in files.items()}
    return {name: file for name, file in found.items() if file.resolve() not in withheld}


def script_checks(suite: Suite, cases: Iterable[Case]) -> list[Assertion]:
    checks = [*suite.rubric.quality_checks, *suite.rubric.compliance_checks]
    checks += [check for case in cases for check in case.assertions]
    return [check for check in checks if check.type == "script"]


def beside_scripts(suite: Suite, roots: list[Path]) -> dict[str, Path]:
    """The suite's folder and that of each script, at the places where a command looks for them."""
    if not (checks := script_checks(suite, suite.cases)):
        return {}
    folders = {"evals": home} if (home := input_path("evals", roots[:1])) else {}
    for name in {name for check in checks for name in check.scripts}:
        if (script := input_path(name, roots)) and ".." not in Path(name).parts:
            folders[str(Path(name).parent)] = script.parent
    return {
        Path(place, name).as_posix(): file
        for place, folder in sorted(folders.items())
        for name, file in _without_secrets(folder, BUILT).items()
    }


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
