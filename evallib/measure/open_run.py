"""Creates or reopens an iteration (one run's folder), and returns a `Run` that works on it."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evallib import system
from evallib.errors import InputError
from evallib.measure import model_choice, offer, prepare
from evallib.measure.run import Run
from evallib.settings import MODEL_OPTIONS, Design, Models, Settings, Sources
from evallib.store.files import relative, restore
from evallib.store.iteration import MANIFEST, Iteration, Manifest
from evallib.store.records import Trace
from evallib.store.workspace import WorkspaceState, ignore_workspace, open_iteration, workspace_of
from evallib.suite.revisions import commit_of
from evallib.suite.suite import Suite
from evallib.suite.text import slug
from evallib.suite.trial_files import paths_from_skill
from evallib.suite.unit import WholePlugin, read_unit

AGENT = set(MODEL_OPTIONS)
JUDGE = Models.model_fields.keys() - AGENT
FIXED = {"quick", "tag", "listing_budget", "include"}  # options fixed once an iteration begins
FILES = ("triggers", "evals", "rubric", "behaviour", "old_skill")
NO_MODEL = "no-model"  # names the scratch folder of notebooks that ran before one was chosen


def _new_manifest(settings: Settings, job: str) -> Manifest:
    created = datetime.now(UTC).isoformat(timespec="milliseconds")
    return Manifest(skill="", job=job, created=created, **settings.given(Design))


def _prepared(manifest: Manifest, settings: Settings, folder: Path) -> Iteration:
    if manifest.agent.backend:
        model_choice.check_options(manifest, settings)
    iteration = Iteration(folder, manifest, Suite(), elsewhere=settings.out)
    if manifest.job == "catalogue":
        prepare.prepare_catalogue(iteration, settings)
    else:
        prepare.prepare_skill(iteration, settings)
    return iteration


def require_agent(
    settings: Settings, job: str = "iteration", check: Callable[[Iteration], object] = bool
) -> None:
    """Have the user choose a backend if none is named, once the input has proved sound.

    To prove that, an iteration with no agent is prepared, given to `check`, and thrown away.
    """
    if model_choice.named_backend(settings) or offer.without_asking(settings):
        return
    with tempfile.TemporaryDirectory(prefix="evallib-") as temporary:
        check(unmeasured := _prepared(_new_manifest(settings, job), settings, Path(temporary)))
    offer.choose(settings.but(plugin=bool(unmeasured.manifest.plugin)))


def draft_run(
    settings: Settings, folder: Path, job: str = "iteration", *, needs_model: bool = True
) -> Run:
    """Snapshot the skill and its suite into `folder`, and change nothing outside it."""
    manifest = _new_manifest(settings, job)
    if needs_model or model_choice.named_backend(settings):
        require_agent(settings, job)
        model_choice.set_agent(manifest, settings)
        model_choice.set_judge(manifest, manifest.agent, settings)
    return Run(settings, _prepared(manifest, settings, folder))


def save_draft(run: Run) -> Run:
    """Save a drafted iteration. Its workspace then keeps to its split, rivals and held-out set."""
    iteration, settings = run.iteration, run.settings
    ignore_workspace(settings, iteration.manifest.job)
    if iteration.manifest.job != "catalogue" and not settings.dry_run:
        with WorkspaceState.editing(workspace_of(settings)) as shared:
            shared.adopt(iteration, rivals=not settings.rivals)
    iteration.save()
    return run


def create_run(
    settings: Settings, folder: Path, job: str = "iteration", *, needs_model: bool = True
) -> Run:
    if settings.skill and folder.resolve().is_relative_to(settings.skill.resolve()):
        raise InputError(f"{folder} is inside the skill. Choose a folder outside it.")
    return save_draft(draft_run(settings, folder, job, needs_model=needs_model))


def lacks_agent(iteration: Iteration) -> bool:
    """Whether a notebook that calls no model began this iteration, with no backend named."""
    manifest = iteration.manifest
    return iteration.is_ours and not (manifest.agent.backend or manifest.parts)


def with_agent(settings: Settings, begun: Iteration) -> Run:
    """Begin again an iteration that lacks an agent, and so has no records, from the same files."""
    manifest = begun.manifest
    earlier = manifest.model_dump(include=set(Design.model_fields), exclude_defaults=True)
    earlier |= {name: begun.source(name) for name in ("skill", "rivals", *FILES)}
    if manifest.old_commit:
        earlier["old_skill"] = manifest.old_commit
    return create_run(Settings.of(earlier | settings.given()), begun.folder, manifest.job)


def scratch_folder(
    settings: Settings, job: str, *, follow: bool = False, needs_model: bool = True
) -> Path:
    """Give the folder in which notebooks explore: outside the history, and one for each agent.

    With `follow`, a notebook that names no agent takes the one that was last measured on. So does
    one that needs no model.
    """
    home = workspace_of(settings, job) / "scratch"
    files = sorted(home.glob(f"{job}-*/{MANIFEST}"), key=lambda file: -file.stat().st_mtime_ns)
    manifests = ((file.parent, restore(file, Manifest)) for file in files)
    found = {folder: one for folder, one in manifests if one and one.agent.backend}
    if model_choice.named_backend(settings):
        follow = follow and not AGENT & settings.given().keys()
    else:
        follow = not needs_model or (follow and not settings.base_url)
    fitting = [folder for folder, one in found.items() if settings.model in (None, one.model)]
    if follow and fitting:
        return max(fitting, key=lambda folder: bool(found[folder].parts))
    if not (needs_model or model_choice.named_backend(settings)):
        return home / f"{job}-{NO_MODEL}"
    require_agent(settings, job)
    choice = model_choice.chosen_agent(settings)
    for folder, manifest in found.items():
        agent = manifest.agent
        is_namesake = (agent.backend, agent.model) == (choice.backend, choice.model)
        if is_namesake and agent.key in (None, choice.key):
            return folder
    return home / f"{job}-{slug(str(choice.model)[-60:])}-{str(choice.key)[:6]}"


def scratch_run(settings: Settings, folder: Path, job: str, notebook: str) -> Run:
    """Snapshot the skill as it is now. Saved records stay, as does what other notebooks chose."""
    earlier = restore(folder / MANIFEST, Manifest)
    without_model = folder.with_name(f"{job}-{NO_MODEL}")
    before = earlier or restore(without_model / MANIFEST, Manifest)
    chosen = dict(before.chosen) if before else {}
    chose_judge = JUDGE & chosen.pop(notebook, {}).keys()
    chosen[notebook] = {
        name: relative(value, folder) if isinstance(value, Path) else value
        for name, value in settings.given(Models, Design, Sources).items()
        if name not in AGENT
    }
    settings = settings.but(**_merged(chosen, folder))
    manifest = _new_manifest(settings, job)
    manifest.chosen = chosen
    if folder == without_model:
        return save_draft(Run(settings, _prepared(manifest, settings, folder)))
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
    iteration = _prepared(manifest, settings, folder)
    _swap_in_matching_trials(iteration)
    return save_draft(Run(settings, iteration))


def _swap_in_matching_trials(iteration: Iteration) -> None:
    """Put aside the trials of another version of the skill, so that undoing an edit is free."""
    for trial in iteration.read_trials():
        if trial.trace:  # it is up to date
            continue
        cached, place = iteration.cached_trace(trial), trial.folder.relative_to(iteration.folder)
        saved = restore(cached.file, Trace)
        if saved and saved.key and saved.key != cached.key:
            _move(trial.folder, iteration.folder / "aside" / slug(saved.key) / place)
        waiting = iteration.folder / "aside" / slug(cached.key) / place
        if waiting.is_dir() and not cached.file.exists():
            _move(waiting, trial.folder)


def _move(folder: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    system.patiently(folder.rename, target)


def _has_graded(folder: Path) -> bool:
    return any(folder.glob("eval-*/*/run-*/*grad*.json"))


def _merged(chosen: Mapping[str, Mapping[str, Any]], folder: Path) -> dict[str, Any]:
    """Merge the notebooks' stored options, the latest on top. They say only what to measure."""
    allowed = Design.model_fields.keys() | Sources.model_fields.keys()
    return {
        name: (folder / value).resolve() if _is_path(name, value) else value
        for options in chosen.values()
        for name, value in options.items()
        if name in allowed
    }


