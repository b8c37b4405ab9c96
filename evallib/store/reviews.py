"""People's reviews: a file for each output and reviewer, which nothing else ever writes to."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from evallib.store.files import locked, restore, save
from evallib.store.records import Grading, Review, Verdict
from evallib.store.trials import Trial
from evallib.suite.rubric import Rubric
from evallib.suite.text import digest, fold

PASS_MARK = 3


def run_id(folder: Path, trial: Trial) -> str:
    """As skill-creator's viewer names a trial."""
    return "-".join(trial.folder.relative_to(folder).parts)


def answer(folder: Path, trial: Trial, reviewer: str, field: str, key: str, value: Any) -> Review:
    """Save one answer, or with None take it back. The rest of the review stays as it is on disk."""
    file = folder / "reviews" / trial.fingerprint / f"{digest(fold(reviewer))}.json"
    with locked(folder, "reviews"):
        old = restore(file, Review) or Review(reviewer=reviewer, run_id=run_id(folder, trial))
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
        found = saved.get(run_id(folder, trial), ())
        trial.reviews = [review for output, review in found if output == trial.fingerprint]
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
    for verdict in grading.expectations:
        _overrule(verdict, [(r.reviewer, r.verdicts.get(verdict.text)) for r in trial.reviews])
    for verdict in grading.execution:
        _overrule(verdict, [(r.reviewer, r.execution.get(verdict.text)) for r in trial.reviews])
    for criterion in rubric.criteria(trial.case.assertions):
        given = {
            r.reviewer: r.scores[t] for r in trial.reviews if (t := criterion.text) in r.scores
        }
        if given:
            score = grading.scores[criterion.text] = fmean(given.values())
            for verdict in (v for v in grading.expectations if v.text == criterion.text):
                verdict.passed, verdict.by = score >= (criterion.threshold or PASS_MARK), "person"
                verdict.evidence = ", ".join(f"{who} gave {n} of 5" for who, n in given.items())
    conduct, answers = grading.compliance, [v.passed for v in grading.execution]
    if conduct and conduct.basis == "execution quality" and set(answers) - {None}:
        conduct.score = conduct.coefficient * fmean(a for a in answers if a is not None)


def _overrule(verdict: Verdict, votes: Sequence[tuple[str, bool | None]]) -> None:
    """The majority of people decides. Where they are split evenly, the judge's verdict stays."""
    passes, fails = ([who for who, vote in votes if vote is side] for side in (True, False))
    if len(passes) != len(fails):
        said = {True: "passed it", False: "failed it", None: "gave no verdict"}
        passed, who = (
            len(passes) > len(fails),
            ", ".join(passes if len(passes) > len(fails) else fails),
        )
        verdict.evidence = (
            f"{who} {said[passed]}. The judge {said[verdict.passed]}: {verdict.evidence}"
        )
        verdict.judged, verdict.passed, verdict.by = verdict.passed, passed, "person"
