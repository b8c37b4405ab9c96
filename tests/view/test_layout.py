"""The whole page of an ordinary run, as a browser lays it out."""

import re
from pathlib import Path

import pytest

from tests.view import scenes

pytestmark = [pytest.mark.browser, pytest.mark.slow]

SIX_SCREENS = 4_800
ORDER = ["answers", "changes", "map", "trials", "misfires"]
JARGON = r"\b(host|proxy|gate|overfitting|arm|baseline|delta|probes?|query|queries|recall|kappa)\b"
DEAD_LINKS = """[...document.links].map(link => link.hash)
    .filter(hash => hash && !document.getElementById(hash.slice(1)))"""


@pytest.mark.parametrize("scene", ["bad", "regression", "failed"])
def test_a_run_takes_six_screens_in_the_readers_order(scene, tmp_path, server, page):
    summary = scenes.SCENES[scene](scenes.Stage(tmp_path, server))
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(Path(summary["report"]).as_uri())

    assert page.evaluate("document.documentElement.scrollHeight") <= SIX_SCREENS
    leading = page.locator("main > section").evaluate_all("all => all.map(s => s.dataset.leads)")
    assert leading == [name for name in ORDER if name in leading]
    assert {"answers", "map", "trials"} <= set(leading)
    assert ("changes" in leading) == (scene == "regression")
    assert page.evaluate(DEAD_LINKS) == []
    assert re.findall(JARGON, page.locator("body").inner_text()) == []

    top = page.locator("#answers").bounding_box()
    assert top["y"] + top["height"] <= 760
    rates = [*summary["tasks"]["delta"]["pass_rates"].values()]
    if scene == "regression":
        rates.insert(1, 0.97)  # in the round that it fell behind
    assert page.locator(".bar > b").all_inner_texts() == [f"{rate:.0%}" for rate in rates]
    assert ("results are unknown" in page.locator(".bars").inner_text()) == (scene == "failed")
    if len(summary["recommendations"]) > 1:
        first = page.locator("#todo li").first.text_content()
        assert first in page.locator(".next").text_content()
    whole = page.locator("body").text_content()
    assert ("which is grade" in whole, "Allowing for" in whole) == (scene != "failed",) * 2
    assert ("The figure at the top counts each case" in whole) == (scene != "failed")
    markdown = Path(summary["report"]).with_suffix(".md").read_text(encoding="utf-8")
    assert not any(told in whole + markdown for told in ("../", tmp_path.name))

    for media, width in [("screen", 390), ("print", 688)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("document.querySelectorAll('.folded').forEach(one => one.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
