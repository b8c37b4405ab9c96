"""The review screen: one output at a time, its arm hidden, and every click saved at once."""

import getpass
import time
from functools import partial
from typing import Any

import pandas as pd
from IPython.display import display
from markupsafe import Markup

from evallib.grade.product import Product
from evallib.measure.run import Run
from evallib.store import reviews
from evallib.store.calls import reveals_arm
from evallib.store.iteration import Iteration
from evallib.store.records import SKILLS_HOME, Review
from evallib.store.reviews import comments, eval_name, write_feedback
from evallib.store.trials import Trial
from evallib.store.workspace import open_iteration, previous
from evallib.suite.text import fold
from evallib.view.outputs import Viewer, without_skill_paths
from evallib.view.questions import Question, questions, queue, twin
from evallib.view.widgets import button, guarded, html, interactive
from evallib.view.wording import arm_name

JUDGE_SAID = {True: "The judge: pass", False: "The judge: fail", None: "The judge is unsure"}
TITLES = {
    "scores": "Your score",
    "verdicts": "Agree with the judge, or overrule it",
    "execution": "How was it done?",
    "preference": "Side by side",
}


class ReviewScreen:
    def __init__(self, iteration: Iteration, reviewer: str) -> None:
        import ipywidgets as w

        self.iteration = iteration
        self.reviewer = reviewer
        self.rubric = iteration.suite.rubric
        self.trials = reviews.attach(iteration.as_judged(), iteration.folder)
        self.queue = queue(self.trials)
        self.earlier = _earlier(iteration)
        self.status, self.heading, self.body = w.Label(), w.Label(), w.HBox()
        self.bar = w.IntProgress(max=len(self.queue), layout={"width": "9em"})
        moves = [
            button("Previous", partial(self.move, -1), self.status),
            button("Next", partial(self.move, 1), self.status),
            button("Next unscored", self.next_unscored, self.status, button_style="primary"),
        ]
        self.widget = w.VBox(
            [
                w.HBox([*moves, self.bar, self.heading], layout={"flex_flow": "row wrap"}),
                self.body,
                self.status,
            ]
        )
        self.widget.add_class("ev-review")
        self.at = -1
        self.status.value = self.next_unscored()

    @property
    def trial(self) -> Trial:
        return self.queue[self.at][0]

    def mine(self, trial: Trial) -> list[Review]:
        return reviews.by(self.reviewer, trial)

    def scored(self, trial: Trial) -> bool:
        return reviews.is_scored(trial, self.rubric, self.mine(trial))

    def is_revealed(self, trial: Trial) -> bool:
        return trial.case.id not in reviews.cases_pending(self.trials, self.rubric, self.reviewer)

    def shown(self, trial: Trial) -> Markup:
        return Viewer(self.iteration.inputs(trial.case)).outputs(Product.of(trial))

    def move(self, step: int) -> str:
        self.at = (self.at + step) % len(self.queue)
        self._head()
        self.body.children = [self._evidence(), self._form()]
        return ""

    def next_unscored(self) -> str:
        for step in range(1, len(self.queue) + 1):
            if not self.scored(self.queue[(self.at + step) % len(self.queue)][0]):
                return self.move(step)
        self.move(int(self.at < 0))
        return "Every output is scored. Run the cells below for the totals."

    def answer(self, trial: Trial, field: str, key: str, value: Any) -> str:
        folder = self.iteration.folder
        reviews.answer(folder, trial, self.reviewer, field, key, value)
        write_feedback(folder, reviews.attach(self.trials, folder))
        self._head()
        return f"Saved for {self.reviewer} at {time.strftime('%H:%M:%S')}."

    def _head(self) -> None:
        self.bar.value = sum(self.scored(trial) for trial, _ in self.queue)
        arm = "hidden until you have scored every output of this case"
        if self.is_revealed(self.trial):
            arm = arm_name(self.trial.arm)
        facts = [f"{self.bar.value} of {len(self.queue)} scored", f"output {self.at + 1}"]
        self.heading.value = " · ".join(
            filter(None, [*facts, f"arm: {arm}", self.queue[self.at][1]])
        )

    def _evidence(self) -> Any:
        import ipywidgets as w

        trial, product = self.trial, Product.of(self.trial)
        ours = ("This output", self.shown(trial), "")
        before, said = self.earlier.get(
            (fold(trial.case.prompt) or trial.case.id, trial.arm), (None, "")
        )
        beside = [("Previous iteration", self.shown(before), said)] if before else []
        tabs = {"Output": html("columns", columns=[ours, *beside])}
        if other := twin(trial, self.trials):
            both = [ours, ("The other output", self.shown(other), "")]
            tabs["Side by side"] = html("columns", columns=both)
        events = product.events or []
        verdicts = trial.grading.expectations if trial.grading else []
        if not self.is_revealed(trial):
            events = [e for e in events if not reveals_arm(e) and SKILLS_HOME not in e.text]
            verdicts = [
                one.model_copy(update={"evidence": without_skill_paths(one.evidence)})
                for one in verdicts
            ]
        tabs["Trace"] = html("trace", events=events, limit=5_000)
        tabs["Verdicts"] = html("verdicts", title="Checks, as they were judged", some=verdicts)
        if given := Viewer(self.iteration.inputs(trial.case)).given():
            tabs["Input files"] = html("columns", columns=[("", given, "")])
        panes = w.Tab(list(tabs.values()), titles=list(tabs))
        return w.VBox([html("task", case=trial.case, inputs=""), panes]).add_class("ev-evidence")

    def _form(self) -> Any:
        import ipywidgets as w

        review = next(iter(self.mine(self.trial)), None)
        asked = questions(self.trial, self.rubric, paired=bool(twin(self.trial, self.trials)))
        rows = []
        for field, title in TITLES.items():
            if not (controls := [(q, self._control(q, review)) for q in asked if q.field == field]):
                continue
            head = [html("label", text=title, hint="", strong=True)]
            if shortcut := {"verdicts": "Agree with all", "execution": "All yes"}.get(field):
                head.append(button(shortcut, partial(self._fill, controls), self.status))
            rows.append(w.HBox(head).add_class("ev-row").add_class("ev-group"))
            for question, control in controls:
                hints = {"scores": question.hint, "verdicts": JUDGE_SAID[question.judged]}
                label = html("label", text=question.key, hint=hints.get(field, ""))
                rows.append(w.HBox([label, control]).add_class("ev-row"))
        comment = w.Textarea(review.comment if review else "", rows=2, layout={"width": "auto"})
        comment.placeholder = "What should change? Leave it empty if it is fine."
        self._saving(comment, "comment", "")
        return w.VBox([*rows, comment]).add_class("ev-form")

    def _control(self, question: Question, review: Review | None) -> Any:
        import ipywidgets as w

        control = w.ToggleButtons(options=list(question.options.items()), value=None)
        control.value = question.answered(review)
        control.tooltips = [question.hint] * len(question.options)
        return self._saving(control, question.field, question.key)

    def _saving(self, control: Any, field: str, key: str) -> Any:
        trial = self.trial

        def changed(change: Any) -> None:
            guarded(partial(self.answer, trial, field, key, change.new), self.status)

        control.observe(changed, "value")
        return control

    def _fill(self, controls: list[tuple[Question, Any]]) -> str:
        for question, control in controls:
            value = question.judged if question.field == "verdicts" else True
            control.value = control.value if value is None else value
        return str(self.status.value)


