"""Finds a skill's suite under the names and in the places that authors use, and reads it."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from evallib.errors import InputError
from evallib.suite.behaviour import Behaviour, is_behaviour, read_behaviour
from evallib.suite.cases import Case, case_rows, has_labels, has_prompt, placed_cases, read_cases
from evallib.suite.documents import NAMES_FILE, SUFFIXES, Document, Problem, load, warning
from evallib.suite.listing import skill_folders
from evallib.suite.names import by_plain_name
from evallib.suite.plugin_cases import case_folders, read_plugin_cases
from evallib.suite.queries import Query, for_skill, read_queries
from evallib.suite.rows import has_checks
from evallib.suite.rubric import Rubric, is_rubric, read_rubric
from evallib.suite.skill import Skill, skill_file
from evallib.suite.text import digest, fold, plural
from evallib.suite.tools import placing

Kind = Literal["triggers", "evals", "rubric", "behaviour"]
PLACEHOLDER = "TODO(evallib)"
LEVELS_UP = 4
SHARED_HOMES = ("evals", "eval", "tests/evals", "test/evals")
DEEP_HOMES = ("evals", "eval", "tests", "test")
HOMES = (*SHARED_HOMES, "tests", "testing", "misc/evals")
STANDARD = {"triggers.json": "triggers", "evals.json": "evals", "eval-rubric.yaml": "rubric"}
FILE_NAME = re.compile(
    r"(.*[-_.])?(trigger(s|ing)?|evals?|queries|prompts|rubric|cases|routing)([-_.].*)?"
    r"|.*(触发|觸發|评测|評測).*",
    re.IGNORECASE,
)
BEHAVIOUR_KEY = re.compile(rb"(?mi)^(behaviou?r(al)?|anti)[-_ ]?checks\s*:")
NOT_A_SUITE = re.compile("schema|result|report|output|config|history|readme|log$|^eval$|metadata")


class NotForThisSkill(InputError):
    """A file that was named outright can be read, but holds nothing for the skill."""


class Mixed(NamedTuple):
    """What a file of cases holds of queries, or the reverse. A file of their own comes first."""

    file: Path
    queries: list[Query]
    cases: list[Case]


class Suite(BaseModel):
    """Everything that the author wrote to test one skill."""

    queries: list[Query] = []
    cases: list[Case] = []
    rubric: Rubric = Rubric()
    behaviours: list[Behaviour] = []
    rivals_queries: list[Query] = []  # their positives, as negatives: tuning must not steal them
    problems: list[Problem] = []
    sources: dict[str, Path] = Field(default={}, exclude=True)  # by kind
    private: set[Path] = Field(default=set(), exclude=True)  # files that hold answers
    beside: dict[str, Path] = Field(default={}, exclude=True)  # what script checks can read
    parts: set[Path] = Field(default=set(), exclude=True)  # the files of another tool's suite
    mixed: list[Mixed] = Field(default=[], exclude=True)

    @property
    def digest(self) -> str:
        others: Any = {
            "problems": True,
            "rivals_queries": True,
            "queries": {"__all__": {"tags"}},
            "cases": {"__all__": {"tags", "labelled_by"}},
            "behaviours": {"__all__": {"documents"}},
        }
        return digest(self.model_dump(mode="json", exclude=others, exclude_defaults=True))

    @property
    def files(self) -> set[Path]:
        """All that it was read from."""
        return {*self.sources.values(), *self.parts}

    def keep_tagged(self, tags: Sequence[str]) -> None:
        """With no tags, everything stays."""
        if tags:
            self.queries = [query for query in self.queries if has_any(query.tags, tags)]
            self.cases = [case for case in self.cases if has_any(case.tags, tags)]
            self.behaviours = []


def has_any(tags: Sequence[str], wanted: Sequence[str]) -> bool:
    return not set(map(fold, tags)).isdisjoint(map(fold, wanted))


@dataclass
class Survey:
    """What lies in the folders that skills share, so that a repository is read only once."""

    homes: dict[Path, tuple[list[placing.Foreign], dict[str, list[Path]]]] = field(
        default_factory=dict
    )
    names: dict[Path, set[str]] = field(default_factory=dict)

    def of(self, home: Path) -> tuple[list[placing.Foreign], dict[str, list[Path]]]:
        """Other tools' suites, and the other files by the names of skills that they may be for."""
        if home not in self.homes:
            files = list(placing.files_in(home))
            suites, by_name = placing.suites_among(files), dict[str, list[Path]]()
            taken = {file for suite in suites for file in suite.files}
            for file in files:
                if file.suffix.lower() in SUFFIXES[:-1] and taken.isdisjoint(
                    [file, file.resolve()]
                ):
                    is_suite = file.stem == "eval" or _is_named_as_a_suite(file)
                    folders = file.relative_to(home).parts[:-1] if is_suite else ()
                    for name in (file.name.partition(".")[0], *folders):
                        by_name.setdefault(name, []).append(file)
            self.homes[home] = suites, by_name
        return self.homes[home]

    def skills_below(self, folder: Path) -> set[str]:
        if folder not in self.names:
            self.names[folder] = {one.name for one in skill_folders(folder)}
        return self.names[folder]


