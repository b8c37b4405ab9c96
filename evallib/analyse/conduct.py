"""How the skill was followed: by trial, by step, and when it was only offered."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from evallib.analyse import stats
from evallib.analyse.stats import Estimate
from evallib.analyse.tasks import by_case
from evallib.backends.sandbox import UNSAFE
from evallib.store.trials import Trial
from evallib.suite.text import plural

STATES = ["done", "skipped", "swapped", "changed"]


def conduct_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """One row for each graded trial that used the skill."""
    rows = []
    for trial in trials:
        if trial.grading and (conduct := trial.grading.compliance):
            answers = [one.passed for one in trial.grading.execution if one.passed is not None]
            quality = f"{sum(answers)} of {len(answers)}" if answers else "ungraded"
            departures = "; ".join(conduct.findings)
            rows.append(
                (trial.case.title, trial.arm, conduct.score, conduct.basis, quality, departures)
            )
    columns = ["case", "arm", "compliance", "from", "execution quality", "departures"]
    return pd.DataFrame(rows, columns=columns)


def step_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """For each step of the golden path, in how many trials it ended in each state."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for trial in trials:
        conduct = trial.grading and trial.grading.compliance
        for mark in conduct.marks if conduct else ():
            if mark.state in STATES:
                counts[mark.step][mark.state] += 1
    rows = [(step, *(seen[state] for state in STATES)) for step, seen in counts.items()]
    return pd.DataFrame(rows, columns=["step", *STATES])


def most_dropped(steps: pd.DataFrame) -> str:
    if steps.empty:
        return ""
    worst = steps.iloc[int(steps["skipped"].argmax())]
    if not worst["skipped"]:
        return "No step was ever skipped."
    trials = plural(int(worst[STATES].sum()), "trial")
    return f"The step dropped most is **{worst['step']}**: in {worst['skipped']} of {trials}."


def shell_sentence(trials: Sequence[Trial]) -> str:
    kinds = {trial.trace.shell for trial in trials if trial.trace and not trial.bare}
    if not kinds:
        return ""
    if UNSAFE in kinds:
        return "Commands ran **with no sandbox**, so a trial could read the suite and the skill."
    if None in kinds:
        return "**The shell was off**, as the machine had no sandbox. No script could run."
    offered = any(trial.trace and "Bash" in trial.trace.tools for trial in trials)
    return f"Commands ran in a {kinds.pop()} sandbox." * offered


@dataclass(frozen=True)
class Loading:
    """What the three arms say, over the cases that all were graded on."""

    loaded: Estimate  # how often an offered skill was used
    value: Estimate  # told to use it, minus the baseline
    lost: Estimate  # told to use it, minus only offered
    failing: float  # the share of checks that fail even when it is told

    @property
    def share(self) -> float | None:
        """Of the skill's value, what is lost by not loading it."""
        value, lost = self.value.value or 0, self.lost.value or 0
        if value <= 0:
            return None
        return 0 if self.loaded.value == 1 else min(1, max(0, lost / value))

    @property
    def fix(self) -> str | None:
        """Whichever loses more: the description or the body."""
        if self.share and (self.lost.value or 0) >= self.failing:
            return "description"
        return "body" if self.failing or self.share is None else None

    def __str__(self) -> str:
        lead = f"When only offered, the skill was loaded in {self.loaded} of trials."
        if self.share is None:
            return f"{lead} It adds nothing even when it is loaded, so **fix the body**."
        value, low, high = (
            100 * (x or 0) for x in (self.value.value, self.lost.low, self.lost.high)
        )
        return (
            f"{lead} Of the {value:.0f} points that it adds, **{self.share:.0%} are lost** by not "
            f"loading it (the loss could be {low:+.0f} to {high:+.0f} points). Even when it is "
            f"loaded, {self.failing:.0%} of checks fail. "
            + (f"So **fix the {self.fix}** first." if self.fix else "Neither needs fixing.")
        )


def loading(trials: Sequence[Trial], table: pd.DataFrame, arms: Sequence[str]) -> Loading | None:
    if "skill_listed" not in arms or len(arms) < 3:
        return None
    baseline = "without_skill" if "without_skill" in arms else arms[1]
    rates = pd.DataFrame({arm: by_case(table, arm) for arm in (arms[0], "skill_listed", baseline)})
    unwanted = [str(trial.case.id) for trial in trials if trial.case.should_trigger is False]
    if (rates := rates.dropna().drop(unwanted, errors="ignore")).empty:
        return None
    used = defaultdict(list)
    for trial in trials:
        if trial.arm == "skill_listed" and trial.trace and not trial.problem:
            used[str(trial.case.id)].append(trial.trace.skill_used)
    told = rates[arms[0]]
    return Loading(
        stats.mean_rate([sum(used[c]) / len(used[c]) for c in rates.index if used[c]]),
        stats.paired((told - rates[baseline]).tolist()),
        stats.paired((told - rates["skill_listed"]).tolist()),
        failing=round(1 - float(told.mean()), 9),
    )


def preference_table(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = [
        (trial.case.title, trial.number, preference.better or "ungraded", preference.evidence)
        for trial in trials
        if trial.grading and (preference := trial.grading.preference)
    ]
    return pd.DataFrame(rows, columns=["case", "run", "better", "why"])


def preference_sentence(preferences: pd.DataFrame) -> str:
    count = Counter(preferences["better"])
    return (
        f"Blind, the judge preferred the candidate in **{count['candidate']}** of "
        f"{plural(len(preferences), 'pair')} and the baseline in **{count['baseline']}**. "
        f"Ties: {count['tie']}. Ungraded: {count['ungraded']}."
    )
