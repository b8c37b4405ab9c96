"""Our notebooks and examples, and whether a copy of a notebook still has a release's code."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent  # installed, or a clone
NOTEBOOKS, DATASETS = _HOME / "notebooks", _HOME / "datasets"
DEMO_SKILL = DATASETS / "expense-claim"
RELEASED_CODE = _PACKAGE / "released_code.txt"  # a line for each notebook of each release


@cache
def _released() -> list[list[str]]:
    return [line.split() for line in RELEASED_CODE.read_text(encoding="utf-8").splitlines()]


def _digest(code: str) -> str:
    return hashlib.sha256(code.strip().encode(errors="replace")).hexdigest()[:8]


def _only_sets_values(code: str) -> bool:
    try:
        for statement in ast.parse(code).body:
            if not isinstance(statement, ast.Assign):
                return False
            ast.literal_eval(statement.value)
    except (SyntaxError, ValueError):
        return False
    return True


def _code_cells(notebook: Path) -> Iterator[tuple[str, set[str]]]:
    """Each one's code and tags."""
    for cell in json.loads(notebook.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            yield "".join(cell["source"]), set(cell["metadata"].get("tags", ()))


def fingerprint(notebook: Path) -> list[str]:
    """Its name, and a digest of each code cell. Prose and parameters' values are no part of it."""
    found = [notebook.stem]
    for code, tags in _code_cells(notebook):
        is_parameters = tags & {"parameters", "injected-parameters"} and _only_sets_values(code)
        if code.strip() and not is_parameters:
            found.append(_digest(code))
    return found


def values_set_in(notebook: Path) -> set[str]:
    """The names that its parameters cell gives a value, where ours leave them blank."""
    found = set()
    for code, tags in _code_cells(notebook):
        if "parameters" in tags:
            for name, value in re.findall(r"(?m)^(\w+) *= *([^\s#]+)", code):
                blanks = ["True"] if name == "measure" else ["None", "False"]
                if value not in blanks:
                    found.add(name)
    return found


def is_edited(notebook: Path) -> bool:
    return notebook.parent != NOTEBOOKS and fingerprint(notebook) not in _released()


def any_is_edited(cells: Iterable[str]) -> bool:
    """Whether one of these cells, run by hand, is in no release."""
    known = {digest for line in _released() for digest in line}
    return any(_digest(code) not in known for code in cells if code.strip())
