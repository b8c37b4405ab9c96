"""A notebook's `run`: it measures, hands over frames, and keeps the figures made from them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from evallib.analyse import anchors
from evallib.analyse.figures import (
    BodyTuned,
    Competition,
    Documents,
    Facts,
    Figures,
    Grading,
    Lack,
    Reviewing,
    Score,
    Triggering,
    Tuned,
)
from evallib.analyse.gains import Gain, gain, trial_rates
from evallib.analyse.suspects import pooled_losses
from evallib.analyse.trend import History
from evallib.compare.confirm import Confirmation
from evallib.compare.musts import musts_of
from evallib.compare.reruns import Comparison
from evallib.errors import InputError, warn
from evallib.forecast import FOUR_LOOKS, ONE_LOOK
from evallib.grade.behaviour import judge_behaviour
from evallib.grade.repeats import plan_next_look, until_sure
from evallib.grade.trials import grade_trials
from evallib.grade.whole import complete
from evallib.measure import supplies
from evallib.measure.plan import announce
from evallib.measure.probes import probe_ablations, probe_queries
from evallib.measure.run import Run
from evallib.measure.trials import SKILL_ARMS
from evallib.runner import recorded
from evallib.runner.cells import run_cells
from evallib.settings import Settings
from evallib.stats import Estimate
from evallib.store import history
from evallib.store.files import restore
from evallib.store.frames import Frames
from evallib.store.iteration import Iteration, Manifest
from evallib.store.ledger import entries
from evallib.store.records import NO_SHELL, Usage
from evallib.store.reruns import AllReruns
from evallib.store.results import Tally
from evallib.store.summary import BASELINE, Gated, Summary, read_summary
from evallib.store.trials import Trial
from evallib.store.workspace import Shared, open_iteration
from evallib.suite.needs import Need
from evallib.suite.rubric import Rubric
from evallib.suite.skill import Skill
from evallib.suite.text import digest

Group = TypeVar("Group")
OF_TRIALS = ("trials", "judging", "the user")  # the stages
ANALYSIS, OWN = "06_analysis", "own"


class Source(NamedTuple):
    notebook: str
    part: str  # of an iteration; without it there is nothing to compute


# The groups of figures that pass from one notebook to the analysis.
SOURCES: dict[Any, Source] = {
    Triggering: Source("02_trigger_testing", "triggers"),
    Grading: Source("04_grading", "tasks"),
    Reviewing: Source("05_manual_review", "tasks"),
    Documents: Source("07_behaviour", "behaviour"),
}
KNOWN = {
    one.name for group in (*SOURCES, Score, Tuned, BodyTuned, Competition) for one in fields(group)
}


@dataclass
class NotebookRun(Run):
    is_edited: Callable[[], bool] = bool  # whether this notebook's code is no release's
    edited: set[str] = field(default_factory=set)  # the notebooks of which that is known
    in_memory: bool = False  # what it records is not saved
    trusts_recorded: bool = True  # else every figure comes from our own cells
    recorded: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def reading(cls, iteration: Iteration, **options: Any) -> "NotebookRun":
        """One that calls no model and writes nothing."""
        return cls(Settings.of({"measure": False}), iteration, in_memory=True, **options)

    def __repr__(self) -> str:
        return f"<{self.manifest.skill} on {self.manifest.model}, in {self.iteration.folder.name}>"

    @property
    def manifest(self) -> Manifest:
        return self.iteration.manifest

    @property
    def skill(self) -> Skill | None:
        """As it was measured."""
        return self.iteration.skill()

    @property
    def rubric(self) -> Rubric:
        return self.iteration.suite.rubric

    @property
    def arms(self) -> tuple[str, str]:
        """The candidate and its baseline, which is blank where there is none."""
        candidate, baseline = [*self.manifest.arms, ""][:2]
        return candidate, baseline

    @property
    def quantile(self) -> float:
        """Where trials were added after a look at the result, its ranges are a little wider."""
        return FOUR_LOOKS if self.manifest.looked else ONE_LOOK

    @property
    def against(self) -> Summary | None:
        return read_summary(self.settings.against) if self.settings.against else None

    # Rows. Each of the first four shows its plan, and measures what is missing.

    def probes(self) -> pd.DataFrame:
        self._measure("triggers", probe_queries, probe_ablations)
        return self.saved.probes.copy()

    def trials(self) -> pd.DataFrame:
        if self.settings.until_sure and self.settings.measure:
            plan_next_look(self, partial(is_sure, self))  # so that the plan shows it
            self._measure("tasks", lambda run: until_sure(run, partial(is_sure, run)))
        else:
            self._measure("tasks", grade_trials)
        if self.measuring and (self.settings.until_sure or self.settings.baseline):
            self._settle_suspects()
        return self.saved.trials.copy()

    def _settle_suspects(self) -> None:
        """Rerun the checks that seem lost since an earlier run, or beside the other arm."""
        if self.iteration.gaps(["tasks"], self.saved.records):
            return
        past = self.history_so_far()
        for guard in past.guards:
            place = self.iteration.folder.parent / guard.before.name
            source = self.iteration.source("baseline") if past.given else place
            if guard.gate.is_comparable:
                Confirmation(self, guard.gate, source).settle_suspects()
        answers = (gain_of(self.iteration, arm).answer for arm in _baselines(self.iteration))
        if self.settings.until_sure and "better" in answers:
            for comparison in self._comparisons():
                comparison.settle(self)
        self._forget()

    def behaviour(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Its cases, checks and notes."""
        self._measure("behaviour", judge_behaviour)
        cases, checks, notes = self.saved.behaviour
        return cases.copy(), checks.copy(), notes.copy()

    def complete(self) -> None:
        complete(self)
        self._forget()

    def verdicts(self) -> pd.DataFrame:
        return self.saved.verdicts.copy()

    def reviews(self) -> pd.DataFrame:
        """As they are now, since people add to them while a notebook is open."""
        if not self.in_memory:
            self._forget()
        return self.saved.reviews.copy()

    @cached_property
    def saved(self) -> Frames:
        return Frames(self.iteration)

    def _measure(self, part: str, *steps: Callable[[Run], object]) -> None:
        if self.settings.measure:
            if not self.agreed:
                announce(self, part)
            for step in steps:
                step(self)
            self._forget()

    def _forget(self) -> None:
        for name in ("saved", "figures", "facts"):
            vars(self).pop(name, None)

    # Figures

    def record(self, **figures: Any) -> None:
        """Hand figures on to the summary and the report. A name of your own goes there too."""
        self.recorded |= figures
        for group, source in SOURCES.items() if self.manifest.job != "body" else ():
            if given := _of_group(group, figures):
                _check_kinds(group, given)
                self._save(source.notebook, source.part, _of_group(group, self.recorded))
        if figures.keys() - KNOWN:
            self._save(OWN, "", self.own_figures)

    def _file(self, name: str) -> Path:
        return self.out / "figures" / f"{name}.json"

    def _basis(self, part: str) -> str:
        rubric = self.rubric.model_dump(mode="json")
        return digest(self.saved.digest(part), rubric, self.manifest.listing) if part else ""

    def _save(self, name: str, part: str, figures: dict[str, Any]) -> None:
        """One who only looks at a finished iteration, through our own cells, leaves no mark."""
        if self.in_memory:
            return
        file, edited = self._file(name), self.is_edited()
        undoes_edit = (before := recorded.read(file)) and before.edited
        if self.settings.measure or self.agreed or edited or undoes_edit:
            recorded.write(file, self._basis(part), recorded.encode(figures), edited=edited)

    @property
    def own_figures(self) -> dict[str, Any]:
        before = None if self.in_memory else recorded.read(self._file(OWN))
        own = {name: value for name, value in self.recorded.items() if name not in KNOWN}
        return {**recorded.decode(before.figures if before else {}), **own}

    def gathered(self, group: type[Group]) -> Group:
        """A group of figures that this very notebook has recorded."""
        figures = _of_group(group, self.recorded)
        required = (one.name for one in fields(group) if one.default is MISSING)  # type: ignore[arg-type]
        if lacking := [name for name in required if name not in figures]:
            raise InputError(f"Nothing has recorded `{lacking[0]}`. Run the cells above first.")
        return group(**figures)

    @cached_property
    def figures(self) -> Figures:
        """What the other notebooks recorded. Our own cells make what is missing or out of date."""
        triggers, tasks, people, behaviour = map(self._group, SOURCES)
        return Figures(triggers, tasks, people, behaviour, self.facts)

    def _group(self, group: Any) -> Any:
        notebook, part = SOURCES[group]
        if part not in self.manifest.parts:
            return group()
        figures = self._current(notebook, part)
        if len(figures) < len(_names(group)):
            figures = self.computed(notebook).recorded | figures
        return group(**_of_group(group, figures))

    def _current(self, notebook: str, part: str) -> dict[str, Any]:
        if not (self.trusts_recorded and (found := recorded.read(self._file(notebook)))):
            return {}
        if found.basis == self._basis(part):
            if found.edited:
                self.edited.add(notebook)
            return dict(recorded.decode(found.figures))
        if found.edited:
            cause = (
                f"The records have changed since your {notebook} ran, so its edits are left out."
            )
            warn(f"{cause} Run it again.")
        return {}

    def computed(self, notebook: str, *, trusting: bool = False) -> "NotebookRun":
        """A silent sitting on the same records, in which our own notebook has run."""
        silent = NotebookRun.reading(self.iteration, trusts_recorded=trusting)
        silent.settings = silent.settings.but(against=self.settings.against)
        silent.saved = self.saved
        run_cells(notebook, run=silent)
        return silent

    @cached_property
    def facts(self) -> Facts:
        saved, manifest = self.saved, self.manifest
        traces = [trial.trace for trial in saved.records if trial.trace]
        gradings = [trial.grading for trial in saved.records if trial.grading]
        origins = [("probe", probe.carried) for _, probes in saved.asked for probe in probes]
        origins += [("trial", trace.carried) for trace in traces]
        origins += [("behaviour case", ruling.carried) for _, ruling in saved.rulings]
        shells = {trace.shell or NO_SHELL for trace in traces if not trace.bare}
        musts = musts_of(self.iteration, saved.records)
        return Facts(
            manifest=manifest,
            rubric=self.rubric,
            gaps=saved.gaps,
            carried=Counter(origin for origin in origins if origin[1]),
            published_faults=self.iteration.disagreements(),
            judges=sorted({one.judge_model for one in gradings if one.judge_model}),
            forbidden=self._forbidden(musts),
            contaminated=sum(trace.contaminated for trace in traces),
            shell=None if manifest.transcribed else max(shells, default=None),
            has_scripts=(self.iteration.staged() / "scripts").is_dir(),
            lacks=lacks_in(self.saved.records, self.iteration),
            trial_cost=self._trial_cost(),
            musts=musts,
            lost=[one.loss(arm.old_name) for arm in self._comparisons() for one in arm.losses()],
            parts_left_out=sorted({*self.iteration.available} - {*manifest.parts}),
        )

    def _comparisons(self) -> Iterator[Comparison]:
        for arm in _baselines(self.iteration):
            yield Comparison.with_arm(self.iteration, self.saved.records, arm)

    def _forbidden(self, musts: list[Tally]) -> str:
        places = []
        for trial in self.saved.records:
            compliance = trial.grading and trial.grading.compliance
            if compliance and compliance.forbidden and trial.arm in SKILL_ARMS:
                event = next((m.event for m in compliance.marks if m.state == "forbidden"), None)
                place = anchors.of_trial(trial.case.id, trial.arm, trial.number, event)
                places.append("held-out" if trial.case.held_out else place)
        if any(one.failed and one.is_forbidden_action for one in musts):
            places.append("trials")  # which is all that can be said of a rerun's
        return min(places, key=lambda place: place == "held-out", default="")

    def _trial_cost(self) -> float | None:
        """With its grading."""
        made = sum(bool(one.trace and not one.trace.carried) for one in self.saved.records)
        spent = (one for one in entries(self.iteration.folder) if one.stage in OF_TRIALS)
        cost = Usage.total(spent).cost_usd
        return cost / made if made and cost is not None else None

    def history(self) -> History:
        """The workspace's rounds, as far as this one."""
        return history_of(self.iteration.folder.parent, read_summary(self.out))

    def history_so_far(self) -> History:
        """The same before this round has a summary, with its rows alone."""
        return history_of(self.iteration.folder.parent, Summary.of(self.saved))


