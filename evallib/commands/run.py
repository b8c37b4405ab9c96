"""`run`, `demo` and `catalogue`: measure into a new numbered folder, and write its report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evallib.analyse.figures import ALL_PASS_ON_NOTHING
from evallib.analyse.suspects import TRIALS
from evallib.bundled import DEMO_SKILL
from evallib.commands import Outcome, dry
from evallib.commands.browser import opening
from evallib.commands.first_suite import Drafting, draft_what_lacks
from evallib.commands.steps import Draft, agree, measure_and_report, planning
from evallib.errors import InputError, NothingToRun, warn
from evallib.grade.empty_trial import passes_on_nothing
from evallib.grade.links import linking_after
from evallib.grade.trials import plan_next_look
from evallib.improve import growing
from evallib.measure.open_run import require_agent
from evallib.measure.plan import announce, require
from evallib.measure.reuse import reuse_records
from evallib.measure.run import Run
from evallib.measure.terminal import say
from evallib.settings import Settings
from evallib.store.iteration import Iteration
from evallib.store.ledger import LedgerEntry
from evallib.store.links import take_ties
from evallib.store.proposals import Proposals
from evallib.store.summary import read_summary
from evallib.store.trials import checks_of
from evallib.store.workspace import WorkspaceState, numbered, workspace_of
from evallib.suite.find import read_suite
from evallib.suite.lint import capped
from evallib.suite.parsing import Problem, warning
from evallib.suite.plugin import plugin_of
from evallib.suite.trial_files import input_roots
from evallib.suite.unit import NOTHING_TO_TEST, WholePlugin, read_unit
from evallib.system import quoted

ABOUT_TRIALS = ("left-out", "passes-on-nothing", "repo", "rule-not-found")  # shown in the plan
LACKING = {
    "triggers": "queries",
    "tasks": "cases",
    "behaviour": "behaviour cases",
    None: "queries or cases",
}


def run(settings: Settings) -> Outcome:
    """Run one skill on one model, as the flags say."""
    drafting = draft_what_lacks(settings) if settings.grow else Drafting()
    if settings.dry_run and drafting.plan:
        return dry(drafting.plan)
    if settings.accept and settings.dry_run:
        settings = settings.but(grow=True)  # the drafts that wait would join the suite
    elif settings.accept:
        accept_drafts(settings)
    return measure(settings.but(yes=settings.yes or drafting.is_agreed), drafting.spent)


def accept_drafts(settings: Settings) -> None:
    skill = read_unit(settings.skill or "", as_plugin=settings.plugin)
    drafts = growing.Unaccepted.of(settings, read_suite(skill, settings.triggers, settings.evals))
    if any(drafts.counts.values()):
        if not (settings.resume and numbered(workspace_of(settings))):
            require_agent(settings)  # a run that is refused for want of one changes nothing
        growing.accept(settings, drafts)
        say("Accepted", drafts.in_words)


def measure(
    settings: Settings, drafting: Sequence[LedgerEntry] = (), question: str = ""
) -> Outcome:
    """Plan, measure and report. With a `question`, the plan needs a yes whatever it costs."""
    with planning(settings, "iteration", partial(_parts_to_run, settings)) as work:
        iteration, manifest = work.iteration, work.iteration.manifest
        manifest.parts = _parts_to_run(settings, iteration)
        if isinstance(work, Draft):
            _take_from_last_run(work)
        if settings.until_sure and "tasks" in manifest.parts:
            plan_next_look(work, partial(_is_sure, work))
        problems = list(iteration.suite.problems)
        if "tasks" in manifest.parts:
            manifest.lint += _cases_that_need_no_work(iteration)
        if "tasks" in manifest.parts or manifest.live:
            problems += [
                one for one in manifest.lint if one.rule in ABOUT_TRIALS and one not in problems
            ]
        for problem in problems:
            warn(problem.message)
        if isinstance(whole := iteration.skill(), WholePlugin):
            if not whole.makeup:
                raise NothingToRun(f"{whole.name} {NOTHING_TO_TEST}")
            say("Plugin", f"{whole.name}, tested whole: {whole.makeup}")
        if isinstance(revision := settings.old_skill, str):
            say("Old", f"{revision} is commit {manifest.old_commit[:7]}")
        baseline = read_summary(settings.baseline) if settings.baseline else None
        may_rerun = (baseline or settings.until_sure) and not manifest.deterministic

        def before_consent(plan: dict[str, Any]) -> None:
            if has_reruns := may_rerun and "tasks" in manifest.parts:
                each = f"up to {TRIALS} more trials of each version"
                say("Reruns", f"{each}, on any case in which a check seems to have stopped passing")
            if question and (plan["requests"] or has_reruns):
                work.settings = agree(work.settings, question, plan)

        linking = linking_after(work, manifest.parts)
        plan = announce(
            work, *manifest.parts, *linking, briefly=bool(question), before_consent=before_consent
        )
        return measure_and_report(work, plan, baseline, drafting)


def _parts_to_run(settings: Settings, iteration: Iteration) -> list[str]:
    wanted = [part for part in iteration.available if settings.only in (None, part)]
    if not (parts := iteration.manifest.parts or wanted):
        raise _nothing_to_run(settings, iteration.suite.problems)
    require(iteration, parts)
    return parts


def _nothing_to_run(settings: Settings, problems: list[Problem]) -> NothingToRun:
    lacking = LACKING[settings.only]
    if settings.tag:
        return NothingToRun(
            f"{settings.skill} has no {lacking} tagged {' or '.join(settings.tag)}."
        )
    notes = "".join(f" {problem.message}" for problem in problems[:3])
    cure = "Make a suite with `evallib init`, or name one with --triggers, --evals or --behaviour."
    if settings.plugin:
        cure = "Put its suite in its evals/ folder, or name one with --triggers or --evals."
    elif instead := plugins_suite(settings):
        cure += f" {instead}"
    if not settings.grow and settings.only != "behaviour":
        cure += " To have a model draft one and run on that, add --grow."
    return NothingToRun(f"Found no {lacking} to run for {settings.skill}.{notes} {cure}")


def plugins_suite(settings: Settings) -> str:
    """Say how to run the suite of the plugin that a skill is in, if there is one."""
    plugin = None if settings.plugin else plugin_of(settings.skill or Path())
    if not (plugin and plugin.suite_folder.is_dir()):
        return ""
    return f"To run its plugin's suite, use `evallib run {quoted(plugin.root)} --plugin`."


def _is_sure(work: Run) -> bool:
    from evallib.compare.until_sure import is_sure

    return is_sure(work)


def _cases_that_need_no_work(iteration: Iteration) -> list[Problem]:
    skill = read_unit(iteration.source("skill") or "")
    roots = input_roots(iteration.source("evals") or skill.folder, skill)
    suite = iteration.suite
    idle = list(passes_on_nothing(suite, roots, iteration.repo))
    tasks = [c for c in suite.cases if c.should_trigger is not False and checks_of(c, suite.rubric)]
    if idle and len(idle) == len(tasks):
        cause = (
            "Every case passes when the agent does nothing, so no result can show that it helps."
        )
        return [*capped(idle), warning(ALL_PASS_ON_NOTHING, cause)]
    return capped(idle)


def _take_from_last_run(work: Run) -> None:
    """Copy from the last run the reasons for its accepted edits and, if asked, its results."""
    settings, iteration = work.settings, work.iteration
    workspace = workspace_of(settings)
    finished = {n: one for n, one in numbered(workspace).items() if (one / "summary.json").exists()}
    last = next(reversed(finished.values()), None)
    if not iteration.manifest.quick:  # a --quick run does not count in the history
        iteration.manifest.reasons = _reasons(workspace, finished)
    if settings.baseline:
        take_ties(iteration, read_summary(settings.baseline).ties)
    if settings.changed or settings.reuse_baseline:
        begun = work.as_begun("tasks").manifest
        iteration.manifest.shell, iteration.manifest.supplies = begun.shell, begun.supplies
        source = settings.baseline or last
        carried = source and reuse_records(
            iteration, source, baseline_arm_only=not settings.changed
        )
        say("Carried", carried or "nothing, as there is no earlier run")


def _reasons(workspace: Path, finished: dict[int, Path]) -> list[str]:
    """Give the reasons for the edits that were accepted since the last full run."""
    rounds = (n for n in reversed(finished) if not read_summary(finished[n]).is_health_check)
    since = next(rounds, 0)
    scratch = [(0, folder) for folder in sorted(workspace.glob("scratch/iteration-*"))]
    proposed = [
        f"Edit {edit.number} of {folder.name if number else 'a notebook'}: {edit.reason}"
        for number, folder in [*numbered(workspace).items(), *scratch]
        for edit in Proposals.of(folder).edits
        if edit.status == "accepted" and max(number, edit.accepted_after) >= since
    ]
    tuned = [one for one in WorkspaceState.of(workspace).applied if one.after >= since]
    return proposed + [f"Tuned in {one.name}: {' '.join(one.reasons)}" for one in tuned]


def demo(settings: Settings) -> Outcome:
    if settings.accept:
        raise InputError("--accept would change the bundled example. Copy it, and use `run`.")
    return opening(run(settings.but(skill=DEMO_SKILL)), settings)


def catalogue(settings: Settings) -> Outcome:
    with planning(settings, "catalogue") as work:
        for problem in work.iteration.manifest.lint:
            warn(problem.message)
        return measure_and_report(work, announce(work, "triggers"))
