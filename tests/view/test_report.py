from dataclasses import replace
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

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
    assert page.locator("td", has_text="帮我整理这一版的更新说明").count() == 1
    top = page.locator("#answers").bounding_box()
    assert top["y"] + top["height"] <= 720
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    dead = (
        "[...document.links].map(a => a.hash).filter(hash "
        "=> hash && !document.getElementById(hash.slice(1)))"
    )
    assert page.evaluate(dead) == []
    assert "<script" not in report.with_suffix(".md").read_text(encoding="utf-8")


def test_compliance_that_rests_on_the_local_judge_alone_is_not_shown_as_good(open_run, summarise):
    grade_trials(run := open_run())
    trusted = summarise(run)["answers"][2]
    run.iteration.manifest.judge = replace(run.iteration.manifest.judge, traits=SMALL_JUDGE)
    doubted = summarise(run)["answers"][2]
    assert (trusted["tone"], doubted["tone"]) == ("good", "fair")
    assert "often approves of poor work" in doubted["headline"]


def arms(**rates):
    known = {"not_measured": 0, "ungraded": 0, "hindered": 0}
    return {name: known | {"pass_rate": rate} for name, rate in rates.items()}


ASKED = [("trigger", "pass"), ("trigger", "miss"), ("trigger", "not measured"), ("skip", "pass")]


@pytest.mark.parametrize(
    ("measured", "bars"),
    [
        (
            {"tasks": {"arms": arms(with_skill=0.9, old_skill=0.8, without_skill=None)}}
            | {"delta": {"cases": 3, "pass_rates": {"with_skill": 0.75, "old_skill": 0}}},
            ["with the skill 75%", "with the old version 0%", "without the skill unknown"],
        ),
        ({"tasks": {"arms": arms(with_skill=1)}}, ["with the skill 100%"]),
        (
            {"triggers": {"queries": [{"expect": one, "outcome": how} for one, how in ASKED]}},
            ["1 of the 2 meant for it 50%", "0 of the 1 not meant for it 0%"],
        ),
        ({"tasks": {"arms": arms(with_skill=None, without_skill=None)}}, []),
    ],
)
def test_the_picture_has_a_bar_for_what_was_measured_and_no_other(monkeypatch, measured, bars):
    decision = {"verdict": "ship", "headline": "Ship.", "why": "", "next": "", "evidence": ""}
    answer = {"question": "", "headline": "", "detail": "", "tone": "plain"}
    summary = {
        "decision": decision,
        "answers": [answer] * 6,
        "recommendations": [],
        "edited": False,
    }
    tasks = measured.get("tasks") and measured["tasks"] | {"delta": measured.get("delta")}
    found = {}
    monkeypatch.setattr("evallib.view.parts.display", lambda data, **_: found.update(data))
    view.first_screen(summary | {"tasks": tasks, "triggers": measured.get("triggers")})
    html = BeautifulSoup(found["text/html"], "html.parser")
    assert [one.text for one in html.select(".bar")] == bars
    assert len(html.select(".bar [style]")) == sum("%" in one for one in bars)
