"""Looks for a skill's suite where authors keep one, and reads the nearest file of each kind.

A file that is found and left out is named in a warning.
"""

import difflib
import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from evallib.errors import InputError
from evallib.suite.behaviour import read_behaviour
from evallib.suite.cases import Case, read_cases, shared_by_cases
from evallib.suite.listing import skill_folders
from evallib.suite.other_tools import (
    FoundSuites,
    Imported,
    read_case_folders,
    reader_of,
    suites_among,
)
from evallib.suite.parsing import NAMES_FILE, SUFFIXES, Document, load, passed_over, warning
from evallib.suite.plugin import plugin_of
from evallib.suite.queries import Query, for_skill, read_queries
from evallib.suite.repos import adopt_clone, repo_places
from evallib.suite.rubric import read_rubric
from evallib.suite.skill import Skill, skill_file
from evallib.suite.suite import (
    ADDS_TO,
    PLACEHOLDER,
    MixedFile,
    Suite,
    SuitePart,
    kind_by_name,
    kind_of,
    queries_of,
    read_both,
)
from evallib.suite.text import clip, fold, plural
from evallib.suite.trial_files import input_path, input_roots, roots_of
from evallib.suite.unit import WholePlugin, read_unit

LEVELS_UP = 4
SHARED_HOMES = ("evals", "eval", "tests/evals", "test/evals")
DEEP_HOMES = ("evals", "eval", "tests", "test")
LOOSE_SUITES = ("promptfooconfig.yaml", "promptfooconfig.yml")
HOMES = (*SHARED_HOMES, "tests", "testing", "misc/evals")
STANDARD = {"triggers.json": "triggers", "evals.json": "evals", "eval-rubric.yaml": "rubric"}
FILE_NAME = re.compile(
    r"(.*[-_.])?(trigger(s|ing)?|evals?|queries|prompts|rubric|cases|routing)([-_.].*)?"
    r"|.*(触发|觸發|评测|評測).*",
    re.IGNORECASE,
)
NOT_A_SUITE = re.compile("schema|result|report|output|config|history|readme|log$|^eval$|metadata")
NOT_SEARCHED = re.compile(r"\..*|node_modules|__pycache__|fixtures?|files|results?|iteration-\d+")
BEHAVIOUR_KEY = re.compile(rb"(?mi)^(behaviou?r(al)?|anti)[-_ ]?checks\s*:")
MAX_FILES, MAX_DEPTH = 5_000, 6

Parts = Sequence[SuitePart]


class SearchCache:
    """Remembers what lies in the folders that skills share, so that a command reads each once."""

    def __init__(self) -> None:
        self.suites_in = functools.cache(_suites_in)
        self.skills_below = functools.cache(_skills_below)


def _suites_in(home: Path) -> tuple[list[FoundSuites], dict[str, list[Path]]]:
    """Find other tools' suites, and list the other files by the skills that they may be for."""
    files = [home] if home.is_file() else list(files_in(home))
    suites, by_name = suites_among(files, home), dict[str, list[Path]]()
    taken = {file for suite in suites for file in suite.files}
    for file in files:
        if file.suffix.lower() in SUFFIXES[:-1] and taken.isdisjoint([file, file.resolve()]):
            is_suite = file.stem == "eval" or _is_named_as_a_suite(file)
            folders = file.relative_to(home).parts[:-1] if is_suite else ()
            for name in (file.name.partition(".")[0], *folders):
                by_name.setdefault(name, []).append(file)
    return suites, by_name


def _skills_below(folder: Path) -> set[str]:
    return {one.name for one in skill_folders(folder)}


def files_in(folder: Path) -> Iterator[Path]:
    """The files at any depth that may be part of a suite, leaving out other skills and inputs."""
    count = 0
    for parent, folders, names in os.walk(folder):
        is_deep = len(Path(parent).relative_to(folder).parts) >= MAX_DEPTH
        is_a_skill = "SKILL.md" in names and Path(parent) != folder
        folders[:] = sorted(
            n for n in folders if not (is_deep or is_a_skill or NOT_SEARCHED.fullmatch(n))
        )
        if (count := count + len(names)) > MAX_FILES:
            return
        yield from (Path(parent, name) for name in sorted(names) if not is_a_skill)


