"""`init` and `grow`: start a skill's tests, and have a model draft more queries and cases."""

from pathlib import Path
from typing import Any

from evallib.backends import listed_backends
from evallib.commands import Outcome, dry
from evallib.commands.growth import Growth, as_json
from evallib.commands.steps import planning
from evallib.errors import InputError
from evallib.improve import growing
from evallib.measure.estimates import Work
from evallib.measure.lacks import INSTALL, installable
from evallib.measure.open_run import scratch_folder, scratch_run
from evallib.measure.plan import announce
from evallib.measure.prepare import skill_has_changed
from evallib.measure.run import Run
from evallib.measure.terminal import say
from evallib.settings import Settings
from evallib.store.iteration import MANIFEST, Iteration, ModelChoice
from evallib.store.proposals import DRAFTS_FILE, Drafts
from evallib.store.workspace import latest, open_iteration, workspace_of
from evallib.suite.find import read_suite
from evallib.suite.skill import Skill, read_skill
from evallib.suite.text import first_few
from evallib.suite.unit import WholePlugin, read_unit
from evallib.system import quoted


def drafting_run(settings: Settings) -> Run:
    """Open a run for drafting, after its plan is agreed. Replies are cached in a scratch folder."""
    work = scratch_run(settings, scratch_folder(settings, "iteration"), "iteration", "init")
    work.agreed = True
    return work


def _announce(planned: Run, calls: list[Work], *, has_pilots: bool) -> dict[str, Any]:
    """Show the plan of drafting, with the packages that pilots will lack or that will be built."""

    def say_packages(plan: dict[str, Any]) -> None:
        if has_pilots and planned.must_install:
            say("Packages", "The declared packages will be built first, for the pilots.")
        elif has_pilots and (packages := installable(planned)):
            plan["lacking"] = [f"The pilots will lack {first_few(packages)}. {INSTALL}"]
            say("Lacking", *plan["lacking"])

    return announce(planned, *calls, before_consent=say_packages)


def _accept(settings: Settings, skill: Skill) -> Outcome:
    """Mark the suite's drafts as read by a person. With --apply, add those that wait too."""
    if (settings.queries, settings.cases) != (None, None):
        cure = "Grow the suite, read the drafts, and then use --accept."
        raise InputError(f"--accept drafts nothing, so it takes no --queries or --cases. {cure}")
    suite = read_suite(skill, settings.triggers, settings.evals)
    drafts, last = growing.Unaccepted.of(settings, suite), _last_run(settings)
    if settings.apply:
        drafts = drafts._replace(waiting=Drafts.of(workspace_of(settings), suite))
    elif not (last and last.manifest.grow):  # those of `run --grow` stand in for the suite's own
        drafts = drafts._replace(waiting=Drafts())
    if not any(drafts.counts.values()):
        text = "The suite has no drafts to accept."
        if not settings.apply:
            text += " To take those that wait in the workspace, add --apply."
    elif settings.dry_run:
        text = f"This would accept {drafts.in_words}."
    else:
        growing.accept(settings, drafts)
        text = f"Accepted {drafts.in_words}. {_after_accepting(settings, last)}"
    applied = (settings.apply or drafts.waiting.has_rows) and not settings.dry_run
    more = {"applied": applied, "model": None, "accepted": drafts.counts}
    return Outcome(as_json(drafts.waiting.accepted()) | more, text)


def _last_run(settings: Settings) -> Iteration | None:
    last = latest(workspace_of(settings), "iteration")
    return open_iteration(last) if last and (last / MANIFEST).exists() else None


def _after_accepting(settings: Settings, last: Iteration | None) -> str:
    command = f"evallib run {quoted(settings.skill or '')}"
    if settings.plugin:
        command += " --plugin"
    if settings.workspace:
        command += f" --workspace {quoted(settings.workspace)}"
    if not last or last.manifest.quick:
        return f"Next, measure the skill with `{command} --until-sure`."
    flag = "--resume"
    if skill_has_changed(last, settings.skill):
        flag = " ".join([*_same_agent(last.manifest.agent), "--changed"])
    return f"`{command} {flag}` gives the new decision, and pays only for what is new or changed."