def is_sure(run: Run) -> bool:
    """Whether more trials would be of no use."""
    iteration = run.iteration
    if not all(gain_of(iteration, arm).is_settled for arm in _baselines(iteration)):
        return False
    trials = iteration.trials()
    comparisons = (Comparison.with_arm(iteration, trials, arm) for arm in _baselines(iteration))
    falls = [fall for one in comparisons for fall in pooled_losses(one.before, one.after)]
    return all(fall.is_confirmed or fall.now.unknown for fall in falls)


def _baselines(iteration: Iteration) -> list[str]:
    return [arm for arm in iteration.manifest.arms[1:] if arm not in SKILL_ARMS]


def compared_rates(saved: Frames) -> pd.DataFrame:
    """Every trial, the held-out ones too, with its pass rate on the checks that a delta counts."""
    verdicts = saved.verdicts_of(saved.records)
    return trial_rates(saved.trials_of(saved.records), verdicts[verdicts["in_delta"]])


def gain_of(iteration: Iteration, baseline: str) -> Gain:
    run = NotebookRun.reading(iteration)
    deterministic = run.manifest.deterministic
    return gain(
        compared_rates(run.saved),
        (run.arms[0], baseline),
        deterministic=deterministic,
        quantile=run.quantile,
    )


def reruns_in(folder: Path) -> AllReruns:
    """A round of which only the summary is left has none."""
    return AllReruns.of(open_iteration(folder)) if (folder / "snapshot").is_dir() else AllReruns()


