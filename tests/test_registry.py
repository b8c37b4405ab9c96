"""A user's own module can offer add-ons, and the core says so when one is missing."""

import sys

import pytest

from tests.fakes import put

pytestmark = pytest.mark.usefixtures("no_notebooks")

OWN = """
from evallib.backends.claude import Claude

class Gateway(Claude):
    default_model = "our-model"

def export(iteration):
    return [iteration.folder / "ours.csv"]

ADDONS = {"backend": {"gateway": "ours:Gateway"}, "spreadsheet": {"export": "ours:export"}}
"""


@pytest.fixture
def own_addons(tmp_path, monkeypatch):
    put(tmp_path / "ours.py", OWN)
    monkeypatch.setenv("EVALLIB_ADDONS", "ours")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("ours", None)


def test_a_users_table_adds_a_backend_and_replaces_an_export(own_addons, cli, skill, server):
    flags = ["--backend", "gateway", "--base-url", server.url, "--probes", "1", "--yes"]
    summary = cli("run", skill, *flags)[1]
    assert (summary["backend"], summary["model"], summary["complete"]) == (
        "gateway",
        "our-model",
        True,
    )
    assert cli("export", summary["iteration"])[1]["files"] == [f"{summary['iteration']}/ours.csv"]


def test_a_module_that_cannot_be_loaded_is_named(cli, skill, monkeypatch):
    monkeypatch.setenv("EVALLIB_ADDONS", "misspelt")
    monkeypatch.setattr(sys, "path", list(sys.path))
    status, document = cli("run", skill, "--dry-run")
    assert (status, "misspelt" in document["error"]["message"]) == (2, True)


def test_without_our_addons_it_runs_and_names_what_is_missing(cli, skill, hosted, monkeypatch):
    monkeypatch.setattr("evallib.registry.OURS", "evallib.absent")
    status, summary = cli("run", skill, "--probes", "1", *hosted)
    assert (status, summary["complete"]) == (0, True)
    status, document = cli("export", summary["iteration"])
    assert (status, "EVALLIB_ADDONS" in document["error"]["message"]) == (2, True)