def read_both(document: Document, kind: Kind) -> tuple[list[Query], list[Case]]:
    """A file of queries may hold cases too, and one of cases queries."""
    rows = [row for row, _ in case_rows(document)]
    if kind == "triggers":
        queries = read_queries(document)
        tasks = [row for row in rows if isinstance(row, dict) and has_checks(document, row)]
        if tasks or _has_list_of_cases(document):
            with _as_unread(document, "cases"):
                return queries, read_cases(document)
        return queries, []
    cases = read_cases(document)
    lists = by_plain_name(document.data).keys()
    if has_labels(document, rows) or any(map(document.names.list_label, lists)):
        with _as_unread(document, "queries"):
            return read_queries(document), cases
    return queries_of(cases), cases


@contextmanager
def _as_unread(document: Document, what: str) -> Iterator[None]:
    """A fault in what a file holds on the side does not cost its main part."""
    opened = {key: one._replace(used=set(one.used)) for key, one in document.opened.items()}
    try:
        yield
    except InputError as fault:
        document.opened = opened
        cause = str(fault).removeprefix(f"{document.path}, ")
        document.warn("unread", "", f"not all of its {what} could be read. At {cause}")


def _has_list_of_cases(document: Document) -> bool:
    """Whether `evals` stands beside a list of queries."""
    placed = placed_cases(document)
    is_apart = len(placed) < len(case_rows(document)) or any(
        map(document.names.list_label, by_plain_name(document.data))
    )
    return is_apart and all(address[:1] == ("evals",) for _, _, address in placed) and bool(placed)


def queries_of(cases: Sequence[Case]) -> list[Query]:
    return [
        Query(text=case.prompt, expect="trigger" if case.should_trigger else "skip", tags=case.tags)
        for case in cases
        if case.should_trigger is not None
    ]


def kind_of(document: Document) -> Kind:
    """What a file holds, by its content first and its name second."""
    names = document.names
    data = document.data
    stem = document.path.stem.lower()
    keys = by_plain_name(data).keys()
    if is_behaviour(data):
        return "behaviour"
    rows = [row for row, _ in case_rows(document) if isinstance(row, dict)]
    prompts = [row for row in rows if has_prompt(document, row)]
    if not prompts and (is_rubric(data) or "rubric" in stem):
        return "rubric"

    def says_label(row: dict[str, Any]) -> bool:
        values = names.values(row, "label") + names.values(row, "kind")
        return any(names.label(value) in ("trigger", "skip") for value in values)

    def says_task(row: dict[str, Any]) -> bool:
        answers = [
            key for key in names.keys(row, "expected_output") if not names.means(key, "label")
        ]
        checks = names.values(row, "assertions")
        if says_label(row) and not named_evals:
            return any(isinstance(check, list) for check in checks)
        return bool(checks or answers or names.keys(row, "files"))

    named_evals = stem == "evals" or "evals" in keys
    if re.search("trigger|触发|觸發", stem) or any(map(names.list_label, keys)):
        return "triggers"
    if any(map(says_task, prompts)) and "stimuli" not in keys:
        return "evals"
    labelled = any(
        says_label(row) or names.keys(row, "route") or getattr(row, "heading", None) for row in rows
    )
    return "evals" if named_evals and not labelled else "triggers"


def _places(skill: Skill) -> Iterator[tuple[Path, bool]]:
    """The folders to look in, nearest first, and whether other skills share each."""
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


def _files_in(folder: Path, in_home: bool) -> list[Path]:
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
    """Filled files come before scaffolds, our names before others, and Markdown last."""
    return _is_scaffold(file), file.name not in STANDARD, file.suffix == ".md", len(file.name), file


def _is_scaffold(file: Path) -> bool:
    small = file.name in STANDARD and file.is_file() and file.stat().st_size < 1_000
    return small and PLACEHOLDER.encode() in file.read_bytes()


