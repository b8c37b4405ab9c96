"""What was planned but not measured."""

from collections import Counter
from collections.abc import Sequence

from evallib.measure.probes import ablation_specs, query_specs
from evallib.store.iteration import Iteration


def gaps(iteration: Iteration, parts: Sequence[str]) -> Counter[str]:
    """Counts by cause. An ungraded verdict is no gap: asking again would change nothing."""
    found: Counter[str] = Counter()
    if "triggers" in parts and "triggers" in iteration.manifest.parts:
        for specs in (query_specs(iteration), *ablation_specs(iteration).values()):
            probes = (probe for some in iteration.probes(specs).values() for probe in some)
            found.update(f"probes: {probe.error}" for probe in probes if probe.error)
    for trial in iteration.trials() if "tasks" in parts else ():
        if trial.problem and not (trial.trace and trial.trace.contaminated):
            found[f"trials: {trial.problem}"] += 1
        elif trial.grading and trial.grading.error:
            found[f"gradings: {trial.grading.error}"] += 1
        elif not (trial.grading or trial.problem or trial.foreign):
            found["gradings: not run"] += 1
    rulings = iteration.rulings() if "behaviour" in parts else []
    found.update(f"behaviour cases: {ruling.error}" for _, ruling in rulings if ruling.error)
    return found


def describe(found: Counter[str]) -> str:
    causes = ((*cause.partition(": "), count) for cause, count in found.most_common(3))
    listed = "; ".join(f"{count} of the {what} ({why})" for what, _, why, count in causes)
    return f"Not measured: {listed}{' and more' * (len(found) > 3)}."
