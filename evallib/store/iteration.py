"""An iteration: one folder that holds everything measured on one version of a skill."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from evallib.store import ledger
from evallib.store.files import restore, save
from evallib.store.records import Grading, Probe, ProbeSpec, Ruling, Trace, Usage
from evallib.store.reviews import with_reviews
from evallib.store.trials import Trial
from evallib.suite.behaviour import Behaviour
from evallib.suite.cases import Case
from evallib.suite.documents import Problem
from evallib.suite.find import Suite
from evallib.suite.holdout import Holdout
from evallib.suite.listing import LARGE_BUDGET, Entry, shown
from evallib.suite.queries import Query, Side
from evallib.suite.skill import Skill, files_under, read_skill
from evallib.suite.text import digest

MANIFEST = "iteration.json"


class Manifest(BaseModel):
    """What is to be measured, and by whom. Paths are relative to the iteration."""

    skill: str
    job: str = "iteration"  # or "tuning" or "catalogue"
    created: str = ""
    listed_as: str = ""
    paths: dict[str, str] = {}  # of the skill and of the suite's files
    digests: dict[str, str] = {}  # of each version of the skill, and of each case's inputs
    backend: str | None = None
    model: str | None = None
    base_url: str | None = None
    judge_backend: str | None = None
    judge_model: str | None = None
    deterministic: bool = False
    parts: list[str] = []  # of "triggers", "tasks" and "behaviour": those that were asked for
    probes: int = 3
    trials: int = 1
    arms: list[str] = []
    quick: bool = False
    ablate: bool = False
    compare: bool = False
    votes: int = 1
    transcribed: bool = False  # its traces come from real use
    rounds: int = 3
    candidates: list[str] = []
    manual_only: bool = False
    entries: list[Entry] = []  # the skill and its rivals
    listing_budget: int = LARGE_BUDGET
    listing: dict[str, str] = {}  # as the agent saw it
    sides: dict[str, Side] = {}
    lint: list[Problem] = []
    withheld: list[str] = []  # files in the skill's folder that hold answers
    live: bool = False
    mutate: bool = False
    batch: bool = False
    holdout: Holdout = Holdout()
    neighbours: dict[str, list[str]] = {}  # by skill, in a catalogue too large to list whole
    reasons: list[str] = []  # of the proposed edits that were accepted
    note: str = ""  # why the skill was changed
    caps_since: int = 0  # the line of the ledger at which the latest command began


@dataclass
class Iteration:
    folder: Path
    manifest: Manifest
    suite: Suite

    def save(self) -> None:
        save(self.folder / "snapshot" / "suite.json", self.suite)
        save(self.folder / MANIFEST, self.manifest)

    @property
    def queries(self) -> list[Query]:
        """The queries to probe, each once."""
        if self.manifest.manual_only:
            return []
        distinct: dict[tuple[str, str | None], Query] = {}
        for query in self.suite.queries:  # with its nearest rivals, each skill has its own listing
            distinct.setdefault(
                (query.key, query.skill if self.manifest.neighbours else None), query
            )
        return list(distinct.values())

    @property
    def available(self) -> list[str]:
        """The parts that the suite has data for."""
        data = {
            "triggers": self.queries,
            "tasks": self.suite.cases,
            "behaviour": self.suite.behaviours,
        }
        return [part for part, some in data.items() if some]

    @property
    def entry(self) -> Entry:
        return next(e for e in self.manifest.entries if e.name == self.manifest.listed_as)

    @property
    def rivals(self) -> list[Entry]:
        return [entry for entry in self.manifest.entries if entry.name != self.manifest.listed_as]

    @property
    def repeats(self) -> range:
        return range(1 if self.manifest.deterministic else self.manifest.probes)

    @property
    def usage(self) -> Usage:
        return Usage.total(ledger.entries(self.folder))

    def staged(self, version: str = "skill") -> Path:
        return self.folder / "snapshot" / version / self.manifest.listed_as

    def files(self, version: str = "skill") -> dict[str, bytes]:
        """A version of the skill, as it was measured."""
        home = self.staged(version)
        return {
            f.relative_to(home).as_posix(): f.read_bytes() for f in files_under(home, skip=None)
        }

    def inputs(self, case: Case) -> Path:
        return self.folder / "snapshot" / "inputs" / case.folder

    def skill(self) -> Skill | None:
        """The skill as it was measured."""
        return read_skill(self.staged()) if self.manifest.listed_as else None

    def source(self, name: str) -> Path | None:
        """Where the skill or a file of its suite came from, if it is still there."""
        stored = self.manifest.paths.get(name)
        return path if stored and (path := (self.folder / stored).resolve()).exists() else None

    @property
    def private(self) -> list[Path]:
        """What no shell may read: the workspace, the skill's own folder and the suite."""
        return [self.folder.parent, *filter(None, map(self.source, self.manifest.paths))]

    def listing(self, description: str | None = None) -> dict[str, str]:
        """What the agent is shown, with another description if one is given."""
        if description is None or description == self.entry.description:
            return self.manifest.listing
        entry = self.entry.model_copy(update={"description": description})
        return shown([entry, *self.rivals], self.manifest.listing_budget)

    def crowded_out(self, listing: Mapping[str, str]) -> dict[str, str]:
        """The descriptions that a listing had no room for."""
        return {e.name: e.text for e in self.manifest.entries if listing.get(e.name) == ""}

    def probe_specs(
        self, queries: Iterable[Query], repeats: Sequence[int], description: str | None = None
    ) -> list[ProbeSpec]:
        listing, target = self.listing(description), self.manifest.listed_as or None
        shared = {"listing": listing, "target": target, "crowded_out": self.crowded_out(listing)}
        specs = []
        for query in queries:
            if near := self.manifest.neighbours.get(query.skill or ""):
                shared["listing"] = {name: listing[name] for name in near}
            first = ProbeSpec.model_validate(shared | {"query": query.text, "repeat": 0})
            specs += [first.model_copy(update={"repeat": repeat}) for repeat in repeats]
        return specs

    def probe_file(self, spec: ProbeSpec) -> Path:
        return self.folder / "probes" / f"{spec.key}.json"

    def probes(self, specs: Iterable[ProbeSpec]) -> Mapping[str, list[Probe]]:
        """The saved probes by query. One that was never made stands as an error."""
        found: dict[str, list[Probe]] = {}
        for spec in specs:
            probe = restore(self.probe_file(spec), Probe) or Probe(error="not run")
            found.setdefault(spec.query, []).append(probe)
        return found

    def trial_key(self, trial: Trial) -> str:
        """Changes when anything that the agent was given does."""
        digests, case = self.manifest.digests, trial.case
        version = {"without_skill": "", "old_skill": "old_skill"}.get(trial.arm, "skill") + " body"
        listed = self.manifest.listing if self.only_offered(trial) else None
        conditions = case.conditions.model_dump(mode="json", exclude_defaults=True)
        given = (digests.get(case.folder), digests.get(version))
        return digest(case.prompt, conditions, *given, listed)

    def only_offered(self, trial: Trial) -> bool:
        unwanted = trial.case.should_trigger is False and trial.arm != "without_skill"
        return trial.arm == "skill_listed" or unwanted

    def grading_key(self, trial: Trial) -> str:
        """Changes when anything that a trial is graded by does."""
        case = trial.case.model_dump(mode="json", exclude_defaults=True, exclude={"held_out"})
        scoring = {"kind", "tier", "weights", "target", "queries"}
        rubric = self.suite.rubric.model_dump(mode="json", exclude_defaults=True, exclude=scoring)
        return digest(case, rubric, self.manifest.votes)

    def trials(self) -> list[Trial]:
        """Every planned trial, with whatever is saved of it and still current."""
        return with_reviews(self._saved(), self.folder, self.suite.rubric)

    def _saved(self) -> list[Trial]:
        planned = [
            Trial(case, arm, number, self.folder / case.folder / arm / f"run-{number}")
            for case in (self.suite.cases if "tasks" in self.manifest.parts else [])
            for arm in self.manifest.arms
            for number in range(1, self.manifest.trials + 1)
        ]
        for trial in planned:
            trace = restore(trial.folder / "trace.json", Trace)
            if trace and trace.key == self.trial_key(trial):
                trial.trace = trace
            if trace and not trial.problem:
                trial.seconds = trace.seconds or None  # a transcript has neither
                trial.tokens = trace.usage.input_tokens + trace.usage.output_tokens or None
                grading = restore(trial.folder / "grading.json", Grading)
                trial.grading = (
                    grading if grading and grading.key == self.grading_key(trial) else None
                )
        return planned

    def ruling_key(self, case: Behaviour) -> str:
        """Changes with the case, the files that it lists, and who judges it and how."""
        manifest = self.manifest
        agent = (manifest.model, manifest.digests.get("skill body")) if manifest.live else None
        given = case.model_dump(mode="json", exclude_defaults=True, exclude={"held_out"})
        return digest(given, manifest.judge_model, manifest.mutate, agent)

    def ruling_file(self, case: Behaviour) -> Path:
        return self.folder / "behaviour" / case.folder / "ruling.json"

    def rulings(self) -> list[tuple[Behaviour, Ruling]]:
        """Every planned behaviour case. One that was never judged stands as an error."""
        found = []
        for case in self.suite.behaviours if "behaviour" in self.manifest.parts else ():
            saved = restore(self.ruling_file(case), Ruling)
            current = saved if saved and saved.key == self.ruling_key(case) else None
            found.append((case, current or Ruling(name=case.name, error="not run")))
        return found

    def disagreements(self) -> list[str]:
        """Where summaries published by another tool differ from the verdicts."""
        return []

    def may_replace(self, file: Path) -> bool:
        return True
