"""What the map of a skill means for edits: which passages to mend, to keep and to do without."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from evallib.store.links import SkillMap
from evallib.store.proposals import Edit
from evallib.store.summary import PassageResult
from evallib.suite.passages import Passage, passages_of
from evallib.suite.removal import Removal
from evallib.suite.rewording import counterparts, drops_a_prohibition
from evallib.suite.text import PROHIBITION, clip, first_few, plural, tokens

STEP_OR_BEHAVIOUR = ("step", "behaviour")


@dataclass(frozen=True)
class Standing:
    """A passage of the version that is being edited, and how the checks tied to it came out."""

    passage: Passage
    result: PassageResult
    is_spare: bool  # whether the skill may be tried without it

    def quoted(self, length: int) -> str:
        marks = [self.result.standing, *(["protected"] if self.result.protected else [])]
        return f"{self.passage.place} ({', '.join(marks)}): “{clip(self.passage.text, length)}”"

    @property
    def evidence(self) -> str:
        one = self.result
        checks = first_few([f"“{clip(check, 150)}”" for check in one.checks], 5)
        counts = f"{one.with_skill_passed} of {one.with_skill_verdicts} times with the skill"
        if one.baseline_verdicts:
            counts += f", and {one.baseline_passed} of {one.baseline_verdicts} in the baseline"
        return f"Its checks ({checks}) passed {counts}."


def standings_in(
    files: Mapping[str, bytes], skill_map: pd.DataFrame, measured: SkillMap
) -> list[Standing]:
    """Carry the map of the skill that was measured over to a version that may have been edited.

    A passage that a step or a behaviour check names is not spare, since neither has a baseline.
    """
    found = []
    rows = skill_map.astype(object).where(skill_map.notna(), None).to_dict("records")
    results = {row["passage"]: PassageResult.model_validate(row) for row in rows}
    for old, new in _followed(measured.passages, passages_of(files)):
        result = results[old.place]
        is_needed = any(check.source in STEP_OR_BEHAVIOUR for check in measured.checks(old))
        is_known = result.standing == "known" and old.key == new.key
        found.append(Standing(new, result, is_known and not (result.protected or is_needed)))
    return found


def _followed(old: Sequence[Passage], new: Sequence[Passage]) -> list[tuple[Passage, Passage]]:
    places = counterparts([one.text for one in old], [one.text for one in new])
    return [(one, new[at]) for one, at in zip(old, places, strict=True) if at is not None]


def removes_protected(
    before: Mapping[str, bytes], after: Mapping[str, bytes], measured: SkillMap | None
) -> bool:
    """Whether an edit removes a protected passage, or lifts a prohibition. It may reword them.

    A passage that was protected when it was measured stays so, however it was reworded since.
    """
    old, new = passages_of(before), passages_of(after)
    if drops_a_prohibition([one.text for one in old], [one.text for one in new]):
        return True
    now = dict(_followed(old, new))
    listed = (one for one in old if _forbids(*one.above))  # such as an item under "Never:"
    if not all(one in now and _forbids(now[one].text, *now[one].above) for one in listed):
        return True
    return measured is not None and any(
        one not in now and measured.is_protected(was)
        for was, one in _followed(measured.passages, old)
    )


def _forbids(*texts: str) -> bool:
    return any(map(PROHIBITION.search, texts))


def removals(standings: Sequence[Standing], files: Mapping[str, bytes]) -> Iterator[Edit]:
    """Yield an edit for each spare passage that can go alone, the longest first."""
    count = len(passages_of(files))
    spare = (one for one in standings if one.is_spare)
    for one in sorted(spare, key=lambda one: -len(one.passage.text)):
        file, removal = one.passage.file, Removal.of(one.passage)
        with suppress(ValueError):
            edited = removal.applied(files[file])
            if len(passages_of({**files, file: edited})) == count - 1:  # or it named a document
                yield _removal(one, removal, files[file], edited)


def _removal(standing: Standing, removal: Removal, before: bytes, after: bytes) -> Edit:
    old, new = (one.decode(errors="replace").splitlines() for one in (before, after))
    differing = (at for at, line in enumerate(new) if line != old[at])
    first = min(next(differing, len(new)), removal.line - 1)  # a heading may go with it
    end = first + len(old) - len(new)
    cut = "\n".join(old[first:end]).strip("\n")
    saved = max(1, round(tokens(cut)))
    reason = (
        f"The checks of {standing.passage.place} pass even with no skill, so the model may not "
        f"need that passage. Leaving it out saves about {plural(saved, 'token')} at each reading."
    )
    if old[end:] != new[first:]:
        reason += " The later steps are renumbered."
    return Edit(
        file=standing.passage.file,
        old=cut,
        reason=reason,
        evidence=standing.evidence,
        removes=removal,
        tokens_saved=saved,
    )
