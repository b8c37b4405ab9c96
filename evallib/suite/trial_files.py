"""Chooses the files that a trial gets: the skill's own, a case's inputs, and scripts' helpers.

The suite's answers, secrets and what git ignores are left out.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from evallib import system
from evallib.errors import InputError
from evallib.suite import git
from evallib.suite.assertions import COMMANDS, Assertion
from evallib.suite.cases import Case
from evallib.suite.parsing import Problem, warning
from evallib.suite.repos import own_repository, repo_places
from evallib.suite.skill import Skill
from evallib.suite.suite import Suite
from evallib.suite.text import digest

MAX_FILES, MAX_TOTAL_BYTES, MAX_DEPTH = 5_000, 200_000_000, 40
BUILT = {".git", ".venv", "node_modules", "__pycache__"}
ASIDE = re.compile(r"\.git|\.venv|node_modules|__pycache__|evals?|iteration-\d+")  # folders to skip
SUITE_FOLDER = re.compile(r"evals?", re.IGNORECASE)
SUITE_FILE = re.compile(
    r"(.*[-_.])?(evals?|trigger(s|ing)?|queries|cases|rubric)([-_.].*)?\.(jsonl?|ya?ml|[ct]sv|xlsx)"
    r"|behaviou?r",
    re.IGNORECASE,
)
RESULTS = ("iteration.json", "benchmark.json", "eval-*", "*/grading.json", "*/with_skill")
SECRET_FILE = re.compile(
    r"(.*\.)?env(rc)?|\.env\.(?!.*(example|sample|template|dist|defaults?)).*"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials)|id_(rsa|dsa|ecdsa|ed25519)"
    r"|\.?(credentials|secrets?|token|client[-_]secrets?.*|service[-_]account.*)\.(json|ya?ml|toml)"
    r"|.*\.(key|p12|pfx)|.*(key|private).*\.pem",
    re.IGNORECASE,
)
SECRET = "may hold secrets, and a workspace gets shared. Pass a value in with --env."
LITTER = re.compile(  # what tools leave behind, which nobody expects a trial to get
    r"(^|/)(\.DS_Store|Thumbs\.db|\.\w+_cache|\.ipynb_checkpoints|\.idea|\.vscode|\.coverage|\.tox"
    r"|__pycache__|[^/]*(\.py[co]|\.egg-info|\.sw[op]|\.bak|~))(/|$)"
)
UNFINISHED = ".evallib-unfinished-"  # begins the name of a file that is on its way into the skill


def may_hold_secrets(file: Path) -> bool:
    return file.name != "env" and bool(SECRET_FILE.fullmatch(file.name))


@dataclass
class Contents:
    """The files of a skill that a trial gets, with links followed, and those left out."""

    folder: Path
    files: dict[str, Path] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, where it may surprise
    ignored: list[str] = field(default_factory=list)  # what git ignores; a folder is named once

    @property
    def problems(self) -> list[Problem]:
        return [
            warning("left-out", f"Trials do not get {name}: it {why}")
            for name, why in self.left_out.items()
        ]


def contents(
    folder: Path,
    suite: Collection[Path] = (),
    included: Collection[Path] = (),
    version_of: Path | None = None,
    skip: Callable[[Path], bool] = lambda folder: False,
) -> Contents:
    """List the files of a skill that a trial gets. `suite` names those with answers in them.

    What git ignores is left out unless it is `included`. That goes for a copy outside the
    repository too, if it is said to be a `version_of` the skill. `skip` picks more folders to omit.
    """
    found, limit = Contents(folder), _Limit(folder)
    top, boundary = folder.resolve(), own_repository(folder)

    def visit(place: Path, prefix: str, above: tuple[Path, ...]) -> None:
        for entry in sorted(place.iterdir(), key=str):
            name, real = prefix + entry.name, Path(os.path.realpath(entry))
            is_link = entry.is_symlink() or real != entry  # or a junction, on Windows
            is_link = is_link and name.lower() != "skill.md"
            if entry.name in BUILT or entry.name.startswith(UNFINISHED):
                continue
            if real.is_dir() and (is_results(real, top.name) or is_suite(entry) or skip(entry)):
                continue
            if real.is_dir() and real in suite:
                found.left_out[name] = "is part of the suite. Move it into evals/."
            elif is_link and (why := _why_not_followed(real, boundary, above, suite)):
                found.left_out[name] = why
            elif real.is_dir():
                limit.count(0, depth=len(above))
                visit(real, f"{name}/", (*above, real))
            elif (may_hold_secrets(entry) or may_hold_secrets(real)) and real not in included:
                found.left_out[name] = SECRET
            elif real.is_file():
                found.files["SKILL.md" if name.lower() == "skill.md" else name] = real

    visit(top, "", (top,))
    names = {*found.files, *found.left_out}
    ignored = git.ignored(top, names)
    if version_of:
        ignored |= git.ignored(version_of, names)
    ignored = {name for name in ignored - {"SKILL.md"} if not is_within(top / name, included)}
    found.files = {name: file for name, file in found.files.items() if name not in ignored}
    found.left_out = {name: why for name, why in found.left_out.items() if name not in ignored}
    found.ignored = worth_naming(ignored, found.files)
    for file in found.files.values():
        limit.count(file.stat().st_size)
    return found


def is_within(file: Path, places: Collection[Path]) -> bool:
    real = Path(os.path.realpath(file))
    return any(one in places for one in (file, *file.parents, real, *real.parents))


def worth_naming(absent: Iterable[str], present: Iterable[str]) -> list[str]:
    """The absent files to tell the author of. Litter is skipped, and a whole folder named once."""
    in_use = {folder for name in present for folder in PurePosixPath(name).parents}
    names = set()
    for path in (PurePosixPath(name) for name in absent if not LITTER.search(name)):
        folders = [folder for folder in path.parents[:-1] if folder not in in_use]
        names.add(f"{folders[-1]}/" if folders else str(path))
    return sorted(names)


def ignored_by_git(names: Iterable[str], whose: str = "") -> list[Problem]:
    cause = "Trials do not get {0}{1}, as git ignores it. If they need it, add --include {1}"
    return [warning("left-out", cause.format(whose, name)) for name in names]


def _why_not_followed(
    target: Path, boundary: Path, above: tuple[Path, ...], suite: Collection[Path]
) -> str | None:
    cure = "Copy what the skill needs into its folder."
    if not os.path.exists(target):
        return "is a link to nothing. Mend or remove it."
    if not target.is_relative_to(boundary):
        return f"is a link that leaves the repository. {cure}"
    if any(folder.is_relative_to(target) for folder in above):
        return f"is a link to a folder that holds it. {cure}"
    route = [one for one in (target, *target.parents) if one not in (above[0], *above[0].parents)]
    if target in suite or any(is_suite(one) or is_results(one, above[0].name) for one in route):
        return f"is a link into a suite or its results, which hold the answers. {cure}"
    if any(one.name == ".git" for one in route):
        return f"is a link into .git. {cure}"
    return None


def is_suite(folder: Path) -> bool:
    if not (SUITE_FOLDER.fullmatch(folder.name) and folder.is_dir()):
        return False
    home = folder.parent.parent if folder.parent.name in ("test", "tests") else folder.parent
    is_owned = any(home.glob("[Ss][Kk][Ii][Ll][Ll].md")) or (home / ".git").exists()
    if is_owned and folder.name == "evals":
        return True
    has_cases = any(folder.glob("*/case.yaml")) or any(folder.glob("*/prompt.md"))
    return has_cases or any(SUITE_FILE.fullmatch(entry.name) for entry in folder.iterdir())


def is_results(folder: Path, skill: str) -> bool:
    """Whether a folder is an iteration of evallib's or another tool's, or a workspace of them."""
    if folder.name == f"{skill}-workspace":
        return True
    if re.fullmatch(r"(iteration|tuning|catalogue)-\w.*", folder.name):
        return any(any(folder.glob(mark)) for mark in RESULTS)
    is_workspace = folder.name.endswith("workspace") or (folder / "workspace.json").exists()
    return is_workspace and any(is_results(one, skill) for one in folder.glob("*-*/"))


class TooLarge(InputError):
    """A folder holds more than a trial may be given."""


@dataclass
class _Limit:
    folder: Path
    entries: int = 0
    size: int = 0

    def count(self, size: int, depth: int = 0) -> None:
        self.entries += 1
        self.size += size
        if self.entries > MAX_FILES or self.size > MAX_TOTAL_BYTES or depth > MAX_DEPTH:
            limit = f"{MAX_FILES:,} files, {MAX_TOTAL_BYTES // 10**6} MB or {MAX_DEPTH} levels"
            raise TooLarge(f"{self.folder} holds over {limit}. Move what is not needed.")


def files_under(folder: Path, skip: Collection[str] = (), limited: bool = True) -> Iterator[Path]:
    """Every file, without following links to folders. `skip` has folders' names, and paths."""
    limit = _Limit(folder)
    for parent, folders, names in os.walk(folder):
        kept = (n for n in folders if n not in skip and os.path.join(parent, n) not in skip)
        folders[:] = sorted(kept)
        for file in (Path(parent, name) for name in sorted(names)):
            if str(file) not in skip and file.is_file():
                if limited:
                    limit.count(file.stat().st_size)
                yield file


