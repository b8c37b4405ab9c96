"""Trials: each case attempted in each arm, in a clean folder."""

import re
from collections.abc import Callable

from evallib.measure.run import Run
from evallib.store.iteration import Iteration
from evallib.store.records import Trace, TrialSpec
from evallib.store.trials import Trial
from evallib.suite.skill import files_under
from evallib.suite.text import fold

SKILL_ARMS = ("with_skill", "skill_listed")  # those whose conduct is graded
READING = ("Read", "Grep", "Bash")
TELLTALE = 200  # characters of the skill's body that no input holds by chance


def trial_spec(run: Run, trial: Trial) -> TrialSpec:
    iteration, conditions = run.iteration, trial.case.conditions
    home = iteration.inputs(trial.case)
    version = "old_skill" if trial.arm == "old_skill" else "skill"
    listing = iteration.manifest.listing if iteration.only_offered(trial) else {}
    steps = trial.case.golden_path or iteration.suite.rubric.golden_path
    scripted = (iteration.staged() / "scripts").is_dir() or any(s.tool == "Bash" for s in steps)
    return TrialSpec(
        prompt=trial.case.prompt,
        inputs={file.relative_to(home).as_posix(): file for file in files_under(home, skip=None)},
        skill=None if trial.arm == "without_skill" else iteration.staged(version),
        listing=listing,
        crowded_out=iteration.crowded_out(listing),
        conditions=conditions,
        shell=run.shell,
        scripted=scripted or conditions.needs_shell,
        hidden=iteration.private,
    )


def pending(trials: list[Trial]) -> list[Trial]:
    return [t for t in trials if not t.foreign and (not t.trace or t.trace.error)]


def attempt_cases(run: Run, then: Callable[[Trial], None] | None = None) -> list[Trial]:
    """Run the trials that are missing or that failed. `then` gets each sound one as it ends."""
    iteration = run.iteration
    run.begin("tasks")

    def work(trial: Trial) -> None:
        trace = run.call(trial_spec(run, trial))
        trace.contaminated = _peeked(iteration, trial, trace)
        trial.save_trace(iteration.trace_slot(trial), trace)
        if then and not trial.problem:
            then(trial)

    if run.measuring and (todo := pending(iteration.trials())):
        run.each("Trials", work, todo, run.workers(run.agent))
    return iteration.trials()


def _peeked(iteration: Iteration, trial: Trial, trace: Trace) -> bool:
    """Whether a copy of the answers, or in a baseline of the skill, was among what it read."""
    results = "\n".join(event.text for event in trace.events if event.tool in READING)
    read = fold(re.sub(r"(?m)^ *\d+[\t→]", "", results))  # Claude Code numbers the lines
    case, skill = trial.case, iteration.skill()
    answers = [fold(text) for text in (case.expected_output, *(a.text for a in case.assertions))]
    seen = sum(len(answer) > 20 and answer in read for answer in answers)
    body = fold(skill.body)[:TELLTALE] if skill and trial.arm == "without_skill" else ""
    in_suite = seen and fold(case.prompt) in read
    return bool(in_suite or seen > 1 or (len(body) > 20 and body in read))
