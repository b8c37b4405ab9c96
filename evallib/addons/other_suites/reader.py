"""Finds the suites of other tools, and gives each skill its own tests as queries and cases."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from evallib import system
from evallib.addons.other_suites import promptfoo, skill_up, tessl, waza
from evallib.addons.other_suites.base import Format, SuiteFiles, ToolTest
from evallib.errors import InputError
from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case
from evallib.suite.other_tools import Imported, SkillNames
from evallib.suite.parsing import MAX_BYTES, Document, Problem, load, passed_over, warning
from evallib.suite.queries import Query
from evallib.suite.text import clip, plural, slug

FORMATS: list[Format] = [promptfoo, waza, skill_up, tessl]
SUFFIXES = (".yaml", ".yml", ".json")
IN_A_CONTAINER = "its checks are programs for that tool's own container, so it is not used."


@dataclass
class ToolSuite:
    """One suite's tests, whichever skills they are about."""

    path: Path
    tests: list[ToolTest] = field(default_factory=list)
    documents: list[Document] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    refusal: str = ""


SuiteTest = tuple[ToolSuite, ToolTest]


@dataclass
class ToolSuites:
    """The suites that were found below one folder."""

    home: Path
    suites: list[ToolSuite]

    @property
    def files(self) -> set[Path]:
        return {file for suite in self.suites for file in suite.files}

    def for_skill(self, aliases: SkillNames, others: Collection[str] = ()) -> Imported:
        """Give one skill's tests or, with no aliases, every test. `others` are its neighbours."""
        found, home = Imported(files=self.files), self.home
        taken, ownerless = list[SuiteTest](), Counter[str]()
        for suite in self.suites:
            names = names_in(suite.path, home)
            is_named = aliases is None or not names.isdisjoint(aliases)
            if suite.refusal and (is_named or not others):
                found.problems.append(warning("unread", suite.refusal))
            if not suite.tests and suite.documents and names.isdisjoint(others):
                message = f"{suite.path.name} has no test that can be read."
                found.problems += [warning("unread", message), *suite.documents[0].noticed]
            skills = {*(aliases or ()), *others, *(name for t in suite.tests for name in t.owners)}
            for test in (_as_trigger_test(one, skills) for one in suite.tests):
                owners, own_names = owners_of(test), names_in(test.document.path, home)
                ours = owners if aliases is None else set(aliases)
                if owners & ours or (not owners and (is_named or own_names & ours or not others)):
                    taken.append((suite, test))
                elif not owners:
                    ownerless[suite.path.name] += (names | own_names).isdisjoint(others)
                elif label := [loads for name, loads in test.loads.items() if name in ours]:
                    found.queries.append(_query(test, label[0]))
                    found.source = found.source or suite.path
        if taken:
            _add_tests(found, taken, home, aliases)
        for name, count in (+ownerless).items():
            cure = "Put them in a folder named for their skill, or name them with --evals."
            place = name if home.is_file() else f"{home.name}/…/{name}"
            message = f"{plural(count, 'test')} in {place} did not say whose they are."
            found.problems.append(warning("unread", f"{message} {cure}"))
        return found


def recognises(document: Document) -> bool:
    return any(one.recognises(document) for one in FORMATS)


def read_file(document: Document, aliases: SkillNames) -> Imported:
    return ToolSuites(document.path.parent, [_read(document)]).for_skill(aliases)


def _read(document: Document) -> ToolSuite:
    kind = next(one for one in FORMATS if one.recognises(document))
    tests = list(kind.tests(files := SuiteFiles(document)))
    documents = [document, *files.others]
    paths = {one.path for one in documents} | {f for f in files.texts if f.name != "SKILL.md"}
    return ToolSuite(document.path, tests, documents, paths)


def search(home: Path, files: Sequence[Path]) -> ToolSuites | None:
    """Find the suites among these files. A file that a suite includes is not one itself."""
    found = list(filter(None, map(_suite_at, files)))
    found.sort(key=lambda one: one.path.stem != "promptfooconfig")
    included = {document.path for one in found for document in one.documents[1:]}
    seen = set()  # two configurations may bring in one file
    suites = []
    for suite in found:
        places = [(test.document.path.resolve(), test.place) for test in suite.tests]
        suite.tests = [t for t, at in zip(suite.tests, places, strict=True) if at not in seen]
        seen.update(places)
        if places and not suite.tests:
            suite.documents = []  # it only repeats another, so there is nothing to say of it
        if suite.path.resolve() not in included:
            suites.append(suite)
    return ToolSuites(home, suites) if suites else None


