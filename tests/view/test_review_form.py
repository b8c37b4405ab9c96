"""The review form: what it saves and hides, and how it works on its page and in JupyterLab."""

import errno
import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from evallib.grade.trials import grade_trials
from evallib.store import reviews
from evallib.store.workspace import open_iteration
from evallib.view.review_form import Request, ReviewForm
from tests.fakes import put, says, uses

JUDGED = "Mentions the export"
CRITERIA = ("Correctness", "Usefulness", "Tone")
HOSTILE = "</script><script>document.title='run'</script><img src=x.invalid> <!-- $x$ ![a](b)"
TELLING = ("with the", "without the", "_skill", "Skill", ".claude", "run-1", "Signs off")


@pytest.fixture
def run(open_run):
    grade_trials(opened := open_run())
    return opened


def ask(form, action, output="", **values):
    return form.respond(Request(action=action, form=form.id, output=output, **values))


def everything(form, outputs=None):
    """All that the browser is sent for these outputs, or for all, on every tab."""
    sent = []
    for output in outputs or form.outputs:
        sent += (parts := ask(form, "open", output)).values()
        for tab in re.findall(r'data-tab="(\w+)"', parts["tabs"]):
            sent.append(ask(form, "pane", output, value=tab)["pane"])
    return "\n".join(sent)


def score(form, output, value="4"):
    for criterion in CRITERIA:
        ask(form, "answer", output, field="scores", key=criterion, value=value)


def saved(folder):
    return [json.loads(file.read_bytes()) for file in folder.glob("reviews/*/*.json")]


def test_no_arm_is_told_until_the_reviewer_finishes_the_case(open_run, skill):
    checks = [JUDGED, {"text": "Signs off", "arm": "with_skill"}]
    cases = [{"prompt": f"Draft release notes {n}.", "assertions": checks} for n in (1, 2)]
    put(skill / "evals/evals.json", {"evals": cases})
    grade_trials(run := open_run())
    form = ReviewForm(run.iteration, "first")
    outputs = list(form.outputs)
    for output in outputs[:2]:
        ask(form, "finish", output)  # which it is too early for
        score(form, output)
        seen = everything(form)
        assert "Faster export." in seen
        assert [word for word in TELLING if word in seen] == []

    assert "This case is finished" in ask(form, "finish", outputs[0])["moves"]
    seen = everything(form, outputs[:2])
    assert all(word in seen for word in ("without the skill", "Skill", "Signs off"))
    assert not any(word in everything(form, outputs[2:]) for word in TELLING)
    assert not any(word in everything(ReviewForm(run.iteration, "second")) for word in TELLING)

    ask(form, "answer", outputs[0], field="scores", key="Tone")
    assert "finished" not in ask(form, "open")["top"]


def test_among_three_arms_no_pair_singles_out_the_skills(open_run):
    grade_trials(run := open_run(arm=["always_on"]))
    form = ReviewForm(run.iteration, "first")
    for output in form.outputs:
        assert "preference" not in ask(form, "open", output)["questions"]
        assert ask(form, "pane", output, value="pair")["pane"].count("<h4>Output") == 3


def test_a_second_reviewer_is_sent_nothing_of_the_first(run):
    first, second = (ReviewForm(run.iteration, name) for name in ("first", "second"))
    before = everything(second)
    for output in first.outputs:
        score(first, output)
        ask(first, "answer", output, field="verdicts", key=JUDGED, value="fail")
        ask(first, "comment", output, value="Dull.")
        ask(first, "finish", output)
    assert "Your review is finished" in ask(first, "open")["moves"]
    same = [re.sub(r"file/\w+", "", seen) for seen in (before, everything(second))]
    assert same[0] == same[1]

    left_open = Request(action="comment", form=first.id, value="Mine.")
    assert "another review" in second.respond(left_open)["error"]
    assert {review["reviewer"] for review in saved(run.iteration.folder)} == {"first"}


def test_no_shortcut_erases_an_answer_and_every_answer_can_be_withdrawn(run):
    form, folder = ReviewForm(run.iteration, "first"), run.iteration.folder
    ask(form, "answer", field="verdicts", key=JUDGED, value="fail")
    ask(form, "answer", field="execution", key="In scope", value="no")
    for field in ("verdicts", "execution"):
        ask(form, "rest", field=field)
    [review] = saved(folder)
    assert review["verdicts"] == {JUDGED: False}
    assert sorted(review["execution"].values()) == [False, True, True, True, True]

    for field in ("verdicts", "execution"):
        for key in review[field]:
            ask(form, "answer", field=field, key=key)
    assert (saved(folder), json.loads((folder / "feedback.json").read_bytes())) == ([], {})


