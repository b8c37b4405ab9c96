"""What the add-ons bring to the offer: the local model, the examples, and models with no name."""

import shutil

import pytest

import evallib
from evallib.bundled import DATASETS, DEMO_SKILL, NOTEBOOKS
from evallib.commands.lab import lab
from evallib.settings import Settings
from tests.fakes import put
from tests.person import Person

WHO = "Who should answer?"
pytestmark = pytest.mark.usefixtures("key_alone")


@pytest.mark.parametrize("has_key", [True, False])
def test_the_examples_fall_back_on_local(cli, server, tmp_path, monkeypatch, has_key):
    if not has_key:
        monkeypatch.delenv("ANTHROPIC_API_KEY")
    lab(Settings())
    shutil.copytree(DEMO_SKILL, tmp_path / "clone/datasets" / DEMO_SKILL.name)
    shutil.copytree(NOTEBOOKS, tmp_path / "clone/notebooks")
    for command in (
        ["demo"],
        ["run", DATASETS / "support-ticket"],
        ["run", DATASETS / "support-ticket/SKILL.md"],
        ["catalogue", DATASETS],
        ["grow", tmp_path / "lab/datasets/support-ticket"],
        ["run", tmp_path / "clone/datasets" / DEMO_SKILL.name],
    ):
        status, plan = cli(*command, "--dry-run", "--yes")
        assert (status, plan["backend"], plan["cost_usd"]) == (0, "local", 0), command
    assert evallib.start({}).manifest.agent.backend == "local"
    assert not server.requests


def test_a_namesake_of_an_example_is_none(cli, tmp_path):
    own = shutil.copytree(DEMO_SKILL, tmp_path / "datasets" / DEMO_SKILL.name)
    status, document = cli("run", own, "--dry-run")
    assert status == 2 and "--backend local: " in document["error"]["message"]


def test_an_example_is_asked_about_only_if_there_is_a_choice(cli, monkeypatch):
    with Person({WHO: "1"}):
        assert cli("demo", "--dry-run", "--no-input")[1]["backend"] == "local"
        assert cli("demo", "--dry-run")[1]["backend"] == "anthropic"
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.setenv("EVALLIB_MODEL", "some/small-model")
        plan = cli("demo", "--dry-run")[1]
    assert (plan["backend"], plan["model"]) == ("local", "some/small-model")


def test_local_is_offered_last_with_its_use(cli, skill, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    with Person({WHO: "n"}) as person:
        cli("run", skill, "--dry-run")
    last = person.screen.partition("Type a number")[0].splitlines()[-1]
    assert ". local (" in last and "first look" in last


def test_local_is_not_offered_without_its_packages(cli, skill, monkeypatch):
    for module in ("errors", "addons.local.backend"):
        monkeypatch.setattr(f"evallib.{module}.find_spec", lambda name: name != "torch")
    with Person({WHO: "n"}) as person:
        cli("run", skill, "--dry-run")
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        assert "install Claude Code and sign in" in cli("run", skill)[1]["error"]["message"]
        for named in (["run", skill, "--backend", "local"], ["demo"]):
            assert "needs more packages. Add them" in cli(*named)[1]["error"]["message"]
    assert (person.asked, "local" in person.screen) == ([WHO], False)


def test_enter_does_not_take_local_when_nothing_was_found(cli, skill, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with Person({WHO: ["", "1"]}) as person:
        assert cli("run", skill, "--dry-run")[0] == 2
        assert cli("run", skill, "--dry-run")[1]["backend"] == "local"
    assert "install Claude Code and sign in" in person.screen


def test_a_backend_with_no_usual_model_is_asked_for_one(cli, skill, server, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("PATH", "")
    assert "--backend openai --model NAME: " in cli("run", skill)[1]["error"]["message"]
    with Person({WHO: ["1", "1", "1"], "Which model?": ["", "Maker/Model-7B"]}):
        assert cli("run", skill, "--dry-run")[0] == 2
        plan = cli("run", skill, "--dry-run")[1]
        assert (plan["backend"], plan["model"]) == ("openai", "Maker/Model-7B")
        assert "--backend openai --model Maker/Model-7B" in cli.stderr
        assert cli("run", skill, "--dry-run", "--model", "other")[1]["model"] == "other"


def test_another_tools_workspace_needs_a_judge_only_to_be_graded(cli, server, tmp_path):
    verdicts = {"expectations": [{"text": "It signs off.", "passed": True}]}
    put(tmp_path / "it/eval-1/with_skill/grading.json", verdicts)
    put(tmp_path / "it/eval-1/with_skill/outputs/notes.md", "Signed.")
    status, document = cli("grade", tmp_path / "it", "--yes")
    assert status == 2 and "--backend anthropic: " in document["error"]["message"]
    with Person():
        assert "no snapshot" in cli("propose", tmp_path / "it")[1]["error"]["message"]
        assert cli("export", tmp_path / "it")[0] != 4
        evallib.start({"iteration": tmp_path / "it"}, reuse=True).complete()
        assert cli("grade", tmp_path / "it", "--dry-run", "--judge-backend", "anthropic")[0] == 0
        judge = ["--judge-backend", "anthropic", "--judge-model", "claude-haiku-5-5"]
        assert cli("grade", tmp_path / "it", "--dry-run", "--backend", "local", *judge)[0] == 0
    with Person({WHO: "1"}):
        assert cli("grade", tmp_path / "it", "--dry-run")[0] == 0
    assert "(anthropic)" in cli.stderr and not server.requests
