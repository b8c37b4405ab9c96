"""The judge sees a file as its reader would, and what it could not see is an unknown."""

import json

import pytest

from evallib.grade.judge import Statement, judge
from evallib.grade.judge_input import of_trial
from evallib.grade.judge_pictures import sight_of
from evallib.grade.trial_output import TrialOutput
from evallib.rendering import Drawing, Picture
from evallib.store.records import COMMAND, Event, Traits
from tests.fakes import SMALL_JUDGE, consulting, needs_sandbox, on_disk, picture
from tests.view import documents


def shown_of(files, traits=None):
    return of_trial(TrialOutput("Go.", files=on_disk(files)), traits or Traits())


def failed_twice(shown):
    """The verdicts and the prompt, when the judge fails both and wants a picture for the first."""
    prompts = []

    def ask(spec):
        prompts.append(spec.prompt + json.dumps(spec.shape))
        rows = [{"number": number, "verdict": "fail"} for number in (1, 2)]
        return json.dumps({"verdicts": rows, "needs_picture": [1]})

    statements = [Statement("The chart is blue"), Statement("It names a price")]
    return list(judge(consulting(ask), shown, statements).verdicts.values()), prompts[0]


def test_a_check_on_a_look_that_could_not_be_drawn_is_unknown_with_its_cure():
    (look, words), prompt = failed_twice(shown_of({"a.pptx": documents.deck()}))
    assert (look.passed, words.passed) == (None, False)
    assert "outputs/a.pptx, as LibreOffice is not installed. Install it" in look.evidence
    assert "only its text is shown, and not how it looks" in prompt
    assert "(Speaker's note) Pause here" in prompt


@pytest.mark.parametrize(
    "files",
    [
        {"a.md": "Hi"},
        {"a.png": picture("PNG")},
        {"a.pptx": "damaged"},
        {"a.odt": "PK, and cut short"},
        {"a.png": "no"},
    ],
)
def test_a_fail_stands_where_nothing_was_kept_from_the_judge(files):
    verdicts, prompt = failed_twice(shown_of(files))
    assert [one.passed for one in verdicts] == [False, False]
    assert "needs_picture" not in prompt  # so replies that were saved are still found


def test_a_page_that_freezes_the_browser_fails_and_is_no_unknown(monkeypatch):
    monkeypatch.setattr(TrialOutput, "drawing", lambda *_: Drawing(problem="frozen"))
    verdicts, prompt = failed_twice(shown_of({"a.html": "<script>while (true);</script>"}))
    assert [one.passed for one in verdicts] == [False, False]
    assert "it freezes the browser" in prompt


@pytest.mark.parametrize(("cite", "passed"), [("outputs/a.png", True), ("outputs/a.md", None)])
def test_words_that_are_in_no_text_count_only_from_an_image(cite, passed):
    row = {"number": 1, "verdict": "pass", "quote": "Units by region", "cite": cite}
    shown, statement = shown_of({"a.png": picture("PNG"), "a.md": "Hi"}), Statement("Has a title")
    found = judge(consulting(lambda _: json.dumps({"verdicts": [row]})), shown, [statement])
    assert found.verdicts[statement].passed is passed


def test_a_small_judge_is_not_asked_about_pictures():
    assert not shown_of({"a.pptx": documents.deck()}, SMALL_JUDGE).undrawn


@needs_sandbox
def test_files_share_the_pictures_and_the_judge_is_told_of_the_rest():
    pdf = documents.nine_pages()
    shown = shown_of({"a.pdf": pdf, "b.pdf": pdf, "c.png": picture("PNG")})
    assert (len(shown.images), set(shown.undrawn)) == (12, {"outputs/a.pdf", "outputs/b.pdf"})
    assert "attached as 5 images. How the rest of its 9 pages look is not shown" in shown.text
    assert "that you read in an image, also give this file's name in cite" in shown.text


def test_a_file_that_the_agent_left_out_is_its_fault_and_the_network_is_not():
    def cause(address):
        drawing = Drawing([Picture("image/png", "")], 1, unloaded=(address,))
        return sight_of(drawing, has_text=True).cause

    assert not cause("outputs/style.css")
    assert "no network" in cause("https://cdn.invalid/chart.js")


@pytest.mark.slow
def test_the_judge_gets_a_deck_and_a_page_that_a_script_draws(converters):
    files = {"a.pptx": documents.deck(), "a.html": documents.web_pages()["drawn.html"]}
    shown = shown_of(files)
    assert (len(shown.images), shown.undrawn) == (6, {})
    assert shown_of(files).images == shown.images  # or a resumed run would pay again


def test_a_stand_in_is_not_said_to_have_printed_nothing():
    events = [Event(tool=COMMAND, input={"command": "gh pr list"})]
    assert 'list"} -> (its output went to' in of_trial(TrialOutput(events=events), Traits()).text


def test_a_look_is_unknown_to_a_judge_that_takes_no_pictures():
    shown = shown_of({"a.png": picture("PNG")}, Traits(sees_images=False))
    (look, words), _ = failed_twice(shown)
    assert (look.passed, words.passed, shown.images) == (None, False, [])
    assert "as it takes no pictures" in look.evidence
