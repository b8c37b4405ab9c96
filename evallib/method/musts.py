"""What must never fail, over every trial of a skill's version: the planned ones and the reruns."""

from collections.abc import Sequence

from evallib.measure.trials import SKILL_ARMS
from evallib.store.iteration import Iteration
from evallib.store.reruns import AllReruns
from evallib.store.results import FORBIDDEN, Tally, TrialResult, tallies
from evallib.store.trials import Trial, checks_of
from evallib.suite.text import digest


def musts_of(iteration: Iteration, trials: Sequence[Trial]) -> list[Tally]:
    """The tallies of its must_pass checks and forbidden actions."""
    own = [trial for trial in trials if trial.arm in SKILL_ARMS]
    results = list(map(TrialResult.of, own))
    made_alike = {(one.attempt, one.grading) for one in results}
    for reruns in AllReruns.of(iteration.folder).comparisons.values():
        fresh = (one for some in reruns.trials["new"].values() for one in some)
        results += [one for one in fresh if (one.attempt, one.grading) in made_alike]
    held = {trial.case.key for trial in own if trial.case.held_out}
    found = tallies(one for one in results if one.key not in held)
    found += tallies((one for one in results if one.key in held), named=False)
    found += [one for trial in own if trial.problem for one in _unknown(iteration, trial)]
    return [one for one in found if one.must_pass]


def _unknown(iteration: Iteration, trial: Trial) -> list[Tally]:
    """Those that a trial which was not measured might have failed."""
    case, rubric = trial.case, iteration.suite.rubric
    checks = [*checks_of(case, rubric).values(), *rubric.compliance_checks]
    texts = [check.text for check in checks if check.must_pass]
    if rubric.forbidden:
        texts.append(FORBIDDEN)
    found = []
    for text in texts:
        words = {} if case.held_out else {"name": case.title, "text": text}
        tally = Tally(case=case.key, check=digest(text), must_pass=True, unknown=1)
        found.append(tally.model_copy(update=words))
    return found
