"""What a reviewer is asked of each output, and in which order the outputs come.

The form and the spreadsheet share this. Neither a question nor the order tells an output's arm.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from evallib.store.frames import PREFERENCE
from evallib.store.records import Review
from evallib.store.reviews import SAMPLE_EVERY, sample
from evallib.store.trials import Trial, criteria_of
from evallib.suite.rubric import EXECUTION, Rubric

USUAL_SCALE = {1: "Not at all.", 3: "Partly.", 5: "Fully."}
UNSURE, REPEATS, ARMS = "the judge is unsure", "repeats disagree", "the arms disagree"
RANDOM = "drawn at random"


class ReviewQuestion(NamedTuple):
    """One thing that a reviewer is asked about an output."""

    field: str  # the field of a Review that holds the answer
    key: str  # its identity within that field, which also names it to the reviewer
    options: dict[str, Any]  # from label to stored value
    hint: str = ""
    judged: bool | None = None

    def answered(self, review: Review | None) -> Any:
        """Give the answer that a saved review has, or None."""
        given = getattr(review, self.field, None)
        return given.get(self.key) if isinstance(given, dict) else given


def questions(
    trial: Trial, rubric: Rubric, *, paired: bool, blind: bool = True
) -> list[ReviewQuestion]:
    """List what to ask about an output. While it is `blind`, every arm is asked the same."""
    criteria, scale, asked = criteria_of(trial.case, rubric), {str(n): n for n in range(1, 6)}, []
    for check, criterion in criteria.items():
        anchors = criterion.anchors or USUAL_SCALE
        hint = " ".join(f"{score}: {meaning}" for score, meaning in anchors.items())
        asked.append(ReviewQuestion("scores", check, scale, hint))
    for verdict in trial.verdicts:
        is_hidden = blind and verdict.skill_only
        if verdict.by != "script" and verdict.check not in criteria and not is_hidden:
            options, judged = {"pass": True, "fail": False}, verdict.before_review
            asked.append(ReviewQuestion("verdicts", verdict.check, options, "", judged))
    for name, hint in EXECUTION.items():
        asked.append(ReviewQuestion("execution", name, {"yes": True, "no": False}, hint))
    if paired:
        sides = {side: side for side in ("this", "tie", "other")}
        asked.append(ReviewQuestion("preference", PREFERENCE, sides))
    return asked


def review_order(trials: Sequence[Trial]) -> list[tuple[Trial, str]]:
    """List the outputs, each with the reason for its place.

    Those to which a person adds most come first, with a random sample mixed in.
    """
    reviewable = [trial for trial in trials if trial.reviewable]
    outcomes: dict[Any, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for trial in reviewable:
        if trial.grading:
            judged = tuple(verdict.before_review for verdict in trial.verdicts)
            outcomes[trial.case.id][trial.arm].add(judged)
    drawn = sample(trials)
    taken = {trial.folder for trial in drawn}
    order = [(t, _why_review(t, outcomes[t.case.id])) for t in reviewable if t.folder not in taken]
    order.sort(key=lambda pair: ([UNSURE, REPEATS, ARMS, ""].index(pair[1]), pair[0].output_digest))
    for number, trial in enumerate(drawn, 1):
        order.insert(number * SAMPLE_EVERY - 1, (trial, RANDOM))
    return order


def _why_review(trial: Trial, outcomes_by_arm: dict[str, set[Any]]) -> str:
    """Say why an output most needs a person's eye, or give "" if nothing stands out."""
    scores = trial.grading.scores if trial.grading else {}
    for verdict in trial.verdicts:
        is_judged = verdict.by != "script" and verdict.check not in scores
        was_split = verdict.votes and all(verdict.votes)
        if is_judged and (verdict.before_review is None or was_split):
            return UNSURE
    if len(outcomes_by_arm.get(trial.arm, ())) > 1:
        return REPEATS
    return ARMS if len(set().union(*outcomes_by_arm.values())) > 1 else ""
