"""Finds single checks that used to pass and now seem to fail, and reads the reruns made of them.

One such "lost" check hides in a mean score, so each is also watched alone. It is a suspect until
reruns of both versions of the skill clear it or confirm the loss.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import comb
from typing import Any, NamedTuple

from evallib.analyse.figures import Finding, Loss
from evallib.store.results import OldOrNew, Pair, Tally, tallies
from evallib.suite.text import plural
from evallib.unknowns import AGAINST, Rate, Way, whichever_way

TRIALS = 5  # reruns of each version that it takes to confirm a loss
P_TO_SUSPECT, P_TO_CONFIRM = 0.025, 0.005  # p-values for a loss; the second needs no reruns


class NextRerun(NamedTuple):
    """One more trial of a case: the new version goes first, and then the old."""

    number: int
    side: OldOrNew


STEPS = [NextRerun(number, side) for number in range(1, TRIALS + 1) for side in ("new", "old")]


class Suspect(NamedTuple):
    """A check that seems lost, with its tally in the old version and the new."""

    was: Tally
    now: Tally
    verdict: str = "inconclusive"  # inconclusive, regression, or pass once it is cleared
    next: NextRerun | None = None  # the rerun that it waits for; None if none could tell more
    fresh: tuple[int, int] | None = None  # how often the old version and the new passed in reruns

    @property
    def is_confirmed(self) -> bool:
        return self.verdict == "regression"

    @property
    def finding(self) -> Finding:
        was, now = self.was, self.now
        counts = Finding("lost.counts" if was.trials else "lost.new", was=was, now=now)
        reruns = _about_reruns(*self.fresh) if self.fresh else ""
        return Finding(f"lost.{self.standing}", which=named(now), counts=counts, reruns=reruns)

    def loss(self, arm: str) -> Loss:
        """Describes the lost check, where the old version is another arm of the same run."""
        reruns = _about_reruns(*reversed(self.fresh)) if self.fresh else ""
        values = {"which": named(self.now), "was": self.was, "now": self.now, "reruns": reruns}
        finding = Finding("lost.arms", arm=Finding(f"arm.{arm}"), **values)
        return Loss(finding, self.is_confirmed and not self.now.drafted, self.now)

    @property
    def standing(self) -> str:
        """One of confirmed, open (it awaits reruns), by-person or unknown."""
        if self.is_confirmed:
            return "confirmed"
        if self.next:
            return "open"
        return "by-person" if self.now.by_person else "unknown"


def _about_reruns(first: int, second: int) -> Finding:
    return Finding("lost.reruns", first=first, second=second, of=TRIALS)


def named(tally: Tally) -> Finding:
    """Names a check in a sentence, without giving away a held-out one."""
    return Finding("lost.check" if tally.text else "lost.held-out", tally=tally)


def suspects(
    before: Iterable[Tally], after: Iterable[Tally], reruns: Pair, *, deterministic: bool = False
) -> list[Suspect]:
    """Returns the checks that seem lost and that no rerun has cleared, the confirmed first."""
    earlier, found = {(one.case, one.check): one for one in before}, []
    for now in after:
        was = earlier.get((now.case, now.check), Tally(now.case, now.check))
        if not _seems_lost(was, now):
            continue
        if deterministic:  # a rerun would only repeat it
            passed_then_failed = was.passed and now.failed
            found.append(Suspect(was, now, "regression" if passed_then_failed else "inconclusive"))
        elif now.by_person:  # a person graded it, and no rerun would have their verdict
            found.append(Suspect(was, now))
        else:
            found.append(_after_reruns(was, now, reruns))
    uncleared = (one for one in found if one.verdict != "pass")
    return sorted(uncleared, key=lambda one: not one.is_confirmed)


def _seems_lost(was: Tally, now: Tally) -> bool:
    """Whether the check fell enough to rerun it. Unknown results count against the new version."""
    if not now.must_pass:
        return _is_plainly_lost(was, now) or _chance_of_fall(was, now) <= P_TO_SUSPECT
    if was.unknown and not was.passed:  # it could not be graded before, either
        return bool(now.failed)
    return 1 - now.passed / now.trials > was.failed / max(was.trials, 1) + 1e-9


def _is_plainly_lost(was: Tally, now: Tally) -> bool:
    """Whether a check never failed before and never passes now, with at least one verdict."""
    return bool(was.trials and not (was.failed or now.passed) and (was.passed or now.failed))


def _chance_of_fall(was: Tally, now: Tally) -> float:
    """Returns the p-value of Fisher's exact test, so that one slip does not hide a loss."""
    passes, trials = was.passed + now.passed, was.trials + now.trials
    ways = (
        comb(passes, new_passes) * comb(trials - passes, now.trials - new_passes)
        for new_passes in range(now.passed + 1)
    )
    return sum(ways) / comb(trials, now.trials)


