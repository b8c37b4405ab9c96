"""Runs an author's own check: a command, in the sandbox, on a copy of the trial's folder.

Most of this file tells a script that is broken, which is ungraded, from one that fails the work.
"""

import ast
import re
import shlex
import tarfile
import warnings
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from evallib.grade.checks import CheckResult
from evallib.grade.trial_output import TrialOutput
from evallib.lacks.errors import NO_PROGRAM
from evallib.sandbox.folder import TrialFolder
from evallib.sandbox.proof import why_no_shell
from evallib.sandbox.shell import COMMAND_SECONDS, Shell
from evallib.store.files import write
from evallib.store.records import Trace
from evallib.suite.assertions import SCRIPT, Assertion
from evallib.suite.text import clip
from evallib.suite.trial_files import named_files

FRAME = re.compile(r'(?m)^  File "(?:\./)?([^"]+)", line (\d+)')
NOT_FOUND = re.compile(r"(?m)^(?:\./)?(.+?): (?:line )?\d+: ([^/\s]+): (?:command )?not found")
NO_VARIABLE = re.compile(r"raise KeyError\(key\).*\n(?:.*\^\n)?KeyError|<frozen os>.*\nKeyError")
NO_FILE = re.compile(r"(?m)^FileNotFoundError: .*: '(?:\./)?([^']+)'$")
NO_MODULE_TO_RUN = re.compile(r"(?m)^\S*python[\d.]*: No module named (\w+)$")
OF_PYTHON = re.compile(r"<frozen |.*/lib/python[\d.]*/")
WIDENS_IMPORTS = re.compile(r"sys\.path|PYTHONPATH|addsitedir")
WIDENS_COMMANDS = re.compile(r"(?m)PATH=|(?:^|[;&|(])\s*(?:\.|source|eval)\s")


def _lay_out(
    folder: TrialFolder,
    check: Assertion,
    output: TrialOutput,
    trace: str,
    beside: Mapping[str, Path],
) -> str | None:
    """Rebuild the trial's folder, with the author's files over all but inputs. Give any fault."""
    assert output.kept
    texts = check.scripts | {"reply.md": output.reply_for_script(), "trace.json": trace}
    written = {n: write(folder.base / f"text-{at}", t) for at, (n, t) in enumerate(texts.items())}
    for name in written.keys() & beside.keys():
        written[name].chmod(beside[name].stat().st_mode)
    inputs = named_files(output.kept.inputs).keys() - {"reply.md", "trace.json"}
    additions = {name: file for name, file in {**beside, **written}.items() if name not in inputs}
    if not output.kept.repo:  # there, a second copy of a module or a test would do harm
        additions = output.kept.copies_in_outputs() | additions
    try:
        folder.restore(output.kept, additions)
    except (OSError, EOFError, tarfile.TarError) as fault:
        return f"The trial's saved folder cannot be restored ({type(fault).__name__})."
    return None


def names_file(name: str, check: Assertion, beside: Mapping[str, Path]) -> bool:
    """Tell whether a check's command, or any code that it could call, mentions this name."""
    helpers = (file for path, file in beside.items() if SCRIPT.fullmatch(path))
    code = [_own_code(check), *(file.read_text("utf-8", "replace") for file in helpers)]
    return any(name in text for text in code)


def _own_code(check: Assertion) -> str:
    return "\n".join([check.command or "", *check.scripts.values()])


def run_script(
    check: Assertion,
    output: TrialOutput,
    trace: Trace,
    beside: Mapping[str, Path],
    folder: TrialFolder,
    seconds: float = COMMAND_SECONDS,
) -> CheckResult:
    """Run a check in `folder`. Status 0 passes, and a crash or hang that the work caused fails."""
    if fault := _lay_out(folder, check, output, trace.model_dump_json(), beside):
        return None, fault
    if not folder.shell:
        return None, f"There is no shell to run it in. {why_no_shell()}"
    printed, status = folder.shell.run(check.command or "", seconds)
    printed = folder.relative(printed)
    crashed = "Traceback (most recent call last)" in printed
    summary = clip(printed.strip().rpartition("\n")[2] if crashed else printed[-400:], 400)
    if status is None:
        return False, f"The script was stopped after {seconds:g} s."
    if status and _is_broken(printed, check, output, folder.shell):
        return None, f"The script broke, with status {status}. {summary}"
    if status and output.state.left_out:
        lacking = clip(", ".join(output.state.left_out))
        return False, f"{summary} Not kept, for a secret or past the limits: {lacking}.".strip()
    return status == 0, summary or f"Exit status {status}."


