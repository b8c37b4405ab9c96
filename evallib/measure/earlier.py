"""What a workspace's earlier trials on the same model took, for the plan to go by."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from evallib.errors import InputError
from evallib.measure import ranges
from evallib.measure.ranges import Amount, CaseAndArm
from evallib.store import ledger
from evallib.store.iteration import MANIFEST, Iteration, ModelChoice
from evallib.store.pilots import PILOTS
from evallib.store.records import Trace
from evallib.store.workspace import numbered, open_iteration

MOST_ITERATIONS = 3  # older ones say less about today's skill, and take time to read


@dataclass
class EarlierTrials:
    """The latest finished trials of each case and arm, and the latest calls of the same judge."""

    traces: dict[CaseAndArm, list[Trace]] = field(default_factory=dict)
    judge_calls: list[ledger.LedgerEntry] = field(default_factory=list)

    @classmethod
    def of(cls, iteration: Iteration, workspace: Path) -> "EarlierTrials":
        """Read this iteration's own trials, then earlier ones, and then the pilots of drafts."""
        found, used = cls(), 0
        for one in _on_the_same_model(iteration, workspace):
            if not (traces := _finished(one)):
                continue
            found.traces = traces | found.traces
            if not found.judge_calls and _is_same(one.manifest.judge, iteration.manifest.judge):
                is_pilot = one.folder.name == PILOTS  # which spends from its parent's ledger
                calls = ledger.entries(one.folder.parent if is_pilot else one.folder)
                found.judge_calls = [c for c in calls if c.stage == "judging" and c.input_tokens]
            if (used := used + 1) == MOST_ITERATIONS:
                break
        return found

    @property
    def count(self) -> int:
        return sum(map(len, self.traces.values()))

    def means(self, amount: Callable[[Trace], float | None]) -> dict[CaseAndArm, float]:
        """Give the mean of an amount by case and arm, leaving out the trials that do not know it.

        A cost of nothing is not known either, as it was a subscription that paid.
        """
        known = {key: list(filter(None, map(amount, some))) for key, some in self.traces.items()}
        return {key: fmean(amounts) for key, amounts in known.items() if amounts}

    def total(
        self, todo: Sequence[CaseAndArm], amount: Callable[[Trace], float | None], usual: float
    ) -> Amount:
        """Estimate that amount for some new trials in all. It is `usual` if no trial knows it."""
        return ranges.total(todo, self.means(amount), usual)


def _is_same(one: ModelChoice, other: ModelChoice) -> bool:
    return (one.backend, one.model) == (other.backend, other.model)


def _on_the_same_model(iteration: Iteration, workspace: Path) -> Iterator[Iteration]:
    yield iteration
    pilots = sorted(workspace.glob(f"scratch/*/{PILOTS}"))
    for folder in (*reversed(numbered(workspace).values()), *pilots):
        if folder == iteration.folder or not (folder / MANIFEST).exists():
            continue
        with suppress(InputError, OSError):  # a damaged iteration must not stop a new one
            earlier = open_iteration(folder)
            if _is_same(earlier.manifest.agent, iteration.manifest.agent):
                yield earlier


def _finished(iteration: Iteration) -> dict[CaseAndArm, list[Trace]]:
    found = defaultdict(list)
    with suppress(InputError, OSError):
        for trial in iteration.read_trials():
            if trial.trace and trial.trace.usage.requests and not trial.problem:
                found[trial.case.key, trial.arm].append(trial.trace)
    return dict(found)
