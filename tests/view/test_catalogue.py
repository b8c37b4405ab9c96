"""A catalogue's page and its ending in the terminal."""

from pathlib import Path

import pytest

from evallib.cli import main
from evallib.suite.listing import BUILT_IN
from tests.fakes import make_skill, route

WORST_PAIR = "The worst pair is notes and blog: notes took 2 requests meant for blog"


@pytest.fixture
def ending(skill, hosted, capsys):
    posts = {"Post our release notes": True, "Publish the release": True}
    make_skill(skill.parent / "blog", "Blogs.", posts)
    make_skill(skill.parent / "invoices", "Makes an invoice.")

    def printed(*flags):
        main(["catalogue", str(skill.parent), "--probes", "1", *hosted, *flags])
        return " ".join(capsys.readouterr().out.split())

    return printed


def report():
    return next(Path("reports").glob("*/catalogue-1/report.html")).absolute().as_uri()


@pytest.mark.browser
def test_the_worst_pair_and_one_step_lead_and_the_rest_is_folded(ending, page):
    terminal = ending()
    page.goto(report())
    step = "Say in the description of notes that it is not for what blog does."
    for text in (terminal, page.inner_text("main")):
        assert "4 of the 10 requests went wrong" in text
        assert text.index(WORST_PAIR) < text.index(step)
        assert "No request was tested for 1 skill: invoices." in text
    assert page.evaluate("document.querySelector('.folded').offsetTop") < 600
    page.locator("#answers a[href='#wrong']").click()
    assert page.locator("#wrong").get_by_text("Publish the release").is_visible()
    assert "8,000" not in page.content()


@pytest.mark.browser
def test_the_warning_on_room_adds_up(ending, skill, page):
    make_skill(skill.parent / "wordy", "Rambles. " * 165, {"Ramble on": True})
    ending("--listing-budget", "30000")
    page.goto(report())
    text = page.locator("#crowding").text_content()
    assert f"holds 8,000 characters, and Claude Code keeps {BUILT_IN:,} of them" in text
    assert "That leaves 1,550, and these 5 skills need 1,626" in text
    assert "1 skill by name alone: wordy" in text


def test_failed_calls_are_no_result(ending, server, no_notebooks):
    server.script["probe"] = lambda request: 400
    terminal = ending()
    assert ("No request was tested." in terminal, terminal.count("scripted")) == (True, 1)

    server.script["probe"] = lambda request: route(request) if "v2" in request.prompt else 400
    assert "Not sure yet, though nothing went wrong so far" in ending("--resume")
