"""The notebooks as code. Where a figure is needed and no notebook has run, its cells run here."""

import json
from collections.abc import Collection
from functools import cache
from types import CodeType
from typing import Any

import pandas as pd

from evallib import analyse, stats, suite, unknowns
from evallib.bundled import NOTEBOOKS

COMPUTING = {"data", "method"}  # the tags of cells that compute, and use nothing of `view`
IMPORTS = {"pd": pd, "analyse": analyse, "stats": stats, "suite": suite, "unknowns": unknowns}
IMPORTS |= {"Finding": analyse.Finding, "Rate": unknowns.Rate}


@cache
def _compiled(notebook: str) -> dict[str, CodeType]:
    cells = json.loads((NOTEBOOKS / f"{notebook}.ipynb").read_bytes())["cells"]
    return {
        cell["id"]: compile("".join(cell["source"]), f"{notebook}, cell {cell['id']}", "exec")
        for cell in cells
        if COMPUTING & set(cell["metadata"].get("tags", ()))
    }


def run_cells(notebook: str, only: Collection[str] = (), /, **names: Any) -> dict[str, Any]:
    """Run our notebook's computing cells, or those with these ids. Gives the names they leave."""
    namespace = IMPORTS | {"print": lambda *text: None} | names
    for name, code in _compiled(notebook).items():
        if name in only or not only:
            exec(code, namespace)
    return namespace