def test_a_broken_feedback_file_is_named_and_holds_up_no_answer(run):
    form = ReviewForm(run.iteration, "first")
    broken = run.iteration.folder / "feedback.json"
    broken.write_text('{"eval-1": "Half', encoding="utf-8")
    reply = ask(form, "answer", field="scores", key="Tone", value="2")
    assert "feedback.json, line 1" in reply["warning"]
    assert 'aria-pressed="true">2<' in reply["questions"]
    assert broken.read_text(encoding="utf-8") == '{"eval-1": "Half'


def test_a_full_disk_is_told_in_the_form(run, monkeypatch):
    def refuse(file, _):
        raise OSError(errno.ENOSPC, "No space left on device", str(file))

    monkeypatch.setattr(reviews, "save", refuse)
    reply = ask(ReviewForm(run.iteration, "first"), "comment", value="Dull.")
    assert reply == {"error": "A file could not be read or saved: No space left on device."}


def test_answers_from_before_a_restart_still_call_for_a_new_report(run):
    form = ReviewForm(run.iteration, "first")
    assert not form.has_answered
    ask(form, "comment", value="Dull.")
    assert ReviewForm(run.iteration, "first").has_answered
    assert not ReviewForm(run.iteration, "second").has_answered


def test_a_preference_names_the_two_outputs(run):
    form = ReviewForm(run.iteration, "first")
    asked = ask(form, "open", list(form.outputs)[1])["questions"]
    sides = re.findall(r'data-value="(this|other)"[^>]*>(\w+)<', asked)
    assert sides == [("this", "B"), ("other", "A")]


def test_the_previous_iteration_has_ones_own_comments_and_tells_no_arm(
    cli, skill, hosted, no_notebooks
):
    earlier, later = (
        open_iteration(Path(cli("run", skill, "--only", "tasks", *hosted)[1]["iteration"]))
        for _ in range(2)
    )
    for trial in earlier.trials()[:2]:
        for who in ("first", "second"):
            words = f"{who} on {'signed' if trial.arm == 'with_skill' else 'plain'} notes"
            reviews.answer(earlier.folder, trial, who, "comment", "", words)
    form = ReviewForm(later, "first")
    panes = {
        re.sub(r"file/\w+", "", ask(form, "pane", one.output_digest, value="previous")["pane"])
        for one in form.cases[1]
    }
    [pane] = panes
    columns = pane.split("Your comment:")[1:]
    assert sorted(("signed notes" in one, "plain" in one, "SIGNED" in one) for one in columns) == [
        (False, True, False),
        (True, False, True),
    ]
    assert "second" not in pane


