"""Finds the cases that would pass if the agent did nothing at all, without calling a model."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from evallib.grade.checks import run_check
from evallib.grade.repo_tests import RepoTests
from evallib.grade.script import run_script
from evallib.grade.trial_output import TrialOutput
from evallib.sandbox.folder import TrialFolder, trial_folder
from evallib.sandbox.proof import sandbox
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
    tools = [*TOOLS, COMMAND, *(tool.name for tool in case.conditions.tools)]
    output, on_folder = TrialOutput(events=[], tools=tools, seconds=0), []
    for check in checks:
        if check.type == "judge":
            if not ONLY_FORBIDS.match(check.text):
                return False
        elif check.type in COMMANDS or (check.file and _may_be_there(check.file, case)):
            on_folder.append(check)
        elif not run_check(check, output).passed:
            return False
    if not on_folder:
        return True
    on_folder.sort(key=lambda check: check.type in COMMANDS)
    needs_shell = case.conditions.needs_shell or on_folder[-1].type in COMMANDS
    shell = sandbox() if needs_shell else None

    def passes(check: Assertion) -> bool | None:
        if check.type not in COMMANDS:
            return run_check(check, output).passed
        beside, new_folder = (
            beside_scripts(suite, roots),
            partial(trial_folder, sandbox(), case.conditions.env),
        )
        if check.type == "tests_pass":
            return RepoTests(check, output, beside, new_folder).pass_within(SCRIPT_SECONDS)
        with new_folder() as fresh:
            return run_script(check, output, Trace(), beside, fresh, SCRIPT_SECONDS)[0]

    with trial_folder(shell, case.conditions.env) as folder:
        try:
            output.kept = _starting_folder(folder, case, repo, suite, roots)
            return all(map(passes, on_folder))
        except CallFailed:
            return False


def _may_be_there(pattern: str, case: Case) -> bool:
    """Tell whether the folder could hold such a file before the agent starts."""
    inputs = [Path(name) for name in case.files]
    is_given = any(not one.suffix or matches_glob(one.name, Path(pattern).name) for one in inputs)
    return is_given or bool(case.conditions.setup or case.conditions.repo)


def _starting_folder(
    folder: TrialFolder, case: Case, repo: Repo | None, suite: Suite, roots: list[Path]
) -> SavedFolder:
    """Set up a case's folder, and save it as if the agent had left it untouched."""
    inputs, home = inputs_of(case, roots, included=suite.included), folder.base / "kept"
    folder.arrange(TrialSpec(prompt="", repo=repo, inputs=inputs, conditions=case.conditions))
    if folder.shell:
        folder.shell.close()
    state = OutputCollector(folder.root, inputs, Secrets({}), folder.checkout).keep(home)
    for name, file in inputs.items():
        copy(file, home / "inputs" / name)
    return SavedFolder(home, home / "inputs", {}, state, repo)
