"""run, demo, tune and catalogue: each makes a numbered folder and ends in a report."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evallib.bundled import DEMO_SKILL
from evallib.commands import Outcome, dry
from evallib.commands.folders import agreed, planning
from evallib.commands.saved import report
from evallib.errors import InputError
from evallib.grade.idle import passes_on_nothing
from evallib.grade.repeats import plan_next_look
from evallib.measure import opening
from evallib.measure.carry import carry_over
from evallib.measure.consent import confirm, has_consent, may_go_on
from evallib.measure.plan import announce
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store import ledger
from evallib.store.iteration import Iteration
from evallib.store.proposals import Proposals
from evallib.store.published import reserve
from evallib.store.records import Usage
from evallib.store.summary import read_summary
from evallib.store.workspace import Shared, latest, numbered
from evallib.suite.check import capped
from evallib.suite.documents import Problem
from evallib.suite.find import input_roots
from evallib.suite.skill import read_skill
from evallib.suite.text import digest, slug

ABOUT_TRIALS = ("left-out", "passes-on-nothing")  # the lint rules that the plan shows
LACKING = {
    "triggers": "queries",
    "tasks": "cases",
    "behaviour": "behaviour cases",
    None: "queries or cases",
}


def _perform(planned: Run, plan: dict[str, Any]) -> Outcome:
    if planned.settings.dry_run:
        return dry(plan)
    with agreed(planned) as work:
        return report(work, measure=True)


def run(settings: Settings) -> Outcome:
    with planning(settings, "iteration") as work:
        iteration, manifest = work.iteration, work.iteration.manifest
        if not manifest.parts:
            manifest.parts = [part for part in iteration.available if settings.only in (None, part)]
        if not manifest.parts:
            notes = "".join(f" {problem.message}" for problem in iteration.suite.problems[:3])
            raise InputError(
                f"Found no {LACKING[settings.only]} to run for {settings.skill}.{notes} Make a "
                "suite with `evallib init`, or name one with --triggers, --evals or --behaviour."
            )
        if work.is_draft:
            _follow_on(work)
        if settings.until_sure and "tasks" in manifest.parts:
            plan_next_look(work, partial(_is_sure, work))
        problems = list(iteration.suite.problems)
        if work.is_draft and "tasks" in manifest.parts:
            manifest.lint += _idle_cases(iteration)
            problems += [one for one in manifest.lint if one.rule in ABOUT_TRIALS]
        for problem in problems:
            print(f"Warning   {problem.message}", file=sys.stderr)
        return _perform(work, announce(work, *manifest.parts))


def _is_sure(work: Run) -> bool:
    from evallib.method.sitting import is_sure

    return is_sure(work)


def _idle_cases(iteration: Iteration) -> list[Problem]:
    skill = read_skill(iteration.source("skill") or "")
    roots = input_roots(iteration.source("evals") or skill.folder, skill)
    return capped(passes_on_nothing(iteration.suite, roots))


def _follow_on(work: Run) -> None:
    """Take from the run before: the reasons for the edits accepted there and, if asked, results."""
    settings, iteration = work.settings, work.iteration
    workspace = opening.workspace_of(settings)
    finished = {n: one for n, one in numbered(workspace).items() if (one / "summary.json").exists()}
    last = next(reversed(finished.values()), None)
    if not iteration.manifest.quick:  # which is no round
        iteration.manifest.reasons = _reasons(workspace, finished)
    if settings.changed or settings.reuse_baseline:
        begun = work.as_begun("tasks").manifest
        iteration.manifest.shell, iteration.manifest.supplies = begun.shell, begun.supplies
        source = settings.baseline or last
        carried = source and carry_over(iteration, source, baseline_arm_only=not settings.changed)
        print(f"Carried   {carried or 'nothing, as there is no earlier run'}", file=sys.stderr)


def _reasons(workspace: Path, finished: dict[int, Path]) -> list[str]:
    """Of the edits that were accepted since the last round."""
    rounds = (n for n in reversed(finished) if not read_summary(finished[n]).is_health_check)
    since = next(rounds, 0)
    proposed = [
        f"Edit {edit.number} of {folder.name}: {edit.reason}"
        for number, folder in finished.items()
        for edit in (Proposals.of(folder).edits if number >= since else ())
        if edit.status == "accepted"
    ]
    tuned = [one for one in Shared.of(workspace).applied if one.after >= since]
    return proposed + [f"Tuned in {one.name}: {' '.join(one.reasons)}" for one in tuned]


def run_all(many: Sequence[Settings]) -> Outcome:
    """Several skills or models, within one agreement and one pair of caps, with an index page."""
    if len(many) == 1:
        return run(many[0])
    from evallib.view.index import write_index

    first = many[0]
    home = first.workspace or Path("reports").absolute()
    reserve(home, ["index.html"], "--workspace")
    plans, refusals = _plan_each(many, home)
    costs = [plan["cost_usd"] for _, plan in plans]
    requests = sum(plan["requests"] for _, plan in plans)
    print(f"In all    {len(plans)} runs, about {requests:,} calls\n", file=sys.stderr)
    if first.dry_run:
        runs = [plan for _, plan in plans] + refusals
        cost = None if None in costs else sum(costs)
        return dry({"requests": requests, "cost_usd": cost, "runs": runs})
    has_agreed = confirm(first, sum(cost or 0 for cost in costs))
    outcomes = _run_each([one.but(yes=has_agreed or first.yes) for one, _ in plans], costs)
    entries = refusals + [one.document for one in outcomes]
    statuses = {one.status for one in outcomes} | ({2} if refusals else set())
    index = write_index(entries, home)
    document = {"complete": statuses <= {0, 1}, "index": str(index), "runs": entries}
    if refusals:
        document["error"] = refusals[0]["error"]
    text = "\n".join(["", *map(_line, entries), f"\nIndex: {index}"])
    return Outcome(document, text, next((one for one in (2, 1, 3) if one in statuses), 0))


def _line(entry: dict[str, Any]) -> str:
    if "error" in entry:
        return f"{entry['skill']}: {entry['error']['message']}"
    seat = f"{entry['model']} ({entry['backend']})"
    return f"{entry['skill']} on {seat}: {entry['decision']['headline']} {entry['decision']['why']}"


def _plan_each(
    many: Sequence[Settings], home: Path
) -> tuple[list[tuple[Settings, Any]], list[Any]]:
    """Those that can run, each with a workspace of its own and its plan; and the refusals."""
    plans: list[tuple[Settings, Any]] = []
    refusals: list[Any] = []
    differing = [
        n for n in ("backend", "model", "base_url") if len({getattr(s, n) for s in many}) > 1
    ]
    for one in many:
        try:
            name = opening.workspace_of(one.but(workspace=None)).name
            seat = (
                digest(one.base_url)[:6] if n == "base_url" else getattr(one, n) for n in differing
            )
            place = home / "--".join([name, *(slug(part[-60:]) for part in seat if part)])
            if any(other.workspace == place for other, _ in plans):
                cure = "Run them apart, with --workspace."
                raise InputError(f"Two of the skills are named {name}. {cure}")
            placed = one.but(workspace=place)
            plans.append((placed, run(placed.but(dry_run=True)).document))
        except InputError as fault:
            refusals.append({"skill": (one.skill or home).name, "error": {"message": str(fault)}})
    if not plans:
        raise InputError(refusals[0]["error"]["message"])
    return plans, refusals


def _run_each(many: Sequence[Settings], estimates: Sequence[float | None]) -> list[Outcome]:
    """Each gets what those before it have left of the caps, or of the $2 that need no consent."""
    calls, cost, outcomes, spent = many[0].max_calls, many[0].max_cost, [], 0.0
    for settings, estimate in zip(many, estimates, strict=True):
        if spent and estimate and not has_consent(settings):
            if spent + estimate > ledger.ASK_ABOVE and may_go_on(id(many)):
                settings = settings.but(yes=True)
            else:
                settings = settings.but(max_cost=max(0, ledger.ASK_ABOVE - spent))
        else:
            settings = settings.but(max_calls=calls, max_cost=cost)
        last = latest(opening.workspace_of(settings), "iteration") if settings.resume else None
        before = Usage.total(ledger.entries(last) if last else [])
        outcomes.append(done := run(settings))
        usage = done.document["usage"]
        calls = calls and max(0, calls - usage["requests"] + before.requests)
        own = (usage["cost_usd"] or 0) - (before.cost_usd or 0)
        cost, spent = cost and max(0, cost - own), spent + own
        if done.interrupted:
            break
    return outcomes


def demo(settings: Settings) -> Outcome:
    return run(settings.but(skill=DEMO_SKILL))


def tune(settings: Settings) -> Outcome:
    from evallib.improve.tuning import Search
    from evallib.view.wording import worded

    if settings.body:
        return _tune_body(settings)
    with planning(settings, "tuning") as work:
        search = Search(work)
        print(worded(search.power), file=sys.stderr)
        return _perform(work, announce(work, *search.work()))


def _tune_body(settings: Settings) -> Outcome:
    from evallib.improve.body import BodySearch

    with planning(settings, "body") as work:
        for problem in work.iteration.suite.problems:
            print(f"Warning   {problem.message}", file=sys.stderr)
        return _perform(work, announce(work, *BodySearch(work).work()))


def catalogue(settings: Settings) -> Outcome:
    with planning(settings, "catalogue") as work:
        for problem in work.iteration.manifest.lint:
            print(f"Warning   {problem.message}", file=sys.stderr)
        return _perform(work, announce(work, "triggers"))
