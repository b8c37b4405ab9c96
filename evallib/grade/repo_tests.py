"""The `tests_pass` check: runs a repository's tests, in the sandbox, on a copy of a trial's folder.

The tests are run as they were before the agent began, so that it gains nothing by weakening them.
If it changed or added any, they are then run as it left them too.
"""

import configparser
import json
import re
import tarfile
import tomllib
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evallib.grade.checks import CheckResult
from evallib.grade.trial_output import TrialOutput
from evallib.lacks.errors import SIGNS
from evallib.sandbox.folder import TrialFolder
from evallib.sandbox.proof import why_no_shell
from evallib.sandbox.shell import LONGEST_COMMAND, CommandResult
from evallib.store.files import write
from evallib.store.folders import NOT_WORK, SavedFolder
from evallib.store.repos.stored import tree_of
from evallib.suite.assertions import Assertion
from evallib.suite.text import clip, matches_glob

TEST_FOLDER = re.compile(r"tests?|__tests__|__mocks__|__snapshots__|testdata")
TEST_FILE = re.compile(
    r"test_.*|.*[_.]test\.\w+|.*[_.]spec\.(rb|lua|[cm]?[jt]sx?)|tests?\.\w+|conftest\.py"
    r"|\.?pytest\.(ini|toml)|(jest|vitest|playwright)\.(config|setup)\.\w+|\.mocharc.*|\.rspec"
)
# At the top of an import path, these would run before the tests or in the place of their runner.
RUNS_FIRST = re.compile(r"(src/)?((site|user)customize|_?pytest|unittest)(\.py|/.*)")
# Files that serve other ends too, with the keys in them that set up the tests.
SETTINGS = {
    "pyproject.toml": ["tool.pytest"],
    "package.json": ["scripts", "jest", "mocha", "ava"],
    "setup.cfg": ["tool:pytest"],
    "tox.ini": ["pytest"],
}
CANNOT_START = (126, 127)  # the shell's statuses for a program that is not there or cannot be run
MAKE_CANNOT_START = re.compile(r"\] Error 12[67]\s*$")  # make itself then ends with 2
NO_PLUGIN = re.compile(  # how pytest shows that one is missing
    r"unrecognized arguments: --[\w-]+|Missing required plugins|fixture '\w+' not found"
    r"|async def functions are not natively supported"
)
RULERS = re.compile(r"[=!_-]{5,}")
INSTALL = "Add --install, which builds the repo's packages."
DECLARE = "Declare it among the repo's dependencies, and add --install."
OFFLINE = "The tests reach for the network, which checks do not have. Add --install, or skip those."
NewFolder = Callable[[], AbstractContextManager[TrialFolder]]


def _test_settings(name: str, file: Path | None) -> list[Any]:
    """Read the parts of a shared file that set up the tests."""
    text, data = file.read_text("utf-8-sig", "replace") if file else "", dict[str, Any]()
    with suppress(ValueError, configparser.Error, RecursionError, TypeError, AttributeError):
        if name.endswith(".json"):
            data |= json.loads(text)
        elif name.endswith(".toml"):
            data["tool.pytest"] = tomllib.loads(text).get("tool", {}).get("pytest")
        else:
            (settings := configparser.RawConfigParser(strict=False)).read_string(text)
            data = {section: dict(settings[section]) for section in settings.sections()}
    return [data.get(key) for key in SETTINGS[name]]


def _is_among_tests(name: str) -> bool:
    *folders, last = name.split("/")
    in_folder = name.startswith("spec/") or any(map(TEST_FOLDER.fullmatch, [*folders, last]))
    return in_folder or bool(TEST_FILE.fullmatch(last))


def _is_started_by(name: str, command: str) -> bool:
    """Tell whether a command runs this file to test the others."""
    words = [word.removeprefix("./") for word in re.split(r"[\s;&|:]+", command)]
    if name.lower() == "makefile":
        return "make" in words
    return name == words[0] or (name in words and (name.endswith(".sh") or "test" in name))


