"""Tells which checks only an arm with the skill can pass: those that need it, or a file of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product
from pathlib import PurePosixPath
from re import _parser  # type: ignore[attr-defined]
from typing import Any, Self

from evallib.suite.assertions import RUNNERS, SEARCH_SECONDS, Assertion, Matcher, compiled
from evallib.suite.cases import Case

READS_OR_RUNS = {"Read", "Bash", "Command", "Grep", "Glob"}
MAX_EXAMPLES = 200
SKILL_CALL = re.compile(r'"(?:tool|name)"\W*Skill\b|"skill"|\.claude/skills|\ASkill\Z')
CLAUSE_END = re.compile(r"[;，；。]|[.,] | (?:and|but|then) ", re.IGNORECASE)
NEGATION = re.compile(
    r"\b(?:not|no|never|without|avoids?|instead of|rather than)\b|n['’]t\b|不|没有|未",
    re.IGNORECASE,
)
USING = re.compile(
    r"\b(?:ran|run|us(?:e|ing)|call|execut|invok|read|consult|open|load|activat|trigger|via)"
    r"(?:e?[sd]|e|n?ing)?\b|运行|執行|执行|使用|调用|读取|加载",
    re.IGNORECASE,
)
THE_SKILL = re.compile(
    r"\b(?:load|invok|activat|trigger|call|us)(?:e?[sd]|e|ing)? (?:\S+ ){0,2}skill(?: tool\b|\W*$)"
    r"|\bskill(?: tool)? (?:is|was|gets) (?:loaded|invoked|activated|triggered|called|used)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SkillFiles:
    """The ways to name a skill and its files that cannot mean a file of one case's."""

    skill: str  # its name, where that is no word of the case's
    paths: frozenset[str]
    names: frozenset[str]
    stems: frozenset[str]  # of its scripts. One may be an ordinary word, such as `check`

    @classmethod
    def of(cls, skill: str, files: Iterable[str], case: Case, inputs: Iterable[str]) -> Self:
        given = " ".join([*inputs, *case.files, str(case.conditions.setup or "")])
        asked_for = " ".join([given, case.prompt, *(check.file or "" for check in case.assertions)])
        paths = [PurePosixPath(file) for file in files if not _has_name(given, file)]
        names, stems = {f"skills/{skill}"} if skill else set(), set()
        for path in paths:
            is_script = path.suffix[1:] in RUNNERS or path.parent.name in ("scripts", "bin")
            if path.parent.name:
                names.add(str(path.with_suffix("") if is_script else path))
            if _has_name(given if is_script else asked_for, path.name):
                continue
            if path.suffix:
                names.add(path.name)
            if is_script:
                stems.add(path.stem)
        own_name = "" if skill.isalpha() or _has_name(asked_for, skill) else skill
        names |= {stem for stem in stems if not stem.isalpha()}
        return cls(own_name, frozenset(map(str, paths)), frozenset(names), frozenset(stems))

    def places_in(self, text: str, *, in_prose: bool = False) -> list[int]:
        """In prose, a bare name such as pyproject.toml may as well mean the user's own file."""
        names = (
            n for n in self.names if not in_prose or "/" in n or n.rpartition(".")[2] in RUNNERS
        )
        found = (_has_name(text, name) for name in names)
        return [one.start() for one in found if one]

    def are_required_by(self, pattern: str, flags: str = "") -> bool:
        """Whether every alternative of a pattern names one of them, or the folder that has them."""
        search = compiled(pattern, flags).search
        matched = [path for path in self.paths if search(path, timeout=SEARCH_SECONDS)]
        folders = {path.partition("/")[0] + "/" for path in matched if "/" in path}
        return all(
            example in self.stems
            or self.places_in(example)
            or SKILL_CALL.search(example)
            or any(folder in example for folder in folders)
            for example in map(str.strip, _examples(pattern))
        )


