"""Runs a bundled notebook's computing cells in this process, which saves a kernel's seconds."""

import json
from functools import cache

import pandas as pd

from evallib import analyse, improve, stats, suite, unknowns
from evallib.bundled import NOTEBOOKS

COMPUTING = {"data", "method"}  # the tags of cells that compute, and use nothing of `view`
IMPORTS = {"pd": pd, "analyse": analyse, "stats": stats, "suite": suite, "unknowns": unknowns}
IMPORTS |= {"Finding": analyse.Finding, "Reason": analyse.Reason, "improve": improve}


@cache
def _compiled(notebook, only):
    cells = json.loads((NOTEBOOKS / f"{notebook}.ipynb").read_bytes())["cells"]
    return {
        cell["id"]: compile("".join(cell["source"]), f"{notebook}, cell {cell['id']}", "exec")
        for cell in cells
        if cell["id"] in only or (not only and COMPUTING & set(cell["metadata"].get("tags", ())))
    }


def run_cells(notebook, only=(), /, **names):
    """All of them, or those with these ids. Gives the names that they leave."""
    namespace = IMPORTS | {"print": lambda *text: None} | names
    for code in _compiled(notebook, tuple(only)).values():
        exec(code, namespace)
    return namespace


def analysed(run):
    """Has `run` record what each of its notebooks would, the analysis last."""
    by_part = {
        "triggers": ["02_trigger_testing"],
        "tasks": ["04_grading", "05_manual_review"],
        "behaviour": ["07_behaviour"],
    }
    for part, notebooks in by_part.items():
        for notebook in notebooks if part in run.manifest.parts else ():
            run_cells(notebook, run=run)
    run.settings = run.settings.but(measure=False)  # as the pipeline has it
    run_cells("06_analysis", run=run)
    return run
