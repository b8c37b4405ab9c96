"""Says what trials and probes will lack before anything is spent, and how to supply it."""

from evallib.backends import backend_named, listed_backends
from evallib.errors import InputError
from evallib.lacks import find
from evallib.measure.agent import trial_spec
from evallib.measure.run import Run
from evallib.measure.shell_plan import say_what_needs_a_shell
from evallib.measure.terminal import say
from evallib.sandbox import packages
from evallib.sandbox.proof import sandbox, why_no_shell
from evallib.store.iteration import Iteration
from evallib.store.records import UNSAFE
from evallib.suite.dependencies import HOST_FEATURES, Need, declared
from evallib.suite.text import first_few

MOST_NAMED = 6  # the most lacks that one line names
INSTALL = "Add --install, which builds the packages that the skill declares."
INSTALL_REPO = "Add --install, which builds the packages that the repo declares."
MAYBE_THE_REPOS = "If it comes with the repo's packages, add --install."
DECLARE_IN_REPO = "If the repo needs it, declare it there, and add --install."


def say_lacks(run: Run) -> list[str]:
    """Say what the trials will need and not have, a line for each cure. Gives the lines."""
    iteration = run.as_begun("tasks")
    by_cure: dict[str, list[str]] = {}
    for need in _foreseen(run, iteration):
        by_cure.setdefault(cure(need, iteration), []).append(need.label)
    lines = []
    for words, labels in by_cure.items():
        names = first_few(labels, MOST_NAMED)
        cause = f"The {iteration.manifest.unit} seems to need {names}, which trials will not have."
        lines.append(f"{cause} {words}")
        say("Lacking", lines[-1])
    if not run.shell:
        return lines + say_what_needs_a_shell(iteration)
    repos = filter(None, map(iteration.repo, iteration.suite.cases))
    if not run.supplies.repo_packages and any(repo.has_packages for repo in repos):
        lines.append("A case's repo declares packages, which trials may lack. Add --install.")
        say("Lacking", lines[-1])
    return lines


def installable(run: Run) -> list[str]:
    """Name what the trials will need, and --install would give them."""
    if run.shell in (None, UNSAFE):
        return []
    iteration = run.as_begun("tasks")
    needs = _foreseen(run, iteration)
    return [need.label for need in needs if cure(need, iteration) in (INSTALL, INSTALL_REPO)]


def say_probe_lacks(iteration: Iteration) -> list[str]:
    """Say what probes will not have, though it bears on what loads. Gives the lines."""
    effect = "so the skill may load less often than for its users"
    lines = [
        f"Probes will not have {need.label}, {effect}. {cure(need, iteration)}"
        for need in find.in_probes(iteration)
    ]
    for line in lines:
        say("Lacking", line)
    return lines


def _foreseen(run: Run, iteration: Iteration) -> list[Need]:
    trials = {trial.case.id: trial for trial in iteration.trials() if trial.role.is_candidate}
    specs = [trial_spec(run, trial) for trial in trials.values()]
    own = find.in_own_files(iteration, run.supplies, run.shell)
    return find.before_trials(specs, own, iteration.manifest.traits)


def cure(need: Need, iteration: Iteration) -> str:
    """Say how the user can give trials something that they lack."""
    if need.kind == "shell" and not sandbox():
        return why_no_shell()
    if need.kind in ("server", "web") and need.kind in iteration.manifest.traits.offers:
        return need.cure_on("")  # only the flag is missing
    if able := _backends_offering(need, iteration):
        return need.cure_on(f"--backend {' or '.join(able)}")
    is_installed = bool(iteration.manifest.supplies.builds)
    repos = list(filter(None, map(iteration.repo, iteration.suite.cases)))
    may_be_declared = "package" in need.kind or need.kind == "command"
    if may_be_declared and not is_installed and any(repo.has_packages for repo in repos):
        return INSTALL_REPO if "package" in need.kind else f"{need.cure} {MAYBE_THE_REPOS}"
    if "package" in need.kind and not is_installed and iteration.versions:
        try:
            wanted = [*map(declared, packages.projects_in(packages.sources_of(iteration)))]
        except InputError as fault:
            return str(fault)
        if any(one.python if need.kind == "package" else any(one.npm.values()) for one in wanted):
            return INSTALL
    if "package" in need.kind and repos:
        return f"{DECLARE_IN_REPO} If the skill needs it: {need.cure}"
    return need.cure


def _backends_offering(need: Need, iteration: Iteration) -> list[str]:
    if need.kind not in HOST_FEATURES:
        return []
    able = [name for name in listed_backends() if need.kind in backend_named(name).traits.offers]
    if iteration.manifest.plugin:
        return [name for name in able if backend_named(name).loads_plugins]
    return able
