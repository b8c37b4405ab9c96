"""Carries over from an earlier run whatever a change cannot have touched."""

import shutil
from collections import Counter
from pathlib import Path

from evallib.measure.probes import query_specs
from evallib.store.files import restore, save
from evallib.store.iteration import Iteration
from evallib.store.records import Grading, Probe, Ruling, Trace, Usage, Verdict
from evallib.store.summary import Summary, TrialResult, folder_of, read_summary
from evallib.store.trials import Trial
from evallib.store.workspace import open_iteration
from evallib.suite.rubric import EXECUTION
from evallib.suite.text import plural


def carry_over(iteration: Iteration, source: Path, *, baseline_arm_only: bool = False) -> str:
    """From an iteration come whole records, and from a summary alone their figures."""
    summary, manifest = read_summary(source), iteration.manifest
    name = summary.name or source.name
    if (summary.backend, summary.model) != (manifest.backend, manifest.model):
        return f"nothing, as {name} was measured on {summary.model} ({summary.backend})"
    earlier = open_iteration(folder) if (folder := folder_of(source, summary)) else None
    trials = [t for t in iteration.trials() if not baseline_arm_only or t.arm == manifest.arms[1]]
    counts = Counter(trial=_trials(iteration, trials, summary, earlier, name))
    if not baseline_arm_only:
        counts["probe"] = _probes(iteration, summary, earlier, name)
        counts["behaviour case"] = _rulings(iteration, summary, earlier, name)
    return (
        f"{', '.join(plural(n, what) for what, n in counts.items() if n) or 'nothing'} from {name}"
    )


def _probes(iteration: Iteration, summary: Summary, earlier: Iteration | None, name: str) -> int:
    manifest, before, count = iteration.manifest, summary.triggers, 0
    if "triggers" not in manifest.parts or not before or before.listing != manifest.listing:
        return 0
    results, skill = {one.query: one for one in before.queries}, manifest.listed_as
    for spec in query_specs(iteration):
        probe, result = (
            earlier and restore(earlier.probe_file(spec), Probe),
            results.get(spec.query),
        )
        if not earlier and result and result.measured == len(iteration.repeats):
            rates = {skill: result.rate or 0, result.rival: result.rival_rate}
            rates.pop("", None)
            loaded = [n for n, rate in rates.items() if spec.repeat + 0.5 <= rate * result.measured]
            probe = Probe(query=spec.query, loaded=loaded)
            probe.chances = rates if manifest.deterministic else None
        if probe and not probe.error:
            probe.carried, count = probe.carried or name, count + 1
            save(iteration.probe_file(spec), probe)
    return count


def _trials(
    iteration: Iteration,
    trials: list[Trial],
    summary: Summary,
    earlier: Iteration | None,
    name: str,
) -> int:
    whole = {
        (t.trace.key, t.arm, t.number): t for t in (earlier.trials() if earlier else ()) if t.trace
    }
    figures = {
        (r.attempt, r.arm, r.run): r for r in (summary.tasks.trials if summary.tasks else ())
    }
    manifest, count = iteration.manifest, 0
    same_judge = summary.judge_model == manifest.judge_model and not manifest.compare
    for trial in trials:
        key = (iteration.trial_key(trial), trial.arm, trial.number)
        old, result = whole.pop(key, None), None if earlier else figures.pop(key, None)
        if earlier and old and old.trace and not old.problem:
            shutil.copytree(old.folder, trial.folder, dirs_exist_ok=True)
            save(
                trial.folder / "trace.json",
                old.trace.model_copy(update={"carried": old.trace.carried or name}),
            )
            if old.reviews:
                place = Path("reviews", old.fingerprint)
                shutil.copytree(
                    earlier.folder / place, iteration.folder / place, dirs_exist_ok=True
                )
            if not same_judge:
                (trial.folder / "grading.json").unlink(missing_ok=True)
        elif result and same_judge and result.grading == iteration.grading_key(trial):
            _from_figures(trial, result, name, summary.judge_model)
        else:
            continue
        count += 1
    return count


def _from_figures(trial: Trial, result: TrialResult, name: str, judge: str | None) -> None:
    trace = Trace(key=result.attempt, prompt=trial.case.prompt, carried=name, bare=True)
    trace.skill_available, trace.skill_used = trial.arm != "without_skill", bool(result.skill_used)
    trace.seconds, trace.usage = (
        result.time_seconds or 0,
        Usage(input_tokens=int(result.tokens or 0)),
    )
    trial.save_trace(trace)
    grading = Grading(key=result.grading, judge_model=judge, expectations=result.assertions)
    answers = zip(EXECUTION, result.execution, strict=False)
    grading.execution = [Verdict(text=text, passed=passed) for text, passed in answers]
    grading.compliance = result.conduct
    trial.save_grading(grading)


def _rulings(iteration: Iteration, summary: Summary, earlier: Iteration | None, name: str) -> int:
    saved = [ruling for _, ruling in earlier.rulings()] if earlier else summary.rulings
    by_key: dict[str, Ruling] = {ruling.key: ruling for ruling in saved if not ruling.error}
    count = 0
    for case, _ in iteration.rulings():
        if ruling := by_key.get(iteration.ruling_key(case)):
            ruling.carried, count = ruling.carried or name, count + 1
            save(iteration.ruling_file(case), ruling)
    return count
