"""The plan's ranges and the limits, on recorded runs: python -m tests.benchmarks.plan_range FOLDER

A task stands for a suite, and each of its runs for one trial of a case of its own. Each is planned
as a trial on claude-code, with its own prompt, skill and model. See recordings.py for FOLDER.
"""

import math
import sys
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from statistics import fmean, median, variance

from evallib.backends.claude_code.backend import ClaudeCode
from evallib.grade.judge_input import of_trial
from evallib.grade.trial_output import TrialOutput
from evallib.measure import ranges
from evallib.measure.earlier import EarlierTrials
from evallib.measure.estimates import attempts
from evallib.measure.ranges import Amount, Spreads
from evallib.store.ledger import Ledger
from evallib.store.records import Trace, TrialSpec, Usage
from evallib.suite.text import tokens
from evallib.suite.trial_setup import Conditions
from tests.benchmarks.recordings import recordings
from tests.fakes import on_disk

FIGURES = ("cost", "seconds")


def key(run):
    return run.name, "with_skill"


def planned(runs, earlier=()):
    """The plan's cost and time for these runs made all at once, after those that came earlier."""
    agent = ClaudeCode(runs[0].model, None, Ledger(Path(), None, None, None))
    specs = [TrialSpec(prompt=run.prompt, skill=run.skill) for run in runs]
    traces = {
        key(run): [Trace(seconds=run.seconds, usage=Usage(requests=1, cost_usd=run.cost))]
        for run in earlier
    }
    work = attempts(agent, specs, list(map(key, runs)), EarlierTrials(traces))
    time = Amount(work.seconds(agent.workers), work.time_margins)
    return {"cost": Amount(work.cost, work.cost_margins), "seconds": time}


def real(runs):
    return {"cost": sum(run.cost for run in runs), "seconds": max(run.seconds for run in runs)}


def fitted(tasks, figure):
    """Fits these tasks alone: by what factor the plan's mean is off, and the two spreads."""
    logs = [
        [math.log(real([run])[figure] / planned([run])[figure].mean) for run in runs]
        for runs in tasks
    ]
    every = [one for some in logs for one in some]
    within = fmean([variance(some) for some in logs], [len(some) - 1 for some in logs])
    spreads = Spreads(math.sqrt(max(0, variance(every) - within)), math.sqrt(within))
    return math.exp(fmean(every) + variance(every) / 2), spreads


def refitted(runs, fits):
    """The plan for these runs, fitted to other tasks. As ours, it takes the wider spreads."""
    spreads = Spreads(*map(max, *(spreads for _, spreads in fits.values())))
    return {
        figure: ranges.total(list(map(key, runs)), {}, factor * planned(runs)[figure].mean, spreads)
        for figure, (factor, _) in fits.items()
    }


def held(pairs):
    """Words how often a plan held the real figure, and how wide its range was."""
    parts = []
    for figure in FIGURES:
        rows = [(plan[figure], real(runs)[figure]) for plan, runs in pairs]
        inside = fmean(amount.low <= value <= amount.high for amount, value in rows)
        above = fmean(value > amount.high for amount, value in rows)
        width = median(amount.high / amount.low for amount, _ in rows)
        parts.append(f"{figure} {inside:.0%} inside, {above:.0%} above, high/low {width:.1f}")
    return f"{len(pairs)} plans; {'; '.join(parts)}"


def after(tasks, count):
    """Plans the rest of each task after every choice of so many of its runs."""
    for runs in tasks:
        for earlier in combinations(runs, count):
            if rest := [run for run in runs if run not in earlier]:
                yield planned(rest, earlier), rest


def judges_tokens(run):
    """The size of what a judge is shown: the trace, and the files that the Write tool made."""
    writes = (event.input for event in run.events if event.tool == "Write")
    files = {Path(w["file_path"]).name: w.get("content", "") for w in writes if "file_path" in w}
    output = TrialOutput(run.prompt, run.reply, on_disk(files), run.events)
    return tokens(of_trial(output, ClaudeCode.traits).text)


def measure(runs):
    by_task = defaultdict(list)
    for run in runs:
        by_task[run.task].append(run)
    tasks = list(by_task.values())
    fits = {
        task: {f: fitted([some for some in tasks if some is not own], f) for f in FIGURES}
        for task, own in by_task.items()
    }
    others = {run.name: [one for one in by_task[run.task] if one is not run] for run in runs}
    return {
        "one run": [(planned([run]), [run]) for run in runs],
        "one run, its task left out": [(refitted([r], fits[r.task]), [r]) for r in runs],
        "a task": [(planned(some), some) for some in tasks],
        "a task, left out": [(refitted(some, fits[some[0].task]), some) for some in tasks],
        "one run, after its task's others": [(planned([r], others[r.name]), [r]) for r in runs],
        "the rest of a task, after 1 run": list(after(tasks, 1)),
        "the rest of a task, after 2 runs": list(after(tasks, 2)),
    }, {figure: fitted(tasks, figure) for figure in FIGURES}


if __name__ == "__main__":
    runs = recordings(sys.argv[1])
    plans, fits = measure(runs)
    for name, pairs in plans.items():
        print(f"{name}: {held(pairs)}")
    for figure, (factor, spreads) in fits.items():
        print(f"{figure}: real/planned {factor:.2f}; spreads {spreads[0]:.2f} and {spreads[1]:.2f}")
    fresh, stored, reused, written = map(fmean, zip(*(run.tokens for run in runs), strict=True))
    print(
        f"The mean run: {fmean(run.requests for run in runs):.0f} requests, "
        f"{fresh + stored:,.0f} new tokens, {reused:,.0f} from the cache, {written:,.0f} written, "
        f"and {fmean(map(judges_tokens, runs)):,.0f} to show a judge."
    )
    print(
        f"The most: {max(run.counted_turns for run in runs)} turns of {ClaudeCode.trial_turns}, "
        f"{max(run.seconds for run in runs):.0f} s of {Conditions().timeout_seconds:.0f}."
    )
