"""One lost check hides in a mean, so each is also watched singly, and rerun if it seems lost."""

from collections.abc import Iterable, Sequence
from math import comb
from typing import NamedTuple

from evallib.analyse.figures import Finding, Loss
from evallib.store.reruns import Reruns, Side
from evallib.store.results import Tally, tallies

TRIALS = 5  # of each version, to confirm
BEYOND_LUCK = 0.025


class Step(NamedTuple):
    """One more trial of a case: the new version goes first, and then the old."""

    number: int
    side: Side


STEPS = [Step(number, side) for number in range(1, TRIALS + 1) for side in ("new", "old")]


class Suspect(NamedTuple):
    was: Tally
    now: Tally
    verdict: str = "inconclusive"  # or regression; pass once it is cleared
    next: Step | None = None  # None where no rerun could tell more

    @property
    def finding(self) -> Finding:
        was, now = self.was, self.now
        counts = Finding("lost.counts" if was.trials else "lost.new", was=was, now=now)
        return Finding(f"lost.{self.standing}", which=named(now), counts=counts)

    @property
    def loss(self) -> Loss:
        """Where the old version is the other arm."""
        finding = Finding("lost.arms", which=named(self.now), was=self.was, now=self.now)
        return Loss(finding, self.verdict == "regression" and not self.now.drafted)

    @property
    def standing(self) -> str:
        if self.verdict == "regression":
            return "confirmed"
        if self.next:
            return "open"
        return "by-person" if self.now.by_person else "unknown"


def named(tally: Tally) -> Finding:
    return Finding("lost.check" if tally.text else "lost.held-out", tally=tally)


def suspects(
    before: Iterable[Tally], after: Iterable[Tally], reruns: Reruns, *, deterministic: bool = False
) -> list[Suspect]:
    """Those that the reruns have not cleared, the confirmed ones first."""
    earlier, found = {(one.case, one.check): one for one in before}, []
    for now in after:
        was = earlier.get((now.case, now.check), Tally(case=now.case, check=now.check))
        if not _seems_lost(was, now):
            continue
        if deterministic:  # a rerun would only repeat it
            is_plain = was.passed and now.failed
            found.append(Suspect(was, now, "regression" if is_plain else "inconclusive"))
        elif now.by_person:  # no rerun would have their verdict
            found.append(Suspect(was, now))
        else:
            found.append(_settled(was, now, reruns))
    left = (one for one in found if one.verdict != "pass")
    return sorted(left, key=lambda one: one.verdict != "regression")


def _seems_lost(was: Tally, now: Tally) -> bool:
    """With the unknowns against the new version."""
    if not now.must_pass:
        return _is_plainly_lost(was, now) or _chance_of_fall(was, now) <= BEYOND_LUCK
    if was.unknown and not was.passed:  # it could not be graded before, either
        return bool(now.failed)
    return 1 - now.passed / now.trials > was.failed / max(was.trials, 1) + 1e-9


def _is_plainly_lost(was: Tally, now: Tally) -> bool:
    return bool(was.passed and not was.failed and not now.passed)


def _chance_of_fall(was: Tally, now: Tally) -> float:
    """Fisher's exact test, so that one slip in many trials does not hide a loss."""
    passes, trials = was.passed + now.passed, was.trials + now.trials
    ways = (
        comb(passes, ours) * comb(trials - passes, now.trials - ours)
        for ours in range(now.passed + 1)
    )
    return sum(ways) / comb(trials, now.trials)


def _settled(was: Tally, now: Tally, reruns: Reruns) -> Suspect:
    """A failure of the old version speaks for the new one, and so does a pass of the new.

    One such trial clears a check that went from always to never, and two clear any other.
    """
    enough = 1 if now.must_pass or _is_plainly_lost(was, now) else 2
    for_new = unknown = 0
    has_failed = False
    for step in STEPS:
        if not reruns.has(step.side, now.case, step.number):
            return Suspect(was, now, next=step)
        passed = _outcome(reruns, step, now)
        if step.side == "new" and now.must_pass:  # no pass makes up for a failure
            has_failed |= passed is False
        else:
            for_new += passed is (step.side == "new")
        unknown += passed is None
        if for_new >= enough:
            return Suspect(was, now, "pass")
    if for_new + unknown >= enough:
        return Suspect(was, now)
    return Suspect(was, now, "pass" if now.must_pass and not has_failed else "regression")


def _outcome(reruns: Reruns, step: Step, check: Tally) -> bool | None:
    trials = (one for one in reruns.of_case(step.side, check.case) if one.run == step.number)
    own = [one for one in tallies(trials) if one.check == check.check]
    return None if not own or own[0].unknown else bool(own[0].passed)


def next_trials(found: Sequence[Suspect]) -> tuple[Step, set[str]] | None:
    """The earliest step that any of them waits for, and the cases to take it on."""
    if not (steps := [one.next for one in found if one.next]):
        return None
    step = min(steps, key=STEPS.index)
    return step, {one.now.case for one in found if one.next == step}
