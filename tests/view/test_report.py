from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from evallib import view
from evallib.grade.trials import grade_trials
from tests.fakes import QUERIES, SMALL_JUDGE, make_skill, says, uses

HOSTILE = (
    "</script></pre><script>document.title='run'</script><img src=//x.invalid/a> <!-- $x$ [a](b)"
)


@pytest.mark.browser
def test_the_report_is_whole_offline_inert_and_answers_on_its_first_screen(
    cli, skill, server, hosted, page
):
    make_skill(skill, "Writes release notes <b>now</b>", QUERIES | {HOSTILE: True})
    writes = uses("Write", file_path="outputs/<i>.html", content=HOSTILE)
    server.script["trial"] = lambda request: says(HOSTILE) if request.turn else writes
    report = Path(cli("run", skill, *hosted)[1]["report"])

    requests, errors = [], []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(report.as_uri())

    assert (requests, errors, page.title()) == ([report.as_uri()], [], "notes · evallib")
    assert page.locator("script, img, main i").count() == 0
    assert page.get_by_text(HOSTILE).count() >= 4
    assert page.locator("footer").is_visible()
    assert page.locator("svg.wide text", has_text="帮我整理这一版的更新说明").count() == 1
    cards = page.locator(".decision, .card .headline").all()
    assert len(cards) == 7
    assert max(box["y"] + box["height"] for box in (card.bounding_box() for card in cards)) <= 720
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    dead = (
        "[...document.links].map(a => a.hash).filter(hash "
        "=> hash && !document.getElementById(hash.slice(1)))"
    )
    assert page.evaluate(dead) == []
    assert "<script" not in report.with_suffix(".md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("shaped", "line"),
    [
        (lambda frame: frame, "| a | 0.049 | 3.2 | 50% | no |"),
        (lambda frame: frame.groupby("arm")["p"].mean(), "| a | 0.049 |"),
        (lambda frame: frame.pivot_table(index="arm", columns="ok", values=["p"]), "| a | 0.049 |"),
    ],
)
def test_a_table_of_ones_own_keeps_its_figures_and_its_index(capsys, shaped, line):
    row = {"arm": "a", "p": 0.049, "rate": 3.2, "pass_rate": 0.5, "ok": False}
    view.table(shaped(pd.DataFrame([row])))
    assert line in capsys.readouterr().out


def test_compliance_that_rests_on_the_local_judge_alone_is_not_shown_as_good(open_run, summarise):
    grade_trials(run := open_run())
    trusted = summarise(run)["answers"][2]
    run.iteration.manifest.judge = replace(run.iteration.manifest.judge, traits=SMALL_JUDGE)
    doubted = summarise(run)["answers"][2]
    assert (trusted["tone"], doubted["tone"]) == ("good", "fair")
    assert "local judge" in doubted["detail"]
