"""People's reviews of outputs, and the comments that are shared through feedback.json.

Each reviewer has a file for each output, which nothing else writes to. A person's verdict takes the
place of the judge's when trials are read.

feedback.json is written as the standard's flat map. It is read in that form and in that of
skill-creator's viewer, since people and other tools edit it too.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel

from evallib.store import migrate
from evallib.store.files import locked, restore, save, write_json
from evallib.store.records import Grading, Review, Verdict
from evallib.store.trials import Trial, criteria_of
from evallib.suite.parsing import load
from evallib.suite.rubric import Rubric
from evallib.suite.text import digest, fold

PASS_MARK = 3
SAMPLE_EVERY = 4  # one output in so many is drawn at random
FEEDBACK = "feedback.json"


def run_id(folder: Path, trial: Trial) -> str:
    """Returns the name that skill-creator's viewer gives a trial."""
    return "-".join(trial.folder.relative_to(folder).parts)


def sample(trials: Sequence[Trial]) -> list[Trial]:
    """Returns the trials drawn at random for review. The draw depends on no verdict."""
    reviewable = [trial for trial in trials if trial.reviewable]
    drawn = sorted(reviewable, key=lambda trial: digest(trial.case.id, trial.arm, trial.number))
    return drawn[: math.ceil(len(drawn) / SAMPLE_EVERY)]


def reviewed_sample(folder: Path, trials: Sequence[Trial]) -> list[Trial]:
    """Returns the drawn trials whose reviews are a fair sample.

    The form goes case by case, the hardest first. Where it was used, the draw ends at the first
    trial that nobody has reviewed, since the later ones were met for being in a hard case.
    """
    if not any(folder.glob("reviews/progress-*.json")):
        return sample(trials)
    return list(takewhile(lambda trial: trial.reviews, sample(trials)))


def is_scored(trial: Trial, rubric: Rubric, reviews: Sequence[Review] | None = None) -> bool:
    """Returns whether the reviews, by default all of the trial's, score every criterion."""
    given = trial.reviews if reviews is None else reviews
    scored = {check for review in given for check in review.scores}
    return bool(scored) and scored >= criteria_of(trial.case, rubric).keys()


def by(reviewer: str, trial: Trial) -> Review | None:
    """Returns one reviewer's review of a trial."""
    return next((one for one in trial.reviews if fold(one.reviewer) == fold(reviewer)), None)


class Progress(BaseModel):
    """How far one reviewer has come. Outputs are named by their digests."""

    at: str = ""  # the output that they last opened
    finished: list[str] = []  # the outputs of the cases that they have declared finished

    def pending(self, trials: Sequence[Trial]) -> set[int | str]:
        """Returns the ids of the cases that are not finished, whose arms must stay hidden."""
        finished = set(self.finished)
        return {t.case.id for t in trials if t.reviewable and t.output_digest not in finished}


def _progress_file(folder: Path, reviewer: str) -> Path:
    return folder / "reviews" / f"progress-{digest(fold(reviewer))}.json"


def progress(folder: Path, reviewer: str) -> Progress:
    cure = "Delete it. No answer is lost by that."
    return restore(_progress_file(folder, reviewer), Progress, cure) or Progress()


def save_progress(folder: Path, reviewer: str, made: Progress) -> None:
    save(_progress_file(folder, reviewer), made)


def answer(folder: Path, trial: Trial, reviewer: str, field: str, key: str, value: Any) -> Review:
    """Saves one answer or, given None, takes it back. The rest of the review stays as saved."""
    file = folder / "reviews" / trial.output_digest / f"{digest(fold(reviewer))}.json"
    with locked(folder, "reviews"):
        old = restore(file, Review) or Review(reviewer=reviewer, run_id=run_id(folder, trial))
        migrate.complete_review(old, trial.verdicts)
        if isinstance(answers := getattr(old, field), dict):
            value = {k: v for k, v in (answers | {key: value}).items() if v is not None}
        review = Review.model_validate(old.model_dump() | {field: value})
        trial.reviews = [r for r in trial.reviews if r.reviewer != review.reviewer]
        if review == Review(reviewer=review.reviewer, run_id=review.run_id):
            file.unlink(missing_ok=True)  # or the output would count as reviewed and fine
        else:
            save(file, review)
            trial.reviews.append(review)
    return review


def attach(trials: list[Trial], folder: Path) -> list[Trial]:
    """Gives each trial the reviews of the very output that it has now."""
    saved = defaultdict(list)
    for file in sorted(folder.glob("reviews/*/*.json")):
        if review := restore(file, Review):
            saved[review.run_id].append((file.parent.name, review))
    for trial in trials:
        of_trial = saved.get(run_id(folder, trial), ()) if saved else ()
        trial.reviews = [review for output, review in of_trial if output == trial.output_digest]
        for review in trial.reviews:
            migrate.complete_review(review, trial.verdicts)
    return trials


def with_reviews(trials: list[Trial], folder: Path, rubric: Rubric) -> list[Trial]:
    """Puts people's verdicts in place of the judge's, in memory, and returns the trials."""
    for trial in attach(trials, folder):
        if trial.reviews and trial.foreign:
            trial.grading = trial.grading or Grading()
        if trial.reviews and trial.grading:
            _overlay(trial, trial.grading, rubric)
    return trials