def _same_agent(agent: ModelChoice) -> list[str]:
    """Give the flags that name an agent again. Advice repeats no stored module or server."""
    if agent.backend not in listed_backends() or agent.address:
        return []
    return [f"--backend {agent.backend}", f"--model {quoted(agent.model or '')}"]


def grow(settings: Settings) -> Outcome:
    skill = read_unit(settings.skill or "", as_plugin=settings.plugin)
    if isinstance(skill, WholePlugin):
        settings = settings.but(plugin=True)
    if settings.accept:
        return _accept(settings, skill)
    with planning(settings, "iteration") as planned:
        queries, cases = growing.shortfall(planned)
        calls = growing.work(planned, queries, cases)
        plan = _announce(planned, calls, has_pilots=cases > len(growing.waiting(planned).cases))
    if settings.dry_run:
        return dry(plan)
    work = drafting_run(planned.settings)
    cases = growing.cases_once_surveyed(work, cases)
    drafts, piloted = growing.grow_and_pilot(work, queries=queries, cases=cases)
    growth = Growth(work, drafts, piloted)
    lines, made = (
        list(growth.lines()),
        growing.rows_in_words(len(drafts.queries), len(drafts.cases)),
    )
    if not (queries or cases):
        lines.append(
            "The suite is that large already. Name a larger size with --queries or --cases."
        )
    elif not drafts.has_rows:
        lines.append("No draft can be offered.")
    elif settings.apply:
        try:
            growing.save(settings, drafts)
        except InputError as fault:
            kept = f"The drafts are kept in {work.workspace / DRAFTS_FILE}, for the next --apply."
            raise InputError(f"{fault} {kept}") from None
        growing.forget(work.workspace, drafts.queries, drafts.cases)
        lines.append(
            f"Added {made} to the suite. A model drafted that, so no decision can rest on it "
            "until you have read it and run this with --accept."
        )
    else:
        lines.append(
            f"{work.writer.model} has drafted {made}. The drafts wait in the workspace. Accept "
            "them in `evallib lab`, under 01_dataset_design, or add them all with --apply."
        )
    if piloted.stopped_by:
        lines.append(piloted.why_stopped)
    elif (len(drafts.queries), len(drafts.cases)) != (queries, cases):
        lines.append("That is fewer than you asked for: the rest were repeats, or not sound.")
    document = growth.as_json() | {"applied": settings.apply, "model": work.writer.model}
    return Outcome(document, "\n".join(lines), 3 if piloted.stopped_by else 0)


def init(settings: Settings) -> Outcome:
    skill, more, work = read_skill(settings.skill or ""), settings.draft, None
    settings = settings.but(draft=bool(more or settings.backend or settings.model))
    if settings.draft or settings.dry_run:
        with planning(settings, "iteration", needs_model=settings.draft) as planned:
            calls = growing.scaffold_work(planned, more=more) if settings.draft else []
            has_pilots = settings.draft and "evals" not in planned.iteration.suite.sources
            plan = _announce(planned, calls, has_pilots=has_pilots)
        if settings.dry_run:
            return dry(plan)
        work = drafting_run(planned.settings)
    files = growing.scaffold(skill, work, more=more)
    lines = [f"{verb.capitalize()} {file}" for verb, some in files.items() for file in some]
    if files["created"]:
        todo = "Fill in the rows marked TODO"
        if work:
            todo = "Correct the drafts: a model's labels are often wrong"
        command = f"evallib check {quoted(settings.skill or '')}"
        lines.append(f"{todo}. `evallib lab` has an editor. Then: {command}")
    if any(Path(file).name.startswith("drafted") for file in files["created"]):
        lines.append("The drafted file is your set plus the drafts. Use it with --triggers.")
    return Outcome(files, "\n".join(lines))
