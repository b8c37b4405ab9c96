"""Names kept only for the notebooks and programs of past releases. Build nothing new on them.

Each forwards to today's frames, cells and sentences. The packages reach them by `__getattr__`.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from evallib import analyse, stats
from evallib.analyse.figures import Finding, Grading, Loading, Score, shell_finding
from evallib.analyse.queries import crowded_out
from evallib.analyse.trend import History
from evallib.grade.behaviour import judge_behaviour
from evallib.grade.trials import grade_trials
from evallib.grade.whole import complete
from evallib.improve.tuning import Search
from evallib.measure.plan import announce
from evallib.measure.probes import probe_ablations, probe_queries
from evallib.measure.run import Run
from evallib.method.cells import run_cells
from evallib.method.sitting import ANALYSIS, Sitting, history_of
from evallib.settings import Orders
from evallib.stats import Estimate
from evallib.store.feedback import comments
from evallib.store.frames import Frames, behaviour_of, steps_of
from evallib.store.iteration import Iteration
from evallib.store.records import NO_SHELL, Probe, Ruling
from evallib.store.summary import Summary
from evallib.store.trials import Trial
from evallib.suite.behaviour import Behaviour
from evallib.suite.queries import Query
from evallib.suite.rubric import TIERS
from evallib.suite.split import smallest_gain
from evallib.suite.text import plural
from evallib.suite.transcripts import Request
from evallib.view import export, parts
from evallib.view.attempts import side_by_side
from evallib.view.export import score_table, trial_table
from evallib.view.log import log_round
from evallib.view.summary.iteration import RATES, summary
from evallib.view.summary.publish import publish
from evallib.view.wording import worded, worded_frame

__all__ = ["announce", "complete", "grade_trials", "judge_behaviour", "log_round"]
__all__ += ["probe_ablations", "probe_queries", "score_table", "trial_table", "trials"]

Probes = Mapping[str, Sequence[Probe]]
Judged = Sequence[tuple[Behaviour, Ruling]]
LABELS = {"trigger": "should trigger", "skip": "should not", "borderline": "borderline"}
WORDS: dict[Any, str] = {True: "pass", False: "fail", None: "ungraded"}


class _Said(SimpleNamespace):
    """Figures that read as their sentence, and are false without one."""

    def __str__(self) -> str:
        return worded(self.findings)

    def __bool__(self) -> bool:
        return bool(self.findings)


def _said(figures: Any, **more: Any) -> _Said | None:
    return figures and _Said(**vars(figures), findings=figures.findings, **more)


def _sitting(iteration: Iteration) -> Sitting:
    run, orders = Sitting.reading(iteration), Orders.received()
    run.edited = set(orders.edited if orders else ())
    return run


# 01_dataset_design


def queries(iteration: Iteration) -> pd.DataFrame:
    rows = _design(iteration)["queries"].fillna({"labelled_by": "author"})
    rows = rows.assign(label=rows["expect"].map(LABELS), **{"labelled by": rows["labelled_by"]})
    return pd.DataFrame(
        rows[["query", "label", "kind", "scenario", "language", "side", "labelled by"]]
    )


def _design(iteration: Iteration) -> dict[str, Any]:
    cells = ["rows", "scenarios", "cases", "lacks"]
    return run_cells("01_dataset_design", cells, run=_sitting(iteration))


def cases(iteration: Iteration) -> pd.DataFrame:
    names = {"name": "case", "prompt": "prompt", "files": "input files"}
    names |= {"script_checks": "script checks", "judged_checks": "judged"}
    return Frames(iteration).cases[list(names)].rename(columns=names)


def lacks(iteration: Iteration) -> list[str]:
    return list(map(worded, _design(iteration)["lacks"]))


def problems(iteration: Iteration) -> pd.DataFrame:
    return Frames(iteration).problems


def resolution(iteration: Iteration) -> str:
    count = sum(query.expect != "borderline" for query in iteration.queries)
    lead = f"With {plural(count, 'labelled query')},"
    if gain := smallest_gain(count):
        return f"{lead} a change must be at least **{gain} points** to be told from luck."
    return f"{lead} no change can be told from luck."


def suggestions(drafts: Sequence[Query], mined: Sequence[Request]) -> pd.DataFrame:
    rows = [(query.text, LABELS[query.expect], "model-labelled draft") for query in drafts]
    rows += [(r.text, "", f"transcript: {'fired' if r.fired else 'did not fire'}") for r in mined]
    return pd.DataFrame(rows, columns=["query", "label", "source"])


# 02_trigger_testing


def listing_table(iteration: Iteration) -> pd.DataFrame:
    own = iteration.manifest.listed_as
    rows = [
        (name, "under test" if name == own else "rival", text or "name only")
        for name, text in iteration.manifest.listing.items()
    ]
    return pd.DataFrame(rows, columns=["skill", "role", "listed as"])


def unseen(iteration: Iteration) -> str | None:
    return worded(crowded_out(iteration.manifest)) or None


def _asked(iteration: Iteration, probes: Probes) -> list[tuple[Query, Sequence[Probe]]]:
    return [(query, probes.get(query.text, [])) for query in iteration.queries]


def query_rates(iteration: Iteration, probes: Probes) -> pd.DataFrame:
    return export.query_table(iteration, _asked(iteration, probes))


class _Metrics(SimpleNamespace):
    def meets(self, tier: str) -> bool:
        return not self.positive_rate.n or round(self.positive_rate.value, 9) > TIERS[tier]


def trigger_metrics(rates: pd.DataFrame) -> _Metrics:
    found = run_cells("02_trigger_testing", ["recall", "precision"], queries=rates)
    return _metrics(rates, found | {"positive_rate": stats.share(found["wanted"]["rate"])})


def _metrics(rates: pd.DataFrame, found: Mapping[str, Any]) -> _Metrics:
    return _Metrics(
        **{name: found[name] for name in RATES},
        quiet=found["true_negative_rate"],
        score=found["trigger_score"],
        errors=int(rates["errors"].sum()),
        never_fired=bool(found["recall"].n and not rates["fired"].any()),
    )


def tier_sentence(metrics: _Metrics, tier: str) -> str:
    code = "trigger.meets-tier" if metrics.meets(tier) else "trigger.misses-tier"
    said = Finding(code, rate=metrics.positive_rate, tier=tier, bar=TIERS[tier])
    return worded(said if metrics.positive_rate.n else None)


def breakdown(rates: pd.DataFrame) -> dict[str, Estimate]:
    stated = rates if set(rates["kind"]) != {"unstated"} else rates.assign(kind=None)
    return dict(run_cells("02_trigger_testing", ["breakdown"], queries=stated)["by_group"])


def diagnose(iteration: Iteration, rates: pd.DataFrame) -> pd.DataFrame:
    takers = pd.DataFrame(
        {"query": rates["query"], "taker": rates["rival"], "rate": rates["rival_rate"]}
    )
    return worded_frame(analyse.misfires(rates, takers, iteration.manifest))


def dependence(
    iteration: Iteration, rates: pd.DataFrame, ablations: Mapping[str, Probes]
) -> pd.DataFrame:
    saved = Frames(iteration)
    frames = [
        saved.probes_of(_asked(iteration, probes)).assign(sentence=sentence)
        for sentence, probes in ablations.items()
    ]
    rows = pd.concat(frames) if frames else pd.DataFrame(columns=["sentence"])
    return analyse.sentence_effects(rates, rows, iteration.manifest)


# 03_description_tuning


class Tuning:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.search: Any = Search(run)
        self.original = self.search.original
        self.decision = SimpleNamespace(verdict=None)
        self._names: dict[str, Any] = {"search": self.search}

    def _run(self, *cells: str) -> dict[str, Any]:
        self._names = run_cells("03_description_tuning", cells, **self._names)
        return self._names

    @property
    def power(self) -> str:
        return worded(self.search.power)

    @property
    def candidate(self) -> Any:
        return self.search.best_text

    @property
    def errors(self) -> Any:
        return self.search.gaps

    def work(self) -> Any:
        return self.search.work()

    def explore(self) -> Any:
        if self.run.measuring:
            self.run.iteration.save()
        self.search.stopped = self._run("rounds")["stopped"]
        return self.search.table()

    def confirm(self) -> SimpleNamespace:
        found = self._run("fresh", "objections", "decision", "stealing", "flips")
        headline = worded(Finding(f"tuning.{found['decision'] or 'unfinished'}")).strip("*")
        self.decision = SimpleNamespace(verdict=found["decision"], headline=headline, p=found["p"])
        self.decision.reason, self.decision.more_queries = (
            worded(found["reason"]),
            found["more_queries"],
        )
        return self.decision

    def figures(self) -> Any:
        notes = {
            "test": "never used to choose",
            "validation": "chose the winner, so it may flatter",
        }
        return self._names["sides"].assign(note=self._names["sides"]["side"].map(notes))

    def flips(self) -> Any:
        return self._names["flips"].sort_values(["change", "query"], ignore_index=True)

    @property
    def stealing(self) -> str:
        if stolen := self._names["stolen"]:
            return "Yes: " + "; ".join(f"“{query.text}” from {query.rival}" for query in stolen)
        was_checked = self.decision.verdict in ("adopt", "promising") and self.search.rivals_queries
        return "No." if was_checked else "This was not checked."

    def apply(self) -> str:
        return worded(self.search.apply(self.decision.verdict))

    def save(self, applying: str) -> None:
        run = _sitting(self.run.iteration)
        names = ("decision", "reason", "stopped", "p", "more_queries", "sides", "stolen")
        run.record(**{name: self._names[name] for name in names}, applying=applying)
        publish(run, self.search)


# 04_grading


def conduct_table(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = []
    for trial in trials:
        if trial.grading and (conduct := trial.grading.compliance):
            answers = [one.passed for one in trial.grading.execution if one.passed is not None]
            quality = f"{sum(answers)} of {len(answers)}" if answers else "ungraded"
            found = (conduct.score, conduct.basis, quality, "; ".join(conduct.findings))
            rows.append((trial.case.title, trial.arm, *found))
    columns = ["case", "arm", "compliance", "from", "execution quality", "departures"]
    return pd.DataFrame(rows, columns=columns)


def step_table(trials: Sequence[Trial]) -> pd.DataFrame:
    run = SimpleNamespace(saved=SimpleNamespace(steps=(marks := steps_of(trials))))
    names = {"run": run, "own_trials": marks.drop_duplicates(TRIAL := ["case", "arm", "run"])}
    return pd.DataFrame(run_cells("04_grading", ["steps"], TRIAL=TRIAL, **names)["steps"])


def most_dropped(steps: pd.DataFrame) -> str:
    if not steps["skipped"].any():
        return "No step was ever skipped." if len(steps) else ""
    worst = steps.iloc[int(steps["skipped"].argmax())]
    return f"The step dropped most is **{worst['step']}**: in {plural(worst['skipped'], 'trial')}."


def shell_sentence(trials: Sequence[Trial]) -> str:
    kinds = {t.trace.shell or NO_SHELL for t in trials if t.trace and not t.bare}
    return worded(shell_finding(max(kinds, default=None)))


def loading(trials: Sequence[Trial], table: pd.DataFrame, arms: Sequence[str]) -> _Said | None:
    keys = zip(table["id"], table["arm"], table["run"], strict=True)
    by_key = {(str(trial.case.id), trial.arm, trial.number): trial for trial in trials}
    found = [by_key[key] for key in keys]
    rows = table.assign(
        case=table["id"],
        should_trigger=pd.array([trial.case.should_trigger for trial in found], "boolean"),
        skill_used=pd.array(
            [t.trace.skill_used if t.trace and not t.problem else None for t in found], "boolean"
        ),
    )
    return _loading(analyse.loss_by_not_loading(rows, arms))


def _loading(found: Loading | None) -> _Said | None:
    return _said(found, share=found.share_lost) if found else None


def preference_sentence(preferences: pd.DataFrame) -> str:
    wins = preferences["better"].value_counts()
    return (
        f"The judge preferred the candidate in **{wins.get('candidate', 0)}** of "
        f"{plural(len(preferences), 'pair')}, and the baseline in **{wins.get('baseline', 0)}**."
    )


# 05_manual_review and 06_analysis


def progress(iteration: Iteration) -> str:
    is_scored = Frames(iteration).trials["fully_scored"].dropna()
    if is_scored.empty:
        return "There are no outputs to review."
    return f"**{is_scored.sum()} of {plural(len(is_scored), 'output')}** are scored."


def spending(iteration: Iteration) -> pd.DataFrame:
    return Frames(iteration).spending


class Results:
    def __init__(self, iteration: Iteration, other: Path | None = None) -> None:
        self.iteration, self.manifest = iteration, iteration.manifest
        run = self._run = _sitting(iteration)
        run.settings = run.settings.but(against=other)
        run_cells(ANALYSIS, run=run)
        figures, score = run.figures, run.gathered(Score)
        self.trials = run.saved.open_records
        self.rates = export.query_table(iteration, run.saved.asked)
        self.triggers = _metrics(self.rates, vars(figures.triggers))
        self.misfires = diagnose(iteration, self.rates)
        self.table = trial_table(self.trials)
        self.arms = figures.tasks.arms
        self.delta = _delta(figures.tasks, self.manifest.arms) if run.saved.records else None
        self.patterns = figures.tasks.patterns
        if self.patterns.empty:
            self.patterns = analyse.patterns(run.saved.verdicts, self.manifest.arms)
        self.loading = _loading(figures.tasks.loading)
        self.preferences = figures.tasks.preferences
        self.execution = figures.tasks.execution
        self.against = _said(score.against)
        self.score = _score(score)
        self.holds = score.reasons_not_to_ship

    @property
    def verdicts(self) -> pd.DataFrame:
        return export.verdict_table(self.trials)

    @property
    def gaps(self) -> Any:
        return self._run.facts.gaps

    @property
    def provisional(self) -> bool:
        return self._run.figures.people.provisional

    @property
    def comments(self) -> dict[str, str]:
        return comments(self.iteration.folder, self.trials)

    @property
    def calibration(self) -> _Said | None:
        people = self._run.figures.people
        disputed = run_cells("05_manual_review", run=_sitting(self.iteration))["disputed"]
        columns = ["name", "arm", "question", "judge_passed", "people_passing", "people"]
        rates = {"sampled": people.judge_on_sample, "overall": people.judge_on_all}
        table = disputed[columns].rename(columns={"name": "case"})
        return _said(people, **rates, between=people.between_people, disagreements=table)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return summary(self._run)


def _delta(tasks: Grading, arms: Sequence[str]) -> SimpleNamespace | None:
    if len(arms) < 2:
        return None
    return SimpleNamespace(
        **{"candidate": arms[0], "baseline": arms[1], "pass_rate": tasks.delta},
        **{"better": tasks.cases_better, "worse": tasks.cases_worse, "too_few": tasks.too_few},
        **{"seconds": tasks.extra_seconds, "tokens": tasks.extra_tokens},
    )


def _score(score: Score) -> SimpleNamespace:
    total = "Nothing was measured, so there is no score."
    if score.overall.value is not None:
        total = f"Their weighted mean is **{100 * score.overall.value:.1f}, grade {score.grade}**."
    labelled = score.dimensions | {"overall": score.overall}
    return SimpleNamespace(**vars(score), labelled=labelled, sum=total, missing=score.unmeasured)


def compare(results: Results) -> str:
    return worded(results._run.figures.tasks.findings)


def save_summary(results: Results, folder: Path) -> Summary:
    return Summary.model_validate(_publish(results._run, folder))


def _publish(run: Sitting, folder: Path) -> dict[str, Any]:
    usual, run.iteration.elsewhere = run.iteration.elsewhere, Path(folder)
    try:
        return publish(run)
    finally:
        run.iteration.elsewhere = usual


def trials(some: Sequence[Trial], *, unfolded: bool = False) -> None:
    above = some[0].folder.parents if some else []
    homes = [one for one in above if (one / "snapshot").is_dir() or one.name.startswith("iter")]
    side_by_side(some, homes[0] if homes else Path(), unfolded=unfolded)


def overview(results: Results) -> None:
    parts.first_screen(results._summary)


def advice(results: Results) -> None:
    parts.recommendations(results._summary)


class Trend:
    def __init__(self, rounds: Sequence[Summary], pinned: str | None = None) -> None:
        self.rounds, self.pinned = rounds, pinned
        self._history = History(rounds, pinned)

    @classmethod
    def of(cls, workspace: Path, up_to: Summary | None = None) -> "Trend":
        history = history_of(Path(workspace), up_to)
        return cls(history.rounds, history.pinned)

    def scores(self) -> dict[str, list[Estimate]]:
        return self._history.scores()

    def table(self) -> pd.DataFrame:
        return worded_frame(self._history.table())

    def checklist(self) -> pd.DataFrame:
        return worded_frame(self._history.checklist())

    def warnings(self) -> list[str]:
        return list(map(worded, self._history.warnings()))

    @property
    def held_out(self) -> str:
        return worded(self._history.held_out())

    @property
    def next_step(self) -> str:
        return worded(self._history.next_step())


# 07_behaviour


def _behaviour(judged: Judged) -> dict[str, Any]:
    case_rows, check_rows, _ = behaviour_of(judged)
    rows = {"case_rows": case_rows, "check_rows": check_rows}
    return run_cells("07_behaviour", ["counts", "results"], **rows)


def _open_rulings(judged: Judged) -> list[Ruling]:
    return [ruling for case, ruling in judged if not case.held_out]


def pass_rate(judged: Judged) -> Any:
    return _behaviour(judged)["behaviour_rate"]


def sentence(judged: Judged) -> str:
    if not judged:
        return "There are no behaviour cases."
    passed = sum(ruling.outcome == "pass" for _, ruling in judged)
    return f"**{passed} of {plural(len(judged), 'behaviour case')}** pass: {pass_rate(judged)}."


def case_table(judged: Judged) -> pd.DataFrame:
    rows = []
    for one in _open_rulings(judged):
        passes = [check.passed for check in one.checks]
        lives = [check.live.passed for check in one.checks if check.live]
        live = f"{lives.count(True)} of {len(lives)}" if lives else ""
        counts = (*map(passes.count, WORDS), live, len(one.contradictions), len(one.blocks))
        rows.append((one.name, one.outcome, *counts, one.carried, one.error or ""))
    columns = ["case", "result", "passed", "failed", "ungraded", "live", "contradictions"]
    return pd.DataFrame(rows, columns=[*columns, "blocking drift", "carried over from", "error"])


def check_table(judged: Judged) -> pd.DataFrame:
    rows = []
    for one in _open_rulings(judged):
        for check in one.checks:
            live = (WORDS[check.live.passed], check.live.evidence) if check.live else ("", "")
            rows.append(
                (one.name, check.id, check.text, WORDS[check.passed], check.evidence, *live)
            )
    columns = ["case", "id", "check", "documents", "evidence", "live", "what the agent did"]
    return pd.DataFrame(sorted(rows, key=lambda row: row[3] == "pass"), columns=columns)


def notes(judged: Judged) -> pd.DataFrame:
    return behaviour_of(judged)[2].rename(columns={"kind": "class"})


def survivors(judged: Judged) -> pd.DataFrame:
    checks = behaviour_of(judged)[1]
    survived = checks["survives"].fillna(False) & ~checks["held_out"]
    return checks.loc[survived, ["case", "id", "check", "evidence"]]


def mutation_sentence(judged: Judged) -> str:
    if (tried := behaviour_of(judged)[1]["survives"].dropna()).empty:
        return "To find out, --mutate removes the passage that each check quotes, and asks again."
    return f"**{tried.sum()} of {plural(len(tried), 'check')}** still passed without their passage."


# 08_catalogue


class Catalogue:
    def __init__(self, iteration: Iteration, probes: Probes) -> None:
        self.iteration = iteration
        run = self._run = _sitting(iteration)
        if not iteration.manifest.neighbours:
            by_key = {query.key: probes[query.text] for query in iteration.queries}
            run.saved.asked = [(query, by_key[query.key]) for query, _ in run.saved.asked]
        self._found = run_cells("08_catalogue", run=run)
        self.skills = self._found["skills"].rename(columns={"true negative rate": "quiet"})

    @property
    def headline(self) -> str:
        reached = f"**{self._found['at_home']}** of requests reached their own skill"
        return worded([f"On {self.iteration.manifest.model}, {reached}.", self._run.facts.caveats])

    @property
    def crowding(self) -> str:
        return worded(analyse.crowding(self.iteration.manifest))

    def confusion(self) -> Any:
        return self._found["confusion"]

    def collisions(self) -> Any:
        return self._found["collisions"]

    def thieves(self) -> Any:
        return self._found["thieves"]

    def fixes(self) -> pd.DataFrame:
        return worded_frame(self._found["fixes"])

    def save(self, folder: Path) -> None:
        _publish(self._run, folder)