def _suite_at(file: Path) -> ToolSuite | None:
    if file.name == "task.toml" and file.with_name("instruction.md").exists():
        return ToolSuite(file, refusal=f"{file.parent.name} is a Harbor task: {IN_A_CONTAINER}")
    if file.suffix.lower() not in SUFFIXES or not file.is_file() or file.stat().st_size > MAX_BYTES:
        return None
    content = file.read_bytes()
    if not any(one.SIGN.search(content) for one in FORMATS):
        return None
    try:
        document = load(file)
        if recognises(document):
            return _read(document)
    except InputError as fault:
        if not re.search("promptfoo|^eval$|^criteria$", file.stem):
            return None
        return ToolSuite(file, refusal=passed_over(file, fault))
    if file.stem == "eval" and re.search(rb"(?m)^[\s-]*instruction\s*:", content):
        return ToolSuite(file, refusal=f"{file.name} is for skillgrade: {IN_A_CONTAINER}")
    return None


def owners_of(test: ToolTest) -> set[str]:
    """The skills that a test names, or else those that it should load, or else should not."""
    wanted = {name for name, loads in test.loads.items() if loads}
    return (test.owners or wanted or set(test.loads)) - {""}


def names_in(path: Path, home: Path) -> set[str]:
    """The names that a file and its folders below `home` could be pointing to."""
    parts = path.relative_to(home).parts if path.is_relative_to(home) else (path.name,)
    return {re.sub(r"([-_.](evals?|tests?|promptfoo\w*))*(\.\w+)?$", "", part) for part in parts}


def _add_tests(found: Imported, taken: list[SuiteTest], home: Path, aliases: SkillNames) -> None:
    """Add a skill's tests to what was found, with the files that hold them and their problems."""
    paths = list(dict.fromkeys(suite.path for suite, _ in taken))
    found.source = paths[0] if len(paths) == 1 and paths[0].name != "criteria.json" else home
    _convert(found, [test for _, test in taken], aliases)
    documents = [one for suite, test in taken for one in (suite.documents[0], test.document)]
    documents += [one for suite, _ in taken if len(suite.tests) == 1 for one in suite.documents]
    found.own_files = {one.path for one in documents}
    found.problems += _joint_problems({id(one): one for one in documents}.values())


def _as_trigger_test(test: ToolTest, skills: Collection[str]) -> ToolTest:
    """Turn a test whose answer is a skill's name into a test of which skill loads."""
    if test.answer not in skills and not (test.answer.lower() == "none" and test.owners):
        return test
    loads = dict.fromkeys(test.owners, False) | {test.answer: True}
    return replace(test, loads=loads, checks=[], unmapped=[])


def _query(test: ToolTest, loads: bool) -> Query:
    expect = "trigger" if loads else "skip"
    fields = {"text": test.prompt, "expect": expect, "tags": test.case.get("tags", [])}
    return test.document.build(Query, test.place, fields)


def _convert(found: Imported, tests: Sequence[ToolTest], aliases: SkillNames) -> None:
    assert found.source
    home, ids = found.source if found.source.is_dir() else found.source.parent, Counter[str]()
    unmapped = Counter[str]()
    for test in tests:
        if not test.prompt:
            test.document.warn("unread", test.place, "this test has no prompt that can be read.")
            continue
        ours = {*(owners_of(test) if aliases is None else aliases), ""}
        label = next((loads for name, loads in test.loads.items() if name in ours), None)
        if label is not None:
            found.queries.append(_query(test, label))
        unmapped.update(dict.fromkeys(test.unmapped, 1))
        if not (test.checks or test.unmapped) and label is not None:
            continue
        ids[name := slug(test.name)] += 1
        fields = test.case | {"prompt": test.prompt, "should_trigger": label}
        fields["id"] = name if ids[name] == 1 else f"{name}-{ids[name]}"
        fields["name"] = fields.get("name") or test.name
        others = [
            _load_check(name, loads) for name, loads in test.loads.items() if name not in ours
        ]
        fields |= {"assertions": test.checks + others, "unread_checks": test.unmapped}
        fields["home"] = system.path_from(home, test.case["home"]) if fields.get("files") else ""
        found.cases.append(test.document.build(Case, test.place, fields))
    if unmapped:
        kinds = ", ".join(f"{name} in {plural(count, 'test')}" for name, count in unmapped.items())
        message = f"{found.source.name}: evallib has no counterpart of these checks, and leaves"
        found.problems.append(warning("unread", f"{message} them ungraded: {clip(kinds, 1_000)}."))


def _load_check(skill: str, loads: bool) -> Assertion:
    text = f"The agent {'loads' if loads else 'does not load'} {skill}"
    most = None if loads else 0
    name = f"^/?{re.escape(skill)}$"  # and not a sibling whose name or plugin only holds this one
    return Assertion(text=text, type="tool_used", tool="Skill", values=[name], max=most)


def _joint_problems(documents: Collection[Document]) -> list[Problem]:
    """List the problems of a suite's files, naming each unread field once for them all."""
    first, *others = documents
    whole = Document(first.path, in_use=dict(first.in_use))
    for document in others:
        for key, one in document.in_use.items():
            whole.in_use[key] = one._replace(place=f"{document.path.name} {one.place}".strip())
    noticed = {one.message: one for document in documents for one in document.noticed}
    return [*noticed.values(), *whole.problems]