def _warn_of_strays(suite: Suite, skill: Skill) -> None:
    """Name a file in evals/ that holds what the suite lacks, under a name that is not searched."""
    inputs = {Path(name).name for case in suite.cases for name in case.files}
    for file in islice(sorted(skill.folder.glob("evals/*.*")), 20):
        if file in suite.private or file.name in inputs or NOT_A_SUITE.search(file.stem.lower()):
            continue
        with suppress(InputError):
            kind = kind_of(document := load(file))
            read = {"triggers": read_queries, "evals": read_cases}.get(kind)
            if read and read(document):
                cure = f"Name it {kind}{file.suffix}, or give --{kind}."
                if kind in suite.sources:
                    cure = f"{suite.sources[kind].name} comes first. Choose it with --{kind}."
                message = f"{file.name} is not used. {cure}"
                suite.problems.append(warning("unread", message))


def read_suite(
    skill: Skill,
    triggers: Path | None = None,
    evals: Path | None = None,
    rubric: Path | None = None,
    behaviour: Path | None = None,
    survey: Survey | None = None,
) -> Suite:
    """The named files, and for each kind not named, the nearest file of that kind."""
    suite, survey = Suite(), survey or Survey()
    named: dict[Kind, Path | None] = {"triggers": triggers, "evals": evals, "rubric": rubric}
    for kind, path in named.items():
        if path and path.is_dir():
            _take_plugin_cases(suite, skill, path, [kind])
            _take_foreign(suite, placing.for_skill(survey.of(path)[0], path, skill.aliases), [kind])
        elif path and placing.format_of(document := load(path)):
            found = placing.for_skill([placing.read(document)], path.parent, skill.aliases)
            _take_foreign(suite, found, [kind, "triggers"] if not triggers else [kind])
        elif path:
            _take(suite, skill, document, kind, shared=False)
        if path and kind not in suite.sources:
            raise NotForThisSkill(
                f"{path} has no {kind} for {skill.name}. Check the path and skill names."
            )
    if behaviour and not _take_behaviours(suite, skill, behaviour, strict=True):
        raise InputError(f"{behaviour} holds no behaviour cases. Give a folder of YAML files.")
    wanted = [kind for kind, path in named.items() if not path]
    for folder, shared in dict(_places(skill)).items():
        _search(suite, skill, folder, shared, wanted)
        for name in ("behaviour", "behavior", "."):
            if not shared and not suite.behaviours and (folder / name).is_dir():
                _take_behaviours(suite, skill, folder / name, strict=name != ".")
    _search_deep(suite, skill, survey, wanted)
    _warn_of_strays(suite, skill)
    _complete(suite)
    return suite


def behaviour_documents(path: Path, *, strict: bool) -> list[Document]:
    """With `strict`, every YAML file must be a case. Otherwise those that look like one are."""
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


def _search(suite: Suite, skill: Skill, folder: Path, shared: bool, wanted: list[Kind]) -> None:
    own = folder.is_relative_to(skill.folder)
    if (
        not own
        and {"triggers", "evals"} <= suite.sources.keys()
        and not list(folder.glob("*rubric*"))
    ):
        return
    for file in _files_in(folder, in_home=folder.name.startswith("eval")):
        suite.private.add(file)
        suite.private.update(folder.glob(f"{glob.escape(file.name)}*.bak"))  # left by the editors
        replaced = STANDARD.get(file.name)
        if replaced and replaced not in wanted:
            continue
        try:
            if placing.format_of(document := load(file)):
                continue
            kind = kind_of(document)
            if kind in wanted and kind not in suite.sources:
                _take(suite, skill, document, kind, shared)
            elif kind in wanted and suite.sources[kind].parent == folder:
                message = f"{file.name} is not used, as {suite.sources[kind].name} comes first."
                suite.problems.append(warning("unread", f"{message} Choose it with --{kind}."))
        except InputError as fault:
            likely = _kind_by_name(file)
            if (
                not shared
                and _is_surely_a_suite(file)
                and likely in wanted
                and likely not in suite.sources
            ):
                raise
            if not shared:
                message = str(fault).replace(str(file), file.name)
                suite.problems.append(warning("unread", f"Passed over {message}"))
    if folder.name == "evals" or folder.parent.name == "evals":
        kinds = [kind for kind in wanted if kind != "evals" or not shared]
        _take_plugin_cases(suite, skill, folder, kinds)


def _homes(skill: Skill) -> Iterator[Path]:
    """The folders of suites, in the skill and above it."""
    for parent in (skill.folder, *islice(skill.folder.parents, LEVELS_UP + 1)):
        yield from (parent / name for name in DEEP_HOMES if os.path.isdir(parent / name))
        if (parent / ".git").exists():
            return