@dataclass
class RepoTests:
    """One `tests_pass` check on one trial. `new_folder` gives a clean folder with a shell."""

    check: Assertion
    output: TrialOutput
    beside: Mapping[str, Path]  # the author's files, which the command may name
    new_folder: NewFolder
    may_install: bool = False  # the repository declares packages, and they were not built

    @property
    def seconds(self) -> float:
        return self.check.max or LONGEST_COMMAND

    @property
    def kept(self) -> SavedFolder:
        assert self.output.kept
        return self.output.kept

    def result(self) -> CheckResult:
        """Pass if the tests pass. Any failure that is not sure to be ours is the agent's."""
        try:
            return self._result()
        except (OSError, EOFError, tarfile.TarError) as fault:
            return None, f"The trial's saved folder cannot be restored ({type(fault).__name__})."

    def pass_within(self, seconds: float) -> bool:
        """Tell whether the tests pass as they are, and soon."""
        done = replace(self, check=self.check.model_copy(update={"max": seconds}))._run(())
        return bool(done and done.status == 0)

    def _result(self) -> CheckResult:
        undone = self._changes_to_undo()
        if not (done := self._run(undone)):
            return None, f"There is no shell to run it in. {why_no_shell()}"
        if undone and done.status == 0:
            done, undone = self._run(()) or done, []
        if obstacles := self._obstacles(done):
            before = self._run(self.kept.agents_changes()) or done
            if not_the_agents := obstacles & self._obstacles(before):
                return None, min(not_the_agents)
        lines = RULERS.sub("", done.output).strip().splitlines()
        ending = " ".join(" ".join(lines[-4:]).split())[-400:]
        evidence = f"{ending} (exit status {done.status})".strip()
        if done.status is None:
            evidence = f"The tests were stopped after {self.seconds:g} s."
        if undone:
            lead = f"Without the agent's changes to the tests ({clip(', '.join(undone), 150)})"
            evidence = f'{lead}: {evidence} If the task is to change them, add "tests": [].'
        return done.status == 0, evidence

    def _changes_to_undo(self) -> list[str]:
        """List the agent's changes to the tests, unless to write the tests was its task."""
        kept, words = self.kept, (self.check.command or "").split()
        at_start = {*kept.earlier(), *kept.state.untouched}
        at_start |= tree_of(kept.repo).files if kept.repo else set()
        changes = sorted(filter(self._is_test, kept.agents_changes()))
        is_new = at_start.isdisjoint(changes)
        if is_new and not any(map(_is_among_tests, at_start)):
            return [name for name in changes if not _is_among_tests(name)]
        return [name for name in changes if name in at_start or name not in words]

    def _is_test(self, name: str) -> bool:
        """Tell whether a file that the agent touched is part of the tests, or of how they run."""
        if self.check.tests is not None:
            return any(
                matches_glob(name, one) or name.startswith(one.rstrip("/") + "/")
                for one in self.check.tests
            )
        if not NOT_WORK.isdisjoint(name.split("/")):
            return False
        if name in SETTINGS:
            with self.output.named(name) as now, self.kept.at_start(name) as then:
                return _test_settings(name, now.get(name)) != _test_settings(name, then)
        is_runner = _is_started_by(name, self.check.command or "") or RUNS_FIRST.fullmatch(name)
        return bool(is_runner) or _is_among_tests(name)

    def _run(self, undone: Collection[str]) -> CommandResult | None:
        """Run the tests with some of the agent's changes undone. Give None if there is no shell."""
        command = self.check.command or ""
        with self.new_folder() as folder, folder.watched():
            if not folder.shell:
                return None
            homes = {name.partition("/")[0] for name in self.beside if "/" in name}
            named = tuple(f"{home}/" for home in homes if f"{home}/" in command)
            additions = {n: file for n, file in self.beside.items() if n.startswith(named)}
            for at, (name, text) in enumerate(self.check.scripts.items()):
                additions.setdefault(name, write(folder.base / f"text-{at}", text))
            folder.restore(self.kept, additions, undone)
            printed, status = folder.shell.run(command, self.seconds)
            return CommandResult(folder.relative(printed), status)

    def _obstacles(self, done: CommandResult) -> set[str]:
        """Word what seems to have kept the tests from running, with its cure."""
        cure = INSTALL if self.may_install else DECLARE
        if done.status == 0:
            return set()
        if done.status is None:
            cause = f"The tests take over {self.seconds:g} s, also without the agent's changes."
            return {f"{cause} Give the check more `seconds`, or a command that runs fewer."}
        if done.status in CANNOT_START or MAKE_CANNOT_START.search(done.output):
            said = clip(done.output.strip().rpartition("\n")[2], 200)
            return {f"The tests cannot start, also without the agent's changes: {said}. {cure}"}
        signs = NO_PLUGIN.findall(done.output) if self.may_install else []
        found = {f"The tests seem to need a plugin ({sign}). {INSTALL}" for sign in signs}
        sign_of, output = dict(SIGNS), done.output
        if any(one not in self.output.prompt for one in re.findall(sign_of["network"], output)):
            found.add(OFFLINE)
        modules = re.findall(sign_of["package"], output) + re.findall(
            sign_of["npm package"], output
        )
        for name in filter(self._may_be_a_dependency, modules):
            found.add(f"The tests need {name}, which is not installed. {cure}")
        return found

    def _may_be_a_dependency(self, module: str) -> bool:
        """Tell a missing package from a module that the agent was to write."""
        if module in re.findall(r"-m\s+(\w+)", self.check.command or ""):
            return True
        # Python says `a.b` only where it has found `a`.
        return self.may_install and "." not in module and module not in self.output.prompt