def is_skill_only(check: Assertion, files: SkillFiles) -> bool:
    """The author's word decides, but no arm without the skill can load it."""
    if check.arm == "both":
        return check.tool == "Skill" and _needs_skill(check, files)
    return check.arm == "with_skill" or _needs_skill(check, files)


def _needs_skill(check: Assertion, files: SkillFiles, *, to_pass: bool = True) -> bool:
    """Whether it takes the skill to pass the check or, with `to_pass` false, to fail it."""
    if check.type == "all":
        to_pass ^= check.negated
        needs = (_needs_skill(part, files, to_pass=to_pass) for part in check.parts)
        return any(needs) if to_pass else all(needs)
    if check.on_trace and check.values:
        return to_pass != check.forbids and _search_needs_skill(check, files)
    if check.type == "tool_used":
        call = Matcher(tool=check.tool, pattern=next(iter(check.values), None))
        is_decisive = bool(check.least) if to_pass else check.forbids
        return is_decisive and _call_needs_skill(call, files)
    if check.type == "tool_order":
        calls = filter(None, (check.before, check.after))
        return to_pass and any(_call_needs_skill(call, files) for call in calls)
    return check.type in ("judge", "manual") and _sentence_needs_skill(check.text, files)


def _call_needs_skill(call: Matcher, files: SkillFiles) -> bool:
    if not (tools := call.tools - {"Skill"}):
        return True
    return bool(tools & READS_OR_RUNS and call.pattern and files.are_required_by(call.pattern))


def _search_needs_skill(check: Assertion, files: SkillFiles) -> bool:
    """Whether it takes the skill for the search to find what it looks for."""
    patterns = map(re.escape, check.values) if "contains" in check.type else check.values
    needs = (
        pattern == re.escape(files.skill) or files.are_required_by(pattern, check.flags)
        for pattern in patterns
    )
    if check.type in ("contains", "regex"):
        return check.min != 0 and any(needs)
    return all(needs)


def _sentence_needs_skill(sentence: str, files: SkillFiles) -> bool:
    """Whether a clause of it says that the skill, or a file of it, was used."""
    for clause in CLAUSE_END.split(sentence):
        places = files.places_in(clause, in_prose=True) if USING.search(clause) else []
        places += [found.start() for found in THE_SKILL.finditer(clause)]
        for place in places:
            is_passive = not USING.search(clause[:place])  # "check.py is never run"
            negations = NEGATION.findall(clause if is_passive else clause[:place])
            if len(negations) % 2 == 0:
                return True
    return False


def _has_name(text: str, name: str) -> re.Match[str] | None:
    if name.lower() not in text.lower():  # far quicker, for a skill of thousands of files
        return None
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text, re.ASCII | re.IGNORECASE)


@lru_cache(4096)
def _examples(pattern: str) -> list[str]:
    """A short text for each alternative of a pattern. What it leaves open is a space."""
    try:
        return _spelt(_parser.parse(pattern.replace("\b", r"\b")))
    except (re.error, RecursionError):  # it has syntax that only the `regex` package knows
        return pattern.replace("\\", "").split("|")


def _spelt(nodes: Any) -> list[str]:
    choices = (_spelt_node(str(kind), value) for kind, value in nodes)
    return ["".join(parts) for parts in islice(product(*choices), MAX_EXAMPLES)]


def _spelt_node(kind: str, value: Any) -> list[str]:
    if kind == "LITERAL":
        return [chr(value)]
    if kind == "ANY":  # as in check.py, with its dot left bare
        return ["."]
    if kind == "BRANCH":
        return [text for branch in value[1] for text in _spelt(branch)]
    if kind == "IN" and str(value[0][0]) == "LITERAL":
        return [chr(value[0][1])]
    is_required = kind.endswith("REPEAT") and value[0] > 0
    is_lookahead = kind == "ASSERT"
    if kind == "SUBPATTERN" or is_required or is_lookahead:
        return _spelt(value[-1])
    return [" "]
