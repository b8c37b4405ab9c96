"""People's reviews: a file for each output and reviewer, which nothing else ever writes to."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from evallib.store import migrate
from evallib.store.files import locked, restore, save, write_json
from evallib.store.records import Grading, Review, Verdict
from evallib.store.trials import Trial, criteria_of
from evallib.suite.documents import load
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


class _Kept(BaseModel):
    """What we last wrote, to tell it from what others wrote, and what those others wrote."""

    written: dict[str, str] = {}
    ours: dict[str, list[str]] = {}  # the reviews' comments within that
    theirs: list[tuple[str, str]] = []
    struck: list[tuple[str, str]] = []  # the reviews' comments that someone took out of the file

    def correct(self, name: str, text: str | None) -> None:
        """Someone changed or removed an entry, so it now says all that there is to say."""
        self.theirs = [
            one for one in self.theirs if name not in (one[0], _home(one[0], self.written))
        ]
        rest = f"\n{text or ''}\n"
        for comment in self.ours.get(name, ()):
            if f"\n{comment}\n" not in rest:
                self.struck.append((name, comment))
            rest = rest.replace(f"\n{comment}\n", "\n", 1)
        if text is not None:
            self.theirs.append((name, rest.strip()))


def _in_file(file: Path) -> tuple[dict[str, str], bool]:
    """The comments, and whether they are in our own form, by eval folder."""
    data = (document := load(file)).data
    rows = data.get("reviews") if isinstance(data, dict) else data
    is_viewers = isinstance(rows, list) and all(isinstance(r, dict) and "run_id" in r for r in rows)
    if is_viewers:
        pairs = [(row["run_id"], row.get("feedback") or "") for row in rows or ()]
    else:
        pairs = list(data.items()) if isinstance(data, dict) else [("", None)]
    for name, comment in pairs:
        if not isinstance(comment, str) and (comment is not None or not name):
            raise document.refuse(name, 'write each comment as "eval-1": "text".')
    return {str(name): (comment or "").strip() for name, comment in pairs}, not is_viewers


def _kept(folder: Path) -> _Kept:
    kept = restore(folder / "reviews" / "feedback.json", _Kept) or _Kept()
    if not (file := folder / "feedback.json").exists():
        return kept
    given, is_flat = _in_file(file)
    for name in {**kept.written, **given} if is_flat else given:
        if kept.written.get(name) != given.get(name):
            kept.correct(name, given.get(name))
    return kept


def _home(name: str, folders: Iterable[str]) -> str:
    """The eval folder of a name, which may be that of one of its trials."""
    fitting = (folder for folder in folders if f"{name}-".startswith(f"{folder}-"))
    return max(fitting, key=len, default=name)


def eval_name(folder: Path, trial: Trial) -> str:
    parts = trial.folder.relative_to(folder).parts
    return next(part for part in parts if part != trial.arm)


def comments(folder: Path, trials: Sequence[Trial]) -> dict[str, str]:
    """Everyone's comments, by eval folder. An empty one means reviewed and fine."""
    found, kept = defaultdict[str, list[str]](list), _kept(folder)
    names = {eval_name(folder, trial) for trial in trials}
    for given, comment in kept.theirs:
        name = _home(given, names)
        about = given.removeprefix(name).strip("-").partition("-run-")[0]
        found[name] += _marked(comment, about)
    for name, texts in _of_reviews(folder, trials).items():
        found[name] += [text for text in texts if (name, text) not in kept.struck]
    return {name: "\n".join(_distinct(texts)) for name, texts in found.items()}


def _of_reviews(folder: Path, trials: Sequence[Trial]) -> dict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    for trial in trials:
        for review in trial.reviews:
            found[eval_name(folder, trial)] += _marked(review.comment.strip(), trial.arm)
    return found


def _marked(comment: str, arm: str) -> list[str]:
    """The comment, if there is one, with its arm unless that is the skill's own."""
    if not comment:
        return []
    return [comment if arm in ("", "with_skill") else f"({arm}) {comment}"]


def _distinct(texts: Sequence[str]) -> list[str]:
    """Someone who edits the file keeps our comments within theirs."""
    return [
        t for t in dict.fromkeys(texts) if not any(f"\n{t}" in f"\n{o}" for o in {*texts} - {t})
    ]


def write_feedback(folder: Path, trials: Sequence[Trial]) -> None:
    """What someone else put in the file is kept before the file is replaced."""
    with locked(folder, "reviews"):
        kept, now = _kept(folder), comments(folder, trials)
        if now or kept.written:
            kept.written, kept.ours = now, _of_reviews(folder, trials)
            kept.struck = [
                one for one in sorted(set(kept.struck)) if one[1] in kept.ours.get(one[0], ())
            ]
            save(folder / "reviews" / "feedback.json", kept)
        write_json(folder / "feedback.json", now)
