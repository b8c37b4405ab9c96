"""One reviewer's form: it saves what they answer, and renders what they may see.

html/review.js shows it, on a page of its own or in a notebook. That script is sent nothing of
another reviewer's, nor an arm until this reviewer has finished the case.
"""

import secrets
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal

from markupsafe import Markup
from pydantic import BaseModel

from evallib.errors import InputError, Stop
from evallib.grade.trial_output import TrialOutput
from evallib.store import reviews
from evallib.store.calls import reveals_arm, without_agent_names
from evallib.store.homes import INSTALLED, Home
from evallib.store.iteration import Iteration
from evallib.store.records import Event, Review, Verdict
from evallib.store.trials import Trial, criteria_of
from evallib.store.workspace import open_iteration, previous
from evallib.suite.text import digest, fold
from evallib.view.outputs import Viewer, render_inputs, without_skill_paths
from evallib.view.review import ReviewQuestion, questions, review_order
from evallib.view.templates import macro
from evallib.view.trial import in_plain_words

HIDDEN_STEPS = Markup(
    '<p class="quiet">Any step that would tell what made this output is left out, until you '
    "finish the case.</p>"
)
NO_CHECKS = Markup('<p class="quiet">There is no verdict to show.</p>')
STALE = "This page is from another review. Open the address that `evallib review` printed."


class Request(BaseModel):
    """What the script asks for."""

    action: Literal["open", "pane", "answer", "rest", "comment", "finish"]
    form: str  # the id of the form that the script was started for
    output: str = ""  # an output's digest; with none, `open` goes where the reviewer left off
    field: str = ""
    key: str = ""
    value: str = ""  # an option's label, a comment or a tab. An empty answer withdraws one
    seen: list[str] = []  # the versions of the comment that this tab knows, and so may replace


