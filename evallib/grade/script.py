"""The author's own check: a command, run in the sandbox on a copy of the trial's folder."""

import re
import tarfile
from collections.abc import Mapping
from pathlib import Path

from evallib.grade.product import Product
from evallib.grade.text_checks import Outcome
from evallib.sandbox.shell import COMMAND_SECONDS
from evallib.sandbox.stage import Stage
from evallib.store.files import write
from evallib.suite.assertions import Assertion
from evallib.suite.contents import named_files
from evallib.suite.text import clip

BROKEN = re.compile(r"(?m)^(?:Syntax|Indentation|Name|Import|ModuleNotFound)Error\b.*")
FRAME = re.compile(r'(?m)^  File "([^"]+)", line')


def lay_out(
    folder: Stage, check: Assertion, product: Product, trace: str, beside: Mapping[str, Path]
) -> str | None:
    """The author's files win over the agent's, except inputs. Gives any fault."""
    assert product.kept
    texts = check.scripts | {"reply.md": product.reply, "trace.json": trace}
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


def run_script(
    check: Assertion, product: Product, folder: Stage, seconds: float = COMMAND_SECONDS
) -> Outcome:
    """Exit status 0 passes and 1 fails. Anything else is a fault of the check itself."""
    if not folder.shell:
        return None, "There is no sandbox to run it in. Install bubblewrap, or pass --unsafe-shell."
    output, status = folder.shell.run(check.command or "", seconds)
    output = folder.relative(output)
    crashed = "Traceback (most recent call last)" in output
    said = clip(output.strip().rpartition("\n")[2] if crashed else output[-400:], 400)
    if status is None:
        return None, f"The script was stopped after {seconds:g} s."
    if status > 1 or (status and _is_broken(output, product)):
        return None, f"The script broke, with status {status}. {said}"
    if status and product.state.left_out:
        lacking = clip(", ".join(product.state.left_out))
        return None, f"It failed, but the saved folder lacks {lacking}. {said}"
    return status == 0, said or f"Exit status {status}."


def _is_broken(output: str, product: Product) -> bool:
    """An error of that kind in the agent's own code is the agent's."""
    if not (error := BROKEN.search(output)):
        return False
    made = {place for name in product.files for place in (product.place(name), f"outputs/{name}")}
    last_frame = FRAME.findall(output[: error.start()])[-1:]
    is_agents = made.intersection(last_frame) or any(f"({place})" in error[0] for place in made)
    return error[0].startswith("ModuleNotFound") or not is_agents
