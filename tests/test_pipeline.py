"""Who makes a command's calls, and what an interrupt or a silent kernel leaves behind."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from evallib.bundled import NOTEBOOKS
from evallib.errors import Incomplete
from evallib.runner import kernel
from evallib.settings import KernelSettings
from tests.fakes import put, route, work
from tests.person import Person
from tests.verdicts.author import Author

pytestmark = pytest.mark.slow
LOUD = """
from evallib.backends.claude import Claude

class Loud(Claude):
    def probe(self, spec):
        print("Probing.")
        return super().probe(spec)
"""


def kernels():
    children = psutil.Process().children()
    alive = (one for one in children if one.status() != psutil.STATUS_ZOMBIE)
    return [one for one in alive if "ipykernel_launcher" in one.cmdline()]


@pytest.fixture
def killing_agent(server):
    """An agent that kills the kernel in its first turn."""

    def kills(request):
        if len(server.requests) == 1:
            [running] = kernels()
            running.kill()
        return work(request)

    server.script["trial"] = kills


def test_trials_do_not_wait_for_the_kernel_and_outlive_it(cli, skill, hosted, killing_agent):
    status, summary = cli("run", skill, "--only", "tasks", "--concurrency", "1", *hosted)
    assert (status, "kernel died" in cli.stderr) == (0, True)
    assert summary["tasks"]["delta"]["pass_rate"] == 0.5


def test_an_edited_notebook_makes_its_own_calls(cli, skill, server, hosted, killing_agent, edit):
    flags = ["--only", "tasks", "--concurrency", "1", "--notebooks", edit("04", "mine = 1")]
    status, summary = cli("run", skill, *flags, *hosted)
    assert (status, "kernel died" in cli.stderr, len(server.requests)) == (3, True, 1)
    assert Path(summary["report"]).exists()


def test_what_a_users_own_backend_prints_stays_out_of_the_json(cli, skill, server, monkeypatch):
    put(Path("loud.py"), LOUD)
    monkeypatch.setattr(sys, "path", list(sys.path))
    flags = ["--backend", "loud:Loud", "--base-url", server.url, "--only", "triggers"]
    status, summary = cli("run", skill, *flags)
    assert (status, summary["triggers"]["recall"]) == (0, 0.75)


def test_a_cap_holds_across_the_parts_and_the_notebooks_add_no_call(cli, skill, server, hosted):
    status, summary = cli("run", skill, "--max-calls", "40", *hosted)
    assert (status, summary["triggers"]["recall"]) == (3, 0.75)
    assert len(server.of("probe")) < len(server.requests) == summary["usage"]["requests"] <= 40


@pytest.mark.parametrize(("answer", "ending"), [("y", 0), ("n", 3)])
def test_one_answer_on_two_dollars_holds_for_all_parts(cli, skill, server, hosted, answer, ending):
    put(skill / "evals/behaviour/sign.yaml", "behavioral_checks: [It signs off with SIGNED.]")
    ten_cents = {"input_tokens": 0, "output_tokens": 10_000}
    server.script["probe"] = lambda request: {"content": route(request), "usage": ten_cents}
    with Person({"Go on?": answer}) as person:
        status, summary = cli("run", skill, "--concurrency", "1", *hosted)
    assert (status, person.screen.count("Go on?")) == (ending, 1)
    if answer == "y":
        assert summary["usage"]["cost_usd"] > 2 and summary["behaviour"]["pass_rate"] == 1
    else:
        assert summary["usage"]["cost_usd"] <= 2.1


def test_the_notebooks_see_the_reruns_against_a_baseline(cli, server, hosted, tmp_path):
    (author := Author(cli, server, hosted, tmp_path / "skills")).cases(10)
    baseline = Path(author.run("--only", "tasks")["iteration"], "summary.json")
    author.edit(" Never name the customer.")
    decision = author.run("--only", "tasks", "--baseline", baseline)["decision"]
    assert (decision["verdict"], decision["why"][:11]) == ("do_not_ship", "It is worse")


@pytest.mark.parametrize("backend", ["anthropic", "claude-code"])
def test_an_interrupt_leaves_no_folder_of_a_trial_that_is_stuck(skill, server, backend, tmp_path):
    reached, release = threading.Event(), threading.Event()

    def stall(request):
        reached.set()
        release.wait()
        return work(request)

    server.script["trial"] = stall
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "evallib", "run", skill, "--only", "tasks", "--json"]
    command += ["--backend", backend, "--base-url", server.url, "--yes"]
    variables = os.environ | {"TMPDIR": str(temporary)}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
        try:
            assert reached.wait(120)
            assert list(temporary.glob("*/work"))
            process.send_signal(signal.SIGINT)
            summary = json.loads(process.communicate(timeout=120)[0])
        finally:
            release.set()
    assert (process.returncode, summary["complete"], list(temporary.iterdir())) == (3, False, [])


def test_a_kernel_that_never_answers_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setattr(kernel, "START_SECONDS", 1)
    with kernel.start_kernel() as started, pytest.raises(Incomplete, match="no answer in 1 s"):
        [process] = kernels()
        process.suspend()
        started.begin(NOTEBOOKS / "06_analysis.ipynb", tmp_path / "out.ipynb", KernelSettings())
        started.wait()
    assert not kernels()


def test_the_executed_notebooks_name_no_path_of_this_machine(cli, skill, hosted, tmp_path):
    (data := tmp_path / "data").mkdir()
    places = ["--rivals", skill.parent, "--mount", data]
    iteration = Path(cli("run", skill, *places, *hosted)[1]["iteration"])
    for file in (iteration / "notebooks").iterdir():
        text = file.read_text(encoding="utf-8")
        assert str(tmp_path) not in text
        assert str(NOTEBOOKS) not in text
        parameters = json.loads(text)["metadata"]["papermill"]["parameters"]
        assert (file.parent / parameters["skill"]).resolve() == skill
        assert 'iteration = \\"..\\"' in text
