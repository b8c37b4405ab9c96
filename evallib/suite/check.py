"""Builds what `evallib check` reports for one path: its kind, its counts and its problems."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.suite.behaviour import Behaviour, read_behaviour
from evallib.suite.cases import Case
from evallib.suite.find import SearchCache, behaviour_documents, files_in, read_suite
from evallib.suite.lint import (
    capped,
    effort,
    lint_cases,
    lint_leaks,
    lint_queries,
    lint_skill,
    lint_suite,
)
from evallib.suite.other_tools import Imported, read_case_folders, reader_of, suites_among
from evallib.suite.parsing import Document, Problem, error, load, warning
from evallib.suite.queries import Query
from evallib.suite.rubric import read_rubric
from evallib.suite.skill import Skill, read_skill, skill_file
from evallib.suite.suite import PLACEHOLDER, Suite, kind_of, read_both
from evallib.suite.trial_files import input_roots, paths_from_skill
from evallib.suite.unit import NOTHING_TO_TEST, WholePlugin, is_plugin, read_unit

TryCases = Callable[[Suite, list[Path]], Iterable[Problem]]  # given the folders of their inputs
Cover = Callable[[Skill, Suite, dict[str, Path]], dict[str, Any] | None]  # given the skill's files
Entry = dict[str, Any]  # one item of `check --json`, filled in as far as the reading gets
COUNTS = ("positive", "negative", "borderline", "cases", "assertions", "checks", "anti_checks")


def check(
    path: Path,
    try_cases: TryCases | None = None,
    cache: SearchCache | None = None,
    tags: Sequence[str] = (),
    include: Sequence[str] = (),
    *,
    as_plugin: bool = False,
    cover: Cover | None = None,
) -> Entry:
    """Check one path for `evallib check`. A skill's folder is checked with its suite."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    entry: Entry = {
        "path": str(path.absolute()),
        "kind": None,
        "name": None,
        "description": None,
        "counts": dict.fromkeys(COUNTS, 0),
        "problems": [],
    }
    try:
        skill = None
        if as_plugin or skill_file(path) or is_plugin(path):
            skill = read_unit(path, as_plugin=as_plugin)
            suite = _check_skill(skill, path, entry, cache, tags, include, cover)
        elif path.is_dir():
            suite = _check_case_folders(path, entry)
        else:
            suite = _check_file(load(path.absolute()), entry)
        if try_cases and (suite.cases or suite.rubric.repo):
            skill = skill or _enclosing_skill(path)
            roots = input_roots(suite.sources.get("evals", path), skill)
            entry["problems"] += capped(try_cases(suite, roots))
    except InputError as fault:
        entry["problems"].append(error("unreadable", str(fault)))
    return entry | {"problems": [problem.model_dump() for problem in entry["problems"]]}


def _count(entry: Entry, queries: Sequence[Query], cases: Sequence[Case]) -> None:
    labels = Counter(query.expect for query in queries)
    read = [one for case in cases for one in case.assertions if one.text not in case.unread_checks]
    entry["counts"] |= {
        "positive": labels["trigger"],
        "negative": labels["skip"],
        "borderline": labels["borderline"],
        "cases": len(cases),
        "assertions": len(read),
    }
    if len(skills := {query.skill for query in queries} - {None}) > 1:
        entry["counts"]["skills"] = len(skills)


def _count_checks(entry: Entry, behaviours: Sequence[Behaviour]) -> None:
    kinds = Counter(check.anti for one in behaviours for check in one.checks)
    entry["counts"] |= {"checks": kinds[False], "anti_checks": kinds[True]}


