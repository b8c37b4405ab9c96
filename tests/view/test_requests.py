"""The requests that went wrong, and what the suite lacks, as the report shows them."""

import re
from pathlib import Path

import pytest

from evallib.analyse.advice import row_anchor
from tests.fakes import make_skill, put, route, says, uses

pytestmark = pytest.mark.browser
DESCRIPTION = "Reviews release notes."
LONG = " and then do much else besides, which takes a great many words to say" * 4
JARGON = (
    r"(?i)\b(quer(y|ies)|probes?|recall|precision|F1|boundary|train|host|golden path|trigger)\b"
)


@pytest.fixture
def report(cli, skill, hosted, page):
    def opened(*flags):
        summary = cli("run", skill, "--only", "triggers", *hosted, *flags)[1]
        page.goto(Path(summary["report"]).as_uri())
        return page.locator("section:has(#misfires)")

    return opened


def unfolded(page, question):
    fold = page.locator("details.folded", has=page.locator("summary", has_text=question))
    fold.evaluate("fold => [fold, ...fold.querySelectorAll('details')].map(one => one.open = true)")
    return fold.inner_text()


def test_each_has_its_count_and_taker_under_one_cure(report, skill, server, page):
    asked = []

    def agent(request):
        asked.append(request.prompt)
        is_first = "changed" in request.prompt and asked.count(request.prompt) == 1
        return uses("Skill", skill="notes") if is_first else route(request)

    server.script["probe"] = agent
    wanted = [
        "What changed?",
        "Tell customers",
        "Book a <b>restaurant</b>",
        "Release notes, please",
    ]
    make_skill(skill, DESCRIPTION, dict.fromkeys(wanted, True) | {"Release the brake": False})
    section = report("--concurrency", "1")
    rows = [" ".join(row.split()) for row in section.locator(".misfire").all_inner_texts()]
    assert rows == [
        "missed What changed? loaded 1 of 3 times",
        "missed Tell customers loaded 0 of 3 times",
        "missed Book a <b>restaurant</b> loaded 0 of 3 times; tables took it",
        "loaded wrongly Release the brake loaded 3 of 3 times",
    ]
    text = section.inner_text()
    assert "4 of the 5 test requests went wrong" in text
    assert text.count("Add the users' own words") == 1
    assert "“changed”, “customers”" in text

    folds = ["What happened to each request?", "How sure is it that the skill loads", "tests lack?"]
    text += "".join(unfolded(page, question) for question in folds)
    assert not re.findall(JARGON, text)
    assert "Books a restaurant table." not in page.content()
    assert "Add 4 more requests that should not load the skill" in text


def test_any_number_fit_in_400_pixels_and_a_link_opens_each(report, skill, page):
    kinds = {"Tell customers": True, "Book a restaurant": True, "整理更新说明": True}
    kinds |= {"Review my essay": False, "Release the brake": False}
    queries = {
        f"{text} {n}{LONG * (n % 2)}": label for text, label in kinds.items() for n in range(9)
    }
    make_skill(skill, DESCRIPTION, queries)
    section = report("--probes", "1")
    page.add_style_tag(content="body { font-family: 'DejaVu Sans' }")
    assert section.bounding_box()["height"] <= 360  # and 40 more above its heading
    assert section.locator(".misfire").count() == len(queries)

    last = list(queries)[-2]
    page.goto(f"{page.url}#{row_anchor('misfires', last)}")
    assert section.get_by_text(last).is_visible()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_it_is_left_out_when_none_went_wrong(report, skill, page):
    make_skill(skill, DESCRIPTION, {"Release notes, please": True, "Sing": False})
    assert report("--probes", "1").count() == 0
    assert "went wrong" not in page.inner_text("main")


def test_failed_calls_are_said_once_and_never_as_a_zero(report, server, page):
    server.script["probe"] = lambda request: 400
    said = report("--probes", "1").locator("#misfires").inner_text()
    assert said == "No request was tested, because the calls to the model failed or were not made."
    whole = page.locator("main").text_content()
    assert not re.search("0 of the 0|misfire|each request\\?|loads when it should\\?", whole)

    server.script["probe"] = lambda request: says("No.") if "table" in request.prompt else 400
    said = report("--resume").locator("#misfires").inner_text()
    assert said.startswith("7 requests could not be tested")
    assert "not tested" in unfolded(page, "What happened to each request?")


def test_the_reports_sentences_follow_an_edited_threshold(report, skill, server, edit, page):
    put(skill / "evals/triggers.json", [{"query": "Notes", "should_trigger": True}])
    loads = iter([True, True, False])
    server.script["probe"] = lambda r: uses("Skill", skill="notes") if next(loads) else says("No.")
    edit("02", old="TRIGGERED_AT = 0.5", new="TRIGGERED_AT = 0.9")
    text = report("--notebooks", "lab").inner_text()
    assert ("loaded 2 of 3 times" in text, "at least 90% of the time" in text) == (True, True)
    assert "missed" in unfolded(page, "What happened to each request?")
    assert "another run keeps to the usual threshold" in text
    assert not re.search("50%|a half", page.locator("main").text_content())
