"""In a live kernel, a cell run again gives the current answer and pays for nothing twice."""

import re

import pytest

from tests.fakes import QUERIES, replace, route, says, work
from tests.live import CellFailed, live

pytestmark = pytest.mark.slow


@pytest.fixture
def given(skill, server):
    return {"skill": skill, "backend": "anthropic", "base_url": server.url, "yes": True}


def first_turns(server):
    return sum(request.turn == 0 for request in server.of("probe"))


def words_of(notebook):
    return "\n".join(output.get("text/markdown", "") for output in notebook.shown)


def test_the_data_cell_takes_up_an_edited_parameter_and_description(given, skill, server):
    with live("02", **given, probes=1) as notebook:
        [parameters], [data] = notebook.tagged("parameters"), notebook.tagged("data")
        notebook.run()
        notebook.run()
        assert (first_turns(server), notebook.value("recall.value")) == (len(QUERIES), 0.75)
        assert "Warning" not in notebook.printed
        assert ("Cost" in notebook.printed, notebook.in_red) == (True, "")

        notebook.set(probes=2)
        notebook.run(parameters)
        notebook.run_from(data)
        assert first_turns(server) == notebook.value("len(probe_rows)") == 2 * len(QUERIES)

        server.script["probe"] = lambda r: says("No.") if "Reworded" in r.system else route(r)
        replace(skill / "SKILL.md", "description: ", "description: Reworded. ")
        notebook.run_from(data)
        assert notebook.value("recall.value") == 0
        assert "**4 of the 7 test requests** went wrong" in words_of(notebook)

        question = "Writes release notes from a log."
        assert f"| {question} |" not in words_of(notebook)
        notebook.set(ablate=True)  # as the notebook advises
        notebook.run()
        assert f"| {question} |" in words_of(notebook)


def test_the_chart_and_text_follow_the_threshold_and_tables_have_real_names(given):
    def place_of_the_line(notebook):
        drawings = [output.get("image/svg+xml", "") for output in notebook.shown]
        chart = [one for one in drawings if "Loads by request" in one][-1]
        return float(re.search(r'<path d="M ([\d.]+) [^>]*stroke-dasharray', chart)[1])

    with live("02", **given, probes=1) as notebook:
        notebook.run()
        at_a_half, since = place_of_the_line(notebook), len(notebook.shown)
        notebook.cells["triggered"] = notebook.cells["triggered"].replace("= 0.5", "= 0.9")
        notebook.run_from("triggered")
        text = words_of(notebook)
        assert place_of_the_line(notebook) > at_a_half
        assert "at least 90% of the time" in text
        assert "50%" not in "".join(one.get("text/markdown", "") for one in notebook.shown[since:])
        assert "| skill | listed_as |" in text

        recorded = notebook.value("run.recorded.values")
        notebook.run(*reversed(list(notebook.cells)[2:]))
        assert notebook.value("run.recorded.values") == recorded


@pytest.mark.parametrize("number", ["01", "02", "08"])
def test_any_one_cell_shows_the_same_when_it_is_run_again(given, skill, server, number):
    with live(number, **given | {"skill": skill.parent if number == "08" else skill}) as notebook:

        def shown_by(cell):
            notebook.shown.clear()
            notebook.run(cell)
            return words_of(notebook)

        first = {cell: shown_by(cell) for cell in notebook.cells}
        calls, later_cells = len(server.requests), list(notebook.cells)[2:]
        assert {cell: shown_by(cell) for cell in reversed(later_cells)}.items() <= first.items()
        assert (any(first.values()), len(server.requests)) == (True, calls)


def test_a_cap_holds_over_cells_run_again_until_it_is_raised(given, server):
    with live("02", **given, probes=1, max_calls=4, concurrency=1) as notebook:
        [parameters], [data] = notebook.tagged("parameters"), notebook.tagged("data")
        for run in (notebook.run, lambda: notebook.run_from(data)):
            with pytest.raises(CellFailed, match="Incomplete"):
                run()
            assert len(server.requests) == 4
        notebook.set(max_calls=100)
        notebook.run(parameters)
        notebook.run_from(data)
        assert not notebook.value("run.is_edited()")
        assert (first_turns(server), notebook.value("recall.value")) == (len(QUERIES), 0.75)


def test_grading_carries_on_after_an_interrupt_and_each_cell_can_run_again(given, server):
    with live("04", **given, concurrency=1) as notebook:
        [data] = notebook.tagged("data")

        def interrupt_in_second_trial(request):
            if request.turn == 0 and sum(r.turn == 0 for r in server.of("trial")) == 2:
                notebook.interrupt()
            return work(request)

        server.script["trial"] = interrupt_in_second_trial
        with pytest.raises(CellFailed, match="KeyboardInterrupt"):
            notebook.run()
        notebook.run_from(data)
        trials = notebook.value("len(trial_rows)")
        assert sum(request.turn == 0 for request in server.of("trial")) <= trials + 1

        calls, delta = len(server.requests), notebook.value("run.figures.tasks.delta")
        later_cells = list(notebook.cells)[list(notebook.cells).index(data) :]
        notebook.run(*reversed(later_cells))
        assert (len(server.requests), notebook.value("run.figures.tasks.delta")) == (calls, delta)


def test_the_analysis_alone_measures_and_decides_again_after_an_edit(given, skill, server):
    with live("06", **given) as notebook:
        notebook.run()
        page = "".join(output.get("text/html", "") for output in notebook.shown)
        links = set(re.findall(r'href="#((?:trial|misfires|passage)[^"]*)"', page))
        assert links
        assert links <= set(re.findall(r' id="([^"]+)"', page))
        calls, score = len(server.requests), notebook.value("summary['score']")
        notebook.run(*reversed(list(notebook.cells)[2:]))
        assert (len(server.requests), notebook.value("summary['score']")) == (calls, score)

        replace(skill / "SKILL.md", "SIGNED", "LOVE")
        notebook.run_from(*notebook.tagged("data"))
        assert notebook.value("summary['score']['quality']") < score["quality"]