def named_files(folder: Path, skip: Collection[str] = (), limited: bool = True) -> dict[str, Path]:
    """A folder's files by their path within it, leaving out links that lead outside."""
    top = folder.resolve()
    return {
        file.relative_to(folder).as_posix(): file
        for file in files_under(folder, skip, limited)
        if file.resolve().is_relative_to(top)
    }


def file_digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def folder_digest(folder: Path) -> str:
    files = files_under(folder)
    return digest([(file.relative_to(folder).as_posix(), file_digest(file)) for file in files])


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
    """List a case's inputs by their place in a trial. Folders lose secret and ignored files."""
    found: dict[str, Path] = {}
    for name in case.files:
        if not (source := input_path(name, roots_of(case, roots))):
            continue
        place = Path(*(part for part in Path(name).parts if part != ".."))
        for inside, file in _input_files(source, included).items():
            found[(place / inside).as_posix()] = file
    return {name: file for name, file in found.items() if file.resolve() not in withheld}


def _input_files(source: Path, included: Collection[Path] = ()) -> dict[str, Path]:
    return _kept_and_ignored(source, [".git"], included)[0] if source.is_dir() else {"": source}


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
        found |= {file for file in _input_files(source).values() if not may_hold_secrets(file)}
    return found


def ignored_inputs(suite: Suite, roots: list[Path]) -> list[str]:
    """What git ignores in folders of inputs and beside scripts, by its path from the first root."""
    folders = {source for source in _input_sources(suite, roots) if source.is_dir()}
    found = set()
    for folder in folders.union(_script_folders(suite, roots).values()):
        files, ignored = _kept_and_ignored(folder, _not_beside(suite, roots), suite.included)
        for name in worth_naming(ignored, files):
            if folder / name not in suite.private:
                place = system.path_from(roots[0].resolve(), folder)
                found.add(f"{place}/{name}".removeprefix("./"))
    return sorted(found)


