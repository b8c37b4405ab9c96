"""The dependencies that trials lacked, which can leave a comparison without an answer."""

from collections.abc import Iterable

from evallib.analyse.figures import Lack
from evallib.sandbox import missing_dependencies
from evallib.store.iteration import Iteration
from evallib.store.trials import Trial
from evallib.suite.needs import Need


def lacks_in(trials: Iterable[Trial], iteration: Iteration) -> list[Lack]:
    """What the trials reached for and did not have, with what hindered most of them first."""
    met: dict[Need, list[bool]] = {}
    for trial in trials:
        for need in () if trial.problem else trial.lacked:
            met.setdefault(need, []).append(trial.is_hindered)
    found = [
        Lack(n, len(met[n]), sum(met[n]), missing_dependencies.cure(n, iteration)) for n in met
    ]
    return sorted(found, key=lambda lack: -lack.hindered)
