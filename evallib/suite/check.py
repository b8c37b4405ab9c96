"""Faults of a suite that show without a model, and what `evallib check` says of a path."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.suite.behaviour import Behaviour, read_behaviour
from evallib.suite.cases import Case
from evallib.suite.contents import ignored_by_git
from evallib.suite.documents import Document, Problem, error, load, warning
from evallib.suite.find import behaviour_documents, read_suite
from evallib.suite.inputs import (
    input_path,
    input_roots,
    leave_out_ignored,
    paths_from_skill,
    roots_of,
)
from evallib.suite.kinds import kind_of, read_both
from evallib.suite.leakage import lint_leakage
from evallib.suite.lint_skill import effort, lint_skill
from evallib.suite.other_tools import Imported, read_case_folders, reader_of, suites_among
from evallib.suite.places import Survey, files_in
from evallib.suite.queries import Query
from evallib.suite.rubric import read_rubric
from evallib.suite.skill import Skill, read_skill, skill_file
from evallib.suite.text import clip, fold, near_duplicates, terms, word_count
from evallib.suite.whole import PLACEHOLDER, Suite

TryCases = Callable[[Suite, list[Path]], Iterable[Problem]]  # with the roots of their inputs
COUNTS = ("positive", "negative", "borderline", "cases", "assertions", "checks", "anti_checks")
SHOWN = 10  # problems of one rule; the rest are counted
VAGUE = re.compile(
    r"\b(?:is|are|looks?|seems?|be)\s+(?:very\s+)?(?:good|great|nice|correct|helpful|useful|fine"
    r"|appropriate|reasonable|high[- ]quality|well[- "
    r"]written|professional)\W*$|works (?:well|properly)"
    "|(?:很好|不[错錯]|良好|合理|正[确確]|有用|[质質]量[高好])\\W*$",
    re.IGNORECASE,
)


def lint(
    skill: Skill, suite: Suite, sides: Mapping[str, str] | None = None, include: Sequence[str] = ()
) -> list[Problem]:
    return lint_skill(skill) + _lint_suite(skill, suite, sides, include)


def _lint_suite(
    skill: Skill, suite: Suite, sides: Mapping[str, str] | None, include: Sequence[str]
) -> list[Problem]:
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    queries = [query.model_copy(update={"skill": None}) for query in suite.queries]
    cases = _lint_cases([case for case in suite.cases if not case.held_out], roots)
    unseen = _lint_cases([case for case in suite.cases if case.held_out], roots)
    cases += [problem for problem in unseen if problem.severity == "error"]
    cases += _leaks(skill, suite) + capped(_left_out(skill, suite, include))
    return suite.problems + _lint_queries(queries, skill, sides) + cases


def _left_out(skill: Skill, suite: Suite, include: Sequence[str]) -> list[Problem]:
    problems = leave_out_ignored(suite, skill, include).problems + ignored_by_git(suite.ignored)
    for name in include:
        if not (skill.folder / name).exists():
            message = f"--include {name}: {skill.name} has no such file or folder. Check the path."
            problems.append(warning("left-out", message))
    return problems


def _leaks(skill: Skill, suite: Suite) -> list[Problem]:
    said = {f"Case {case.id}": case.prompt for case in suite.cases if not case.held_out}
    for behaviour in suite.behaviours:
        if not behaviour.held_out:
            turns = [text for _, text in behaviour.turns]
            said[f"Case {behaviour.name}"] = "\n".join([behaviour.scenario, *turns])
    return capped(lint_leakage(skill, said))


def capped(problems: Iterable[Problem]) -> list[Problem]:
    by_rule = defaultdict(list)
    for problem in problems:
        by_rule[problem.rule].append(problem)
    kept = []
    for found in by_rule.values():
        kept += found[:SHOWN]
        if rest := found[SHOWN:]:
            kept.append(rest[0].model_copy(update={"message": f"And {len(rest):,} more of these."}))
    return kept


def _lint_queries(
    queries: Sequence[Query], skill: Skill | None, sides: Mapping[str, str] | None = None
) -> list[Problem]:
    def problems() -> Iterator[Problem]:
        by_skill = defaultdict(list)
        for query in queries:
            by_skill[query.skill].append(query)
        for own in by_skill.values():
            yield from _repeats(own, sides or {})
        if skill:
            yield from _giveaways(queries, skill)

    return capped(problems())


def _repeats(queries: Sequence[Query], sides: Mapping[str, str]) -> Iterator[Problem]:
    first: dict[str, Query] = {}
    for query in queries:
        earlier = first.setdefault(fold(query.text), query)
        if earlier.expect != query.expect:
            message = f"{clip(query.text)!r} is labelled both {earlier.expect} and {query.expect}."
            yield error("conflicting-labels", f"{message} Keep one.")
        elif earlier is not query:
            yield warning("duplicate", f"{clip(query.text)!r} is listed twice. It counts once.")
    placed = [query for query in first.values() if sides.get(query.key, query.split)]
    for pair_at in near_duplicates([query.text for query in placed]):
        one, other = (placed[at] for at in pair_at)
        here, there = (sides.get(query.key, query.split) for query in (one, other))
        if here != there:
            pair = f"{clip(one.text, 50)!r} ({here}) and {clip(other.text, 50)!r} ({there})"
            yield warning("near-duplicate", f"{pair} are nearly the same. Reword or remove one.")


def _giveaways(queries: Sequence[Query], skill: Skill) -> Iterator[Problem]:
    """Positives that any description would pass."""
    described = terms(skill.description).keys()
    forms = [
        re.escape(name)
        if "-" in name
        else rf"(?:(?<!\S)[/$]{re.escape(name)}|{re.escape(name)} skill)"
        for name in map(fold, skill.aliases)
    ]
    named = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(forms)})(?![a-z0-9])")
    for query in (query for query in queries if query.expect == "trigger"):
        words = terms(query.text).keys()
        if named.search(fold(query.text)):
            yield warning(
                "names-skill", f"{clip(query.text)!r} names the skill. Ask for the result."
            )
        elif len(words) >= 5 and len(words & described) >= 0.9 * len(words):
            message = f"{clip(query.text)!r} only echoes the description."
            yield warning("echoes-description", f"{message} Use a user's own words.")


def _lint_cases(cases: Sequence[Case], roots: list[Path]) -> list[Problem]:
    return capped(problem for case in cases for problem in _case_problems(case, roots))


def _case_problems(case: Case, roots: list[Path]) -> Iterator[Problem]:
    where = f"Case {case.id}:"
    prompt = fold(case.prompt)
    for name in case.files:
        if not input_path(name, roots_of(case, roots)):
            cure = (
                "Give a relative path from the skill's folder or the evals file's, and within them."
            )
            yield error("missing-input", f"{where} the input file {name} was not found. {cure}")
    if word_count(case.expected_output) >= 4 and fold(case.expected_output) in prompt:
        yield warning("leaked-answer", f"{where} the prompt holds the expected output. Remove it.")
    for assertion in case.assertions:
        text = assertion.text
        longest = max(assertion.values, key=word_count, default="")
        if assertion.type == "judge" and VAGUE.search(text) and word_count(text) <= 8:
            message = f"{where} {clip(text)!r} is a matter of taste."
            yield warning("vague-assertion", f"{message} Name what can be seen in the output.")
        elif assertion.type == "contains" and word_count(longest) >= 10:
            message = f"{where} {clip(longest, 50)!r} must appear word for word."
            yield warning("brittle-assertion", f"{message} Check a key term, or use a sentence.")
        sought = longest if assertion.type == "contains" else text
        fewest_words = 3 if sought == longest else 6
        if word_count(sought) >= fewest_words and fold(sought) in prompt:
            message = f"{where} the prompt holds {clip(sought, 50)!r}, which is checked for."
            yield warning("leaked-answer", f"{message} An agent could pass by copying it.")


def check(
    path: Path,
    try_cases: TryCases | None = None,
    survey: Survey | None = None,
    tags: Sequence[str] = (),
    include: Sequence[str] = (),
) -> dict[str, Any]:
    """One entry of the command's output. A skill's folder is checked with its suite."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    entry: dict[str, Any] = {
        "path": str(path.absolute()),
        "kind": None,
        "name": None,
        "description": None,
        "counts": dict.fromkeys(COUNTS, 0),
        "problems": [],
    }
    try:
        if skill_file(path):
            suite = _check_skill(path, entry, survey, tags, include)
        elif path.is_dir():
            suite = _check_case_folders(path, entry)
        else:
            suite = _check_file(load(path.absolute()), entry)
        if try_cases and suite.cases:
            skill = read_skill(path) if skill_file(path) else _owner(path)
            roots = input_roots(suite.sources.get("evals", path), skill)
            entry["problems"] += capped(try_cases(suite, roots))
    except InputError as fault:
        entry["problems"].append(error("unreadable", str(fault)))
    return entry | {"problems": [problem.model_dump() for problem in entry["problems"]]}


