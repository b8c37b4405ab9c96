"""Warns of a `rule` that does not name one passage of the skill, and of text that has no map."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from evallib.suite.documents import (
    MAX_BYTES,
    MAX_DOCUMENTS,
    MAX_LINES,
    documents_in,
    main_files,
    read_documents,
)
from evallib.suite.parsing import Problem, warning
from evallib.suite.passages import passages_of
from evallib.suite.quotations import Quotations
from evallib.suite.skill import Skill
from evallib.suite.suite import Suite
from evallib.suite.text import clip, first_few, nearest_texts

LEAST_LIKENESS = 0.4  # of a passage that is offered as the one that was meant


def _rules(suite: Suite) -> Iterator[tuple[str, str]]:
    """Yield every check's and step's `rule`, if only a blank one, with its file and place."""

    def file_of(kind: str) -> str:
        return suite.sources[kind].name if kind in suite.sources else "The suite"

    for case in sorted(suite.cases, key=lambda case: case.held_out):
        place = f"{file_of('evals')}, {'a held-out case' if case.held_out else f'case {case.id}'}"
        yield from ((one.rule, f"{place}, check {n}") for n, one in enumerate(case.assertions, 1))
        yield from ((one.rule, f"{place}, step {n}") for n, one in enumerate(case.golden_path, 1))
    for key in ("golden_path", "forbidden", "compliance_checks", "quality_checks"):
        place = f"{file_of('rubric')}, {key.replace('_checks', ' checks')} item"
        numbered = enumerate(getattr(suite.rubric, key), 1)
        yield from ((one.rule, f"{place} {n}") for n, one in numbered)
    for behaviour in suite.behaviours:
        name = "a held-out case" if behaviour.held_out else f"case {behaviour.name}"
        place = f"{file_of('behaviour')}, {name}"
        yield from ((one.rule, f"{place}, check {one.id}") for one in behaviour.checks)


def lint_rules(skill: Skill, suite: Suite, files: Mapping[str, Path]) -> Iterator[Problem]:
    """`files` are those that a trial gets. They are split only if there is a `rule` to find."""
    if not (suite.cases or suite.behaviours):
        return
    contents, main = read_documents(files), main_files(skill)
    if left_out := documents_in(contents, main).left_out:
        limits = f"{MAX_DOCUMENTS} files, {MAX_BYTES // 1000} kB and {MAX_LINES:,} lines in all"
        cause = f"The map of the skill leaves out {first_few(left_out)}, as it takes {limits}."
        yield warning("map-limit", f"{cause} Shorten or split the skill to have them mapped.")
    uses: dict[str, list[str]] = {}
    for rule, place in _rules(suite):
        if rule:
            uses.setdefault(rule, []).append(place)
    if not uses:
        return
    passages = passages_of(contents, main)
    quotations = Quotations(passages)
    lost = [rule for rule in uses if not quotations.places(rule)]
    texts = [passage.text for passage in passages] if lost else []
    nearest = dict(zip(lost, nearest_texts(lost, texts, 1, LEAST_LIKENESS), strict=True))
    for rule, used_at in uses.items():
        lead = f"{first_few(used_at, 1)}: the `rule` {clip(rule, 60)!r}"
        if rule in nearest:
            meant = "".join(f", perhaps {passages[at].place}" for at in nearest[rule])
            cure = f"Copy a few words from the passage that it tests{meant}, or remove it."
            yield warning("rule-not-found", f"{lead} is in no passage of the skill. {cure}")
        elif len(places := quotations.places(rule)) > 1:
            where = first_few([spanned[0].place for spanned in places], 4)
            names = "each" if quotations.named_by(rule) else "none"
            cause = f"{lead} stands at {where}, so it names {names} of them."
            yield warning("rule-ambiguous", f"{cause} Quote more words to name one.")