def _earlier(iteration: Iteration) -> dict[tuple[Any, str], tuple[Trial, str]]:
    """The previous iteration's first output and the comments on it, by case and arm."""
    if not (folder := previous(iteration.folder, "benchmark.json")):
        return {}
    trials = open_iteration(folder).trials()
    said = comments(folder, trials)

    def about(trial: Trial) -> str:  # each arm sees them all, unmarked, so that they tell nothing
        text = said.get(eval_name(folder, trial), "")
        for arm in iteration.manifest.arms:
            text = text.replace(f"({arm}) ", "")
        return text

    return {
        (fold(t.case.prompt) or t.case.id, t.arm): (t, about(t))
        for t in reversed(trials)
        if t.reviewable
    }


def review_screen(run: Run) -> None:
    if interactive(run) and any(trial.reviewable for trial in run.iteration.trials()):
        display(ReviewScreen(run.iteration, _reviewer(run)).widget)


def _reviewer(run: Run) -> str:
    return run.settings.reviewer or getpass.getuser()


def revealed(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that give away no arm and no colleague's answer to someone who is still scoring.

    A report has them all, since it shows each output under its arm anyway.
    """
    if not interactive(run):
        return rows
    trials, rubric = run.iteration.trials(), run.iteration.suite.rubric
    pending = reviews.cases_pending(trials, rubric, _reviewer(run))
    return rows[~rows["case"].isin(pending)]
