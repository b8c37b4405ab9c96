"""Review by people: what to ask of each output, and in which order to show them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from evallib.store.frames import PREFERENCE
from evallib.store.records import Review
from evallib.store.reviews import SAMPLE_EVERY, sample
from evallib.store.trials import Trial, criteria_of
from evallib.suite.rubric import EXECUTION, Rubric

ANCHORS = {1: "Not at all.", 3: "Partly.", 5: "Fully."}
UNSURE, REPEATS, ARMS, RANDOM = (
    "the judge is unsure",
    "repeats disagree",
    "the arms disagree",
    "drawn at random",
)


class Question(NamedTuple):
    field: str  # of a Review
    key: str  # its identity within that field, which also names it to the reviewer
    options: dict[str, Any]  # from label to stored value
    hint: str = ""
    judged: bool | None = None

    def answered(self, review: Review | None) -> Any:
        given = getattr(review, self.field, None)
        return given.get(self.key) if isinstance(given, dict) else given


def twin(trial: Trial, trials: Sequence[Trial]) -> Trial | None:
    """The same attempt in another arm."""
    alike = (t for t in trials if (t.case.id, t.number) == (trial.case.id, trial.number))
    return next((other for other in alike if other.arm != trial.arm and other.reviewable), None)


def questions(trial: Trial, rubric: Rubric, *, paired: bool) -> list[Question]:
    """Every arm gets the same ones, so that they give nothing away."""
    criteria, scale, asked = criteria_of(trial.case, rubric), {str(n): n for n in range(1, 6)}, []
    for check, criterion in criteria.items():
        hint = " ".join(f"{n}: {anchor}" for n, anchor in (criterion.anchors or ANCHORS).items())
        asked.append(Question("scores", check, scale, hint))
    for verdict in trial.verdicts:
        if verdict.by != "script" and verdict.check not in criteria:
            options, judged = {"pass": True, "fail": False}, verdict.before_review
            asked.append(Question("verdicts", verdict.check, options, "", judged))
    for name, hint in EXECUTION.items():
        asked.append(Question("execution", name, {"yes": True, "no": False}, hint))
    if paired:
        asked.append(Question("preference", PREFERENCE, {s: s for s in ("this", "tie", "other")}))
    return asked


def queue(trials: Sequence[Trial]) -> list[tuple[Trial, str]]:
    """Each output and why it stands there: what a person adds most to, with the sample mixed in."""
    reviewable = [trial for trial in trials if trial.reviewable]
    outcomes: dict[Any, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for trial in reviewable:
        if trial.grading:
            judged = tuple(verdict.before_review for verdict in trial.grading.expectations)
            outcomes[trial.case.id][trial.arm].add(judged)
    drawn = sample(trials)
    taken = {trial.folder for trial in drawn}
    order = [(t, _reason(t, outcomes[t.case.id])) for t in reviewable if t.folder not in taken]
    order.sort(key=lambda pair: ([UNSURE, REPEATS, ARMS, ""].index(pair[1]), pair[0].fingerprint))
    for number, trial in enumerate(drawn, 1):
        order.insert(number * SAMPLE_EVERY - 1, (trial, RANDOM))
    return order


def _reason(trial: Trial, outcomes_by_arm: dict[str, set[Any]]) -> str:
    for verdict in trial.verdicts:
        is_judged = (
            verdict.by != "script" and trial.grading and verdict.check not in trial.grading.scores
        )
        was_split = verdict.votes and all(verdict.votes)
        if is_judged and (verdict.before_review is None or was_split):
            return UNSURE
    if len(outcomes_by_arm.get(trial.arm, ())) > 1:
        return REPEATS
    return ARMS if len(set().union(*outcomes_by_arm.values())) > 1 else ""
