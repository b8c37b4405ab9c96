"""The `run` object of a notebook: it measures what is missing, and returns DataFrames."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import pandas as pd

from evallib.analyse.figures import Facts, Figures
from evallib.analyse.history import History
from evallib.compare.rounds import history_of
from evallib.compare.skill_map import skill_map_of
from evallib.compare.until_sure import is_sure, make_trials
from evallib.grade.behaviour import measure_behaviour
from evallib.grade.links import linking_after
from evallib.grade.trials import complete, plan_next_look
from evallib.measure.agent import probe_queries
from evallib.measure.plan import announce
from evallib.measure.run import Run
from evallib.runner.facts import facts_of
from evallib.runner.recorded import SHARED_FIGURES, RecordedFigures
from evallib.settings import Settings
from evallib.store import ledger
from evallib.store.frames import Frames
from evallib.store.iteration import Iteration, Manifest
from evallib.store.summary import Summary, read_summary
from evallib.suite.rubric import Rubric
from evallib.suite.skill import Skill


@dataclass
class NotebookRun(Run):
    is_edited: Callable[[], bool] = bool  # whether this notebook's code differs from ours
    edited: set[str] = field(default_factory=set)  # the notebooks known to be edited
    reopen: Callable[[Run], Run | None] | None = field(default=None, repr=False)  # see `refresh`

    @classmethod
    def reading(cls, iteration: Iteration) -> "NotebookRun":
        """Make a run that only reads saved records."""
        return cls(Settings.of({"measure": False}), iteration)

    def __repr__(self) -> str:
        return f"<{self.manifest.skill} on {self.manifest.model}, in {self.iteration.folder.name}>"

    @property
    def manifest(self) -> Manifest:
        return self.iteration.manifest

    @property
    def skill(self) -> Skill | None:
        """The skill as it was when it was measured."""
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
        return self.manifest.quantile

    @property
    def against(self) -> Summary | None:
        return read_summary(self.settings.against) if self.settings.against else None

    def refresh(self) -> None:
        """Make a cell safe to run again, whatever has happened since it last ran.

        This takes up an edit to the parameters and, in a scratch iteration, to the skill or its
        suite. Work that was interrupted may go on. The caps still count from `evallib.start`.
        """
        if fresh := self.reopen and self.reopen(self):
            if fresh.iteration.folder != self.iteration.folder:
                self.caps_since = len(ledger.entries(fresh.iteration.folder))
            for cached in vars(self).keys() - {one.name for one in fields(self)}:
                delattr(self, cached)
            self.settings, self.iteration, self.backends = fresh.settings, fresh.iteration, {}
        if self.settings.measure:
            self.ledger.halt.clear()
            self._forget()

    # Rows. Each of the first four shows its plan, and measures what is missing.

    def probes(self) -> pd.DataFrame:
        self.refresh()
        self._measure("triggers", probe_queries)
        return self.saved.probes.copy()

    def trials(self) -> pd.DataFrame:
        self.refresh()
        if self.settings.until_sure and self.settings.measure:
            plan_next_look(self, partial(is_sure, self))  # so that the plan shows it
        self._measure("tasks", make_trials)
        return self.saved.trials.copy()

    def behaviour(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Judge the behaviour cases, and give three frames: cases, checks and notes."""
        self.refresh()
        self._measure("behaviour", measure_behaviour)
        cases, checks, notes = self.saved.behaviour
        return cases.copy(), checks.copy(), notes.copy()

    def complete(self) -> None:
        self.refresh()
        complete(self, with_links=True)
        self._forget()

    def verdicts(self) -> pd.DataFrame:
        return self.saved.verdicts.copy()

    def reviews(self) -> pd.DataFrame:
        """Read people's reviews afresh, since they may grow while a notebook is open."""
        if not self.agreed:
            self._forget()
        return self.saved.reviews.copy()

    @cached_property
    def saved(self) -> Frames:
        return Frames(self.iteration)

    def _measure(self, part: str, step: Callable[[Run], object]) -> None:
        if self.settings.measure:
            if not self.agreed:
                announce(self, part, *linking_after(self, [part]))
            step(self)
            self._forget()

    def _forget(self) -> None:
        for name in ("saved", "figures", "facts"):
            vars(self).pop(name, None)

    def record(self, **figures: Any) -> None:
        """Hand figures on to the summary and the report. A name of your own goes there too."""
        self.recorded.add(figures, self.saved)
        if figures.keys() & SHARED_FIGURES:
            vars(self).pop("figures", None)

    @cached_property
    def recorded(self) -> RecordedFigures:
        may_save = self.settings.measure or self.agreed
        return RecordedFigures(self.out, may_save, self.is_edited, self.edited)

    @cached_property
    def figures(self) -> Figures:
        """What the other notebooks recorded, for the analysis."""
        triggers, tasks, people, behaviour = self.recorded.groups(self.saved)
        if tasks.skill_map.empty:  # with no trials, a passage is still tested or untested
            tasks.skill_map = skill_map_of(self.saved)
        return Figures(triggers, tasks, people, behaviour, self.facts)

    @cached_property
    def facts(self) -> Facts:
        return facts_of(self.saved)

    def history(self) -> History:
        """The workspace's rounds, as far as this one."""
        return history_of(self.iteration.folder.parent, read_summary(self.out))

    def history_so_far(self) -> History:
        """Give the history before this round has a summary, using the round's rows alone."""
        return history_of(self.iteration.folder.parent, Summary.of(self.saved))
