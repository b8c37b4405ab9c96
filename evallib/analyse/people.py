"""Review by people: what to ask, in which order, and what their answers say of the judge."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from evallib.analyse.agreement import Agreement
from evallib.store.iteration import Iteration
from evallib.store.records import Review, Verdict
from evallib.store.reviews import PASS_MARK
from evallib.store.trials import Trial
from evallib.suite.rubric import EXECUTION, Rubric
from evallib.suite.text import digest, plural

SAMPLE_EVERY = 4  # one output in so many is drawn at random
PREFERENCE = "Which of the two outputs is better?"
ANCHORS = {1: "Not at all.", 3: "Partly.", 5: "Fully."}
REASONS = ("the judge is unsure", "repeats disagree", "the arms disagree", "")


class Question(NamedTuple):
    field: str  # of a Review
    text: str
    options: dict[str, Any]  # from label to stored value
    hint: str = ""
    judged: bool | None = None

    def answered(self, review: Review | None) -> Any:
        given = getattr(review, self.field, None)
        return given.get(self.text) if isinstance(given, dict) else given


def reviewable(trial: Trial) -> bool:
    return not (trial.problem or trial.case.held_out or trial.bare)


def is_scored(trial: Trial, rubric: Rubric, reviews: Sequence[Review] | None = None) -> bool:
    scored = {text for r in (trial.reviews if reviews is None else reviews) for text in r.scores}
    return all(check.text in scored for check in rubric.criteria(trial.case.assertions))


def twin(trial: Trial, trials: Sequence[Trial]) -> Trial | None:
    """The same attempt in another arm."""
    alike = (t for t in trials if (t.case.id, t.number) == (trial.case.id, trial.number))
    return next((other for other in alike if other.arm != trial.arm and reviewable(other)), None)


def _judges(verdict: Verdict) -> bool | None:
    return verdict.judged if verdict.by == "person" else verdict.passed


def questions(trial: Trial, rubric: Rubric, *, paired: bool) -> list[Question]:
    """Every arm gets the same ones, so that they give nothing away."""
    criteria, scale = rubric.criteria(trial.case.assertions), {str(n): n for n in range(1, 6)}
    asked = [
        Question(
            "scores",
            c.text,
            scale,
            " ".join(f"{n}: {a}" for n, a in (c.anchors or ANCHORS).items()),
        )
        for c in criteria
    ]
    manual = {criterion.text for criterion in criteria}
    asked += [
        Question("verdicts", verdict.text, {"pass": True, "fail": False}, judged=_judges(verdict))
        for verdict in (trial.grading.expectations if trial.grading else ())
        if verdict.by != "script" and verdict.text not in manual
    ]
    yes_no = {"yes": True, "no": False}
    asked += [Question("execution", name, yes_no, text) for name, text in EXECUTION.items()]
    sides = {side: side for side in ("this", "tie", "other")}
    return asked + [Question("preference", PREFERENCE, sides)] * paired


def sample(trials: Sequence[Trial]) -> list[Trial]:
    """The random share. It depends on no verdict, so it is the same at every sitting."""
    drawn = sorted(filter(reviewable, trials), key=lambda t: digest(t.case.id, t.arm, t.number))
    return drawn[: math.ceil(len(drawn) / SAMPLE_EVERY)]


def queue(trials: Sequence[Trial]) -> list[tuple[Trial, str]]:
    """Each output and why it stands there: what a person adds most to, with the sample mixed in."""
    outcomes: dict[Any, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for trial in filter(reviewable, trials):
        if trial.grading:
            outcomes[trial.case.id][trial.arm].add(tuple(map(_judges, trial.grading.expectations)))

    def reason(trial: Trial) -> str:
        verdicts, arms = (
            trial.grading.expectations if trial.grading else [],
            outcomes[trial.case.id],
        )
        scored = trial.grading.scores if trial.grading else {}
        unsure = any(
            v.by != "script"
            and v.text not in scored
            and (_judges(v) is None or all(v.votes or [0]))
            for v in verdicts
        )
        found = (
            unsure,
            len(arms.get(trial.arm, ())) > 1,
            len(set().union(*arms.values())) > 1,
            True,
        )
        return REASONS[found.index(True)]

    drawn = sample(trials)
    taken = set(map(id, drawn))
    order = [(t, reason(t)) for t in trials if reviewable(t) and id(t) not in taken]
    order.sort(key=lambda pair: (REASONS.index(pair[1]), pair[0].fingerprint))
    for at, trial in enumerate(drawn, 1):
        order.insert(at * SAMPLE_EVERY - 1, (trial, "drawn at random"))
    return order


def score_table(iteration: Iteration) -> pd.DataFrame:
    """A row for each review so far."""
    rows = [
        {"case": t.case.title, "arm": t.arm, "run": t.number, "reviewer": r.reviewer}
        | {text: str(score) for text, score in r.scores.items()}
        | {"prefers": _preferred(t, r, iteration), "comment": r.comment}
        for t in filter(reviewable, iteration.trials())
        for r in t.reviews
        if is_scored(t, iteration.suite.rubric)  # until then, its arm stays hidden
    ]
    return pd.DataFrame(rows).fillna("")


def _preferred(trial: Trial, review: Review, iteration: Iteration) -> str:
    other = next((arm for arm in iteration.manifest.arms if arm != trial.arm), "")
    return {"this": trial.arm, "other": other, "tie": "neither"}.get(review.preference or "", "")


def progress(iteration: Iteration) -> str:
    trials = list(filter(reviewable, iteration.trials()))
    if not trials:
        return "There are no outputs to review."
    pending = [t for t in trials if not is_scored(t, iteration.suite.rubric)]
    cases = Counter(trial.case.title for trial in pending)
    some = ", ".join(f"{title} ({count})" for title, count in cases.most_common(10))
    lead = f"**{len(trials) - len(pending)} of {plural(len(trials), 'output')}** are scored."
    return lead + f" Pending: {some}{' and more' * (len(cases) > 10)}." * bool(pending)


def _answers(trial: Trial) -> Iterator[tuple[str, dict[str, bool]]]:
    """Each question, with everyone's yes or no. The judge's stands under the empty name."""
    grading = trial.grading
    for field, verdicts in (
        ("verdicts", grading.expectations if grading else []),
        ("execution", grading.execution if grading else []),
    ):
        for verdict in verdicts:
            given = {r.reviewer: getattr(r, field).get(verdict.text) for r in trial.reviews}
            given[""] = _judges(verdict) if set(given.values()) - {None} else None
            yield verdict.text, {who: one for who, one in given.items() if one is not None}
    for text in sorted({text for review in trial.reviews for text in review.scores}):
        yield (
            text,
            {r.reviewer: r.scores[text] >= PASS_MARK for r in trial.reviews if text in r.scores},
        )


@dataclass(frozen=True)
class Calibration:
    sampled: Agreement  # judge and person, on the random share
    overall: Agreement  # on all, which leans to the hard ones
    between: Agreement  # person and person
    false_passes: int
    disagreements: pd.DataFrame

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> "Calibration":
        drawn, rows, false_passes = set(map(id, sample(trials))), [], 0
        pairs: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
        cases: dict[str, set[int | str]] = defaultdict(set)
        for trial in (trial for trial in trials if trial.reviews and reviewable(trial)):
            for text, given in _answers(trial):
                for (one, first), (_, second) in combinations(sorted(given.items()), 2):
                    kinds = ["between"] if one else ["overall", *["sampled"] * (id(trial) in drawn)]
                    for kind in kinds:
                        pairs[kind].append((first, second))
                        cases[kind].add(trial.case.id)
                if len(set(given.values())) > 1:
                    people = [vote for who, vote in given.items() if who]
                    false_passes += given.get("", False) and 2 * sum(people) < len(people)
                    sides = (
                        [w or "the judge" for w in given if given[w] is s] for s in (True, False)
                    )
                    rows.append((trial.case.title, trial.arm, text, *map(", ".join, sides)))
        table = pd.DataFrame(rows, columns=["case", "arm", "question", "passed by", "failed by"])
        sampled, overall, between = (
            Agreement.of(pairs[k], len(cases[k])) for k in ("sampled", "overall", "between")
        )
        return cls(sampled, overall, between, false_passes, table)

    def __bool__(self) -> bool:
        return bool(self.overall.rate.n or self.between.rate.n)

    def __str__(self) -> str:
        said = []
        if self.sampled.rate.n:
            said.append(f"On the random share, judge and people agree on **{self.sampled}**.")
        if self.overall.rate.n:
            said.append(f"On all that was reviewed, hardest first, they agree on {self.overall}.")
        if self.between.rate.n:
            said.append(f"People agree with each other on **{self.between}**.")
        said.append("Here n counts cases, since verdicts on one case err together.")
        if self.false_passes:
            passed = plural(self.false_passes, "verdict")
            said.append(f"**The judge passed {passed} that people failed.**")
        return " ".join(said)
