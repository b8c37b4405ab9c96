"""Everything that an iteration's files say, computed once and without a model."""

from collections import Counter
from functools import cached_property
from pathlib import Path

import pandas as pd

from evallib.analyse import conduct, people, tasks
from evallib.analyse.agreement import against
from evallib.analyse.diagnosis import diagnose
from evallib.analyse.score import Score
from evallib.analyse.triggers import query_rates, trigger_metrics
from evallib.measure.gaps import gaps
from evallib.measure.probes import query_specs
from evallib.store.feedback import comments
from evallib.store.iteration import Iteration
from evallib.store.records import Verdict
from evallib.suite.rubric import TIERS, USUAL_CRITERIA
from evallib.suite.text import plural


class Results:
    def __init__(self, iteration: Iteration, other: Path | None = None) -> None:
        """`other` is another run of the suite, to compare with."""
        self.iteration, self.manifest = iteration, iteration.manifest
        self.rubric = iteration.suite.rubric
        probed = "triggers" in self.manifest.parts
        probes = iteration.probes(query_specs(iteration) if probed else [])
        rates = query_rates(iteration, probes)
        self.rates = rates if probed else rates.iloc[:0]
        self.carried = Counter(("probe", p.carried) for some in probes.values() for p in some)
        self.triggers = trigger_metrics(self.rates)
        self.misfires = diagnose(iteration, self.rates)
        self.against = other and against(self.rates, self.manifest.digests.get("skill"), other)

        arms = self.manifest.arms
        self.every_trial = iteration.trials()  # for totals alone, as it has the held-out cases
        self.trials = [trial for trial in self.every_trial if not trial.case.held_out]
        whole, self.table = map(tasks.trial_table, (self.every_trial, self.trials))
        self.cases = int(whole.dropna(subset="pass_rate")["id"].nunique())
        self.arms = tasks.arm_table(whole, arms)
        self.delta = tasks.delta(whole, arms)
        self.patterns = tasks.assertion_patterns(self.trials, arms)
        self.loading = conduct.loading(self.every_trial, whole, arms)
        self.preferences = conduct.preference_table(self.trials)
        self.own_trials = [trial for trial in self.every_trial if trial.arm == arms[0]]
        self.rulings = iteration.rulings()
        self.carried.update(("trial", t.trace.carried) for t in self.every_trial if t.trace)
        self.carried.update(("behaviour case", ruling.carried) for _, ruling in self.rulings)
        self.execution = tasks.execution_quality(self.own_trials)
        followed = [
            (t.case, t.grading.compliance)
            for t in self.own_trials
            if t.grading and t.grading.compliance
        ]
        self.conduct = [one for case, one in followed if not case.held_out]
        self.forbidden = any(one.forbidden for _, one in followed)
        dimensions = {
            "trigger": self.triggers.score,
            "compliance": tasks.compliance(whole, arms[0]),
            "quality": tasks.quality(self.own_trials),
        }
        self.score = Score.of(dimensions, self.rubric, exempt="trigger" * self.manifest.manual_only)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """A row for each assertion of each trial."""
        rows = [
            {"id": str(t.case.id), "case": t.case.title, "arm": t.arm, "run": t.number}
            | verdict.model_dump()
            for t in self.trials
            for verdict in (t.grading.expectations if t.grading else ())
        ]
        return pd.DataFrame(
            rows, columns=["id", "case", "arm", "run", *Verdict.model_fields]
        ).astype({"passed": "boolean"})

    @cached_property
    def gaps(self) -> Counter[str]:
        """What was planned but not measured, by cause."""
        return gaps(self.iteration, self.manifest.parts)

    @property
    def provisional(self) -> bool:
        """Whether a person's scores are still to come."""
        trials = [trial for trial in self.own_trials if people.reviewable(trial)]
        begun = any(review.scores for trial in trials for review in trial.reviews)
        return any(
            not people.is_scored(trial, self.rubric)
            and (begun or self.rubric.criteria(trial.case.assertions) is not USUAL_CRITERIA)
            for trial in trials
        )

    @property
    def carried_over(self) -> str:
        some = [
            f"{plural(n, what)} from {source}"
            for (what, source), n in self.carried.items()
            if source
        ]
        return f"Carried over, not measured again: {', '.join(some)}." * bool(some)

    @cached_property
    def unreviewed(self) -> set[str]:
        """The measured queries whose label is a model's."""
        drafted = {query.text for query in self.iteration.queries if query.labelled_by == "model"}
        return drafted & set(self.rates["query"][self.rates["measured"] > 0])

    @cached_property
    def calibration(self) -> people.Calibration:
        return people.Calibration.of(self.trials)

    @cached_property
    def comments(self) -> dict[str, str]:
        return comments(self.iteration.folder, self.trials)

    @property
    def missed_targets(self) -> list[str]:
        metrics, target = self.triggers, self.rubric.target
        rates = {"recall": metrics.recall, "precision": metrics.precision, "F1": metrics.f1}
        missed = [
            f"{name} is {rate.value:.0%}, under the target of {target:.0%}"
            for name, rate in rates.items()
            if rate.value is not None and rate.value < target - 1e-9
        ]
        tier, mean = self.rubric.tier, metrics.positive_rate.value
        if not metrics.meets(tier):
            missed.append(
                f"the positives' mean rate is {mean:.0%}, and "
                f"{tier} skills need over {TIERS[tier]:.0%}"
            )
        return missed

    @property
    def holds(self) -> list[str]:
        """Why the advice to ship is withheld, whatever the grade."""
        gain = self.delta.pass_rate.value if self.delta else None
        one_sided = bool(self.triggers.recall.n) != bool(self.triggers.quiet.n)
        reasons = {
            "a forbidden action occurred": self.forbidden,
            "a behaviour case fails": any(one.outcome == "fail" for _, one in self.rulings),
            "a trigger target is missed": self.missed_targets,
            "the queries test only one side": one_sided,
            "it does not beat its baseline": gain is not None and gain <= 0,
            "it was not compared with a baseline": self.trials and gain is None,
            "the score is partial": self.score.missing,
            "some calls were not measured": self.gaps,
            "this was only the health check": self.manifest.quick,
            "only the local model measured it": self.manifest.backend == "local",
        }
        return [reason for reason, applies in reasons.items() if applies]

    @property
    def healthy(self) -> bool | None:
        """The health check's result: None if this is not one, or if it could not finish."""
        if not self.manifest.quick:
            return None
        rate, positive = self.rates["rate"], self.rates["expect"] == "trigger"
        if ((positive & (rate <= 0.5)) | (~positive & (rate >= 0.5))).any():
            return False
        return None if self.gaps else True