def _check_skill(
    skill: Skill,
    path: Path,
    entry: Entry,
    cache: SearchCache | None,
    tags: Sequence[str],
    include: Sequence[str],
    cover: Cover | None,
) -> Suite:
    entry |= {"kind": "skill", "name": skill.stated_name, "description": skill.description or None}
    entry |= {"problems": lint_skill(skill), "advice": effort(skill)}
    suite = read_suite(skill, cache=cache) if path.is_dir() else Suite()
    suite.keep_tagged(tags)
    entry["files"] = [str(file.absolute()) for file in dict.fromkeys(suite.sources.values())]
    if path.is_dir():
        _count(entry, suite.queries, suite.cases)
        _count_checks(entry, suite.behaviours)
        problems, files = lint_suite(skill, suite, None, paths_from_skill(include, skill))
        entry["problems"] += problems
        if cover:
            entry["coverage"] = cover(skill, suite, files)
        if not suite.sources:
            entry["advice"] += " It has no suite yet: use `evallib init`."
    if isinstance(skill, WholePlugin):
        cure = "Test it" if suite.sources else "Put a suite in its evals/ folder, and test it"
        advice = f"It has {skill.makeup}. {cure} with `evallib run --plugin`."
        entry |= {"kind": "plugin", "advice": advice if skill.makeup else f"It {NOTHING_TO_TEST}"}
    return suite


def _enclosing_skill(path: Path) -> Skill | None:
    """The skill that a file lies in."""
    folder = next((parent for parent in path.absolute().parents[:3] if skill_file(parent)), None)
    try:
        return read_skill(folder) if folder else None
    except InputError:
        return None


def _check_case_folders(path: Path, entry: Entry) -> Suite:
    skill = _enclosing_skill(path)
    if documents := behaviour_documents(path, strict=False):
        behaviours = [read_behaviour(document, skill) for document in documents]
        entry["kind"] = "behaviour"
        entry["problems"] = [problem for document in documents for problem in document.problems]
        _count_checks(entry, behaviours)
        return Suite()
    imported = read_case_folders(path, skill.aliases if skill else set())
    if imported.source:
        imported.problems += lint_queries(imported.queries, skill)
        return _check_imported(imported, path, entry)
    home = path.absolute()
    if found := suites_among(list(files_in(home)), home):
        return _check_imported(found[0].for_skill(None), home, entry)
    raise InputError(f"{path} holds no skill and no suite. Name a folder that has one, or a file.")


def _check_imported(found: Imported, home: Path, entry: Entry) -> Suite:
    lints = lint_cases(found.cases, input_roots(found.source or home, _enclosing_skill(home)))
    entry |= {"kind": "evals" if found.cases else "triggers", "problems": found.problems + lints}
    _count(entry, found.queries, found.cases)
    return Suite(cases=found.cases)


def _check_file(document: Document, entry: Entry) -> Suite:
    if reader := reader_of(document):
        return _check_imported(reader.read_file(document, None), document.path.parent, entry)
    kind = kind_of(document)
    skill = _enclosing_skill(document.path)
    problems = []
    top_fields = document.data if isinstance(document.data, dict) else {}
    queries, cases = read_both(document, kind) if kind in ("triggers", "evals") else ([], [])
    if kind == "rubric":
        rubric = read_rubric(document)
        queries = rubric.queries
        entry["counts"]["checks"] = len(rubric.compliance_checks + rubric.quality_checks)
    elif kind == "behaviour":
        behaviour = read_behaviour(document, skill)
        _count_checks(entry, [behaviour])
        if skill:
            problems += lint_leaks(skill, Suite(behaviours=[behaviour]))
        entry["description"] = top_fields.get("description")
    elif not queries and not cases:
        message = f"{document.path.name} holds no queries or cases. Add some."
        problems.append(error("empty", message))
    texts = [query.text for query in queries] + [case.prompt for case in cases]
    if any(PLACEHOLDER in text for text in texts):
        problems.append(warning("placeholder", f"Fill in the rows marked {PLACEHOLDER}."))
    problems += lint_queries(queries, skill) + lint_cases(cases, input_roots(document.path, skill))
    name = document.names.text(top_fields, "skill") or document.names.text(top_fields, "name")
    entry |= {"kind": kind, "name": name, "problems": document.problems + problems}
    _count(entry, queries, cases)
    return Suite(cases=cases)
