"""People's reviews: a file for each output and reviewer, which nothing else ever writes to."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from evallib.store import migrate
from evallib.store.files import locked, restore, save
from evallib.store.records import Grading, Review, Verdict
from evallib.store.trials import Trial, criteria_of
from evallib.suite.rubric import Rubric
from evallib.suite.text import digest, fold

PASS_MARK = 3
SAMPLE_EVERY = 4  # one output in so many is drawn at random


def run_id(folder: Path, trial: Trial) -> str:
    """As skill-creator's viewer names a trial."""
    return "-".join(trial.folder.relative_to(folder).parts)


def sample(trials: Sequence[Trial]) -> list[Trial]:
    """The random share. It depends on no verdict, so it is the same at every sitting."""
    reviewable = [trial for trial in trials if trial.reviewable]
    drawn = sorted(reviewable, key=lambda trial: digest(trial.case.id, trial.arm, trial.number))
    return drawn[: math.ceil(len(drawn) / SAMPLE_EVERY)]


def is_scored(trial: Trial, rubric: Rubric, reviews: Sequence[Review] | None = None) -> bool:
    given = trial.reviews if reviews is None else reviews
    scored = {check for review in given for check in review.scores}
    return bool(scored) and scored >= criteria_of(trial.case, rubric).keys()


def by(reviewer: str | None, trial: Trial) -> list[Review]:
    """None is anyone."""
    return [r for r in trial.reviews if reviewer is None or fold(r.reviewer) == fold(reviewer)]


def cases_pending(
    trials: Sequence[Trial], rubric: Rubric, reviewer: str | None = None
) -> set[int | str]:
    """Those with an output still to score. One output's arm would give away that of the others."""
    reviewable = (trial for trial in trials if trial.reviewable)
    return {t.case.id for t in reviewable if not is_scored(t, rubric, by(reviewer, t))}


def answer(folder: Path, trial: Trial, reviewer: str, field: str, key: str, value: Any) -> Review:
    """Save one answer, or with None take it back. The rest of the review stays as it is on disk."""
    file = folder / "reviews" / trial.fingerprint / f"{digest(fold(reviewer))}.json"
    with locked(folder, "reviews"):
        old = restore(file, Review) or Review(reviewer=reviewer, run_id=run_id(folder, trial))
        migrate.complete_review(old, trial.verdicts)
        if isinstance(answers := getattr(old, field), dict):
            value = {k: v for k, v in (answers | {key: value}).items() if v is not None}
        save(file, review := Review.model_validate(old.model_dump() | {field: value}))
    trial.reviews = [r for r in trial.reviews if r.reviewer != review.reviewer] + [review]
    return review


def attach(trials: list[Trial], folder: Path) -> list[Trial]:
    """Give each trial the reviews of its very output."""
    saved = defaultdict(list)
    for file in sorted(folder.glob("reviews/*/*.json")):
        if review := restore(file, Review):
            saved[review.run_id].append((file.parent.name, review))
    for trial in trials if saved else ():
        of_trial = saved.get(run_id(folder, trial), ())
        trial.reviews = [review for output, review in of_trial if output == trial.fingerprint]
        for review in trial.reviews:
            migrate.complete_review(review, trial.verdicts)
    return trials


def with_reviews(trials: list[Trial], folder: Path, rubric: Rubric) -> list[Trial]:
    """The trials with people's verdicts in place of the judge's, which grading.json keeps."""
    for trial in attach(trials, folder):
        if trial.reviews and trial.foreign:
            trial.grading = trial.grading or Grading()
        if trial.reviews and trial.grading:
            _overlay(trial, trial.grading, rubric)
    return trials


def _overlay(trial: Trial, grading: Grading, rubric: Rubric) -> None:
    reviews = trial.reviews
    for verdict in grading.expectations:
        if verdict.by != "script":
            _overrule(verdict, {r.reviewer: r.verdicts.get(verdict.check) for r in reviews})
    for verdict in grading.execution:
        _overrule(verdict, {r.reviewer: r.execution.get(verdict.text) for r in reviews})
    by_check = {verdict.check: verdict for verdict in grading.expectations}
    for check, criterion in criteria_of(trial.case, rubric).items():
        if not (given := {r.reviewer: r.scores[check] for r in reviews if check in r.scores}):
            continue
        score = grading.scores[check] = fmean(given.values())
        if scored := by_check.get(check):
            scored.passed, scored.by = score >= (criterion.threshold or PASS_MARK), "person"
            scored.evidence = ", ".join(f"{who} gave {n} of 5" for who, n in given.items())
    is_overruled = any(verdict.by == "person" for verdict in grading.execution)
    if is_overruled and grading.compliance and grading.compliance.basis == "execution quality":
        grading.compliance.stand_in(grading.execution)


def _overrule(verdict: Verdict, votes: dict[str, bool | None]) -> None:
    """The majority of people decides. Where they are split evenly, the judge's verdict stays."""
    passers = [who for who, vote in votes.items() if vote is True]
    failers = [who for who, vote in votes.items() if vote is False]
    if len(passers) == len(failers):
        return
    passed = len(passers) > len(failers)
    majority = ", ".join(passers if passed else failers)
    said = {True: "passed it", False: "failed it", None: "gave no verdict"}
    judges = f"The judge {said[verdict.passed]}: {verdict.evidence}"
    verdict.evidence = f"{majority} {said[passed]}. {judges}"
    verdict.judged = verdict.passed
    verdict.passed, verdict.by, verdict.applies = passed, "person", True