def places_for(skill: Skill) -> Iterator[tuple[Path, bool]]:
    """The folders to look in, nearest first, and whether other skills share each."""
    if isinstance(skill, WholePlugin) and skill.plugin.suite_folder.is_dir():
        yield skill.plugin.suite_folder, False
    for home in (*HOMES, "."):
        if (skill.folder / home).is_dir():
            yield skill.folder / home, False
    for parent in islice(skill.folder.parents, LEVELS_UP):
        for name in sorted(skill.aliases):
            for folder in _folders_named_for(name, parent):
                yield folder, False
        if parent.name in skill.aliases:
            yield parent, False
        for home in SHARED_HOMES:
            if os.path.isdir(parent / home):
                yield parent / home, not _is_only_skill(skill, parent)
        if (parent / ".git").exists():
            return


def _folders_named_for(skill: str, parent: Path) -> Iterator[Path]:
    names = (*(f"{home}/{skill}" for home in HOMES), f"{skill}-workspace", f"{skill}-evals")
    for name in names:
        if os.path.isdir(own := parent / name):
            inner = (own, own / "evals", *sorted(own.glob("*workspace")))
            yield from (folder for folder in inner if folder.is_dir())


def _is_only_skill(skill: Skill, parent: Path) -> bool:
    """Whether a suite kept in `parent` can only be this skill's."""
    route = skill.folder.relative_to(parent).parts
    if len(route) > 1 and route[-2] != "skills":
        return False
    beside = chain(skill.folder.parent.glob("*/SKILL.md"), parent.glob("*/SKILL.md"))
    return not skill_file(parent) and all(file.parent == skill.folder for file in beside)


def _is_named_as_a_suite(file: Path) -> bool:
    return bool(FILE_NAME.fullmatch(file.stem)) and not NOT_A_SUITE.search(file.stem.lower())


def _suite_files_in(folder: Path, in_home: bool) -> list[Path]:
    files = [
        file
        for file in folder.iterdir()
        if file.suffix.lower() in SUFFIXES
        and file.name != NAMES_FILE
        and _is_named_as_a_suite(file)
        and not file.name.startswith((".", "~$"))
        and (in_home or file.suffix.lower() != ".md" or "trigger" in file.stem.lower())
    ]
    return sorted(files, key=_precedence)


def _precedence(file: Path) -> tuple[bool, bool, bool, int, Path]:
    """Sort filled files before scaffolds, evallib's names before others, and Markdown last."""
    return _is_scaffold(file), file.name not in STANDARD, file.suffix == ".md", len(file.name), file


def _is_scaffold(file: Path) -> bool:
    small = file.name in STANDARD and file.is_file() and file.stat().st_size < 1_000
    return small and PLACEHOLDER.encode() in file.read_bytes()


def _homes_of(skill: Skill) -> Iterator[Path]:
    """The folders of suites, and the suites that lie loose, in the skill and above it."""
    for parent in (skill.folder, *islice(skill.folder.parents, LEVELS_UP + 1)):
        yield from (parent / name for name in DEEP_HOMES if os.path.isdir(parent / name))
        yield from (parent / name for name in LOOSE_SUITES if os.path.isfile(parent / name))
        if (parent / ".git").exists():
            return


def _is_surely_a_suite(file: Path) -> bool:
    if file.suffix == ".md":
        return "trigger" in file.stem
    return bool(re.search("eval|trigger|test-prompts", f"{file.parent.name}/{file.name}"))


class NotForThisSkill(InputError):
    """A file that was named outright can be read, but holds nothing for the skill."""


def read_suite(
    skill: Skill,
    triggers: Path | None = None,
    evals: Path | None = None,
    rubric: Path | None = None,
    behaviour: Path | None = None,
    cache: SearchCache | None = None,
) -> Suite:
    """Read the named files and, for each kind not named, the nearest file of that kind."""
    suite, cache = Suite(), cache or SearchCache()
    named: dict[SuitePart, Path | None] = {"triggers": triggers, "evals": evals, "rubric": rubric}
    for kind, path in named.items():
        if path and path.is_dir():
            _take_imported(suite, read_case_folders(path, _tested(skill)), [kind])
            for suites in cache.suites_in(path)[0]:
                _take_imported(suite, suites.for_skill(skill.aliases), [kind])
        elif path and (reader := reader_of(document := load(path))):
            found = reader.read_file(document, skill.aliases)
            _take_imported(suite, found, [kind, "triggers"] if not triggers else [kind])
        elif path:
            _take(suite, skill, document, kind, shared=False)
        if path and kind not in suite.sources:
            cure = "Check the path and skill names."
            raise NotForThisSkill(f"{path} has no {kind} for {skill.name}. {cure}")
    if behaviour and not _take_behaviours(suite, skill, behaviour, strict=True):
        raise InputError(f"{behaviour} holds no behaviour cases. Give a folder of YAML files.")
    wanted = [kind for kind, path in named.items() if not path]
    places = dict(places_for(skill))
    for folder, shared in places.items():
        _search(suite, skill, folder, shared, wanted)
        for name in ("behaviour", "behavior", "."):
            if not shared and not suite.behaviours and (folder / name).is_dir():
                _take_behaviours(suite, skill, folder / name, strict=name != ".")
    for folder, shared in _homes_of_case_folders(skill, places).items():
        _take_imported(suite, read_case_folders(folder, _tested(skill), shared), wanted)
    _search_deep(suite, skill, cache, wanted)
    _warn_of_strays(suite, skill)
    _complete(suite)
    _note_repos(suite, skill)
    return suite