def history_of(workspace: Path, last: Summary | None = None) -> History:
    """Health checks are no rounds, and one that is `last` stands alone."""
    stored = [] if last and last.is_health_check else history.rounds(workspace)
    rounds = [one for one in stored if not one.is_health_check]
    if last:
        rounds = [one for one in rounds if one.created <= last.created and one.name != last.name]
        rounds.append(last)
    if not rounds:
        return History([])
    shared, folder = Shared.of(workspace), workspace / rounds[-1].name
    return History(
        rounds,
        pinned=shared.baseline,
        gated=None if rounds[-1].is_health_check else Gated.of(folder, rounds[-1]),
        tunings=list(shared.tested_on.values()),
        given=restore(folder / BASELINE, Summary),
        reruns=reruns_in(folder),
    )


def _names(group: Any) -> list[str]:
    return [one.name for one in fields(group)]


def _of_group(group: Any, figures: dict[str, Any]) -> dict[str, Any]:
    return {name: figures[name] for name in _names(group) if name in figures}


def _check_kinds(group: Any, figures: dict[str, Any]) -> None:
    for one in fields(group):
        if one.type is Estimate and not isinstance(figures.get(one.name, Estimate()), Estimate):
            cure = "Make it with stats.share(...), which gives a rate its interval."
            raise InputError(f"`{one.name}` is {figures[one.name]!r:.40}, not an estimate. {cure}")


def lacks_in(trials: Iterable[Trial], iteration: Iteration) -> list[Lack]:
    """What they reached for and did not have, the worst first."""
    met: dict[Need, list[bool]] = {}
    for trial in trials:
        for need in () if trial.problem else trial.lacked:
            met.setdefault(need, []).append(trial.is_hindered)
    found = [Lack(n, len(met[n]), sum(met[n]), supplies.cure(n, iteration)) for n in met]
    return sorted(found, key=lambda lack: -lack.hindered)
