"""What must never fail, over every trial of a skill's version: the planned ones and the reruns."""

from collections.abc import Sequence

from evallib.measure.trials import SKILL_ARMS
from evallib.store.iteration import Iteration
from evallib.store.reruns import OWN, AllReruns, Reruns
from evallib.store.results import FORBIDDEN, HELD_OUT_CASE, Tally, results_of, tallies
from evallib.store.trials import Trial, checks_of


def musts_of(iteration: Iteration, trials: Sequence[Trial]) -> list[Tally]:
    """The tallies of its must_pass checks and forbidden actions."""
    own = [trial for trial in trials if trial.arm in SKILL_ARMS]
    results = results_of(own, iteration.suite.rubric)
    results += AllReruns.of(iteration).versions.get(OWN, Reruns()).all_trials
    found = tallies(results)
    found += [one for trial in own if trial.problem for one in _unknown(iteration, trial)]
    return [one for one in found if one.must_pass]


def _unknown(iteration: Iteration, trial: Trial) -> list[Tally]:
    """Those that a trial which was not measured might have failed."""
    case, rubric = trial.case, iteration.suite.rubric
    checks = [*checks_of(case, rubric).values(), *rubric.compliance_checks]
    texts = [check.text for check in checks if check.must_pass]
    if rubric.forbidden:
        texts.append(FORBIDDEN)
    name = HELD_OUT_CASE if case.held_out else case.title
    shown = ["" if case.held_out else text for text in texts]
    return [Tally(case.key, "", name=name, text=text, must_pass=True, unknown=1) for text in shown]
