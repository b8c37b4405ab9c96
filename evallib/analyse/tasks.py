"""From graded trials to pass rates by arm, the delta, and patterns by assertion."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from evallib.analyse import stats
from evallib.analyse.stats import Estimate
from evallib.store.records import Verdict
from evallib.store.trials import Trial

TOO_FEW_BELOW = 5  # cases
OUTLIER = 3  # times the median
QUALIFYING = 4  # of the five questions
FAIR_PRICE = 0.1  # the gain in pass rate that is worth doubling the tokens
NUMBERS = ["pass_rate", "seconds", "tokens", "compliance"]


def trial_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """One row a trial. What was not measured is NaN, and `problem` says why."""
    rows = []
    for trial in trials:
        grading = trial.grading
        passed, graded = grading.counts if grading else (0, 0)
        rows.append(
            (
                *(trial.case.id, trial.case.title, trial.arm, trial.number, passed, graded),
                len(grading.expectations) - graded if grading else 0,
                *(grading and grading.pass_rate, trial.seconds, trial.tokens),
                grading.compliance.score if grading and grading.compliance else None,
                trial.problem or "",
            )
        )
    columns = ["id", "case", "arm", "run", "passed", "graded", "ungraded", *NUMBERS, "problem"]
    table = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(NUMBERS, float) | {"id": str})
    usual = table.groupby("arm")[["seconds", "tokens"]].transform("median")
    table["outlier"] = ((table[["seconds", "tokens"]] >= OUTLIER * usual) & (usual > 0)).any(axis=1)
    return table


def by_case(table: pd.DataFrame, arm: str, column: str = "pass_rate") -> "pd.Series[float]":
    return table[table["arm"] == arm].groupby("id", sort=False)[column].mean().dropna()


def arm_table(table: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """An arm's pass rate is the mean over cases of the mean over trials."""
    rows = []
    for arm in arms if len(table) else ():
        own = table[table["arm"] == arm]
        rows.append(
            {
                "arm": arm,
                "pass_rate": stats.mean_rate(by_case(table, arm).tolist()),
                "runs": int((own["problem"] == "").sum()),
                "not_measured": int((own["problem"] != "").sum()),
                "ungraded": int(own["ungraded"].sum()),
                "seconds": own["seconds"].mean(),
                "seconds_sd": own["seconds"].std(),
                "tokens": own["tokens"].mean(),
                "tokens_sd": own["tokens"].std(),
            }
        )
    return pd.DataFrame(rows)


@dataclass(frozen=True)
class Delta:
    """The candidate minus its baseline, over the cases that both were graded on."""

    candidate: str
    baseline: str
    pass_rate: Estimate
    better: int
    worse: int
    seconds: float | None
    tokens: float | None
    token_share: float | None  # the extra tokens as a share of the baseline's

    @property
    def too_few(self) -> bool:
        return self.pass_rate.n < TOO_FEW_BELOW

    @property
    def clear(self) -> bool:
        """Whether the interval excludes zero."""
        return not self.too_few and (self.pass_rate.low or 0) * (self.pass_rate.high or 0) > 0

    @property
    def worth(self) -> str:
        gain = self.pass_rate.value or 0
        if gain <= 0:
            return "There is no gain to pay for."
        hedge = "The gain is" if self.clear else "If the gain holds, it is"
        if self.token_share is None:
            return "Its cost in tokens was not recorded."
        return f"{hedge} {'' if gain >= FAIR_PRICE * self.token_share else 'not '}worth that cost."


def delta(table: pd.DataFrame, arms: Sequence[str]) -> Delta | None:
    if len(arms) < 2 or not len(table):
        return None
    candidate, baseline = arms[:2]
    differences = (by_case(table, candidate) - by_case(table, baseline)).dropna().round(12)
    means = table.groupby("arm")[["seconds", "tokens"]].mean().reindex([candidate, baseline])
    extra = means.iloc[0] - means.iloc[1]
    usual = stats.known(means["tokens"].iloc[1])
    return Delta(
        candidate,
        baseline,
        stats.paired(differences.tolist()),
        better=int((differences > 0).sum()),
        worse=int((differences < 0).sum()),
        seconds=stats.known(extra["seconds"]),
        tokens=stats.known(extra["tokens"]),
        token_share=stats.known(extra["tokens"] / usual) if usual else None,
    )


def quality(trials: Sequence[Trial]) -> Estimate:
    """The mean over the trials' checks, with the interval that their number of cases allows."""
    checks = [(t.case.id, x) for t in trials if t.grading for x in t.grading.worth.values()]
    cases = len({case for case, _ in checks})
    return stats.wilson(fmean(x for _, x in checks) * cases, cases) if cases else Estimate()


def compliance(table: pd.DataFrame, arm: str) -> Estimate:
    return stats.mean_rate(by_case(table, arm, "compliance").tolist())


def execution_quality(trials: Sequence[Trial]) -> Estimate:
    """The share of trials that used the skill and got four or five yeses."""
    answered = [
        (t.case.id, t.grading.execution) for t in trials if t.grading and t.grading.execution
    ]
    settled = [
        (case, _qualifies(answers)) for case, answers in answered if _qualifies(answers) is not None
    ]
    cases = len({case for case, _ in settled})
    share = sum(bool(qualifies) for _, qualifies in settled) / len(settled) if settled else 0
    return stats.wilson(share * cases, cases)


def _qualifies(answers: Sequence[Verdict]) -> bool | None:
    yes = sum(answer.passed is True for answer in answers)
    open_ = sum(answer.passed is None for answer in answers)
    return True if yes >= QUALIFYING else None if yes + open_ >= QUALIFYING else False


def assertion_patterns(trials: Sequence[Trial], arms: Sequence[str]) -> pd.DataFrame:
    """What each assertion of each case says about the skill."""
    seen: dict[tuple[str, str, str], dict[str, list[Verdict]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for trial in trials:
        for verdict in trial.grading.expectations if trial.grading else ():
            seen[str(trial.case.id), trial.case.title, verdict.text][trial.arm].append(verdict)
    rows = []
    for (_, case, text), verdicts in seen.items():
        outcomes = [[v.passed for v in verdicts[arm] if v.passed is not None] for arm in arms]
        counts = [f"{sum(some)} of {len(some)}" if some else "" for some in outcomes]
        flags = {v.flag for some in verdicts.values() for v in some if v.flag}
        rows.append((case, text, _pattern(outcomes[:2]), *counts, ", ".join(sorted(flags))))
    return pd.DataFrame(rows, columns=["case", "assertion", "pattern", *arms, "judge's doubt"])


def _pattern(outcomes: Sequence[Sequence[bool]]) -> str:
    if not all(outcomes):
        return "ungraded"
    if any(len(set(some)) > 1 for some in outcomes):
        return "flaky"
    return {
        (True, True): "passes in both",
        (False, False): "fails in both",
        (True, False): "only with the skill",
        (False, True): "only without it",
        (True,): "passes",
        (False,): "fails",
    }[tuple(some[0] for some in outcomes)]