def script_checks(suite: Suite, cases: Iterable[Case]) -> list[Assertion]:
    checks = [*suite.rubric.quality_checks, *suite.rubric.compliance_checks]
    checks += [check for case in cases for check in case.assertions]
    return [check for check in checks if check.type in COMMANDS]


def _script_folders(suite: Suite, roots: list[Path]) -> dict[str, Path]:
    """The suite's folder and that of each script, at the places where a command looks for them."""
    if not (checks := script_checks(suite, suite.cases)):
        return {}
    folders = {"evals": home} if (home := input_path("evals", roots[:1])) else {}
    for name in {name for check in checks for name in check.scripts}:
        if (script := input_path(name, roots)) and ".." not in Path(name).parts:
            folders[str(Path(name).parent)] = script.parent
    return folders


def _not_beside(suite: Suite, roots: list[Path]) -> set[str]:
    return BUILT | set(map(str, repo_places(suite, roots)))


def beside_scripts(suite: Suite, roots: list[Path]) -> dict[str, Path]:
    """The files that script checks can read: those of the suite's and the scripts' folders."""
    return {
        Path(place, name).as_posix(): file
        for place, folder in sorted(_script_folders(suite, roots).items())
        for name, file in _kept_and_ignored(folder, _not_beside(suite, roots), suite.included)[
            0
        ].items()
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
        names.append(system.path_from(skill.folder, place))
    return sorted(set(names))


def input_path(name: str, roots: list[Path]) -> Path | None:
    """Where a case's input file is. It must lie within the roots: a suite is untrusted."""
    if Path(name).anchor or "\0" in name:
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