def _is_path(option: str, value: Any) -> bool:
    if option == "old_skill":  # or a git revision, which never begins with ".."
        return str(value).startswith("..") or Path(value).is_absolute()
    return option in (*FILES, "rivals")


def read_run(settings: Settings, folder: Path) -> Run:
    """Open an iteration as it is saved, to read it."""
    iteration = open_iteration(folder)
    iteration.elsewhere = settings.out
    return Run(settings.but(measure=False), iteration)


def reopen_run(settings: Settings, folder: Path, *, needs_model: bool = True) -> Run:
    """Open an iteration to carry on with its own agent. Nothing is saved yet."""
    if not settings.measure:
        return read_run(settings, folder)
    run = _reopened(settings, folder)
    if lacks_agent(run.iteration):
        if needs_model:
            cure = "Carry on in a notebook that measures, or start a new iteration."
            raise InputError(f"{folder} was begun by a notebook that calls no model. {cure}")
        return run
    if run.iteration.is_ours:
        model_choice.require_same_agent(run.iteration.manifest, settings, str(folder))
        _check_sources(run.iteration, settings)
    if needs_model or run.iteration.manifest.judge.backend or model_choice.named_backend(settings):
        _choose_judge(run.iteration.manifest, settings)
    return run


def reopen_to_grade(settings: Settings, folder: Path) -> Run:
    """Open an iteration to grade it. Here --backend, --model and --base-url name the judge."""
    run = _reopened(settings, folder)
    manifest = run.iteration.manifest
    judge = {"judge_backend": settings.backend, "judge_model": settings.model}
    if manifest.judge.traits.served or settings.backend:
        judge["judge_base_url"] = settings.base_url
    _choose_judge(manifest, settings.but(**judge | settings.given()))
    return run