def _count(entry: dict[str, Any], queries: Sequence[Query], cases: Sequence[Case]) -> None:
    labels = Counter(query.expect for query in queries)
    entry["counts"] |= {
        "positive": labels["trigger"],
        "negative": labels["skip"],
        "borderline": labels["borderline"],
        "cases": len(cases),
        "assertions": sum(
            one.text not in case.unread_checks for case in cases for one in case.assertions
        ),
    }
    if len(skills := {query.skill for query in queries} - {None}) > 1:
        entry["counts"]["skills"] = len(skills)


def _count_checks(entry: dict[str, Any], behaviours: Sequence[Behaviour]) -> None:
    kinds = Counter(check.anti for one in behaviours for check in one.checks)
    entry["counts"] |= {"checks": kinds[False], "anti_checks": kinds[True]}


def _check_skill(
    path: Path,
    entry: dict[str, Any],
    survey: Survey | None,
    tags: Sequence[str],
    include: Sequence[str],
) -> Suite:
    skill = read_skill(path)
    entry |= {"kind": "skill", "name": skill.stated_name, "description": skill.description or None}
    entry |= {"problems": lint_skill(skill), "advice": effort(skill)}
    suite = read_suite(skill, survey=survey) if path.is_dir() else Suite()
    suite.keep_tagged(tags)
    entry["files"] = [str(file.absolute()) for file in dict.fromkeys(suite.sources.values())]
    if path.is_dir():
        _count(entry, suite.queries, suite.cases)
        _count_checks(entry, suite.behaviours)
        entry["problems"] += _lint_suite(skill, suite, None, paths_from_skill(include, skill))
        if not suite.sources:
            entry["advice"] += " It has no suite yet: use `evallib init`."
    return suite


