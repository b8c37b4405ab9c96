"""In a live kernel, a tuning's cells give the current answer again, and pay for nothing twice."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from evallib.suite.skill import read_skill
from tests.drafting import FINDS_NO_FAULT
from tests.fakes import make_skill, replace, route, says, work
from tests.improve.test_body import IDLE, SIGN, signs, without_signing
from tests.improve.test_drafts import case, labels, messages
from tests.improve.test_edits import SIGNING, proposes
from tests.improve.test_tuning import GOOD, VAGUE, query_set
from tests.live import CellFailed, live

pytestmark = pytest.mark.slow


@pytest.fixture
def hosted(server):
    return {"backend": "anthropic", "base_url": server.url, "yes": True}


@pytest.fixture
def vague(skill, server):
    server.script["description"] = lambda request: says(json.dumps({"description": GOOD}))
    return make_skill(skill, VAGUE, query_set(12))


def run_each_cell_again(notebook):
    """From the last cell up to the first, and then down. None may change the decision."""
    cells, before = list(notebook.cells), notebook.value("[decision, summary['reason']]")
    for cell in [*reversed(cells), *cells]:
        notebook.run(cell)
        assert notebook.value("[decision, summary['reason']]") == before, cell


def assert_no_flag_is_advised(notebook):
    words = [one.get("text/markdown", "") for one in notebook.shown]
    assert not re.findall(r"--[a-z]+", " ".join([*words, notebook.printed]))


def press_the_button(notebook):
    notebook.execute("from ipywidgets.widgets.widget import _instances as widgets")
    notebook.execute("[w for w in widgets.values() if hasattr(w, 'click')][-1].click()")


def test_a_description_tuning_can_be_run_again_and_applied_for_nothing(vague, server, hosted):
    with live("03", skill=vague, probes=1, **hosted) as notebook:
        notebook.run()
        calls, summary = len(server.requests), notebook.value("summary")
        assert (summary["decision"], summary["next"][:16]) == ("adopt", "Press the button")
        run_each_cell_again(notebook)
        assert notebook.value("summary['candidates']") == summary["candidates"]
        assert notebook.value("decision") == "adopt"

        press_the_button(notebook)
        assert read_skill(vague).description == GOOD
        notebook.run("record")
        assert notebook.value("summary['applied']")
        replace(vague / "SKILL.md", GOOD, VAGUE)
        notebook.set(apply=True)
        notebook.run()
        assert (read_skill(vague).description, len(server.requests)) == (GOOD, calls)

        with pytest.raises(CellFailed, match="InputError"):
            notebook.run("fresh")  # its candidates are of the old description
        notebook.run_from("rounds")
        assert notebook.value("[summary['original'], decision]") == [GOOD, "keep"]
        assert_no_flag_is_advised(notebook)


def test_a_description_tuning_carries_on_after_a_cap_and_an_interrupt(vague, server, hosted):
    with live("03", skill=vague, probes=1, max_calls=30, concurrency=1, **hosted) as notebook:
        for run in (notebook.run, lambda: notebook.run_from("rounds")):
            with pytest.raises(CellFailed, match="Incomplete"):
                run()
            assert (notebook.value("decision"), len(server.requests)) == (None, 30)
        assert notebook.value("summary['next']").startswith("Raise the cap in the parameters")
        assert_no_flag_is_advised(notebook)

        def interrupt_once(request):
            if GOOD in request.system:
                server.script["probe"] = route
                notebook.interrupt()
            return route(request)

        server.script["probe"] = interrupt_once
        notebook.set(max_calls=5_000)
        notebook.run(*notebook.tagged("parameters"))
        with pytest.raises(CellFailed, match="KeyboardInterrupt"):
            notebook.run_from("rounds")
        notebook.run_from("rounds")
        assert notebook.value("[summary['candidate'], decision]") == [GOOD, "adopt"]

        saved = notebook.value("len(list(run.iteration.folder.glob('probes/*.json')))")
        assert sum(request.turn == 0 for request in server.of("probe")) <= saved + 2
        assert len(server.of("description")) == 3


def test_a_body_tuning_keeps_its_answer_and_uses_the_hidden_cases_once(tmp_path, server, hosted):
    weak = without_signing(tmp_path)
    proposes(server, IDLE, SIGN)

    def interrupt_once(request):
        if "SIGNED" in request.context:
            server.script["trial"] = signs
            notebook.interrupt()
        return signs(request)

    server.script["trial"] = interrupt_once
    with live("09", skill=weak, rounds=1, max_calls=10, concurrency=1, **hosted) as notebook:
        with pytest.raises(CellFailed, match="Incomplete"):
            notebook.run()
        notebook.set(max_calls=5_000)
        notebook.run(*notebook.tagged("parameters"))
        with pytest.raises(CellFailed, match="KeyboardInterrupt"):
            notebook.run_from("rounds")
        notebook.run_from("rounds")
        calls, summary = len(server.requests), notebook.value("summary")
        assert (summary["decision"], summary["held_out"]["uses"]) == ("adopt", 1)
        assert sum(r.turn == 0 for r in server.of("trial")) <= summary["trials"] + 2

        for run in (lambda: run_each_cell_again(notebook), notebook.run):
            run()
            again = notebook.value("summary")
            for key in ("decision", "edits", "held_out", "trials"):
                assert again[key] == summary[key]
        press_the_button(notebook)
        assert SIGNING.strip() in read_skill(weak).body
        assert len(server.requests) == calls

        notebook.run_from("rounds")
        assert notebook.value("[best.pass_rate, decision]") == [1, "keep"]
        assert_no_flag_is_advised(notebook)


def test_a_grown_suite_is_neither_drafted_nor_measured_twice(tmp_path, server, hosted):
    weak = without_signing(tmp_path, cases=8)
    server.script |= FINDS_NO_FAULT | {"trial": signs, "cases": case}
    proposes(server, SIGN)
    with live("09", skill=weak, rounds=1, grow=True, **hosted) as notebook:
        notebook.run()
        calls, summary = len(server.requests), notebook.value("summary")
        assert summary["held_out"]["cases"] == 4
        for run in (lambda: notebook.run_from("rounds"), notebook.run):
            run()
            assert notebook.value("summary['held_out']") == summary["held_out"]
            assert len(server.requests) == calls


def test_grown_requests_are_neither_drafted_nor_measured_twice(vague, server, hosted):
    server.script |= FINDS_NO_FAULT | {"messages": messages, "labels": labels}
    with live("03", skill=vague, probes=1, rounds=1, grow=True, **hosted) as notebook:
        notebook.run()
        calls, rates = len(server.requests), notebook.value("summary['rates']")
        assert rates["count"] > len(query_set(12))
        for run in (lambda: notebook.run_from("rounds"), notebook.run):
            run()
            assert (notebook.value("summary['rates']"), len(server.requests)) == (rates, calls)


def test_the_notebook_applies_a_commands_tuning_for_nothing(cli, vague, server, hosted):
    backend = ["--backend", "anthropic", "--base-url", server.url]
    folder = cli("tune", vague, "--probes", "1", "--yes", *backend)[1]["iteration"]
    calls = len(server.requests)
    with live("03", iteration=folder, measure=False) as notebook:
        notebook.run()
        assert "set `measure` to True" in notebook.value("summary['next']")
        notebook.set(measure=True)
        notebook.run()
        press_the_button(notebook)
    assert (read_skill(vague).description, len(server.requests)) == (GOOD, calls)


def test_in_jupyterlab_a_button_applies_the_winner(vague, server, lab, edit):
    given = f'backend = "anthropic"\nbase_url = "{server.url}"\nprobes = 1\nmax_cost = 100'
    edit("03", old="max_cost = None", new=given)
    with lab("03_description_tuning.ipynb", "lab", str(vague)) as page:
        page.wait_for_function(
            "jupyterapp.shell.currentWidget.content.widgets.at(-1).model.executionCount"
        )
        calls = len(server.requests)
        page.get_by_role("button", name="Write it into the skill").click()
        page.get_by_text("SKILL.md now has the new description").wait_for()
        assert (read_skill(vague).description, len(server.requests)) == (GOOD, calls)


def test_in_jupyterlab_a_try_shows_its_plan_and_the_badges_follow(cli, skill, server, lab, edit):
    replace(skill / "SKILL.md", SIGNING, "")
    backend = ["--backend", "anthropic", "--base-url", server.url]
    first = cli("run", skill, "--only", "tasks", *backend)[1]["iteration"]
    proposes(server, SIGN)
    cli("propose", first)
    edit("06", old="iteration = None", new=f"iteration = {first!r}")
    may_answer = threading.Event()
    server.script["trial"] = lambda request: may_answer.wait(120) and work(request)
    with lab("06_analysis.ipynb", "lab", str(skill)) as page:
        page.get_by_role("button", name="Try on a copy").click()
        printed = page.locator(".widget-output")
        expect(printed).to_contain_text(re.compile(r"about \$.*: 0/4", re.DOTALL), timeout=90_000)
        may_answer.set()
        badges = page.locator(".edit .tag")
        expect(badges).to_have_text([re.compile("tried: ")], timeout=90_000)
        page.get_by_role("button", name="Accept", exact=True).click()
        expect(badges).to_have_text(["accepted"], timeout=90_000)
    assert SIGNING.strip() in read_skill(skill).body