def suite_places(skill: Skill, cache: SearchCache) -> set[Path]:
    """The files and folders that hold a skill's suite, even if that cannot be read."""
    found = set()
    for folder, _ in places_for(skill):
        found.update(_suite_files_in(folder, in_home=folder.name.startswith("eval")))
        if not (folder.is_relative_to(skill.folder) or skill.folder.is_relative_to(folder)):
            found.add(folder)
    with suppress(InputError):
        suite = read_suite(skill, cache=cache)
        found |= suite.private | suite.parts
    return {one.resolve() for one in found}


def behaviour_documents(path: Path, *, strict: bool) -> list[Document]:
    """Load a folder's behaviour cases. With `strict`, every YAML file must be one."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [
        load(file)
        for file in files
        if (file == path or file.suffix.lower() in (".yaml", ".yml"))
        and file.name != NAMES_FILE
        and not file.name.startswith(".")
        and (strict or (file.is_file() and BEHAVIOUR_KEY.search(file.read_bytes())))
    ]


def _take_behaviours(suite: Suite, skill: Skill, path: Path, *, strict: bool) -> bool:
    for document in behaviour_documents(path, strict=strict):
        case = read_behaviour(document, skill)
        if any(case.folder == other.folder for other in suite.behaviours):
            raise document.refuse("name", "another case has this name. Give each its own.")
        suite.behaviours.append(case)
        suite.sources["behaviour"] = path
        suite.private.add(document.path)
        suite.problems += document.problems
    return bool(suite.behaviours)


def _search(suite: Suite, skill: Skill, folder: Path, shared: bool, wanted: Parts) -> None:
    """Look at the files that lie directly in one folder."""
    is_found = {"triggers", "evals"} <= suite.sources.keys() and not any(folder.glob("*rubric*"))
    if is_found and not folder.is_relative_to(skill.folder):
        return
    for file in _suite_files_in(folder, in_home=folder.name.startswith("eval")):
        suite.private.add(file)
        suite.private.update(folder.glob(f"{glob.escape(file.name)}*.bak"))  # left by the editors
        replaced = STANDARD.get(file.name)
        if replaced and replaced not in wanted:
            continue
        try:
            _take_if_first(suite, skill, file, wanted, shared)
        except InputError as fault:
            if shared:
                continue
            likely = kind_by_name(file)
            if _is_surely_a_suite(file) and likely in wanted and likely not in suite.sources:
                raise
            _warn_unread(suite, passed_over(file, fault))


def _tested(skill: Skill) -> set[str] | None:
    """The names of the skill that case folders are read for, or None for a whole plugin."""
    return None if isinstance(skill, WholePlugin) else skill.aliases


def _homes_of_case_folders(skill: Skill, places: dict[Path, bool]) -> dict[Path, bool]:
    """The folders that may hold a folder for each case, and whether other skills share each."""
    if isinstance(skill, WholePlugin):
        return {folder: False for folder in [skill.plugin.suite_folder] if folder.is_dir()}
    homes = {
        folder: shared
        for folder, shared in places.items()
        if folder.name == "evals" or (folder.parent.name == "evals" and folder.parent not in places)
    }
    if (plugin := plugin_of(skill.folder)) and plugin.suite_folder.is_dir():
        homes[plugin.suite_folder] = len(plugin.skill_folders) > 1
    return homes


def _search_deep(suite: Suite, skill: Skill, cache: SearchCache, wanted: Parts) -> None:
    """Look at any depth for other tools' suites, and for files named for the skill."""
    for home in _homes_of(skill):
        of_other_tools, by_name = cache.suites_in(home)
        for file in (file for name in sorted(skill.aliases) for file in by_name.get(name, ())):
            if file in suite.private:
                continue
            suite.private.add(file)
            try:
                _take_if_first(suite, skill, file, wanted, shared=False)
            except InputError as fault:
                _warn_unread(suite, passed_over(file, fault))
        for suites in of_other_tools:
            others = set() if home.parent == skill.folder else cache.skills_below(home.parent)
            if home.is_dir():  # a loose file may test anything, so it must name even an only skill
                others = others - {skill.name}
            _take_imported(suite, suites.for_skill(skill.aliases, others), wanted)