def _overlay(trial: Trial, grading: Grading, rubric: Rubric) -> None:
    """Applies the reviews of one trial to its verdicts and its compliance."""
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
        grading.compliance.score_from_answers(grading.execution)


def _overrule(verdict: Verdict, votes: dict[str, bool | None]) -> None:
    """Lets the majority of people decide. If they are split evenly, the judge's verdict stays."""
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


class _FeedbackLog(BaseModel):
    """reviews/feedback.json: tells what we last wrote in feedback.json from what others wrote."""

    written: dict[str, str] = {}
    ours: dict[str, list[str]] = {}  # the parts of `written` that are the reviews' comments
    theirs: list[tuple[str, str]] = []
    struck: list[tuple[str, str]] = []  # the reviews' comments that someone took out of the file

    def correct(self, name: str, text: str | None) -> None:
        """Takes in an entry that someone changed or removed, in place of all earlier comments."""
        self.theirs = [
            one for one in self.theirs if name not in (one[0], _case_folder(one[0], self.written))
        ]
        rest = f"\n{text or ''}\n"
        for comment in sorted(set(self.ours.get(name, ())), key=len, reverse=True):
            if f"\n{comment}\n" not in rest:
                self.struck.append((name, comment))
            rest = rest.replace(f"\n{comment}\n", "\n", 1)
        if text is not None:
            self.theirs.append((name, rest.strip()))


def _in_file(file: Path) -> tuple[dict[str, str], bool]:
    """Returns the comments in feedback.json, and whether the file is a flat map like ours."""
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


def _read_log(folder: Path) -> _FeedbackLog:
    """Reads who wrote what, and takes in any edits to feedback.json since we wrote it."""
    log = restore(folder / "reviews" / FEEDBACK, _FeedbackLog) or _FeedbackLog()
    if not (file := folder / FEEDBACK).exists():
        return log
    given, is_flat = _in_file(file)
    for name in {**log.written, **given} if is_flat else given:
        if log.written.get(name) != given.get(name):
            log.correct(name, given.get(name))
    return log


def _case_folder(name: str, folders: Iterable[str]) -> str:
    """Returns the case folder that a name belongs to. The name may be that of one trial."""
    fitting = (folder for folder in folders if f"{name}-".startswith(f"{folder}-"))
    return max(fitting, key=len, default=name)


def eval_name(folder: Path, trial: Trial) -> str:
    """Returns the name of the folder of a trial's case, such as eval-1."""
    parts = trial.folder.relative_to(folder).parts
    return next(part for part in parts if part != trial.arm)


class Comment(NamedTuple):
    """A comment as feedback.json has it, about one output or else a whole case."""

    name: str  # its case's folder
    text: str
    reviewer: str = FEEDBACK  # where it was written or corrected, if not in a review
    trial: Trial | None = None


def standing_comments(folder: Path, trials: Sequence[Trial]) -> list[Comment]:
    """Returns what was written in feedback.json, and the reviews' comments that it has kept."""
    found, log = [], _read_log(folder)
    names = {eval_name(folder, trial) for trial in trials}
    for given, text in log.theirs:
        name = _case_folder(given, names)
        arm = given.removeprefix(name).strip("-").partition("-run-")[0]
        found.append(Comment(name, _marked(text, arm)))
    for trial in trials:
        for review in trial.reviews:
            name, text = eval_name(folder, trial), review.comment.strip()
            is_struck = (name, _marked(text, trial.arm)) in log.struck
            found.append(Comment(name, "" if is_struck else text, review.reviewer, trial))
    return found


def comments(folder: Path, trials: Sequence[Trial]) -> dict[str, str]:
    """Returns everyone's comments by case folder. An empty one means reviewed and fine."""
    found, in_file = defaultdict[str, list[str]](list), defaultdict[str, str](str)
    for name, text, _, trial in standing_comments(folder, trials):
        if trial is None:
            in_file[name] += f"\n{text}\n"
        elif f"\n{(text := _marked(text, trial.arm))}\n" in in_file[name]:
            continue  # the file has these very lines already
        found[name].append(text)
    return {name: "\n".join(filter(None, dict.fromkeys(texts))) for name, texts in found.items()}


def _of_reviews(folder: Path, trials: Sequence[Trial]) -> dict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    for trial in trials:
        for review in trial.reviews:
            if text := review.comment.strip():
                found[eval_name(folder, trial)].append(_marked(text, trial.arm))
    return found


def _marked(comment: str, arm: str) -> str:
    """Returns a comment, labelled with its arm unless that is the skill's."""
    return f"({arm}) {comment}" if comment and arm not in ("", "with_skill") else comment


def write_feedback(folder: Path, trials: Sequence[Trial]) -> None:
    """Writes feedback.json, after saving what anyone else has put in it."""
    with locked(folder, "reviews"):
        log, now = _read_log(folder), comments(folder, trials)
        if now or log.written:
            log.written, log.ours = now, _of_reviews(folder, trials)
            log.struck = [
                one for one in sorted(set(log.struck)) if one[1] in log.ours.get(one[0], ())
            ]
            save(folder / "reviews" / FEEDBACK, log)
        write_json(folder / FEEDBACK, now)
