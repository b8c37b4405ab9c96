"""summary.json as another run reads it: all that a comparison needs of a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, computed_field

from evallib import stats
from evallib.errors import InputError
from evallib.store.files import is_executable, relative, restore, save
from evallib.store.frames import Frames
from evallib.store.iteration import MANIFEST, Iteration, Manifest
from evallib.store.records import Probe, Ruling, load_rates
from evallib.store.results import (
    Tally,
    TrialResult,
    hidden_tags,
    results_of,
    tallies,
    total,
    totals_by_repeat,
)
from evallib.store.trials import Trial
from evallib.suite.behaviour import Behaviour
from evallib.suite.holdout import Burn
from evallib.suite.names import Label
from evallib.suite.queries import Query
from evallib.suite.text import digest, fold
from evallib.suite.whole import has_any
from evallib.unknowns import Rate

MARGINAL_BELOW = 0.7  # in the rows, whatever a notebook makes of them
NOTABLE = 0.1  # a rival's rate
BASELINE = "baseline.json"  # in an iteration: the summary that --baseline gave it
SUMMARY_FILES = {
    "iteration": "summary.json",
    "tuning": "tuning.json",
    "body": "tuning.json",
    "catalogue": "catalogue.json",
}


class Outline(BaseModel):
    """The skill, in enough detail to tell what an edit changed."""

    description: str = ""
    front: dict[str, str] = {}
    body: str = ""
    files: dict[str, str] = {}  # digests of the other files
    executable: list[str] | None = None  # those of them that can be run, where that is known

    @classmethod
    def of(cls, iteration: Iteration) -> "Outline | None":
        if not (skill := iteration.skill()):
            return None
        files = {name: sha256(data).hexdigest()[:16] for name, data in iteration.files().items()}
        del files["SKILL.md"]
        front = {
            k: str(v) for k, v in skill.front.items() if k not in ("description", "when_to_use")
        }
        outline = cls(description=iteration.entry.text, front=front, body=skill.body, files=files)
        if iteration.manifest.has_modes:
            outline.executable = [name for name in files if is_executable(skill.folder / name)]
        return outline


class QueryResult(BaseModel):
    query: str
    expect: Label
    fired: int
    measured: int
    errors: int = 0
    rate: float | None = None
    threshold: float | None = None
    rival: str = ""  # the other skill that loaded most
    rival_rate: float = 0
    skill: str | None = None  # whose query it is, in a catalogue
    tags: list[str] = []

    @classmethod
    def of(cls, query: Query, probes: Sequence[Probe], skill: str) -> "QueryResult":
        measured, others = [probe for probe in probes if not probe.error], load_rates(probes)
        rate = others.pop(skill, 0.0) if measured else None
        rival = max(others, key=others.__getitem__, default="")
        return cls(
            query=query.text,
            expect=query.expect,
            fired=sum(skill in probe.loaded for probe in measured),
            measured=len(measured),
            errors=len(probes) - len(measured),
            rate=rate,
            threshold=query.threshold,
            tags=query.tags,
            rival=rival if others.get(rival, 0) >= NOTABLE else "",
            rival_rate=others.get(rival, 0),
        )

    @property
    def triggered(self) -> bool:
        rate = self.fired / max(self.measured, 1) if self.rate is None else self.rate
        threshold = stats.TRIGGERED_AT if self.threshold is None else self.threshold
        return bool(stats.triggered(rate, threshold))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> str:
        if not self.measured:
            return "not measured"
        if self.expect == "borderline":
            return "borderline"
        if self.triggered == (self.expect == "trigger"):
            return "pass"
        return "false trigger" if self.triggered else "miss"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def marginal(self) -> bool:
        return self.outcome == "pass" and 1 - MARGINAL_BELOW < (self.rate or 0) < MARGINAL_BELOW


class Triggers(BaseModel):
    queries: list[QueryResult]
    listing: dict[str, str] = {}  # as the agent saw it
    descriptions: dict[str, str] = {}  # those that the listing had no room for
    recall: float | None = None
    precision: float | None = None
    f1: float | None = None


def trial_rows(saved: Frames) -> list[dict[str, Any]]:
    """Of the open cases."""
    rows = [TrialResult.row(trial) for trial in saved.open_records]
    if any(trial.reviews for trial in saved.open_records):
        as_judged = (trial for trial in saved.iteration.as_judged() if not trial.case.held_out)
        for row, judged in zip(rows, map(TrialResult.of, as_judged), strict=True):
            if judged.compliance != row["compliance"]:
                row["judged_compliance"] = judged.compliance
    return rows


class Tasks(BaseModel):
    arms: dict[str, dict[str, Any]] = {}
    delta: dict[str, Any] | None = None
    trials: list[TrialResult] = []


class Behaviours(BaseModel):
    pass_rate: float | None = None
    cases: list[Ruling] = []


class HeldOut(BaseModel):
    """Totals, and results that name neither case nor check."""

    cases: list[str] = []  # keys
    behaviours: list[str] = []
    quality: list[float] = []  # over all the cases, for each repeat
    compliance: list[float] = []
    trials: list[TrialResult] = []  # an older summary has the totals alone
    outcomes: dict[str, bool | None] = {}  # of the behaviour checks, each by a digest
    checks_passed: int = 0
    checks_ungraded: int = 0
    checks: int = 0
    open_quality: float | None = None  # of the other cases
    lacking: int = 0
    burned: list[Burn] = []

    @property
    def keys(self) -> set[str]:
        return {*self.cases, *self.behaviours}

    def tagged(self, tags: Sequence[str]) -> "HeldOut":
        wanted = hidden_tags(tags)
        trials = [one for one in self.trials if has_any(one.tags, wanted)]
        return HeldOut(cases=sorted({one.key for one in trials}), trials=trials, burned=self.burned)

    def rates(self, dimension: str) -> list[Rate]:
        totals = map(Rate.of, getattr(self, dimension))
        return totals_by_repeat(self.trials, dimension) or list(totals)

    @classmethod
    def of(
        cls,
        iteration: Iteration,
        trials: Sequence[Trial],
        rulings: Sequence[tuple[Behaviour, Ruling]],
    ) -> "HeldOut | None":
        holdout, suite = iteration.manifest.holdout, iteration.suite
        own = [trial for trial in trials if trial.arm == iteration.manifest.arms[0]]
        held = results_of([trial for trial in own if trial.case.held_out], suite.rubric)
        judged = [(case, ruling) for case, ruling in rulings if case.held_out]
        if not (held or judged or holdout.burned):
            return None
        checks = [check.passed for _, ruling in judged for check in ruling.checks]
        lacking = 0
        for cases in (suite.cases, suite.behaviours):
            lacking += max(0, holdout.wanted(len(cases)) - sum(case.held_out for case in cases))
        totals = {name: totals_by_repeat(held, name) for name in ("quality", "compliance")}
        others = total([TrialResult.of(t) for t in own if not t.case.held_out], "quality")
        return cls(
            cases=sorted({trial.key for trial in held}),
            behaviours=sorted(case.key for case, _ in judged),
            quality=[rate.seen or 0 for rate in totals["quality"]],
            compliance=[rate.seen or 0 for rate in totals["compliance"]],
            trials=held,
            outcomes={
                digest(case.key, check.text): check.passed
                for case, ruling in judged
                for check in ruling.checks
            },
            checks_passed=checks.count(True),
            checks_ungraded=checks.count(None),
            checks=len(checks),
            open_quality=others.seen if others else None,
            lacking=lacking,
            burned=holdout.burned,
        )


class Summary(BaseModel):
    complete: bool
    skill: str
    backend: str | None
    model: str | None
    judge_model: str | None = None
    agent_key: str | None = None  # None where the server is not on record
    judge_key: str | None = None
    deterministic: bool = False
    catalogue: str | None = None
    name: str = ""  # of its folder
    listed_as: str = ""
    created: str = ""
    note: str = ""
    commit: str = ""  # that the skill's repository was at
    digests: dict[str, str | None] = {}
    version: Outline | None = None
    inputs: dict[str, str] = {}  # by case, a digest of its files and rules; format 1 has none
    rules: dict[str, list[str]] = {}  # of its rubric, by kind; format 1 has none
    triggers: Triggers | None = None
    tasks: Tasks | None = None
    behaviour: Behaviours | None = None
    held_out: HeldOut | None = None
    score: dict[str, Any] = {}
    review: dict[str, Any] = {}
    carried_over: list[dict[str, Any]] = []
    quick: bool = False
    tags: list[str] = []  # where only the rows with one of these were taken
    is_narrowed: bool = Field(
        default=False, exclude=True
    )  # its figures are of more rows than it has
    healthy: bool | None = None
    decision: dict[str, str] = {}  # format 1 has none
    recommendations: list[dict[str, str]] = []
    edited: bool = False
    unedited: dict[str, Any] | None = None  # where it is edited: the headlines without the edits
    with_unknowns: dict[str, Rate] = {}  # the headlines that unknowns could move

    @classmethod
    def of(cls, saved: Frames) -> "Summary":
        """The rows alone, before any figure is made of them. They are all that the gate needs."""
        iteration, manifest = saved.iteration, saved.iteration.manifest
        judges = {t.grading.judge_model or "" for t in saved.records if t.grading} - {""}
        rows = cls(
            complete=not saved.gaps,
            skill=manifest.skill,
            backend=manifest.backend,
            model=manifest.model,
            judge_model=min(judges, default=manifest.judge_model),
            deterministic=manifest.deterministic,
            name=iteration.folder.name,
            listed_as=manifest.listed_as,
            created=manifest.created,
            quick=manifest.quick,
            tags=manifest.tag,
            digests={"skill": manifest.digests.get("skill"), "suite": iteration.suite.digest},
            version=Outline.of(iteration),
            inputs=iteration.input_digests,
            rules=iteration.suite.rubric.rules,
            review={"scored": sum(bool(trial.reviews) for trial in saved.records)},
            held_out=HeldOut.of(iteration, saved.records, saved.rulings),
        )
        if saved.asked:
            rows.triggers = Triggers(
                queries=[QueryResult.of(*asked, manifest.listed_as) for asked in saved.asked],
                listing=manifest.listing,
                descriptions=iteration.crowded_out(manifest.listing),
            )
        if saved.records:
            trials = [TrialResult(**row) for row in trial_rows(saved)]
            rows.tasks = Tasks(arms={arm: {} for arm in manifest.arms}, trials=trials)
        if saved.rulings:
            rows.behaviour = Behaviours(cases=[r for case, r in saved.rulings if not case.held_out])
        return rows

    @property
    def is_health_check(self) -> bool:
        """Or another look at only a part of the suite, which is no round either."""
        return self.quick or self.healthy is not None or bool(self.tags)

    @property
    def row_tags(self) -> set[str]:
        queries = self.triggers.queries if self.triggers else []
        return {*self.tags, *(tag for one in queries for tag in one.tags)} | {
            tag for trial in self.own_trials for tag in trial.tags
        }

    def tagged(self, tags: Sequence[str]) -> "Summary":
        """With only the rows that have one of these tags."""
        some = self.model_copy(update={"tags": list(tags), "behaviour": None}, deep=True)
        some.held_out = some.held_out and some.held_out.tagged(tags)
        some.is_narrowed = set(map(fold, tags)) != set(map(fold, self.tags))
        if some.triggers:
            some.triggers.queries = [
                one for one in some.triggers.queries if has_any(one.tags, tags)
            ]
        if some.tasks:
            some.tasks.trials = [one for one in some.tasks.trials if has_any(one.tags, tags)]
        return some

    @property
    def results_digest(self) -> str:
        """Changes when a probe, a verdict or a ruling does."""
        queries = self.triggers.queries if self.triggers else []
        return digest(
            [(query.query, query.fired, query.measured) for query in queries],
            [[verdict.passed for verdict in trial.assertions] for trial in self.own_trials],
            [ruling.outcome for ruling in self.rulings],
        )

    @property
    def headlines(self) -> dict[str, Any]:
        """The figures that a target can be set for, as our own notebooks make them."""
        if self.unedited is not None:
            return self.unedited
        found = {k: self.score.get(k) for k in ("trigger", "compliance", "quality", "overall")}
        if self.triggers:
            found |= self.triggers.model_dump(include={"recall", "precision", "f1"})
        if self.tasks:
            found["pass_rate"] = next(iter(self.tasks.arms.values()), {}).get("pass_rate")
            found["delta"] = (self.tasks.delta or {}).get("pass_rate")
        return found

    @property
    def own_trials(self) -> list[TrialResult]:
        """Those of the skill under test."""
        if not self.tasks:
            return []
        arm = (self.tasks.delta or {}).get("candidate") or next(iter(self.tasks.arms), None)
        return [trial for trial in self.tasks.trials if arm in (None, trial.arm)]

    @property
    def labelled_queries(self) -> dict[tuple[str | None, str, str], QueryResult]:
        """The measured queries that are not borderline, by the key that matches two runs."""
        queries = self.triggers.queries if self.triggers else []
        counted = (one for one in queries if one.expect != "borderline" and one.measured)
        return {(one.skill, fold(one.query), one.expect): one for one in counted}

    @property
    def trials_by_case(self) -> dict[str, list[TrialResult]]:
        """The skill's own trials, open and held out, by the key of their case."""
        found = defaultdict(list)
        for trial in self.all_own_trials:
            found[trial.key].append(trial)
        return dict(found)

    @property
    def tallies(self) -> list[Tally]:
        return tallies(self.all_own_trials)

    @property
    def all_own_trials(self) -> list[TrialResult]:
        """With the held-out ones."""
        return self.own_trials + (self.held_out.trials if self.held_out else [])

    @property
    def checks_reviewed(self) -> set[tuple[str, str]]:
        """By case, those on which a person gave the verdict."""
        return {(t.key, v.check) for t in self.own_trials for v in t.assertions if v.by == "person"}

    def is_run(self, other: "Summary") -> bool:
        """Whether both tell of one run."""
        return (self.name, self.created, self.digests) == (other.name, other.created, other.digests)

    def has_same_skill_as(self, other: "Summary") -> bool:
        """Whether the agent was given the very same, down to the modes of the skill's files."""
        given = {trial.key: trial.attempt for trial in self.own_trials}
        is_alike = all(given.get(one.key, one.attempt) == one.attempt for one in other.own_trials)
        skill = self.digests.get("skill")
        return bool(skill) and skill == other.digests.get("skill") and is_alike

    @property
    def identity(self) -> str:
        """Names its version among an iteration's reruns."""
        return digest(self.created, self.digests)

    @property
    def rulings(self) -> list[Ruling]:
        return self.behaviour.cases if self.behaviour else []


def read_summary(path: Path) -> Summary:
    """From the file, or from the folder of an iteration or a catalogue."""
    files = [path / "summary.json", path / "catalogue.json"] if path.is_dir() else [path]
    cure = "Give an iteration's folder or its summary.json; `evallib analyze` writes one."
    if not (summary := next(filter(None, (restore(file, Summary, cure) for file in files)), None)):
        raise InputError(f"{path} has no summary.json. {cure}")
    return summary


def keep_baseline(iteration: Iteration, baseline: Summary, source: Path) -> None:
    """Its report and its gate then compare with that one, wherever it has gone."""
    save(iteration.folder / BASELINE, baseline)
    iteration.manifest.paths["baseline"] = relative(source, iteration.folder)
    iteration.save()


def folder_of(path: Path, summary: Summary) -> Path | None:
    """The iteration that a summary tells of, if it lies in it."""
    folder = path if path.is_dir() else path.parent
    manifest = restore(folder / MANIFEST, Manifest)
    same = manifest and manifest.digests.get("skill") == summary.digests.get("skill")
    return folder if manifest and same and manifest.created == summary.created else None