def _search_deep(suite: Suite, skill: Skill, survey: Survey, wanted: list[Kind]) -> None:
    """At any depth: other tools' suites, and a file or folder that is named for the skill."""
    for home in _homes(skill):
        suites, by_name = survey.of(home)
        for file in (file for name in sorted(skill.aliases) for file in by_name.get(name, ())):
            if file not in suite.private:
                _take_named(suite, skill, file, wanted)
        if suites:
            is_own = home.parent == skill.folder
            others = set() if is_own else survey.skills_below(home.parent) - {skill.name}
            _take_foreign(suite, placing.for_skill(suites, home, skill.aliases, others), wanted)


def _take_named(suite: Suite, skill: Skill, file: Path, wanted: list[Kind]) -> None:
    suite.private.add(file)
    try:
        kind = kind_of(document := load(file))
        if kind in wanted and kind not in suite.sources:
            _take(suite, skill, document, kind, shared=False)
        elif kind in wanted:
            message = f"{file.name} is not used, as {suite.sources[kind].name} comes first."
            suite.problems.append(warning("unread", f"{message} Choose it with --{kind}."))
    except InputError as fault:
        message = str(fault).replace(str(file), file.name)
        suite.problems.append(warning("unread", f"Passed over {message}"))


def _take_foreign(suite: Suite, found: placing.Found, wanted: list[Kind]) -> None:
    """Its queries join ours. Its cases are used where we have none."""
    suite.private |= found.files
    suite.problems += [one for one in found.problems if one not in suite.problems]
    if not (source := found.source):
        return
    suite.parts |= found.own_files
    if found.queries and "triggers" in wanted:
        known = {query.key for query in suite.queries}
        suite.queries += [query for query in found.queries if query.key not in known]
        suite.sources.setdefault("triggers", source)
    if found.cases and "evals" in wanted and suite.sources.setdefault("evals", source) == source:
        suite.cases = suite.cases or found.cases
    elif found.cases and "evals" in wanted:
        message = f"The cases of {source.name} are not used, as {suite.sources['evals'].name}"
        suite.problems.append(
            warning("unread", f"{message} comes first. Choose them with --evals.")
        )


def _kind_by_name(file: Path) -> Kind:
    if "rubric" in file.stem:
        return "rubric"
    return "triggers" if re.search("trigger|quer|prompt", file.stem) else "evals"


def _is_surely_a_suite(file: Path) -> bool:
    if file.suffix == ".md":
        return "trigger" in file.stem
    return bool(re.search("eval|trigger|test-prompts", f"{file.parent.name}/{file.name}"))


def _take(suite: Suite, skill: Skill, document: Document, kind: Kind, shared: bool) -> None:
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
            suite.mixed.append(Mixed(document.path, [], cases))
    elif shared and stated not in skill.aliases:
        return
    elif kind == "evals":
        queries, suite.cases = read_both(document, kind)
        suite.mixed.append(Mixed(document.path, queries, []))
    else:
        suite.rubric = read_rubric(document)
    if stated and stated not in skill.aliases:
        document.warn("other-skill", "", f"it names the skill {stated!r}, not {skill.name!r}.")
    suite.sources[kind] = document.path
    suite.private.add(document.path)
    suite.problems += document.problems


def _take_plugin_cases(suite: Suite, skill: Skill, folder: Path, wanted: list[Kind]) -> None:
    if not (folders := case_folders(folder)):
        return
    suite.private |= {file for one in folders for file in one.glob("graders/*")}
    suite.private |= {one / "case.yaml" for one in folders}
    queries, cases, problems = read_plugin_cases(folder, skill.aliases)
    suite.problems += problems
    if queries and "triggers" in wanted and suite.sources.setdefault("triggers", folder) == folder:
        suite.queries = queries
    if cases and "evals" in wanted and suite.sources.setdefault("evals", folder) == folder:
        suite.cases = cases
    if cases and "evals" in wanted and suite.sources["evals"] != folder:
        message = (
            f"The case folders in {folder.name} are not used, as {suite.sources['evals'].name}"
        )
        suite.problems.append(
            warning("unread", f"{message} comes first. Choose them with --evals.")
        )


def _complete(suite: Suite) -> None:
    """Join what stands in different files, and leave out what is still a placeholder."""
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


def _take_the_rest(suite: Suite, file: Path, queries: list[Query], cases: list[Case]) -> None:
    if cases and suite.sources.setdefault("evals", file) == file:
        suite.cases = suite.cases or cases
    if "triggers" not in suite.sources:
        suite.queries = suite.queries or queries
    used = {fold(one.text) for one in suite.queries} | {fold(one.prompt) for one in suite.cases}
    lost = sum(fold(query.text) not in used for query in queries)
    lost += len(cases) if suite.sources.get("evals") != file else 0
    if lost:
        message = f"{plural(lost, 'row')} of {file.name} are not used, as another file comes first."
        suite.problems.append(warning("unread", f"{message} Move them into that one."))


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