@contextmanager
def served(page, folder, *flags, port=0):
    """Runs `evallib review`, and opens the address that it prints."""
    command = [sys.executable, "-m", "evallib", "review", folder, "--reviewer", "first", *flags]
    command += ["--no-browser", "--allow-root", f"--port={port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            found = (re.search(r"http://\S+token=\w+", line) for line in process.stderr)
            page.set_default_timeout(90_000)
            page.goto(next(filter(None, found))[0])
            page.get_by_text("outputs scored").wait_for()
            yield process
        finally:
            process.kill()


def pressed(page):
    return page.locator(".questions [aria-pressed=true]").all_inner_texts()


@pytest.mark.browser
@pytest.mark.slow
def test_a_whole_review_from_the_keyboard_outlives_a_reload_and_a_restart(page, run):
    folder, keys = run.iteration.folder, page.keyboard
    with served(page, folder):
        assert "Reviewer: first" in page.locator("header").inner_text()
        for width, height in ((1280, 720), (1366, 650)):
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate("document.documentElement.scrollHeight") == height
            for part in (".task", ".pane", ".row", "textarea", ".moves", "footer"):
                box = page.locator(part).first.bounding_box()
                assert box["y"] >= 0 and box["y"] + box["height"] <= height
        keys.type("123nr\n45")  # ahead of the server
        keys.press("ArrowUp")
        keys.press("ArrowUp")
        keys.press("Backspace")  # which withdraws nothing
        keys.press("ArrowDown")
        keys.type("0cA 1 for tone, really.\nFix it")
        expect(page.locator("textarea")).to_have_value(re.compile("Fix it$"), timeout=90_000)
        keys.type(" now")
        page.reload()
        page.get_by_text("1 of 4 outputs scored").wait_for()
        assert pressed(page) == ["4"]
    with served(page, folder) as process:
        assert page.locator("textarea").input_value() == "A 1 for tone, really.\nFix it now"
        page.get_by_role("button", name="4", pressed=True).click()
        page.locator(".questions [aria-pressed=true]").wait_for(state="detached")
        keys.type("444")
        page.get_by_role("button", name="Finish case").wait_for()
        assert "the skill" not in page.locator("header").inner_text()
        keys.press("ArrowLeft")
        keys.type("f")
        page.get_by_text("This case is finished").wait_for()
        assert pressed(page) == ["1", "2", "3", "fail", *["yes"] * 5]
        assert "without the skill" in page.locator("header").inner_text()
        keys.type("t555t555f")
        page.get_by_text("Your review is finished").wait_for()
        keys.type("e")
        page.get_by_text("The review has ended").wait_for()
        assert "report.html" in process.stderr.read()
        assert process.wait() == 0
    assert "Fix it now" in (folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def hostile(open_run, server):
    """A run whose outputs are a large web page with a script."""
    web_page = f"<p>Faster export SIGNED</p>{HOSTILE}{' ' * 900_000}"
    writes = uses("Write", file_path="outputs/notes.html", content=web_page)
    server.script["trial"] = lambda request: says(HOSTILE) if request.turn else writes
    grade_trials(run := open_run())
    return run.iteration.folder, web_page


def downloaded(page):
    with page.expect_download() as download:
        page.locator(".pane a[download]").first.click()
    return download.value.path().read_text(encoding="utf-8")


@pytest.mark.browser
@pytest.mark.slow
def test_the_server_gives_the_form_and_its_files_alone(page, hostile, tmp_path, monkeypatch):
    folder, web_page = hostile
    careless = {"IdentityProvider": {"token": ""}, "ServerApp": {"base_url": "/mine"}}
    put(tmp_path / "jupyter/jupyter_server_config.json", careless)
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with served(page, folder):
        home = page.url.removesuffix("/review")
        assert re.fullmatch(r"http://localhost:\d+", home)
        assert downloaded(page) == web_page
        assert page.title().startswith("Review of") and page.locator("body script").count() == 0
        assert all(url.startswith((home, "data:", "about:")) for url in asked)
        for path in ("api/kernels", "api/contents", "files/iteration-1/manifest.json", "file/0"):
            assert page.request.get(f"{home}/{path}", headers={"Referer": page.url}).status == 404
        assert page.request.post(page.url, data="{}").status == 403  # as another site would
        page.context.clear_cookies()
        assert "/login" in page.request.get(page.url).url


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.browser
@pytest.mark.slow
def test_no_comment_is_lost_to_a_second_tab_or_to_a_stopped_server(page, run):
    folder, port = run.iteration.folder, free_port()
    with served(page, folder, port=port):
        form = ReviewForm(run.iteration, "first")  # as another tab would
        ask(form, "comment", value="From one tab.")
        page.keyboard.type("cX")
        page.get_by_text("both versions are kept").wait_for()
    page.keyboard.type(" and more.")
    page.get_by_text("your last change is not saved").wait_for()
    with served(page.context.browser.new_page(), folder, port=port):
        page.get_by_text("Saved.", exact=True).wait_for()
    assert [review["comment"] for review in saved(folder)] == ["From one tab.\nX and more."]


@pytest.mark.browser
@pytest.mark.slow
def test_jupyterlabs_flags_still_choose_the_port_and_the_token(page, run):
    port = free_port()
    flags = "--ip=127.0.0.1 --IdentityProvider.token=t --LabApp.news_url= --expose-app-in-browser"
    with served(page, run.iteration.folder, *flags.split(), port=port) as process:
        assert page.url == f"http://127.0.0.1:{port}/review"
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")
        page.keyboard.type("cLost?")
        page.get_by_text("your last change is not saved").wait_for()


@pytest.mark.browser
@pytest.mark.slow
def test_the_notebook_has_the_same_form_and_is_saved_with_nothing_of_the_reviewer(
    lab, hostile, skill, edit
):
    folder, web_page = hostile
    home = edit("05", old="iteration = None", new=f"iteration = {str(folder)!r}")
    with lab("05_manual_review.ipynb", "lab", skill) as page:
        page.get_by_text("The quality score is").wait_for()
        assert downloaded(page) == web_page
        assert page.locator(".ev-review :is(script, mjx-container)").count() == 0
        cells = page.locator(".jp-Cell").count()
        page.locator(".task").click()
        page.keyboard.type("111a\n111f\n111\n111fcDull.")
        page.keyboard.press("Escape")
        page.keyboard.press("ArrowRight")
        page.locator(".outputs [aria-pressed=true]", has_text="A: with").wait_for()
        page.get_by_text("Your review is finished").wait_for()
        assert page.locator(".jp-Cell").count() == cells

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        page.locator(".row button").first.click()
        page.get_by_text("your last change is not saved").wait_for()
        page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        page.get_by_text("Dull.").last.wait_for()
        page.get_by_text("4 of 4 outputs scored").wait_for()
        assert pressed(page) == ["1", "1", "1", "pass"]
        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    notebook = nbformat.read(home / "05_manual_review.ipynb", 4)
    assert "language_info" in notebook.metadata and "version" in notebook.metadata.language_info
    assert not any(cell.get("outputs") for cell in notebook.cells)
