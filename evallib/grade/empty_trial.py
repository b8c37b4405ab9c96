"""Finds the cases that would pass if the agent did nothing at all, without calling a model."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from evallib.grade.checks import CheckResult, run_check
from evallib.grade.repo_tests import RepoTests
from evallib.grade.script import run_script
from evallib.grade.trial_output import TrialOutput
from evallib.sandbox.folder import TrialFolder, trial_folder
from evallib.sandbox.proof import sandbox
from evallib.sandbox.shell import LONGEST_COMMAND
from evallib.store.files import copy
from evallib.store.folders import OutputCollector, SavedFolder
from evallib.store.records import COMMAND, CallFailed, Repo, Trace, TrialSpec
from evallib.store.secrets import Secrets
from evallib.store.trials import checks_of
from evallib.suite.assertions import COMMANDS, TOOLS, Assertion
from evallib.suite.cases import Case
from evallib.suite.parsing import Problem, warning
from evallib.suite.suite import Suite
from evallib.suite.text import matches_glob
from evallib.suite.trial_files import beside_scripts, inputs_of
from evallib.suite.trial_setup import Conditions

SCRIPT_SECONDS = 10
# A sentence that says only what must not be there is true of silence.
ONLY_FORBIDS = re.compile(
    r"(?:(?:it|there|(?:the )?\w+) )?(?:(?:does|did|must|should|is|are) ?n[o'’]t|never|avoids?"
    r"|(?:is |are |has |contains |includes |makes |uses )?no)\b(?!.*\b(?:but|and|instead)\b)"
    "|(?:回复|输出|回答)?(?:不|没有|未)(?!.*[而并，])",
    re.IGNORECASE,
)


def passes_on_nothing(
    suite: Suite, roots: list[Path], repo_of: Callable[[Case], Repo | None]
) -> Iterator[Problem]:
    """Yield a warning for each case whose checks all pass on an empty trial."""
    for case in suite.cases:
        repo = repo_of(case)
        checks = list(checks_of(case, suite.rubric).values())
        if (
            checks
            and case.should_trigger is not False
            and _all_pass(checks, case, repo, suite, roots)
        ):
            which = "A held-out case" if case.held_out else f"Case {case.id}"
            cause = f"{which} passes all its checks when the agent does nothing."
            yield warning("passes-on-nothing", f"{cause} Add a check on what must be there.")


def _all_pass(
    checks: list[Assertion], case: Case, repo: Repo | None, suite: Suite, roots: list[Path]
) -> bool:
    """Run a case's checks on an empty trial. Cheap ones go first, so few need a folder."""
    output, on_folder = _no_output(case.conditions), []
    for check in checks:
        if check.type in COMMANDS or (check.file and _may_be_there(check.file, case)):
            on_folder.append(check)
        elif not _without_commands(check, output)[0]:
            return False
    if not on_folder:
        return True
    on_folder.sort(key=lambda check: check.type in COMMANDS)
    inputs = inputs_of(case, roots, included=suite.included)
    spec = TrialSpec(prompt="", repo=repo, inputs=inputs, conditions=case.conditions)
    try:
        with empty_trial(spec, partial(beside_scripts, suite, roots)) as result_of:
            return all(result_of(check)[0] for check in on_folder)
    except CallFailed:
        return False


def _may_be_there(pattern: str, case: Case) -> bool:
    """Tell whether the folder could hold such a file before the agent starts."""
    inputs = [Path(name) for name in case.files]
    is_given = any(not one.suffix or matches_glob(one.name, Path(pattern).name) for one in inputs)
    return is_given or bool(case.conditions.setup or case.conditions.repo)


@contextmanager
def empty_trial(
    spec: TrialSpec, beside: Callable[[], Mapping[str, Path]], setup_seconds: int = LONGEST_COMMAND
) -> Iterator[Callable[[Assertion], CheckResult]]:
    """Set up a trial in which nothing is done, and give a function that runs a check on it.

    Commands get the sandbox or no shell, and never the network. `beside` gives the files that
    scripts may read. Raises CallFailed.
    """

    def new_folder(*, has_shell: bool = True) -> AbstractContextManager[TrialFolder]:
        shell = sandbox() if has_shell else None
        return trial_folder(shell, spec.conditions.env, spec.supplies, spec.hidden)

    def result_of(check: Assertion) -> CheckResult:
        if check.type not in COMMANDS:
            return _without_commands(check, output)
        if check.type == "tests_pass":
            return RepoTests(check, output, beside(), new_folder).pass_within(SCRIPT_SECONDS), ""
        with new_folder() as fresh, fresh.watched():
            return run_script(check, output, Trace(), beside(), fresh, SCRIPT_SECONDS)

    with new_folder(has_shell=spec.conditions.needs_shell) as folder:
        folder.setup_seconds = setup_seconds
        output = _no_output(spec.conditions)
        output.prompt, output.kept = spec.prompt, _starting_folder(folder, spec)
        yield result_of


def _no_output(conditions: Conditions) -> TrialOutput:
    tools = [*TOOLS, COMMAND, *(tool.name for tool in conditions.tools)]
    return TrialOutput(events=[], tools=tools, seconds=0)


def _without_commands(check: Assertion, output: TrialOutput) -> CheckResult:
    if check.type == "judge":
        return bool(ONLY_FORBIDS.match(check.text)), ""
    verdict = run_check(check, output)
    return verdict.passed, verdict.evidence


def _starting_folder(folder: TrialFolder, spec: TrialSpec) -> SavedFolder:
    """Set up a case's folder, and save it as if the agent had left it untouched."""
    home = folder.base / "kept"
    folder.arrange(spec)
    if folder.shell:
        folder.shell.close()
    state = OutputCollector(folder.root, spec.inputs, Secrets({}), folder.checkout).keep(home)
    for name, file in spec.inputs.items():
        copy(file, home / "inputs" / name)
    return SavedFolder(home, home / "inputs", {}, state, spec.repo)
