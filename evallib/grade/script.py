"""The author's own check: a command, run in the sandbox beside the trial's outputs."""

import re

from evallib.backends.sandbox import COMMAND_SECONDS
from evallib.backends.stage import Stage
from evallib.grade.product import Product
from evallib.suite.assertions import Assertion
from evallib.suite.text import clip

BROKEN = re.compile(r"(?m)^(?:Syntax|Indentation|Name|Import|ModuleNotFound)Error\b")


def run_script(assertion: Assertion, product: Product, folder: Stage) -> tuple[bool | None, str]:
    """Exit status 0 passes and 1 fails. Anything else is a fault of the check itself."""
    if not folder.shell:
        return None, "There is no sandbox to run it in. Install bubblewrap, or pass --unsafe-shell."
    (folder.root / "outputs").mkdir(exist_ok=True)
    for name, content in product.files.items():
        folder.put(f"outputs/{name}", content)
    folder.put("reply.md", product.reply.encode())
    for name, text in assertion.scripts.items():
        if folder.root.joinpath(name).resolve().is_relative_to(folder.root):
            folder.put(name, text.encode())
    output, status = folder.shell.run(assertion.command or "")
    crashed = "Traceback (most recent call last)" in output
    said = clip(
        folder.relative(output.strip().rpartition("\n")[2] if crashed else output[-400:]), 400
    )
    if status is None:
        return None, f"The script was stopped after {COMMAND_SECONDS} s."
    if status > 1 or (status and BROKEN.search(output)):
        return None, f"The script broke, with status {status}. {said}"
    return status == 0, said or f"Exit status {status}."