def _take_if_first(suite: Suite, skill: Skill, file: Path, wanted: Parts, shared: bool) -> None:
    """Take a file that was found, unless a nearer one of its kind has been taken."""
    if reader_of(document := load(file)) or (kind := kind_of(document)) not in wanted:
        return
    if kind not in suite.sources:
        _take(suite, skill, document, kind, shared)
    elif not shared or suite.sources[kind].parent == file.parent:
        _warn_of_second_file(suite, file, kind)


def _warn_of_second_file(suite: Suite, file: Path, kind: SuitePart) -> None:
    first = suite.sources[kind]
    names = [one.name for one in (file, first)]
    if file.name == first.name:
        names = [f"{one.parent.name}/{one.name}" for one in (file, first)]
    cure = f"Choose it with --{kind}."
    _warn_unread(suite, f"{names[0]} is not used, as {names[1]} comes first. {cure}")


def _warn_unread(suite: Suite, message: str) -> None:
    suite.problems.append(warning("unread", message))


def _warn_of_strays(suite: Suite, skill: Skill) -> None:
    """Name a file in evals/ that holds what the suite lacks, under a name that is not searched."""
    inputs = {Path(name).name for case in suite.cases for name in case.files}
    for file in islice(sorted(skill.folder.glob("evals/*.*")), 20):
        if file in suite.private or file.name in inputs or NOT_A_SUITE.search(file.stem.lower()):
            continue
        with suppress(InputError):
            kind = kind_of(document := load(file))
            read = {"triggers": read_queries, "evals": read_cases}.get(kind)
            if not (read and read(document)):
                continue
            if kind in suite.sources:
                _warn_of_second_file(suite, file, kind)
            else:
                cure = f"Name it {kind}{file.suffix}, or give --{kind}."
                _warn_unread(suite, f"{file.name} is not used. {cure}")


def _take_imported(suite: Suite, found: Imported, wanted: Parts) -> None:
    """Add another tool's queries, and its cases if the suite has none or asks for them."""
    suite.private |= found.files
    suite.problems += [one for one in found.problems if one not in suite.problems]
    if not (source := found.source):
        return
    suite.parts |= found.own_files
    if found.queries and "triggers" in wanted:
        known = {query.key for query in suite.queries}
        suite.queries += [query for query in found.queries if query.key not in known]
        suite.sources.setdefault("triggers", source)
    if source.resolve() == suite.adds_to:
        suite.adds_to, own = None, {case.folder: case for case in suite.cases}
        if clash := next((own[one.folder] for one in found.cases if one.folder in own), None):
            cause = f"{source.name} has a case with this id too. Give this one another."
            raise InputError(f"{suite.sources['evals']}, id {clash.id}: {cause}")
        suite.cases = [*found.cases, *suite.cases]
    elif found.cases and "evals" in wanted:
        if suite.sources.setdefault("evals", source) == source:
            suite.cases = suite.cases or found.cases
        else:
            _warn_of_second_file(suite, source, "evals")


def _take(suite: Suite, skill: Skill, document: Document, kind: SuitePart, shared: bool) -> None:
    """Use a file unless it is about other skills. One that several skills share must name ours."""
    top = document.data if isinstance(document.data, dict) else {}
    stated = document.names.text(top, "skill")
    inside = document.path.is_relative_to(skill.folder)
    if kind == "triggers":
        queries, cases = read_both(document, kind)
        owners = {query.skill for query in queries} - {None}
        if shared or len(owners) > 1:
            queries = for_skill(queries, skill.aliases)
            if not queries:
                return
        elif owners and not inside:
            queries = for_skill(queries, skill.aliases) or queries
        suite.queries = queries
        if cases and len(owners) < 2:
            suite.mixed.append(MixedFile(document.path, [], cases))
        elif cases:
            cause = "it covers several skills, so only its queries are used."
            document.warn("unread", "", f"{cause} Move them into each skill's evals.json.")
    elif shared and stated not in skill.aliases:
        return
    elif kind == "evals":
        queries, suite.cases = read_both(document, kind)
        suite.shared = shared_by_cases(document)
        suite.mixed.append(MixedFile(document.path, queries, []))
        if other := top.get(ADDS_TO):
            document.use(top, "", [ADDS_TO])
            suite.adds_to = (skill.folder / str(other).replace("\0", "")).resolve()
    else:
        suite.rubric = read_rubric(document)
    if stated and stated not in skill.aliases:
        document.warn("other-skill", "", f"it names the skill {stated!r}, not {skill.name!r}.")
    suite.sources[kind] = document.path
    suite.private.add(document.path)
    suite.problems += document.problems


