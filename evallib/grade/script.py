"""The author's own check: a command, run in the sandbox on a copy of the trial's folder."""

import re
import tarfile
from collections.abc import Mapping
from pathlib import Path

from evallib.grade import said
from evallib.grade.product import Product
from evallib.grade.text_checks import Outcome
from evallib.sandbox.shell import COMMAND_SECONDS
from evallib.sandbox.stage import Stage
from evallib.store.files import write
from evallib.suite.assertions import SCRIPT, Assertion
from evallib.suite.contents import named_files
from evallib.suite.text import clip

PYTHON_ERROR = re.compile(r"(?m)^(?:Syntax|Indentation|Tab|Name|Import|ModuleNotFound)Error\b.*")
FRAME = re.compile(r'(?m)^  File "([^"]+)", line')
MODULE = re.compile(r"(?:No module named|from) '([\w.]+)'")
SHELL_ERROR = re.compile(
    r"(?mi)^(.+?): (?:line )?\d+: (?:[^/\n]+: (?:command )?not found|syntax error)"
)
FIRST_OF_THE_SHELL = 126  # from this status on, a command could not start or was killed


def lay_out(
    folder: Stage, check: Assertion, product: Product, trace: str, beside: Mapping[str, Path]
) -> str | None:
    """The author's files win over the agent's, except inputs. Gives any fault."""
    assert product.kept
    texts = check.scripts | {"reply.md": said.for_script(product), "trace.json": trace}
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


def reads_trace(check: Assertion, beside: Mapping[str, Path]) -> bool:
    """Whether its command, or any code that it could call, names the trace."""
    helpers = (file for name, file in beside.items() if SCRIPT.fullmatch(name))
    code = [_code(check), *(file.read_text(errors="replace") for file in helpers)]
    return any("trace.json" in text for text in code)


def _code(check: Assertion) -> str:
    return "\n".join([check.command or "", *check.scripts.values()])


def run_script(
    check: Assertion, product: Product, folder: Stage, seconds: float = COMMAND_SECONDS
) -> Outcome:
    """Exit status 0 passes. Whatever the agent's work can cause fails: a crash or a hang too."""
    if not folder.shell:
        return None, "There is no sandbox to run it in. Install bubblewrap, or pass --unsafe-shell."
    output, status = folder.shell.run(check.command or "", seconds)
    output = folder.relative(output)
    crashed = "Traceback (most recent call last)" in output
    printed = clip(output.strip().rpartition("\n")[2] if crashed else output[-400:], 400)
    if status is None:
        return False, f"The script was stopped after {seconds:g} s."
    if 1 < status < FIRST_OF_THE_SHELL and not printed:
        return None, f"The script gave no verdict: it ended with status {status}, and no word."
    if status and _is_broken(output, check, product):
        return None, f"The script broke, with status {status}. {printed}"
    if status and product.state.left_out:
        lacking = clip(", ".join(product.state.left_out))
        return False, f"{printed} Not kept, for a secret or past the limits: {lacking}.".strip()
    return status == 0, printed or f"Exit status {status}."


def _is_broken(output: str, check: Assertion, product: Product) -> bool:
    """Whether the author's own code cannot run, whatever the agent did."""
    made = {place for name in product.files for place in (product.place(name), f"outputs/{name}")}
    made -= check.scripts.keys()
    if error := PYTHON_ERROR.search(output):
        places = FRAME.findall(output[: error.start()])[-1:] + re.findall(r"\((.+?)\)", error[0])
        module = MODULE.search(error[0])
        return made.isdisjoint(places) and not (module and _is_agents(module[1], product))
    error = SHELL_ERROR.search(output)
    return error is not None and error[1].removeprefix("./") not in made


def _is_agents(module: str, product: Product) -> bool:
    """Whether a module is of the task, and so the agent's to provide, and no installed package."""
    state = product.state
    files = ["outputs/", *map(product.place, product.files), *state.untouched, *state.removed]
    name = re.escape(module.partition(".")[0])
    return bool(re.search(rf"(?<![\w.-]){name}(?:\.py\b|/)", " ".join([product.prompt, *files])))
