"""What counts as a parameter, which saved answers are reused, and what a refusal leaves."""

from pathlib import Path

import pandas as pd
import pytest

import evallib
from evallib.commands import lab
from evallib.errors import InputError
from evallib.settings import Settings
from tests.fakes import Server, behaviour_results, contents, put, replace, says

pytestmark = pytest.mark.usefixtures("no_notebooks")
SIGNS = "behavioral_checks: [It signs off with SIGNED.]"


@pytest.fixture
def given(skill, server):
    return {"skill": skill, "backend": "anthropic", "base_url": server.url}


@pytest.fixture
def elsewhere():
    with Server() as running:
        running.script["probe"] = lambda request: says("No.")
        yield running
        running.shutdown()


def test_another_server_or_backend_is_asked_itself_and_neither_is_paid_twice(
    given, server, elsewhere
):
    fired = [
        evallib.start(given | {"base_url": s.url}).probes()["fired"].sum()
        for s in (server, elsewhere)
    ]
    assert fired == [15, 0]
    server.requests.clear()
    assert (evallib.start(given).probes()["fired"].sum(), server.requests) == (15, [])
    other = evallib.start(given | {"backend": "claude-code", "measure": False})
    assert other.probes()["fired"].count() == 0


def test_a_run_neither_resumes_on_another_server_nor_carries_from_it(cli, skill, hosted, elsewhere):
    cli("run", skill, "--only", "triggers", *hosted)
    moved = ["run", skill, "--only", "triggers", *hosted[:-1], elsewhere.url]
    assert "must not be mixed" in cli(*moved, "--resume")[1]["error"]["message"]
    summary = cli(*moved, "--changed")[1]
    assert (summary["carried_over"], summary["triggers"]["recall"]) == ([], 0)


def test_a_judge_on_another_server_is_asked_and_the_trials_stay(cli, skill, hosted, elsewhere):
    first = cli("run", skill, "--only", "tasks", *hosted)[1]
    assert cli("grade", first["iteration"], "--base-url", elsewhere.url)[0] == 0
    assert [request.kind for request in elsewhere.requests] == ["verdicts"] * 6


def test_a_notebook_takes_back_its_own_setting_and_no_others(given):
    evallib.start(given | {"trials": 3})
    evallib.start(given | {"probes": 5})
    manifest = evallib.start(given | {"probes": None}).manifest
    assert (manifest.trials, manifest.probes) == (3, 3)


def test_only_the_parameters_cell_sets_parameters(skill, capsys, monkeypatch):
    monkeypatch.setenv("EVALLIB_BACKEND", "anthropic")
    cell = f"skill = {str(skill)!r}\niteration = None\nmeasure = False\nmodel = None"
    namespace = {"In": []}

    def run(*cells):
        for code in (*cells, "run = start(globals())"):
            namespace["In"].append(code)
            exec(code, namespace.update(start=evallib.start, pd=pd) or namespace)
        return namespace["run"].manifest

    usual = run(cell).model
    assert run('model = "linear"', "trials = pd.DataFrame({'a': [1]})").model == usual
    assert "`model` counts as a parameter only" in capsys.readouterr().err
    assert run(cell.replace("model = None", 'model = "mine"')).model == "mine"


@pytest.mark.parametrize("file", ["SKILL.md", "evals/triggers.json"])
def test_figures_of_an_old_version_say_so(given, capsys, file):
    evallib.start(given | {"iteration": "ours"}).probes()
    evallib.start({"iteration": "ours"})
    assert "old version" not in capsys.readouterr().err
    replace(given["skill"] / file, "release", "launch")
    evallib.start({"iteration": "ours"})
    assert "its figures are of the old version" in capsys.readouterr().err


def test_a_mistyped_iteration_is_not_made(tmp_path):
    with pytest.raises(InputError, match="There is no iteration at"):
        evallib.start({"iteration": "reports/x/iteraton-1"})
    assert list(tmp_path.iterdir()) == []


def test_answers_that_cost_no_tokens_outlive_a_refused_key(cli, skill, server, hosted):
    free = {"content": says("No."), "usage": {"input_tokens": 0, "output_tokens": 0}}
    server.script["probe"] = lambda request: free if len(server.requests) <= 8 else 401
    assert cli("run", skill, "--concurrency", "1", *hosted)[0] == 2
    assert evallib.load("reports/notes/iteration-1").probes["fired"].count() == 8


@pytest.mark.parametrize("way", ["--changed", "--resume", "summary", "cell"])
def test_trials_made_with_another_shell_are_made_anew(cli, skill, given, hosted, monkeypatch, way):
    def shells(kind):
        monkeypatch.setattr("evallib.measure.run.sandbox", lambda: kind)
        if way == "cell":
            (run := evallib.start(given)).trials()
            return {trial.trace.shell for trial in run.saved.records}
        flags = ["--changed", "--baseline", "kept.json"] if way == "summary" and kind else [way]
        summary = cli("run", skill, "--only", "tasks", *(flags if kind else []), *hosted)[1]
        put(Path("kept.json"), summary)
        return {trial["shell"] for trial in summary["tasks"]["trials"]}

    assert [shells(None), shells("bubblewrap")] == [{None}, {"bubblewrap"}]


