"""A tuning's page leads with its answer in plain words, and its advice works."""

import json
import re
from pathlib import Path

import pytest

from evallib import view
from evallib.cli import main
from evallib.suite.skill import read_skill
from tests.fakes import make_skill, says
from tests.improve.test_body import IDLE, SIGN, signs, without_signing
from tests.improve.test_edits import proposes
from tests.improve.test_tuning import GOOD, VAGUE, query_set

pytestmark = pytest.mark.slow
JARGON = r"\b(train|validation|overfit\w*|quer(y|ies)|probes?|host|arms?|candidate|baseline|nan)\b"


@pytest.fixture
def tune_description(skill, server, hosted):
    make_skill(skill, VAGUE, query_set(12))
    server.script["description"] = lambda request: says(json.dumps({"description": GOOD}))
    return ["tune", skill, "--probes", "1", "--yes", *hosted]


def looked_at(page, result):
    """Check what holds for every tuning's page, and give the words of its first screen."""
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(Path(result["report"]).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("document.documentElement.scrollHeight") <= 2 * 800
    top = page.locator("#answers").inner_text()
    assert all(result[key].replace("`", "") in top for key in ("headline", "reason", "next"))
    page.evaluate("document.querySelectorAll('details.folded').forEach(one => one.open = true)")
    assert not re.findall(JARGON, page.locator("main").inner_text())
    return top


def test_a_description_is_adopted_by_the_command_that_its_page_gives(
    cli, tune_description, skill, server, page, capsys
):
    result = cli(*tune_description)[1]
    assert set(re.findall(r"\d+%", looked_at(page, result))) == {"50%", "100%"}
    page.reload()
    assert page.locator("ins").is_visible()
    page.get_by_role("link", name="See the evidence").click()
    rows = page.locator("#requests table").first.locator("tbody tr")
    assert (rows.count(), rows.first.is_visible()) == (result["rates"]["count"], True)

    calls, flags = len(server.requests), re.search("`(--.*?)`", result["next"])[1].split()
    assert main([*map(str, tune_description), *flags]) == 0
    assert (read_skill(skill).description, len(server.requests)) == (GOOD, calls)
    printed = capsys.readouterr().out
    assert printed.startswith(f"\n{result['headline']}. {result['reason']}")
    assert "Next: SKILL.md now has the new description." in printed
    assert cli("analyze", result["iteration"])[1]["applied"]


def test_an_unfinished_tuning_gives_its_cause_once_and_no_figure(
    cli, tune_description, server, page
):
    capped = cli(*tune_description, "--max-calls", "30")[1]
    top = looked_at(page, capped)
    assert ("cap on calls" in top, "--resume" in top, "%" in top) == (True, True, False)

    server.script["probe"] = lambda request: 400
    looked_at(page, cli(*tune_description)[1])
    words = page.locator("main").inner_text()
    assert (words.count("scripted"), "%" in words) == (1, False)
    assert "only the latest tuning" in cli("analyze", capped["iteration"])[1]["next"]


def test_a_tuned_body_leads_with_its_changes_and_folds_the_cases(
    cli, tmp_path, server, hosted, page
):
    server.script["trial"] = signs
    proposes(server, IDLE, SIGN)
    result = cli("tune", without_signing(tmp_path), "--body", "--rounds", "1", "--yes", *hosted)[1]
    assert set(re.findall(r"\d+%", looked_at(page, result))) == {"0%", "100%"}
    assert page.locator(".edit .tag").all_inner_texts() == ["dropped", "kept"]
    heads = page.locator(".cases .heads span").all_inner_texts()
    assert heads == ["Case", "With the new version", "With the old version"]
    page.reload()
    words = page.locator("main").inner_text()
    assert ("Reason 2." in words, SIGN["new"] in words) == (True, True)
    assert ("Reason 1." in words, "Write up version" in words) == (False, False)
    assert not re.search(r"(?m)^\d+$", words)  # the value of a cell's last line


def test_a_reworded_line_and_a_removed_one_are_not_woven_together(monkeypatch):
    monkeypatch.setattr("evallib.view.diffs.show", lambda *_, files, **more: shown.update(files))
    old, new = "Be terse.\nSay what has been done.\n", "Tell what a customer has to do.\n"
    shown = {}
    view.file_diffs({"SKILL.md": old}, {"SKILL.md": new})
    assert shown == {"SKILL.md": [("del", old), ("ins", new)]}