class ReviewForm:
    """An iteration's outputs as one reviewer sees them, case by case."""

    def __init__(self, iteration: Iteration, reviewer: str, *, can_end: bool = False) -> None:
        self.iteration, self.folder, self.reviewer = iteration, iteration.folder, reviewer
        self.can_end = can_end  # whether it has a server, which the reviewer may stop
        self.id = digest(str(self.folder), fold(reviewer))
        self.rubric = iteration.suite.rubric
        self.trials = iteration.unreviewed_trials()
        self.cases: dict[int | str, list[Trial]] = {}
        for trial, _ in review_order(self.trials):
            self.cases.setdefault(trial.case.id, []).append(trial)
        for outputs in self.cases.values():
            outputs.sort(key=lambda trial: trial.output_digest)
        self.outputs = {one.output_digest: one for case in self.cases.values() for one in case}
        self.criteria = {
            case: criteria_of(outputs[0].case, self.rubric).keys()
            for case, outputs in self.cases.items()
        }
        self.files: dict[str, Path] = {}  # those that may be downloaded, by their addresses
        # Whether the report may lack something of theirs, from now or from an earlier start.
        self.has_answered = any(map(self._review, reviews.attach(self.trials, self.folder)))

    def respond(self, request: Request) -> dict[str, str]:
        """Do what is asked. Give the parts of the form to show anew, or else an `error`."""
        try:
            if request.form != self.id or (request.output and request.output not in self.outputs):
                raise InputError(STALE)
            progress = reviews.progress(self.folder, self.reviewer)
            trial = self.outputs.get(request.output or progress.at) or next(
                iter(self.outputs.values())
            )
            if request.action == "pane":
                is_blind = bool(progress.pending(self.cases[trial.case.id]))
                return {"pane": self._pane(trial, request.value, blind=is_blind)}
            reviews.attach(self.trials, self.folder)
            warning = self._save_answers(request, trial, progress)
            self._save_progress(request, trial, progress)
            return self._parts(trial, progress) | {"warning": warning}
        except Stop as fault:
            return {"error": str(fault)}
        except OSError as fault:  # without its path, which may name an arm
            return {"error": f"A file could not be read or saved: {fault.strerror}."}

    # What the reviewer does

    def _save_answers(self, request: Request, trial: Trial, progress: reviews.Progress) -> str:
        """Save them, and say what is wrong if feedback.json cannot take them as well."""
        is_blind = bool(progress.pending(self.cases[trial.case.id]))
        if not (answers := self._answers(request, trial, blind=is_blind)):
            return ""
        for field, key, value in answers:
            reviews.answer(self.folder, trial, self.reviewer, field, key, value)
        self.has_answered = True
        try:
            reviews.write_feedback(self.folder, self.trials)
        except InputError as fault:
            return str(fault)
        return ""

    def _save_progress(self, request: Request, trial: Trial, progress: reviews.Progress) -> None:
        case = {one.output_digest for one in self.cases[trial.case.id]}
        finished = set(progress.finished)
        if not self.is_case_scored(trial):
            finished -= case
        elif request.action == "finish":
            finished |= case
        progress.at, progress.finished = trial.output_digest, sorted(finished)
        reviews.save_progress(self.folder, self.reviewer, progress)

    def _answers(
        self, request: Request, trial: Trial, *, blind: bool
    ) -> list[tuple[str, str, Any]]:
        """List the answers that a request gives, each as its field, key and value."""
        if request.action == "comment":  # which never replaces one that another tab wrote
            is_known = self._comment(trial) in ("", *request.seen)
            return [("comment", "", request.value)] if is_known else []
        asked = [one for one in self._questions(trial, blind=blind) if one.field == request.field]
        if request.action == "rest":  # which leaves alone whatever the reviewer has answered
            rest = [one for one in asked if one.answered(self._review(trial)) is None]
            return [(q.field, q.key, True if q.field == "execution" else q.judged) for q in rest]
        chosen = [one for one in asked if one.key == request.key]
        return [(one.field, one.key, one.options.get(request.value)) for one in chosen]

    def _review(self, trial: Trial) -> Review | None:
        return reviews.by(self.reviewer, trial)

    def _comment(self, trial: Trial) -> str:
        review = self._review(trial)
        return review.comment if review else ""

    def is_scored(self, trial: Trial) -> bool:
        review = self._review(trial)
        return bool(review and review.scores.keys() >= self.criteria[trial.case.id])

    def is_case_scored(self, trial: Trial) -> bool:
        return all(map(self.is_scored, self.cases[trial.case.id]))

    def _questions(self, trial: Trial, *, blind: bool) -> list[ReviewQuestion]:
        # Among three arms, the pairs would tell which output is the skill's.
        is_pair = len(self.iteration.manifest.arms) == len(self._same_try(trial)) == 2
        review = self._review(trial)
        paired = is_pair or bool(review and review.preference)
        return questions(trial, self.rubric, paired=paired, blind=blind)

    def _same_try(self, trial: Trial) -> list[Trial]:
        """List this output, and then those of the other arms that it is compared with."""
        alike = (one for one in self.cases[trial.case.id] if one.number == trial.number)
        return [trial, *(one for one in alike if one is not trial)]

    # What the reviewer sees

    def letter(self, trial: Trial) -> str:
        """Name an output within its case: A to Z, then A2 and so on."""
        rounds, at = divmod(self.cases[trial.case.id].index(trial), len(ascii_uppercase))
        return ascii_uppercase[at] + (str(rounds + 1) if rounds else "")

    def _parts(self, trial: Trial, progress: reviews.Progress) -> dict[str, str]:
        pending, review = progress.pending(self.trials), self._review(trial)
        is_blind, queue = trial.case.id in pending, list(self.outputs.values())
        at = list(self.outputs).index(trial.output_digest)
        onward = [*queue[at + 1 :], *queue[: at + 1]]
        unscored = [one for one in onward if not self.is_scored(one)]
        unfinished = unscored or [one for one in onward if one.case.id in pending]
        texts = {verdict.check: verdict.text for verdict in trial.verdicts}
        pair = dict(zip(("this", "other"), map(self.letter, self._same_try(trial)), strict=False))
        return {
            "output": trial.output_digest,
            "comment": self._comment(trial),
            "top": macro("review_top")(self, trial, pending, len(queue) - len(unscored)),
            "task": macro("task")(trial.case),
            "tabs": macro("review_tabs")(self._tabs(trial)),
            "questions": macro("review_questions")(
                self._questions(trial, blind=is_blind), review, texts, pair
            ),
            "moves": macro("review_moves")(
                self, trial, is_blind, queue[at - 1], onward[0], next(iter(unfinished), None)
            ),
        }

    def _tabs(self, trial: Trial) -> dict[str, str]:
        """List what can be looked at, which depends on the case and never on the arm."""
        inputs = self.iteration.inputs(trial.case)
        tabs = {
            "output": f"Output {self.letter(trial)}",
            "pair": len(self._same_try(trial)) > 1 and "Side by side",
            "steps": "Steps",
            "checks": "Checks",
            "inputs": inputs.is_dir() and any(inputs.iterdir()) and "Input files",
            "previous": _task(trial) in self._earlier and "Previous iteration",
        }
        return {name: title for name, title in tabs.items() if title}

    def _pane(self, trial: Trial, tab: str, *, blind: bool) -> Markup:
        inputs = self.iteration.inputs(trial.case)
        if tab == "steps":
            events = trial.trace.events if trial.trace else []
            if not blind:
                return macro("trace")(events, 5_000)
            return HIDDEN_STEPS + macro("trace")(
                _blind_steps(events, Home(self.iteration.home)), 5_000
            )
        if tab == "checks":
            verdicts = _blind_checks(trial.verdicts) if blind else trial.verdicts
            verdicts = in_plain_words(verdicts, trial, self.rubric)
            return macro("verdicts")("The checks, as they were judged", verdicts) or NO_CHECKS
        if tab == "inputs":
            return render_inputs(inputs, serve=self._address)
        if tab == "previous":
            earlier = self._earlier.get(_task(trial), [])
            columns = [("An earlier output", self._output(*one[:2]), one[2]) for one in earlier]
        else:
            outputs = self._same_try(trial) if tab == "pair" else [trial]
            columns = [(f"Output {self.letter(t)}", self._output(t, inputs), "") for t in outputs]
        return macro("review_outputs")(columns)

    def _output(self, trial: Trial, inputs: Path) -> Markup:
        return Viewer(TrialOutput.of(trial), inputs, serve=self._address).render()

    def _address(self, file: Path) -> str:
        """Let a file be downloaded, at an address that says nothing of its folder."""
        self.files[address := f"file/{secrets.token_hex(12)}"] = file
        return address

    @cached_property
    def _earlier(self) -> dict[Any, list[tuple[Trial, Path, str]]]:
        """The previous iteration's outputs by task, each with its inputs and this reviewer's words.

        They are those that this reviewer commented on, or else the first. All outputs of a case
        get the same, since an earlier one of their own arm would give that arm away.
        """
        if not (folder := previous(self.folder, "benchmark.json")):
            return {}
        iteration = open_iteration(folder)
        trials = [trial for trial in iteration.trials() if trial.reviewable]
        commented: dict[Any, list[tuple[Trial, Path, str]]] = {}
        for _, text, reviewer, trial in reviews.standing_comments(folder, trials):
            if trial and text and fold(reviewer) == fold(self.reviewer):
                shown = (trial, iteration.inputs(trial.case), text)
                commented.setdefault(_task(trial), []).append(shown)
        for some in commented.values():
            some.sort(key=lambda one: one[0].output_digest)
        first = {_task(one): [(one, iteration.inputs(one.case), "")] for one in reversed(trials)}
        return first | commented


def _task(trial: Trial) -> int | str:
    return fold(trial.case.prompt) or trial.case.id


def _blind_steps(events: Sequence[Event], home: Home) -> list[Event]:
    """Leave out each step that touches a skill, and the words with which the agent announced it."""
    tells = [reveals_arm(one) or bool(INSTALLED.search(one.text)) for one in events]
    return [
        without_agent_names(event, home)
        for event, (this, following) in zip(events, pairwise([*tells, False]), strict=True)
        if not this and not (following and not event.tool and not event.user)
    ]


def _blind_checks(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Keep the checks that every arm has. A script's evidence may list the calls on the skill."""
    return [
        one.model_copy(
            update={"evidence": "" if one.by == "script" else without_skill_paths(one.evidence)}
        )
        for one in verdicts
        if not one.skill_only
    ]
