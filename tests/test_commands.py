"""The commands from end to end: the real SDK, papermill and a kernel, on a scripted server."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from evallib.bundled import NOTEBOOKS
from tests.fakes import contents, make_skill, put, route, says


def test_run_then_analyze_then_grade(cli, skill, server, hosted, tmp_path):
    before = contents(skill.parent)
    status, summary = cli("run", skill, *hosted)

    assert (status, summary["complete"], summary["model"]) == (0, True, "claude-sonnet-5-6")
    assert cli.stderr.index("Cost") < cli.stderr.index("Probing: 24/24")
    assert [
        summary["triggers"][k] for k in ("recall", "precision", "precision_with_borderline")
    ] == [0.75, 0.75, 0.6]
    assert summary["triggers"]["rivals"] == ["tables"]
    assert summary["tasks"]["arms"]["without_skill"]["pass_rate"] == 0.5
    assert summary["tasks"]["delta"]["pass_rate"] == 0.5
    assert summary["score"]["overall"] == pytest.approx(0.3 * 70.8333 + 30 + 40, abs=0.01)
    assert summary["score"]["ship"] is False
    assert summary["usage"]["requests"] == len(server.requests)
    assert summary["usage"]["cost_usd"] == pytest.approx(0.003 * len(server.requests))
    assert contents(skill.parent) == before

    iteration = tmp_path / "reports/notes/iteration-1"
    assert summary["report"] == str(iteration / "report.html")
    assert json.loads((iteration / "summary.json").read_bytes())["report"] == "report.html"
    assert "Does it load when it should?" in (iteration / "report.md").read_text(encoding="utf-8")
    assert str(tmp_path) not in (iteration / "report.html").read_text(encoding="utf-8")
    assert len(list(iteration.glob("notebooks/*.ipynb"))) == 5

    # The layout that skill-creator reads.
    trial = iteration / "eval-1/with_skill/run-1"
    grading = json.loads((trial / "grading.json").read_bytes())
    assert grading["expectations"] == grading["assertion_results"]
    assert (grading["summary"]["total"], "timing" in grading) == (2, False)
    assert json.loads((trial / "timing.json").read_bytes())["total_tokens"] == 3300
    assert all((f / "eval_metadata.json").exists() for f in (trial, trial.parent.parent))
    benchmark = json.loads((iteration / "benchmark.json").read_bytes())
    assert list(benchmark["run_summary"]) == ["with_skill", "without_skill", "delta"]
    assert benchmark["run_summary"]["delta"]["pass_rate"] == "+0.50"

    server.requests.clear()
    moved = Path(shutil.copytree(iteration, tmp_path / "elsewhere {x}"))
    untouched = contents(moved)
    status, again = cli("analyze", moved, "--out", "out {y}")
    assert (status, again["score"], again["tasks"]) == (0, summary["score"], summary["tasks"])
    assert contents(moved) == untouched

    evals = skill / "evals/evals.json"
    put(evals, evals.read_text(encoding="utf-8").replace('"SIGNED"', '"=Slower"'))
    status, regraded = cli("grade", iteration)
    assert (status, regraded["tasks"]["delta"]["pass_rate"], server.requests) == (0, 0, [])


def test_failed_calls_exit_3_and_resume_redoes_only_those(cli, skill, server, hosted):
    server.script["probe"] = lambda r: 500 if "stack trace" in r.prompt else route(r)
    status, summary = cli("run", skill, "--only", "triggers", *hosted)
    [broken] = [query for query in summary["triggers"]["queries"] if query["errors"]]
    assert (status, summary["complete"], summary["tasks"]) == (3, False, None)
    assert (broken["measured"], broken["errors"], broken["outcome"]) == (0, 3, "not measured")
    assert summary["score"]["trigger"] == 62.5

    server.script["probe"], server.requests = route, []
    status, summary = cli("run", skill, "--resume")
    assert (status, len(server.requests)) == (0, 3)
    assert summary["iteration"].endswith("iteration-1")


@pytest.mark.parametrize("parts", [[], ["--only", "triggers"]])
@pytest.mark.slow
def test_an_interrupt_keeps_finished_work_and_changes_nothing_else(skill, server, hosted, parts):
    reached, release = threading.Event(), threading.Event()

    def stall(request):
        if "meeting" in request.prompt:
            reached.set()
            release.wait()
        return route(request)

    server.script["probe"], before = stall, contents(skill.parent)
    command = [sys.executable, "-m", "evallib", "run", ".", "--concurrency", "1", "--json", *hosted]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with subprocess.Popen(command + parts, cwd=skill, stdout=subprocess.PIPE) as process:
        try:
            assert reached.wait(120)
            process.send_signal(signal.SIGINT)
            summary = json.loads(process.communicate(timeout=120)[0])
        finally:
            release.set()
    assert (process.returncode, summary["complete"], summary["triggers"]["recall"]) == (
        3,
        False,
        0.75,
    )
    assert Path(summary["report"]).is_relative_to(skill.parent / "notes-workspace")
    assert {
        f: c for f, c in contents(skill.parent).items() if "notes-workspace" not in f.parts
    } == before


@pytest.mark.slow
def test_a_legacy_locale_and_a_foreign_kernel_change_nothing(skill, hosted, tmp_path):
    kernel = {"argv": ["false"], "display_name": "Broken", "language": "python"}
    put(tmp_path / "jupyter/kernels/python3/kernel.json", kernel)
    legacy = {
        "LC_ALL": "C",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONUTF8": "0",
        "PYTHONIOENCODING": "cp1252",
    }
    done = subprocess.run(
        [sys.executable, "-m", "evallib", "run", skill, "--json", *hosted],
        env=os.environ | legacy | {"JUPYTER_PATH": str(tmp_path / "jupyter")},
        capture_output=True,
    )
    summary = json.loads(done.stdout)
    assert done.returncode == 0
    assert (
        summary["triggers"]["queries"][3] | {"query": "帮我整理这一版的更新说明", "fired": 3}
        == summary["triggers"]["queries"][3]
    )
    assert "更快 🚀" in Path(summary["report"]).read_text(encoding="utf-8")


def test_the_health_check_and_edited_notebooks(cli, skill, server, hosted, tmp_path):
    original = (NOTEBOOKS / "06_analysis.ipynb").read_text(encoding="utf-8")
    put(
        tmp_path / "mine/06_analysis.ipynb",
        original.replace("What is worth doing, in order?", "Our own question"),
    )
    status, summary = cli("run", skill, "--quick", "--notebooks", "mine", *hosted)
    assert (status, summary["healthy"], len(summary["triggers"]["queries"])) == (1, False, 5)
    assert len(summary["tasks"]["trials"]) == 1
    report = Path(summary["report"]).read_text(encoding="utf-8")
    assert "Our own question" in report
    assert '<details class="trial" open>' in report
    assert "The gate passes" not in report
    cli("analyze", summary["iteration"])
    assert "add --notebooks" in cli.stderr


def test_a_refused_key_is_exit_2_and_leaves_no_iteration(cli, skill, server, hosted, tmp_path):
    server.script["probe"] = lambda request: 401
    status, document = cli("run", skill, *hosted)
    assert (status, "refused the key" in document["error"]["message"]) == (2, True)
    assert not list(tmp_path.glob("reports/*/iteration-*"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--triggers", "absent.json"], "absent.json"),
        (["--old-skill", "nowhere"], "nowhere"),
        (["--probs", "3"], "--probs"),
        (["--probes", "0"], "probes"),
        (["--workspace", "skills/notes/inside"], "inside"),
        (["--trials", "100"], "--yes"),
        (["--model", "unlisted", "--max-cost", "1"], "no listed price"),
    ],
)
def test_bad_usage_is_refused_before_any_call(cli, skill, server, hosted, flags, cause):
    status, document = cli("run", skill, *hosted, *flags)
    assert (status, server.requests) == (2, [])
    assert cause in document["error"]["message"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda skill: (skill / "evals/log.txt").unlink(), "log.txt was not found"),
        (lambda skill: put(skill / "evals/evals.json", "{"), "evals.json, line 1"),
        (lambda skill: shutil.rmtree(skill / "evals"), "evallib init"),
        (lambda skill: (skill / "SKILL.md").unlink(), "no SKILL.md"),
        (lambda skill: put(skill / "SKILL.md", "# No front matter"), "front matter"),
    ],
)
def test_bad_files_are_refused_before_any_call(cli, skill, server, hosted, damage, cause):
    damage(skill)
    status, document = cli("run", skill, *hosted)
    assert (status, server.requests) == (2, [])
    assert cause in document["error"]["message"]


def test_a_missing_key_is_reported_first(cli, skill, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    status, document = cli("tune", skill, "--backend", "anthropic")
    assert (status, "needs a key" in document["error"]["message"]) == (2, True)


def test_tune_adopts_and_applies(cli, server, hosted, tmp_path):
    words = [
        "apple",
        "brick",
        "cloud",
        "drum",
        "eagle",
        "fern",
        "grape",
        "harp",
        "igloo",
        "jade",
        "kite",
        "lemon",
        "moss",
        "nest",
        "oak",
    ]
    queries = {f"changelog {word}": True for word in words} | {
        f"poem {word}": False for word in words
    }
    skill = make_skill(tmp_path / "skills/notes", "Helps with things.", queries)
    server.script["description"] = lambda request: says('{"description": "Writes a changelog."}')
    status, result = cli("tune", skill, "--apply", "--yes", *hosted)
    assert (status, result["decision"], result["description"]) == (
        0,
        "adopt",
        "Writes a changelog.",
    )
    assert cli("check", skill)[1][0]["description"] == "Writes a changelog."
    assert b"Helps with" in (Path(result["iteration"]) / "SKILL.before.md").read_bytes()
    assert "<ins>Writes" in Path(result["report"]).read_text(encoding="utf-8")


def test_catalogue_asks_each_distinct_query_once_a_repeat(cli, skill, server, hosted):
    make_skill(skill.parent / "minutes", "Takes minutes.", {"take notes on this meeting": True})
    make_skill(skill.parent / "blog", "Blogs.", {"Post our release notes": True})
    status, result = cli("catalogue", skill.parent, "--probes", "2", *hosted)
    assert (status, result["queries"]) == (0, 10)
    assert sum(request.turn == 0 for request in server.requests) == 20
    assert [result["collisions"][0][key] for key in ("skill", "takes_from", "takes")] == [
        "notes",
        "blog",
        1,
    ]
    assert [fix["skill"] for fix in result["fixes"]] == ["notes", "blog"]
    assert result["answer"]["headline"] == "2 of the 9 requests went wrong."


def test_the_wheel_ships_notebooks_examples_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(NOTEBOOKS.parent)
    import zipfile

    from hatchling.builders.wheel import WheelBuilder

    [wheel] = WheelBuilder(str(NOTEBOOKS.parent)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    needed = ["notebooks/06_analysis.ipynb", "datasets/support-ticket/evals/files/logo.txt"]
    needed += ["suite/names.yaml", "view/html/trials.html", "view/html/page.html"]
    needed += ["view/sentences/advice.yaml", "datasets/incident-desk/.claude-plugin/plugin.json"]
    with zipfile.ZipFile(wheel) as archive:
        assert {f"evallib/{name}" for name in needed} <= set(archive.namelist())