def _owner(path: Path) -> Skill | None:
    """The skill that a file lies in."""
    folder = next((parent for parent in path.absolute().parents[:3] if skill_file(parent)), None)
    try:
        return read_skill(folder) if folder else None
    except InputError:
        return None


def _check_case_folders(path: Path, entry: dict[str, Any]) -> Suite:
    if documents := behaviour_documents(path, strict=False):
        behaviours = [read_behaviour(document, _owner(path)) for document in documents]
        entry["kind"] = "behaviour"
        entry["problems"] = [problem for document in documents for problem in document.problems]
        _count_checks(entry, behaviours)
        return Suite()
    skill = _owner(path)
    imported = read_case_folders(path, skill.aliases if skill else set())
    if imported.source:
        imported.problems += _lint_queries(imported.queries, skill)
        return _check_imported(imported, path, entry)
    home = path.absolute()
    if found := suites_among(list(files_in(home)), home):
        return _check_imported(found[0].for_skill(None), home, entry)
    raise InputError(f"{path} holds no skill and no suite. Name a folder that has one, or a file.")


def _check_imported(found: Imported, home: Path, entry: dict[str, Any]) -> Suite:
    lints = _lint_cases(found.cases, input_roots(found.source or home, _owner(home)))
    entry |= {"kind": "evals" if found.cases else "triggers", "problems": found.problems + lints}
    _count(entry, found.queries, found.cases)
    return Suite(cases=found.cases)


def _check_file(document: Document, entry: dict[str, Any]) -> Suite:
    if reader := reader_of(document):
        return _check_imported(reader.read_file(document, None), document.path.parent, entry)
    kind = kind_of(document)
    skill = _owner(document.path)
    problems = []
    top = document.data if isinstance(document.data, dict) else {}
    queries, cases = read_both(document, kind) if kind in ("triggers", "evals") else ([], [])
    if kind == "rubric":
        rubric = read_rubric(document)
        queries = rubric.queries
        entry["counts"]["checks"] = len(rubric.compliance_checks + rubric.quality_checks)
    elif kind == "behaviour":
        behaviour = read_behaviour(document, skill)
        _count_checks(entry, [behaviour])
        if skill:
            problems += _leaks(skill, Suite(behaviours=[behaviour]))
        entry["description"] = top.get("description")
    elif not queries and not cases:
        problems.append(
            error("empty", f"{document.path.name} holds no queries or cases. Add some.")
        )
    texts = [query.text for query in queries] + [case.prompt for case in cases]
    if any(PLACEHOLDER in text for text in texts):
        problems.append(warning("placeholder", f"Fill in the rows marked {PLACEHOLDER}."))
    problems += _lint_queries(queries, skill) + _lint_cases(
        cases, input_roots(document.path, skill)
    )
    name = document.names.text(top, "skill") or document.names.text(top, "name")
    entry |= {"kind": kind, "name": name, "problems": document.problems + problems}
    _count(entry, queries, cases)
    return Suite(cases=cases)