def _after_reruns(was: Tally, now: Tally, reruns: Pair) -> Suspect:
    """Reads the reruns in order, until they clear the check, confirm its loss or run out."""
    outcomes: dict[OldOrNew, list[bool | None]] = {"old": [], "new": []}
    for step in STEPS:
        if not reruns[step.side].has(now.case, step.number):
            return Suspect(was, now, next=step)
        outcomes[step.side].append(_outcome(reruns, step, now))
        if not _could_be_lost(was, now, outcomes, AGAINST):
            return Suspect(was, now, "pass")
    is_lost = whichever_way(partial(_could_be_lost, was, now, outcomes))
    fresh = (outcomes["old"].count(True), outcomes["new"].count(True))
    return Suspect(was, now, "regression" if is_lost else "inconclusive", fresh=fresh)


def _could_be_lost(
    was: Tally, now: Tally, outcomes: Mapping[OldOrNew, list[bool | None]], way: Way
) -> bool:
    """Whether the check may still be lost. New passes and old failures both help to clear it."""
    new_passes = sum(Rate.of(one).at(way.ours) == 1 for one in outcomes["new"])
    old_failures = sum(Rate.of(one).at(way.theirs) == 0 for one in outcomes["old"])
    if now.must_pass:  # one more failure is a loss, unless the old version slips too
        return TRIALS - new_passes >= (old_failures + 3 if old_failures else 1)
    is_beyond_luck = _chance_of_fall(was, now) <= P_TO_SUSPECT  # so one rerun cannot clear it
    return new_passes + old_failures < (2 if is_beyond_luck else 1)


def _outcome(reruns: Pair, step: NextRerun, check: Tally) -> bool | None:
    trials = (one for one in reruns[step.side].trials[check.case] if one.run == step.number)
    own = [one for one in tallies(trials) if one.check == check.check]
    return None if not own or own[0].unknown else bool(own[0].passed)


def pooled_losses(before: Iterable[Tally], after: Iterable[Tally]) -> list[Suspect]:
    """Returns the checks that fall over all the cases that word them alike, taken together."""
    earlier = {(one.case, one.check): one for one in before}
    groups = defaultdict(list)
    for now in after:
        if was := earlier.get((now.case, now.check)):
            groups[now.wording].append((was, now))
    several = [pairs for pairs in groups.values() if len(pairs) > 1]
    found = []
    for pairs in several:
        was, now = (_summed(side) for side in zip(*pairs, strict=True))
        if _chance_of_fall(was, now) <= P_TO_SUSPECT:
            at_best = replace(now, passed=now.passed + now.unknown, unknown=0)
            is_confirmed = _chance_of_fall(was, at_best) <= P_TO_CONFIRM / len(several)
            found.append(Suspect(was, now, "regression" if is_confirmed else "inconclusive"))
    return found


def _summed(group: Sequence[Tally]) -> Tally:
    named = max(group, key=lambda one: bool(one.text))
    counts: dict[str, Any] = {
        key: sum(getattr(one, key) for one in group) for key in ("passed", "failed", "unknown")
    }
    drafted = all(one.drafted for one in group if one.failed)
    return replace(named, case="", name=plural(len(group), "case"), drafted=drafted, **counts)


def next_trials(found: Sequence[Suspect]) -> tuple[NextRerun, set[str]] | None:
    """Returns the earliest rerun that any suspect waits for, and the cases to make it on."""
    if not (steps := [one.next for one in found if one.next]):
        return None
    step = min(steps, key=STEPS.index)
    return step, {one.now.case for one in found if one.next == step}