def _complete(suite: Suite) -> None:
    """Join what stands in different files, and leave out what is still a placeholder."""
    if suite.adds_to:
        cause = f"{suite.adds_to.name}, where no other tool's suite was found"
        cure = "Give its path from the skill's folder."
        _warn_unread(suite, f"`{ADDS_TO}` in {suite.sources['evals'].name} names {cause}. {cure}")
    for mixed in suite.mixed:
        _take_the_rest(suite, *mixed)
    for case in suite.cases:
        case.conditions = case.conditions.over(suite.rubric.conditions)
    if "triggers" not in suite.sources:
        suite.queries = suite.queries or queries_of(suite.cases)
    stated = {query.key: query for query in suite.rubric.queries}
    for query in suite.queries:
        if stated and query.key in stated and stated[query.key].expect == query.expect:
            query.threshold = stated.pop(query.key).threshold or query.threshold
    suite.queries += stated.values()
    before = len(suite.queries) + len(suite.cases)
    suite.queries = [query for query in suite.queries if PLACEHOLDER not in query.text]
    suite.cases = [case for case in suite.cases if PLACEHOLDER not in case.prompt]
    if left_out := before - len(suite.queries) - len(suite.cases):
        message = f"Left out {plural(left_out, 'row')} still marked {PLACEHOLDER}. Fill them in."
        suite.problems.append(warning("placeholder", message))


def _note_repos(suite: Suite, skill: Skill) -> None:
    """Make a `repo` of each clone among the inputs, and keep repos out of the skill's files."""
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    for case in suite.cases:
        places = {name: input_path(name, roots_of(case, roots)) for name in case.files}
        inputs = {name: place for name, place in places.items() if place}
        found = adopt_clone(case, inputs, skill.folder)
        suite.problems += [one for one in found if one not in suite.problems]
    suite.private |= {
        one for one in repo_places(suite, roots) if skill.folder.resolve() in one.parents
    }


def _take_the_rest(suite: Suite, file: Path, queries: list[Query], cases: list[Case]) -> None:
    """Use the lesser part of a mixed file, unless another file gives that part."""
    if cases and suite.sources.setdefault("evals", file) == file:
        suite.cases = suite.cases or cases
    if "triggers" not in suite.sources:
        suite.queries = suite.queries or queries
    used = {fold(one.text) for one in suite.queries} | {fold(one.prompt) for one in suite.cases}
    lost = sum(fold(query.text) not in used for query in queries)
    lost += len(cases) if suite.sources.get("evals") != file else 0
    if lost:
        message = f"{plural(lost, 'row')} of {file.name} are not used, as another file comes first."
        _warn_unread(suite, f"{message} Move them into that one.")


def tags_in(
    skills: Iterable[Path], triggers: Path | None = None, evals: Path | None = None
) -> Iterator[str]:
    cache = SearchCache()
    for skill in skills:
        with suppress(InputError):  # the error is reported when that skill is run
            suite = read_suite(read_unit(skill), triggers, evals, cache=cache)
            yield from (tag for query in suite.queries for tag in query.tags)
            yield from (tag for case in suite.cases for tag in case.tags)


def require_tags(wanted: Sequence[str], tags: Iterable[str]) -> None:
    """Refuse a --tag that no row has, reading no more of `tags` than is needed."""
    unseen, known = {fold(tag): tag for tag in wanted}, set()
    for tag in tags if wanted else ():
        known.add(tag)
        unseen.pop(fold(tag), None)
        if not unseen:
            return
    for tag in unseen.values():
        cure = f"The tags are: {clip(', '.join(sorted(known)), 300) or 'none'}."
        if close := difflib.get_close_matches(tag, known, n=1):
            cure = f"Did you mean {close[0]}?"
        raise InputError(f"No query or case has the tag {tag}. {cure}")
