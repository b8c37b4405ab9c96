"""Tells which skills a change since a git revision could bear on, erring towards too many."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evallib.errors import InputError
from evallib.suite import git, listing
from evallib.suite.dependencies import MAX_SCANNED
from evallib.suite.find import LEVELS_UP, SHARED_HOMES, SearchCache, places_for, read_suite
from evallib.suite.mentions import OUTWARD_PATH, Mentions
from evallib.suite.plugin import plugin_of
from evallib.suite.repos import repo_places
from evallib.suite.skill import Skill, parse_skill, skill_file
from evallib.suite.suite import Suite
from evallib.suite.trial_files import (
    BUILT,
    SUITE_FOLDER,
    contents,
    input_roots,
    is_results,
    roots_of,
    script_checks,
)
from evallib.suite.unit import read_unit
from evallib.suite.world.gather import sources_of

MAX_LINKS = 40


@dataclass
class WatchedPaths:
    """The files and folders that a skill's results rest on. They need not exist any more."""

    own: set[Path] = field(default_factory=set)
    shared: set[Path] = field(default_factory=set)  # changes here count unless another skill's
    world: set[Path] = field(default_factory=set)  # here any change counts but a suite's
    text: str = ""  # the skill's own, which may name a skill that has been deleted
    names: set[str] = field(default_factory=set)  # names that a deleted suite may have had
    is_known: bool = True


def affected(
    skills: Sequence[Path],
    changed: Collection[Path],
    top: Path,
    cache: SearchCache,
    rivals: Path | None = None,
) -> list[Path]:
    """The skills that depend on the `changed` files, which may have been deleted."""
    by_skill = {skill: _watched_paths(skill, top, cache, rivals) for skill in skills}
    owned = {path for watched in by_skill.values() for path in watched.own}
    touched = _with_folders(changed)
    apart = {one for one in touched if top in one.parents and _stands_apart(one)}
    loose = _with_folders(
        file for file in changed if not (_is_in(file, owned) or _is_in(file, apart))
    )
    loose_names = {_named_for(path) for path in loose if top in path.parents}

    staged = _with_folders(file for file in changed if not _is_in_a_suite(file, top))
    gone = [one.parent for one in changed if one.name == "SKILL.md" and not one.exists()]

    def has_other_world(watched: WatchedPaths) -> bool:
        is_named = any(Mentions(watched.text).has_word(one.name) for one in gone)
        return bool(watched.world & staged) or is_named

    def is_affected(watched: WatchedPaths) -> bool:
        has_own_change = any(one in touched or _is_in(one, changed) for one in watched.own)
        has_shared_change = bool(watched.shared & loose or watched.names & loose_names)
        return not watched.is_known or has_own_change or has_shared_change

    return [one for one, paths in by_skill.items() if is_affected(paths) or has_other_world(paths)]


def has_other_rivals(
    folder: Path, earlier: Mapping[Path, Skill | None], rivals: Path | None, cache: SearchCache
) -> bool:
    """Whether a skill's rivals have other descriptions now than among the `earlier` skills."""
    if not earlier:
        return False
    skill = read_unit(folder)
    now = listing.skills_in(rivals) if rivals else listing.siblings(skill)
    present = {one.folder.resolve(): one for one in now}
    home = (rivals or skill.folder.parent).resolve()
    beside = [one for one in earlier if home in (one.parents if rivals else [one.parent])]
    then = [earlier.get(place, present.get(place)) for place in {*present, *beside}]

    def listed(others: Iterable[Skill | None]) -> dict[str, str]:
        chosen = listing.eligible(sorted(filter(None, others), key=lambda one: one.name), [skill])
        if not rivals:
            chosen = listing.nearest(skill, chosen, listing.LARGE_BUDGET)
        return {one.name: listing.ListingEntry.of(one).text for one in chosen}

    return listed(then) != listed(now) and bool(read_suite(skill, cache=cache).queries)


def _with_folders(files: Iterable[Path]) -> set[Path]:
    return {path for file in files for path in (file, *file.parents)}


def _is_in(path: Path, places: Collection[Path]) -> bool:
    return any(one in places for one in (path, *path.parents))


def _is_in_a_suite(file: Path, top: Path) -> bool:
    return any(map(SUITE_FOLDER.fullmatch, file.relative_to(top).parts[:-1]))


def _stands_apart(folder: Path) -> bool:
    """Whether a folder is another skill, or the results of a run."""
    if not folder.is_dir():
        return False
    return (
        bool(skill_file(folder)) or is_results(folder, "") or any(folder.glob("*/workspace.json"))
    )


def _named_for(path: Path) -> str:
    return re.sub(r"-(evals|workspace)$", "", path.name.partition(".")[0])


