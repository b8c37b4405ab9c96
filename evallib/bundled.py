"""Our notebooks and examples, and whether a copy of a notebook still has a release's code."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent  # installed, or a clone
NOTEBOOKS, DATASETS = _HOME / "notebooks", _HOME / "datasets"
DEMO_SKILL = DATASETS / "support-ticket"
RELEASED_CODE = _PACKAGE / "released_code.txt"  # a line for each notebook of each release


@cache
def _released() -> list[list[str]]:
    return [line.split() for line in RELEASED_CODE.read_text(encoding="utf-8").splitlines()]


def _digest(code: str) -> str:
    return hashlib.sha256(code.strip().encode(errors="replace")).hexdigest()[:8]


def _only_sets_values(code: str) -> bool:
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(code).body:
            if not isinstance(statement, ast.Assign):
                return False
            ast.literal_eval(statement.value)
        return True
    return False


def fingerprint(notebook: Path) -> list[str]:
    """Its name, and a digest of each code cell. Prose and parameters' values are no part of it."""
    found = [notebook.stem]
    for cell in json.loads(notebook.read_bytes())["cells"]:
        code, tags = "".join(cell["source"]), cell["metadata"].get("tags", ())
        is_parameters = {"parameters", "injected-parameters"} & set(tags) and _only_sets_values(
            code
        )
        if cell["cell_type"] == "code" and code.strip() and not is_parameters:
            found.append(_digest(code))
    return found


def values_set_in(notebook: Path) -> set[str]:
    """The names that its parameters cell gives a value, where ours leave them blank."""
    cells = json.loads(notebook.read_bytes())["cells"]
    lines = [
        line
        for cell in cells
        if "parameters" in cell["metadata"].get("tags", ())
        for line in "".join(cell["source"]).splitlines()
    ]
    pairs = (re.match(r"(\w+) *= *(?!None\b|False\b)\S", line) for line in lines)
    return {pair[1] for pair in pairs if pair and pair[0] != "measure = T"}


def is_edited(notebook: Path) -> bool:
    return notebook.parent != NOTEBOOKS and fingerprint(notebook) not in _released()


def any_is_edited(cells: Iterable[str]) -> bool:
    """Whether one of these cells, run by hand, is in no release."""
    known = {digest for line in _released() for digest in line}
    return any(_digest(code) not in known for code in cells if code.strip())
