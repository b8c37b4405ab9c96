"""--brief: what an agent is told of a result, and how little that is."""

import json
from pathlib import Path

import pytest

from evallib.cli import main
from tests.fakes import make_notes_skill, plays, put, uses

pytestmark = pytest.mark.usefixtures("no_notebooks")
SIGNED = {"type": "contains", "value": "SIGNED", "file": "notes.md"}


@pytest.fixture
def brief(capsys):
    def command(*arguments):
        capsys.readouterr()
        status = main([*map(str, arguments), "--brief"])
        command.size = len((printed := capsys.readouterr().out).encode())
        result = json.loads(printed)
        assert result["exit_status"] == status
        return result

    return command


def lacking(words, **more):
    return {"text": f"It says {words}", "type": "contains", "value": words, **more}


def with_cases(skill, *cases):
    rows = [{"id": n, "prompt": f"Write notes {n}.", **one} for n, one in enumerate(cases, 1)]
    put(skill / "evals/evals.json", {"evals": rows})


def test_a_run_is_told_in_two_kilobytes(brief, cli, skill, hosted):
    gravest = lacking("sorry", must_pass=True)
    with_cases(
        skill, *({"assertions": [SIGNED, *more]} for more in ([], [lacking("v2")], [gravest]))
    )
    result = brief("run", skill, *hosted, "--trials", 2, "--yes")
    assert brief.size < 2_200
    _, whole = cli("analyze", result["iteration"])
    assert brief("analyze", result["iteration"]) == result

    assert (result["verdict"], result["complete"]) == ("do_not_ship", True)
    assert (result["why"], result["next"]) == (whole["decision"]["why"], whole["decision"]["next"])
    assert (result["model"], result["report"]) == (whole["model"], whole["report"])
    assert result["cost_usd"] == pytest.approx(whole["usage"]["cost_usd"], abs=1e-4)
    rates, delta = result["rates"], whole["tasks"]["delta"]
    assert {name: (rate["value"], rate["n"]) for name, rate in rates.items()} == {
        "recall": (0.75, 4),
        "precision": (0.75, 4),
        "with_skill": (0.67, 6),
        "without_skill": (0, 6),
        "gain": (0.67, 3),
    }
    assert rates["gain"]["interval"] == pytest.approx([delta["low"], delta["high"]], abs=0.005)
    first, second = result["failing_checks"]
    assert (first["check"], first["failed"], second["check"]) == ("It says sorry", 2, "It says v2")
    grading = Path(result["iteration"], first["look_in"], "grading.json").read_text("utf-8")
    assert "It says sorry" in grading
    assert len(helped := result["helped_with"]) == 3
    assert all("SIGNED" in one and one.endswith("(2 of 2, against 0 of 2)") for one in helped)
    assert {one["outcome"] for one in result["failing_queries"]} == {"miss", "false trigger"}


def test_a_large_suite_is_cut_and_its_held_out_cases_stay_hidden(brief, skill, hosted):
    checks = [lacking(f"{n} {'long ' * 200}") for n in range(10)]
    hidden = {"name": "SECRET", "held_out": True, "assertions": [lacking("SECRET", must_pass=True)]}
    with_cases(skill, hidden, *[{"name": "long " * 200, "assertions": checks}] * 8)
    queries = [{"query": f"{n} {'长' * 2_000}", "should_trigger": True} for n in range(30)]
    put(skill / "evals/triggers.json", queries)
    result = brief("run", skill, *hosted, "--probes", 1, "--yes")
    assert brief.size < 6_000 and "SECRET" not in json.dumps(result)
    assert (result["more_failing_checks"], result["more_failing_queries"]) == (76, 26)
    assert result["held_out_cases"] == 1


def test_an_unfinished_run_says_so_and_fails_nothing_unmeasured(brief, skill, hosted, server):
    server.script["trial"] = lambda request: 400
    result = brief("run", skill, *hosted, "--max-calls", 27)
    assert (result["exit_status"], result["complete"]) == (3, False)
    assert " of the trials: " in result["not_measured"][0] and "failing_checks" not in result


def test_what_trials_lacked_comes_with_its_cure(brief, skill, hosted, server):
    tool = {"name": "fetch_log", "replies": [{"when": "never", "text": "No."}]}
    with_cases(skill, {"tools": [tool], "assertions": [SIGNED]})
    server.script["trial"] = plays(uses("fetch_log"))
    [lacked] = brief("run", skill, *hosted, "--only", "tasks")["lacked"]
    assert "fetch_log" in lacked and "repl" in lacked


def test_a_plan_and_an_error(brief, cli, skill, hosted, server):
    plan, (_, whole) = (form("run", skill, *hosted, "--dry-run") for form in (brief, cli))
    for key in ("model", "requests", "cost_usd", "cost_range_usd", "seconds"):
        assert plan[key] == whole[key]
    assert not server.requests
    for arguments in (["run", "nowhere", *hosted], ["run", skill, "--nonsense"]):
        result = brief(*arguments)
        assert (result["exit_status"], list(result["error"])) == (2, ["message"])


def test_several_skills_are_listed_worst_first(brief, tmp_path, hosted, monkeypatch):
    monkeypatch.setattr("evallib.commands.brief.MOST_RUNS", 2)
    for name in "abcd":
        skill = make_notes_skill(tmp_path / "all" / name)
        with_cases(
            skill, {"assertions": [lacking("sorry", must_pass=True) if name == "c" else SIGNED]}
        )
    put(skill / "evals/evals.json", "{")
    arguments = ["run", "all", *hosted, "--only", "tasks"]
    plan, result = brief(*arguments, "--dry-run"), brief(*arguments)
    assert (plan["runs"], len(plan["models"]), len(plan["refused"])) == (3, 1, 1)
    assert (result["exit_status"], result["complete"], len(result["refused"])) == (2, False, 1)
    assert (result["verdicts"], result["more_runs"]) == ({"do_not_ship": 1, "not_sure": 2}, 1)
    assert [run["verdict"] for run in result["runs"]] == ["do_not_ship", "not_sure"]
    assert result["cost_usd"] > 0 and Path(result["index"]).exists()


def test_any_other_command_gives_its_text(brief, skill):
    assert brief("check", skill)["text"].endswith("warnings")
    assert "[Cut." in brief("manual", "formats")["text"] and brief.size < 3_500
