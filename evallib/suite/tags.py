"""--tag: a tag that no row has is a slip, and would select nothing without a word."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from evallib.errors import InputError
from evallib.suite.find import read_suite
from evallib.suite.places import Survey
from evallib.suite.skill import read_skill
from evallib.suite.text import clip, fold


def tags_in(
    skills: Iterable[Path], triggers: Path | None = None, evals: Path | None = None
) -> Iterator[str]:
    survey = Survey()
    for skill in skills:
        with suppress(InputError):  # which is said when that skill's turn comes
            suite = read_suite(read_skill(skill), triggers, evals, survey=survey)
            yield from (tag for query in suite.queries for tag in query.tags)
            yield from (tag for case in suite.cases for tag in case.tags)


def require_tags(wanted: Sequence[str], tags: Iterable[str]) -> None:
    """It reads no further than it must."""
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
