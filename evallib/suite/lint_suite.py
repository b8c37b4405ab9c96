"""Faults of queries and cases that show without a model."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from evallib.suite.cases import Case
from evallib.suite.documents import Problem, error, warning
from evallib.suite.find import input_path
from evallib.suite.queries import Query
from evallib.suite.skill import Skill
from evallib.suite.text import clip, fold, near_duplicates, terms, word_count

SHOWN = 10  # problems of one rule; the rest are counted
VAGUE = re.compile(
    r"\b(?:is|are|looks?|seems?|be)\s+(?:very\s+)?(?:good|great|nice|correct|helpful|useful|fine"
    r"|appropriate|reasonable|high[- ]quality|well[- "
    r"]written|professional)\W*$|works (?:well|properly)"
    "|(?:很好|不[错錯]|良好|合理|正[确確]|有用|[质質]量[高好])\\W*$",
    re.IGNORECASE,
)


def capped(problems: Iterator[Problem]) -> list[Problem]:
    by_rule = defaultdict(list)
    for problem in problems:
        by_rule[problem.rule].append(problem)
    kept = []
    for found in by_rule.values():
        kept += found[:SHOWN]
        if rest := found[SHOWN:]:
            kept.append(rest[0].model_copy(update={"message": f"And {len(rest):,} more of these."}))
    return kept


def lint_queries(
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


def lint_cases(cases: Sequence[Case], roots: list[Path]) -> list[Problem]:
    return capped(problem for case in cases for problem in _case_problems(case, roots))


def _case_problems(case: Case, roots: list[Path]) -> Iterator[Problem]:
    where = f"Case {case.id}:"
    prompt = fold(case.prompt)
    for name in case.files:
        if not input_path(name, roots):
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
