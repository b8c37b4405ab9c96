"""Finds the bundled notebooks, examples, skill and manual, and tells how a notebook was edited."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent  # installed, or a clone
NOTEBOOKS, DATASETS = _HOME / "notebooks", _HOME / "datasets"
DEMO_SKILL = DATASETS / "expense-claim"
OWN_SKILL, MANUAL = _HOME / "skills" / "evallib", _HOME / "docs"
INSTALLATION = "installed.json"  # in a copy of our skill that `install-skill` made
IN_EVERY_PARAMETERS_CELL = {"skill", "iteration", "measure"}


def _only_sets_values(code: str) -> bool:
    try:
        for statement in ast.parse(code).body:
            if not isinstance(statement, ast.Assign):
                return False
            ast.literal_eval(statement.value)
    except (SyntaxError, ValueError):
        return False
    return True


def assigned_names(cell: str) -> set[str]:
    with suppress(SyntaxError):
        names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def _code_cells(notebook: Path) -> Iterator[tuple[str, set[str]]]:
    """Yield the code and the tags of each code cell."""
    for cell in json.loads(notebook.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            yield "".join(cell["source"]), set(cell["metadata"].get("tags", ()))


def code_of(notebook: Path) -> list[str]:
    """List a notebook's code cells, without the one that only sets parameters."""
    found = []
    for code, tags in _code_cells(notebook):
        is_parameters = tags & {"parameters", "injected-parameters"} and _only_sets_values(code)
        if code.strip() and not is_parameters:
            found.append(code.strip())
    return found


def values_set_in(notebook: Path) -> set[str]:
    """Find the parameters that a notebook sets, and that the bundled ones leave blank."""
    found = set()
    for code, tags in _code_cells(notebook):
        if "parameters" in tags:
            for name, value in re.findall(r"(?m)^(\w+) *= *([^\s#]+)", code):
                blanks = ["True"] if name == "measure" else ["None", "False"]
                if value not in blanks:
                    found.add(name)
    return found


def is_edited(notebook: Path) -> bool:
    return code_of(notebook) != code_of(NOTEBOOKS / notebook.name)


def is_outdated(notebook: Path) -> bool:
    """Whether a notebook was copied from an earlier release, and differs from today's."""
    theirs, ours = (
        json.loads(file.read_bytes())["metadata"].get("evallib")
        for file in (notebook, NOTEBOOKS / notebook.name)
    )
    return theirs != ours and is_edited(notebook)


def any_is_edited(cells: Iterable[str]) -> bool:
    """Whether one of these cells, run by hand, is in none of our notebooks, parameters aside."""
    ours = _bundled_code()
    typed = (code.strip() for code in cells)
    return any(code and code not in ours and not _is_parameters_cell(code) for code in typed)


@cache
def _bundled_code() -> frozenset[str]:
    return frozenset(code for notebook in NOTEBOOKS.glob("*.ipynb") for code in code_of(notebook))


def _is_parameters_cell(code: str) -> bool:
    return assigned_names(code) >= IN_EVERY_PARAMETERS_CELL and _only_sets_values(code)