def _is_broken(printed: str, check: Assertion, output: TrialOutput, shell: Shell) -> bool:
    """Tell whether it is sure that the author's own code cannot run, whatever the agent did."""
    if _has_bad_syntax(check, output, shell):
        return True
    traceback, lacks_module, _ = printed.partition("\nModuleNotFoundError: ")
    if lacks_module:
        return _lacks_package(FRAME.findall(traceback), check)
    if missing := NOT_FOUND.search(printed):
        return _lacks_command(missing[2], missing[1], check, output)
    if missing := NO_MODULE_TO_RUN.search(printed):
        return _lacks_tool(missing[1], check, output)
    callers = [name for name, _ in FRAME.findall(printed) if not OF_PYTHON.match(name)]
    if callers and check.scripts.keys() >= set(callers):
        return _lacks_own(printed, callers[-1], check, output)
    return False


def _lacks_tool(module: str, check: Assertion, output: TrialOutput) -> bool:
    """Tell whether the author runs this module with -m, and the agent was not to supply it."""
    inputs = named_files(output.kept.inputs) if output.kept else {}
    agents = " ".join([output.prompt, *inputs, *output.files])
    is_run = re.search(rf"-m\W+{module}\b", _own_code(check))
    return bool(is_run) and not re.search(rf"\b{module}\b", agents)


def _lacks_own(printed: str, script: str, check: Assertion, output: TrialOutput) -> bool:
    """Tell whether the author's script lacked a program, a variable or a file of its own."""
    if missing := re.search(NO_PROGRAM, printed):
        return _lacks_command(missing[1], script, check, output)
    if missing := NO_FILE.search(printed):
        home = PurePosixPath(script).parent
        is_beside = bool(home.name) and PurePosixPath(missing[1]).is_relative_to(home)
        return is_beside and PurePosixPath(missing[1]).name not in output.prompt
    return bool(NO_VARIABLE.search(printed))


def _lacks_package(frames: list[tuple[str, str]], check: Assertion) -> bool:
    """Tell whether the author's script failed on an import that the agent could not supply.

    A script in a folder of its own imports nothing of the agent's until it widens its path.
    """
    if len(frames) != 1:
        return False
    [(name, line)] = frames
    if name not in check.scripts or "/" not in name:
        return False
    so_far = [check.command or "", *check.scripts[name].splitlines()[: int(line)]]
    return not any(map(WIDENS_IMPORTS.search, so_far))


def _lacks_command(command: str, caller: str, check: Assertion, output: TrialOutput) -> bool:
    """Tell whether the author's code calls this command, and takes none from the agent's files."""
    made = {place for name in output.files for place in (output.place(name), f"outputs/{name}")}
    if caller in made - check.scripts.keys() or WIDENS_COMMANDS.search(_own_code(check)):
        return False
    return command in re.split(r"[\s;&|()`'\"]", _own_code(check))


def _has_bad_syntax(check: Assertion, output: TrialOutput, shell: Shell) -> bool:
    """Tell whether the author's code cannot be parsed. An input is the agent's to mend."""
    inputs = named_files(output.kept.inputs) if output.kept else {}
    own = {name: code for name, code in check.scripts.items() if name not in inputs}
    if not all(_is_python(code) for name, code in own.items() if name.endswith(".py")):
        return True
    scripts = (code for name, code in own.items() if name.endswith(".sh"))
    codes = (shlex.quote(code) for code in (check.command or "", *scripts))
    return shell.run(" && ".join(f"bash -n -O extglob -c {code}" for code in codes)).status == 2


def _is_python(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except (SyntaxError, ValueError):
        return False
    return True
