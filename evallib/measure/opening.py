"""From settings to a run: on a new iteration, on a scratch one, or on one that exists."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from evallib.errors import InputError
from evallib.measure import model_choice, prepare
from evallib.measure.run import Run
from evallib.settings import MODEL_OPTIONS, Design, Settings, Sources
from evallib.store.files import relative, restore
from evallib.store.iteration import MANIFEST, Iteration, Manifest
from evallib.store.workspace import WorkspaceState, locate, open_iteration
from evallib.suite.contents import paths_from_skill
from evallib.suite.skill import read_skill
from evallib.suite.text import slug
from evallib.suite.whole import Suite

Naming = Literal["agent", "judge", "writer"]
AGENT = set(MODEL_OPTIONS)
JUDGE = {"judge_backend", "judge_model", "judge_base_url"}
FIXED = {"quick", "tag", "listing_budget", "include"}  # once an iteration has begun
FILES = ("triggers", "evals", "rubric", "behaviour", "old_skill")


def workspace_of(settings: Settings, job: str = "iteration") -> Path:
    if not settings.skill:
        raise InputError("Name the skill's folder.")
    if job == "catalogue":
        return locate(settings.skill.resolve().name, settings.skill, settings.workspace)
    skill = read_skill(settings.skill)
    return locate(skill.stated_name or skill.name, skill.folder, settings.workspace)


def _except(options: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _new_manifest(settings: Settings, job: str) -> Manifest:
    created = datetime.now(UTC).isoformat(timespec="milliseconds")
    options = _except(settings.given(Design), AGENT | JUDGE)
    return Manifest(skill="", job=job, created=created, **options)


def _prepared(manifest: Manifest, settings: Settings, folder: Path) -> Iteration:
    model_choice.check_options(manifest, settings)
    iteration = Iteration(folder, manifest, Suite(), elsewhere=settings.out)
    if manifest.job == "catalogue":
        prepare.prepare_catalogue(iteration, settings)
    else:
        prepare.prepare_skill(iteration, settings, WorkspaceState.of(workspace_of(settings)))
    return iteration


def draft(settings: Settings, folder: Path, job: str = "iteration") -> Run:
    """Snapshot the skill and its suite into `folder`, and change nothing outside it."""
    manifest = _new_manifest(settings, job)
    model_choice.set_agent(manifest, settings)
    model_choice.set_judge(manifest, manifest.agent, settings)
    return Run(settings, _prepared(manifest, settings, folder))


def keep(run: Run) -> Run:
    """Save a drafted iteration. Its workspace then keeps to its split, rivals and held-out set."""
    iteration, settings = run.iteration, run.settings
    if iteration.manifest.job != "catalogue" and not settings.dry_run:
        with WorkspaceState.editing(workspace_of(settings)) as shared:
            shared.adopt(iteration, rivals=not settings.rivals)
    iteration.save()
    return run


def create(settings: Settings, folder: Path, job: str = "iteration") -> Run:
    if settings.skill and folder.resolve().is_relative_to(settings.skill.resolve()):
        raise InputError(f"{folder} is inside the skill. Choose a folder outside it.")
    return keep(draft(settings, folder, job))


def scratch_folder(settings: Settings, job: str, *, follow: bool = False) -> Path:
    """Where exploring goes: outside the numbered history, and apart for each agent.

    With `follow`, a notebook that names no agent takes the one that was last measured on.
    """
    home = workspace_of(settings, job) / "scratch"
    files = sorted(home.glob(f"{job}-*/{MANIFEST}"), key=lambda file: -file.stat().st_mtime_ns)
    found = {file.parent: one for file in files if (one := restore(file, Manifest))}
    if follow and found and not AGENT & settings.given().keys():
        return max(found, key=lambda folder: bool(found[folder].parts))
    choice = model_choice.chosen_agent(settings)
    for folder, manifest in found.items():
        is_namesake = (manifest.backend, manifest.model) == (choice.backend, choice.model)
        if is_namesake and manifest.agent_key in (None, choice.key):
            return folder
    return home / f"{job}-{slug(str(choice.model)[-60:])}-{choice.key[:6]}"


def scratch(settings: Settings, folder: Path, job: str, notebook: str) -> Run:
    """Snapshot the skill as it is now. Saved records stay, as does what other notebooks chose."""
    earlier = restore(folder / MANIFEST, Manifest)
    chosen = dict(earlier.chosen) if earlier else {}
    chose_judge = JUDGE & chosen.pop(notebook, {}).keys()
    chosen[notebook] = {
        name: relative(value, folder) if isinstance(value, Path) else value
        for name, value in _except(settings.given(Design, Sources), AGENT).items()
    }
    settings = settings.but(**_merged(chosen, folder))
    manifest = _new_manifest(settings, job)
    manifest.chosen = chosen
    if earlier:
        model_choice.assume_server(earlier, settings)
        model_choice.inherit(manifest, earlier)
        manifest.parts, manifest.shell = earlier.parts, earlier.shell
        manifest.supplies = earlier.supplies
        has_grown = manifest.trials > earlier.trials and _has_graded(folder)
        manifest.looked = manifest.trials > 1 and (earlier.looked or has_grown)
    else:
        model_choice.set_agent(manifest, settings)
    usual_judge = manifest.judge if earlier and not chose_judge else manifest.agent
    model_choice.set_judge(manifest, usual_judge, settings)
    return keep(Run(settings, _prepared(manifest, settings, folder)))


def _has_graded(folder: Path) -> bool:
    return any(folder.glob("eval-*/*/run-*/*grad*.json"))


def _merged(chosen: Mapping[str, Mapping[str, Any]], folder: Path) -> dict[str, Any]:
    """The notebook that ran last wins. Stored options say what to measure, and nothing more."""
    allowed = (Design.model_fields.keys() | Sources.model_fields.keys()) - AGENT - JUDGE
    return {
        name: (folder / value).resolve() if name in (*FILES, "rivals") else value
        for options in chosen.values()
        for name, value in options.items()
        if name in allowed
    }


def reopen(settings: Settings, folder: Path, naming: Naming = "agent") -> Run:
    """Nothing is saved yet. `naming` says whose backend, model and server the settings give."""
    iteration = open_iteration(folder)
    iteration.elsewhere = settings.out
    manifest, run = iteration.manifest, Run(settings, iteration)
    model_choice.assume_server(manifest, settings)
    if not settings.measure:
        return run
    if settings.try_first:  # before any edit is asked for
        open_cases = (case for case in iteration.suite.cases if not case.held_out)
        run.require_network(case.conditions for case in open_cases)
    if naming == "judge":
        judge = {"judge_backend": settings.backend, "judge_model": settings.model}
        judge["judge_base_url"] = (
            settings.base_url if manifest.judge_traits.served or settings.backend else None
        )
        settings = settings.but(**judge | settings.given())
    elif naming == "writer":
        run.writer_choice = model_choice.overridden(
            manifest.agent, settings.backend, settings.model, settings
        )
    elif iteration.is_ours:
        model_choice.require_same_agent(manifest, settings, str(folder))
        _check_sources(iteration, settings)
    if naming != "writer":
        usual = manifest.judge if manifest.judge_backend else model_choice.chosen_agent(settings)
        model_choice.set_judge(manifest, usual, settings)
    if "trials" in settings.given() and settings.trials > manifest.trials:
        manifest.looked = _has_graded(folder)
    planned = manifest.trials
    for name, value in _except(settings.given(Design), AGENT | JUDGE | FIXED).items():
        setattr(manifest, name, value)
    if any(folder.glob(f"eval-*/*/run-{manifest.trials + 1}/trace.json")):
        manifest.trials = planned  # a trial that was made always counts
    added = [arm for arm in settings.arm if arm != "old_skill"]
    manifest.arms = list(dict.fromkeys(manifest.arms + added))
    return run


def _check_sources(iteration: Iteration, settings: Settings) -> None:
    folder, manifest = iteration.folder, iteration.manifest
    if not manifest.listed_as:
        return
    if settings.skill and read_skill(settings.skill).name != manifest.listed_as:
        raise InputError(f"{folder} belongs to the skill {manifest.skill}. Choose another folder.")
    if settings.include and (home := iteration.source("skill")):
        for name in paths_from_skill(settings.include, read_skill(home)):
            if name not in manifest.include and not (iteration.staged() / name).exists():
                raise InputError(f"{folder} began without {name}. Start a new iteration to use it.")
    for name in FILES:
        if (path := getattr(settings, name)) and path.resolve() != iteration.source(name):
            raise InputError(f"{folder} began without {path}. Start a new iteration to use it.")
