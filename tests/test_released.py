"""The two promises: old programs keep working, and old workspaces open whole.

To add new public names to released/api.txt: python -m tests.test_released
"""

import inspect
import json
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest

import evallib
from evallib.analyse import Results
from evallib.bundled import NOTEBOOKS
from evallib.cli import COMMANDS
from tests.fakes import put

RELEASED = Path(__file__).with_name("released")
PINNED = set((RELEASED / "api.txt").read_text(encoding="utf-8").splitlines())
PACKAGES = ("", ".suite", ".measure", ".grade", ".analyse", ".improve", ".view")
WORKSPACE = Path("reports/notes")


def public_lines():
    """A line for each name, argument, flag and parameter. What notebooks use is public."""
    used = (RELEASED.parents[1] / "docs/python.md").read_text(encoding="utf-8")
    for notebook in NOTEBOOKS.glob("*.ipynb"):
        for cell in json.loads(notebook.read_bytes())["cells"]:
            used += "".join(cell["source"]) * (cell["cell_type"] == "code")
            for line in cell["source"] * ("parameters" in cell["metadata"].get("tags", ())):
                yield f"parameter {notebook.stem} {line.split()[0]}"
    for name, command in COMMANDS.items():
        yield f"command {name} {re.sub(r':[a-z]+', '', command.arguments)}".strip()
        yield from (f"flag {name} --{flag.replace('_', '-')}" for flag in command.flags.split())
    for module in (import_module(f"evallib{package}") for package in PACKAGES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name), used)


def described(name, thing, used):
    yield f"name {name}"
    if inspect.isfunction(thing) or (inspect.isclass(thing) and "__init__" in vars(thing)):
        for at, one in enumerate(inspect.signature(thing).parameters.values()):
            place = "keyword" if one.kind == one.KEYWORD_ONLY else at
            if one.name != "self":
                yield f"argument {name} {place} {one.name}{'=' * (one.default is not one.empty)}"
    if inspect.ismodule(thing) or inspect.isclass(thing):
        for member, value in vars(thing).items():
            imported = inspect.ismodule(thing) and inspect.getmodule(value) is not thing
            if member[0] != "_" and not imported and re.search(rf"\.{member}\b", used):
                yield from described(f"{name}.{member}", value, used)


def test_the_public_surface_is_the_pinned_one():
    now = set(public_lines())
    assert PINNED - now == set(), "A release had these."
    assert now - PINNED == set(), "To make these public, run: python -m tests.test_released"


@pytest.fixture(params=sorted(RELEASED.glob("format-*.zip")), ids=lambda file: file.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)


def test_a_released_workspace_gives_the_figures_and_keys_that_it_stored(stored, cli):
    files = ["iteration-2/summary.json", "tuning-1/tuning.json", "catalogue-1/catalogue.json"]
    for file in (WORKSPACE / name for name in files):
        before = json.loads(file.read_bytes())
        status, now = cli("analyze", file.parent)
        assert (status, before.keys() - now.keys()) == (0, set())
        figures = before.keys() & {"score", "tasks", "review", "usage", "decision", "skills"}
        figures |= before.keys() & {"triggers", "behaviour", "held_out", "figures", "collisions"}
        for misfire in (before.get("triggers") or {}).get("misfires", ()):
            del misfire["evidence"], misfire["cure"]  # wording is free to change
        assert within({key: before[key] for key in figures}, now)


def within(old, new):
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return new == pytest.approx(old) if isinstance(old, float) else old == new


def test_its_reviews_history_and_gate_are_whole(stored, cli):
    results = Results(
        evallib.start({"iteration": WORKSPACE / "iteration-2", "measure": False}).iteration
    )
    assert results.comments == {"eval-1": "太短 Too short."}
    assert results.verdicts["by"].tolist().count("person") == 1
    tables = ("rates", "misfires", "table", "verdicts", "arms", "patterns")
    assert all(len(getattr(results, name)) for name in tables)
    before = json.loads((WORKSPACE / "iteration-2/gate.json").read_bytes())
    shutil.rmtree(WORKSPACE / "iteration-1")  # it is then in the database alone
    history = cli("history", "skills/notes")[1]
    assert history["iterations"][0]["note"] == "The first draft."
    gate = cli("gate", WORKSPACE / "iteration-2")[1]
    assert (gate["verdict"], gate.keys() >= before.keys()) == (before["verdict"], True)


def test_its_records_are_not_paid_for_again(stored, cli, server, hosted, no_notebooks):
    assert cli("run", "skills/notes", "--changed", *hosted)[0] == 0
    assert server.requests == []


if __name__ == "__main__":
    put(RELEASED / "api.txt", "\n".join(sorted(PINNED | set(public_lines()))) + "\n")
