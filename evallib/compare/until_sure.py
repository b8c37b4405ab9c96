"""Makes an iteration's trials, and decides for --until-sure whether there are enough of them."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from evallib.analyse.gains import Gain, gain, trial_rates
from evallib.analyse.suspects import pooled_losses
from evallib.compare.confirm import baseline_rerunner
from evallib.compare.reruns import Comparison
from evallib.compare.rounds import history_of
from evallib.grade.links import link_when_measured
from evallib.grade.trials import grade_trials, until_sure
from evallib.measure.run import Run
from evallib.store.arms import baselines_among
from evallib.store.frames import Frames
from evallib.store.iteration import Iteration
from evallib.store.summary import Summary


def make_trials(run: Run) -> None:
    """Make the missing trials and those that --until-sure and --baseline add, then the links."""
    settings = run.settings
    if settings.until_sure:
        until_sure(run, partial(is_sure, run))
    else:
        grade_trials(run)
    if run.measuring and (settings.until_sure or settings.baseline):
        settle_suspects(run)
    link_when_measured(run)


def is_sure(run: Run) -> bool:
    """Whether more trials would be of no use."""
    saved = Frames(run.iteration)
    if not all(gain_of(saved, arm).is_settled for arm in _baselines(run.iteration)):
        return False
    falls = [fall for one in comparisons(saved) for fall in pooled_losses(one.before, one.after)]
    return all(fall.is_confirmed or fall.now.unknown for fall in falls)


def settle_suspects(run: Run) -> None:
    """Rerun the checks that seem lost since an earlier run, or beside the other arm."""
    iteration, saved = run.iteration, Frames(run.iteration)
    if iteration.gaps(["tasks"], saved.records):
        return
    past = history_of(iteration.folder.parent, Summary.of(saved))
    for gate in past.gates:
        place = iteration.folder.parent / gate.baseline.name
        source = iteration.source("baseline") if past.given else place
        needs_reruns = gate.is_comparable and gate.open_suspects()
        if needs_reruns and (rerunner := baseline_rerunner(run, gate, source)):
            rerunner.settle(gate.open_suspects)
    answers = (gain_of(saved, arm).answer for arm in _baselines(iteration))
    if run.settings.until_sure and "better" in answers:
        for comparison in comparisons(saved):
            comparison.settle(run)


def comparisons(saved: Frames) -> Iterator[Comparison]:
    """The skill's own trials beside those of each baseline arm."""
    for arm in _baselines(saved.iteration):
        yield Comparison.with_arm(saved.iteration, saved.records, arm)


def _baselines(iteration: Iteration) -> list[str]:
    return baselines_among(iteration.manifest.arms)


def compared_rates(saved: Frames) -> pd.DataFrame:
    """Every trial, the held-out ones too, with its pass rate on the checks that a delta counts."""
    verdicts = saved.verdicts_of(saved.records)
    return trial_rates(saved.trials_of(saved.records), verdicts[verdicts["in_delta"]])


def gain_of(saved: Frames, baseline: str) -> Gain:
    manifest = saved.iteration.manifest
    return gain(
        compared_rates(saved),
        (manifest.arms[0], baseline),
        deterministic=manifest.deterministic,
        quantile=manifest.quantile,
    )
