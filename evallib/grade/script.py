"""The author's own check: a command, run in the sandbox on a copy of the trial's folder."""

import re
import shlex
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from evallib.grade.checks import CheckResult
from evallib.grade.product import Product
from evallib.sandbox.shell import COMMAND_SECONDS, Shell
from evallib.sandbox.stage import Stage
from evallib.store.files import write
from evallib.store.records import Trace
from evallib.suite.assertions import SCRIPT, Assertion
from evallib.suite.contents import named_files
from evallib.suite.text import clip

PYTHON_ERROR = re.compile(r"(?m)^(Syntax|Indentation|Tab|ModuleNotFound)Error: ")
FRAME = re.compile(r'(?m)^  File "(?:\./)?([^"]+)", line (\d+)')
NOT_FOUND = re.compile(r"(?m)^(?:\./)?(.+?): (?:line )?\d+: ([^/\s]+): (?:command )?not found")
NO_PROGRAM = re.compile(r"(?m)raise child_exception_type.*\nFileNotFoundError: .*: '([^/']+)'$")
NO_VARIABLE = re.compile(r"raise KeyError\(key\).*\n(?:.*\^\n)?KeyError|<frozen os>.*\nKeyError")
NO_FILE = re.compile(r"(?m)^FileNotFoundError: .*: '(?:\./)?([^']+)'$")
NO_MODULE_TO_RUN = re.compile(r"(?m)^\S*python[\d.]*: No module named (\w+)$")
OF_PYTHON = re.compile(r"<frozen |.*/lib/python[\d.]*/")
WIDENS_IMPORTS = re.compile(r"sys\.path|PYTHONPATH|addsitedir")
WIDENS_COMMANDS = re.compile(r"(?m)PATH=|(?:^|[;&|(])\s*(?:\.|source|eval)\s")


def _lay_out(
    folder: Stage, check: Assertion, product: Product, trace: str, beside: Mapping[str, Path]
) -> str | None:
    """The author's files win over the agent's, except inputs. Gives any fault."""
    assert product.kept
    texts = check.scripts | {"reply.md": product.reply_for_script(), "trace.json": trace}
    written = {n: write(folder.base / f"text-{at}", t) for at, (n, t) in enumerate(texts.items())}
    for name in written.keys() & beside.keys():
        written[name].chmod(beside[name].stat().st_mode)
    inputs = named_files(product.kept.inputs).keys() - {"reply.md", "trace.json"}
    additions = {name: file for name, file in {**beside, **written}.items() if name not in inputs}
    try:
        folder.hide_from_git(product.kept.rebuild(folder.root, additions))
    except (OSError, EOFError, tarfile.TarError) as fault:
        return f"The trial's saved folder cannot be restored ({type(fault).__name__})."
    return None


def names_file(name: str, check: Assertion, beside: Mapping[str, Path]) -> bool:
    """Whether its command, or any code that it could call, has this name."""
    helpers = (file for path, file in beside.items() if SCRIPT.fullmatch(path))
    code = [_code(check), *(file.read_text(errors="replace") for file in helpers)]
    return any(name in text for text in code)


def _code(check: Assertion) -> str:
    return "\n".join([check.command or "", *check.scripts.values()])


def run_script(
    check: Assertion,
    product: Product,
    trace: Trace,
    beside: Mapping[str, Path],
    folder: Stage,
    seconds: float = COMMAND_SECONDS,
) -> CheckResult:
    """Exit status 0 passes. Whatever the agent's work can cause fails: a crash or a hang too."""
    if fault := _lay_out(folder, check, product, trace.model_dump_json(), beside):
        return None, fault
    if not folder.shell:
        return None, "There is no sandbox to run it in. Install bubblewrap, or pass --unsafe-shell."
    output, status = folder.shell.run(check.command or "", seconds)
    output = folder.relative(output)
    crashed = "Traceback (most recent call last)" in output
    printed = clip(output.strip().rpartition("\n")[2] if crashed else output[-400:], 400)
    if status is None:
        return False, f"The script was stopped after {seconds:g} s."
    if status and _is_broken(output, check, product, folder.shell):
        return None, f"The script broke, with status {status}. {printed}"
    if status and product.state.left_out:
        lacking = clip(", ".join(product.state.left_out))
        return False, f"{printed} Not kept, for a secret or past the limits: {lacking}.".strip()
    return status == 0, printed or f"Exit status {status}."


def _is_broken(output: str, check: Assertion, product: Product, shell: Shell) -> bool:
    """Whether it is sure that the author's own code cannot run, whatever the agent did."""
    if error := PYTHON_ERROR.search(output):
        frames = FRAME.findall(output[: error.start()])
        if error[1] == "ModuleNotFound":
            return _lacks_package(frames, check)
        return bool(frames) and frames[-1][0] in check.scripts
    if missing := NOT_FOUND.search(output):
        return _lacks_command(missing[2], missing[1], check, product)
    if missing := NO_MODULE_TO_RUN.search(output):
        return _lacks_tool(missing[1], check, product)
    callers = [name for name, _ in FRAME.findall(output) if not OF_PYTHON.match(name)]
    if callers and check.scripts.keys() >= set(callers):
        return _lacks_own(output, callers[-1], check, product)
    return "syntax error" in output.lower() and _has_bad_syntax(check, shell)


def _lacks_tool(module: str, check: Assertion, product: Product) -> bool:
    """The author's code runs it with -m, and it is none that the agent had or was to write."""
    inputs = named_files(product.kept.inputs) if product.kept else {}
    agents = " ".join([product.prompt, *inputs, *product.files])
    is_run = re.search(rf"-m\W+{module}\b", _code(check))
    return bool(is_run) and not re.search(rf"\b{module}\b", agents)


def _lacks_own(output: str, script: str, check: Assertion, product: Product) -> bool:
    """Whether the author's script crashed for a program, a variable or a file of its own folder."""
    if missing := NO_PROGRAM.search(output):
        return _lacks_command(missing[1], script, check, product)
    if missing := NO_FILE.search(output):
        home = PurePosixPath(script).parent
        is_beside = bool(home.name) and PurePosixPath(missing[1]).is_relative_to(home)
        return is_beside and PurePosixPath(missing[1]).name not in product.prompt
    return bool(NO_VARIABLE.search(output))


def _lacks_package(frames: list[tuple[str, str]], check: Assertion) -> bool:
    """Run from a folder of its own, a script imports nothing of the agent's until it asks to."""
    if len(frames) != 1:
        return False
    [(name, line)] = frames
    if name not in check.scripts or "/" not in name:
        return False
    so_far = [check.command or "", *check.scripts[name].splitlines()[: int(line)]]
    return not any(map(WIDENS_IMPORTS.search, so_far))


def _lacks_command(command: str, caller: str, check: Assertion, product: Product) -> bool:
    """The author's code calls it, and takes no commands from the agent's files."""
    made = {place for name in product.files for place in (product.place(name), f"outputs/{name}")}
    if caller in made - check.scripts.keys() or WIDENS_COMMANDS.search(_code(check)):
        return False
    return command in re.split(r"[\s;&|()`'\"]", _code(check))


def _has_bad_syntax(check: Assertion, shell: Shell) -> bool:
    """The shell reads the author's code, and runs none of it."""
    scripts = (text for name, text in check.scripts.items() if name.endswith(".sh"))
    codes = (shlex.quote(code) for code in (check.command or "", *scripts))
    return shell.run(" && ".join(f"bash -n -O extglob -c {code}" for code in codes)).status == 2