def test_another_judge_also_judges_the_behaviour_cases(cli, skill, server, hosted):
    put(skill / "evals/behaviour/sign.yaml", SIGNS)
    first = cli("run", skill, *hosted)[1]
    status, summary = cli("grade", first["iteration"], "--judge-model", "claude-haiku-5-5")
    assert (status, summary["behaviour"]["pass_rate"]) == (0, 1)
    assert server.of("checks")[-1]["model"] == summary["judge_model"] == "claude-haiku-5-5"


@pytest.mark.parametrize(("word", "verdict"), [("maybe", "inconclusive"), ("fail", "regression")])
def test_a_held_out_check_with_no_verdict_is_no_regression(
    cli, skill, server, hosted, word, verdict
):
    put(skill / "evals/behaviour/sign.yaml", f"held_out: true\n{SIGNS}")
    cli("run", skill, "--only", "behaviour", *hosted)
    server.script["checks"] = lambda r: says(behaviour_results(r)[0]["text"].replace("pass", word))
    current = cli("run", skill, "--only", "behaviour", *hosted)[1]["iteration"]
    assert cli("gate", current)[1]["verdict"] == verdict


@pytest.mark.parametrize("argument", [".", None])
def test_the_copies_of_the_notebooks_never_go_inside_a_skill(skill, monkeypatch, argument):
    monkeypatch.chdir(skill)
    before = contents(skill)
    home = Path(lab.lab(Settings.of({"skill": argument})).document["notebooks"])
    assert ((home / "06_analysis.ipynb").exists(), contents(skill)) == (True, before)


@pytest.mark.parametrize(
    "command",
    [
        "run skills/notes --trials 100 --hold-out 1",
        "run skills/notes --resume --trials 100",
        "run skills/notes --resume --probes 4",
        "run skills/notes --hold-out 1",
        "run skills/notes --notebooks skills",
        "grade reports/notes/iteration-1 --judge-model claude-haiku-5-5",
        "tune skills/notes --rounds 50",
    ],
)
def test_a_refused_command_changes_nothing(cli, skill, server, hosted, tmp_path, command):
    def state():
        files = contents(tmp_path).items()
        return {file: data for file, data in files if file.name != "spent.jsonl" and data}

    cli("run", skill, *hosted)
    server.script = dict.fromkeys(server.script, lambda request: 401)
    before = state()
    assert cli(*command.split(), *hosted)[0] == 2
    assert state() == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("analyze", "report.md"),
        ("analyze", "summary.json"),
        ("analyze", "notebooks/06_analysis.ipynb"),
        ("gate", "gate.md"),
    ],
)
def test_a_file_that_we_did_not_write_is_never_replaced(
    cli, skill, hosted, tmp_path, command, name
):
    iteration = cli("run", skill, *hosted)[1]["iteration"]
    target = ["--require", "recall=0.5"] if command == "gate" else []
    assert [cli(command, iteration, "--out", "ours", *target)[0] for _ in range(2)] == [0, 0]
    file = put(tmp_path / "theirs" / name, "What I think of evallib.")
    status, refusal = cli(command, iteration, "--out", "theirs")
    assert (status, "not written by evallib" in refusal["error"]["message"]) == (2, True)
    assert contents(tmp_path / "theirs") == {file: b"What I think of evallib."}


def test_checks_with_one_wording_are_told_apart(cli, skill, server, hosted, tmp_path):
    def check(value):
        return {"text": "It is right", "type": "contains", "value": value, "file": "notes.md"}

    def run(*values):
        case = {"prompt": "Go.", "assertions": [*map(check, values)]}
        put(skill / "evals/evals.json", {"evals": [case]})
        return cli("run", skill, "--only", "tasks", *hosted)[1]

    assert run("SIGNED", "absent")["score"]["quality"] == 50
    assert cli("gate", run("absent", "SIGNED")["iteration"], "--strict")[1]["verdict"] == "pass"
    weakened = cli("gate", run("Notes", "absent")["iteration"], "--strict")[1]
    assert (weakened["verdict"], weakened["checks"][0]["name"]) == (
        "inconclusive",
        "the baseline's items",
    )


def test_undoing_an_edit_in_a_notebook_pays_for_nothing_again(skill, server):
    run = evallib.start({"skill": skill, "backend": "anthropic", "base_url": server.url})

    def passes():
        run.trials()
        return run.verdicts()["passed"].tolist()

    first = passes()
    replace(skill / "SKILL.md", "SIGNED", "LOVE")
    second, paid = passes(), len(server.requests)
    replace(skill / "SKILL.md", "LOVE", "SIGNED")
    assert passes() == first != second
    replace(skill / "SKILL.md", "SIGNED", "LOVE")
    assert (passes(), len(server.requests)) == (second, paid)