def _watched_paths(
    folder: Path, top: Path, cache: SearchCache, rivals: Path | None
) -> WatchedPaths:
    real = folder.resolve()
    watched = WatchedPaths(set(_by_links(folder.absolute())), is_known=real.is_relative_to(top))
    above = [one for one in real.parents if one.is_relative_to(top)]
    plugin = next((one for one in above if (one / ".claude-plugin").is_dir()), None)
    watched.shared |= {one / home for one in above[:LEVELS_UP] for home in SHARED_HOMES}
    try:
        skill = read_unit(folder)
        if plugin and (real.is_relative_to(plugin / "skills") or plugin_of(real)):
            watched.shared.add(plugin)  # a plugin's examples, say, are no part of it
        watched.own |= {one.resolve() for one, is_shared in places_for(skill) if not is_shared}
        suite = read_suite(skill, cache=cache)
        paths = [*_of_suite(suite, skill), *_mentioned(skill, plugin)]
        around = sources_of(skill)
        if rivals and suite.cases:  # a query sees only their descriptions
            around.update(listing.skill_folders(rivals))
    except InputError:  # the run will say what is wrong with it
        watched.is_known = False
        return watched
    watched.names, watched.text = skill.aliases, skill.body
    watched.world = {one.resolve() for one in around} - {real}
    watched.own |= {one for path in paths for one in _by_links(path)}
    watched.own |= {one for place in list(watched.own) for one in _behind_links(place, top)}
    watched.shared |= {file.resolve().parent for file in suite.files}
    return watched


def _of_suite(suite: Suite, skill: Skill) -> Iterator[Path]:
    """The suite's files, and every place in which a file that it names is looked for."""
    yield from suite.files
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    for case in suite.cases:
        yield from (root / name for root in roots_of(case, roots) for name in case.files)
    yield from repo_places(suite, roots)
    for check in script_checks(suite, suite.cases):
        yield from (root / name for root in roots for name in check.scripts)
    documents = {name for case in suite.behaviours for name in case.documents} - {"SKILL.md"}
    yield from (root / name for root in skill.folder.parents[:LEVELS_UP] for name in documents)


def _mentioned(skill: Skill, plugin: Path | None) -> Iterator[Path]:
    """The paths outside its folder that the skill's text points to."""
    for name, file in contents(skill.folder).files.items():
        with file.open(encoding="utf-8", errors="replace") as text:
            mentions = set(OUTWARD_PATH.findall(text.read(MAX_SCANNED)))
        for start, path in mentions:
            if start.startswith(".."):
                yield skill.folder / start / path
                yield (skill.folder / name).parent / start / path
            elif plugin:
                yield plugin / path


def _by_links(path: Path) -> Iterator[Path]:
    """Each link on the way to a path, and where the way ends."""
    if "\0" in str(path):
        return
    place, parts, links = Path(), list(path.parts), 0
    while parts and links < MAX_LINKS:
        place = Path(os.path.normpath(place / parts.pop(0)))
        if os.path.islink(place):
            yield place
            place, parts, links = place.parent, [*place.readlink().parts, *parts], links + 1
    yield place


def _behind_links(folder: Path, top: Path) -> set[Path]:
    """Where the links in a folder lead, and the links there, within the repository."""
    found, todo = set[Path](), [folder]
    while todo:
        if not (place := todo.pop()).is_relative_to(top):
            continue
        for parent, folders, files in os.walk(place):
            folders[:] = [name for name in folders if name not in BUILT]
            for link in filter(os.path.islink, (Path(parent, one) for one in (*folders, *files))):
                new = set(_by_links(link)) - found
                todo += new
                found |= new
    return found


def _git(folder: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        raise InputError("--since needs git. Install it, or leave the flag out.")
    if (done := git.run(folder, *arguments)).returncode:
        said = done.stderr.decode(errors="replace").strip()[:200]
        cure = "Give a commit or branch that this clone has. In CI, fetch the whole history."
        raise InputError(f"--since: git says “{said}”. {cure}")
    return os.fsdecode(done.stdout)


def changed_since(revision: str, skills: Sequence[Path], rivals: Path | None = None) -> list[Path]:
    """The skills that a change on this branch, committed or not, could bear on."""
    if not skills:
        return []
    top = Path(_git(skills[0], "rev-parse", "--show-toplevel").strip()).resolve()
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    with suppress(InputError):  # a shallow clone may not reach back to where the branches part
        commit = _git(top, "merge-base", commit.strip(), "HEAD")
    names = _git(top, "diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", commit.strip())
    names += _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    cache = SearchCache()
    changed = {top / name for name in names.split("\0") if name}
    found = affected(skills, changed, top, cache, rivals)
    earlier = _as_they_were(commit.strip(), top, changed)
    return [one for one in skills if one in found or has_other_rivals(one, earlier, rivals, cache)]


def _as_they_were(commit: str, top: Path, changed: Iterable[Path]) -> dict[Path, Skill | None]:
    """The earlier versions of the skills whose listing changed, by folder. A new one has None."""
    files = [file for file in changed if file.name.lower() == "skill.md"]
    names = {file.relative_to(top).as_posix(): file for file in files}
    then = {names[name].parent: data for name, data in git.files_at(commit, top, names).items()}
    now = {file.parent: file.read_bytes() for file in files if file.is_file()}
    earlier = {}
    for folder in {*then, *now}:
        old, new = _skill_in(folder, then.get(folder)), _skill_in(folder, now.get(folder))
        if not (old and new) or _as_listed(old) != _as_listed(new):
            earlier[folder] = old
    return earlier


def _as_listed(skill: Skill) -> tuple[listing.ListingEntry, bool]:
    return listing.ListingEntry.of(skill), skill.manual_only


def _skill_in(folder: Path, content: bytes | None) -> Skill | None:
    if content is None:
        return None
    return parse_skill(folder, content.decode("utf-8-sig", "replace").replace("\r\n", "\n"))