def reopen_to_propose(settings: Settings, folder: Path) -> Run:
    """Open an iteration for edits. Here --backend, --model and --base-url name their writer."""
    run = _reopened(settings, folder)
    prepare.require_one_skill(run.iteration.manifest)
    if settings.try_first:  # refuse before any edit is paid for
        model_choice.require_chosen_agent(run.iteration.manifest, settings)
        cases = run.iteration.suite.cases
        run.require_network(case.allowed_conditions for case in cases if not case.held_out)
    usual = run.writer_choice
    run.writer_choice = model_choice.overridden(usual, settings.backend, settings.model, settings)
    return run


def _reopened(settings: Settings, folder: Path) -> Run:
    """Open an iteration, and take up those new options that may change once it has begun."""
    iteration = read_run(settings, folder).iteration
    manifest = iteration.manifest
    model_choice.assume_server(manifest, settings)
    if "trials" in settings.given() and settings.trials > manifest.trials:
        manifest.looked = _has_graded(folder)
    planned = manifest.trials
    for name in settings.given(Design).keys() - FIXED:
        setattr(manifest, name, getattr(settings, name))
    if any(folder.glob(f"eval-*/*/run-{manifest.trials + 1}/trace.json")):
        manifest.trials = planned  # a trial that was made always counts
    added = [arm for arm in settings.arm if arm != "old_skill"]
    manifest.arms = list(dict.fromkeys(manifest.arms + added))
    return Run(settings, iteration)


def _choose_judge(manifest: Manifest, settings: Settings) -> None:
    """Keep the iteration's judge. Another tool's workspace has none until it is first graded."""
    usual = manifest.judge
    if not usual.backend and model_choice.named_backend(settings):
        usual = model_choice.chosen_agent(settings)
    elif not (usual.backend or settings.judge_backend):
        usual = model_choice.chosen_agent(settings.but(model=settings.judge_model))
    model_choice.set_judge(manifest, usual, settings)


def _check_sources(iteration: Iteration, settings: Settings) -> None:
    folder, manifest = iteration.folder, iteration.manifest
    if not manifest.listed_as:
        return
    if settings.skill:
        unit = read_unit(settings.skill, as_plugin=settings.plugin)
        if (unit.name, isinstance(unit, WholePlugin)) != (
            manifest.listed_as,
            bool(manifest.plugin),
        ):
            owner = f"the {manifest.unit} {manifest.skill}"
            raise InputError(f"{folder} belongs to {owner}. Choose another folder.")
    prepare.require_fit_for_plugin(manifest, settings)
    if settings.include and (home := iteration.source("skill")):
        for name in paths_from_skill(settings.include, read_unit(home)):
            if name not in manifest.include and not (iteration.staged() / name).exists():
                raise InputError(f"{folder} began without {name}. Start a new iteration to use it.")
    for name in FILES:
        path = getattr(settings, name)
        if isinstance(path, Path) and path.resolve() != iteration.source(name):
            raise InputError(f"{folder} began without {path}. Start a new iteration to use it.")
    if isinstance(revision := settings.old_skill, str):
        commit = commit_of(revision, settings.skill or iteration.source("skill") or folder)
        if commit != manifest.old_commit:
            raise InputError(
                f"{folder} began without commit {commit[:7]}, which {revision} now means. "
                "Leave out --old-skill to carry on as it began, or start a new iteration."
            )
