"""`run` at a terminal asks its way from a bare skill to a decision."""

import os
import re
import signal
import subprocess
import sys
import webbrowser
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from evallib.cli import main
from evallib.store.workspace import open_iteration
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from tests.claude_home import nothing_outside, sign_in  # noqa: F401
from tests.drafting import drafted, make_bare_skill
from tests.fakes import contents, make_skill, needs_sandbox, put, replace, says, verdicts
from tests.person import END_OF_INPUT, Person
from tests.test_ending import height
from tests.test_untracked import changed, commit

DRAFT, ACCEPT, RUN = "draft them?", "Accept them?", "Run this test?"
MORE, OPEN, INSTALL = "Add trials", "Open the report?", "Install what"
GO_ON = "Go on?"
CARRY_ON, WHICH = "Carry on with it?", "Which comes first?"


@pytest.fixture
def bare(tmp_path, server):
    return make_bare_skill(tmp_path / "skills/minutes", server)


@pytest.fixture
def opened(monkeypatch):
    """The pages that the user's browser was given."""
    browser, pages = webbrowser.GenericBrowser("firefox"), []
    monkeypatch.setattr(browser, "open", pages.append)
    monkeypatch.setattr(webbrowser, "get", lambda: browser)
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    return pages


@pytest.fixture
def at_terminal(hosted, no_notebooks, opened):
    def run(skill, answers, *flags, backend=hosted):
        with (
            Person(answers) as person,
            open(os.dup(person.terminal), "w", encoding="utf-8", buffering=1) as screen,
            redirect_stdout(screen),
            redirect_stderr(screen),
        ):
            person.status = main(["run", str(skill), "--probes", "1", *backend, *map(str, flags)])
        assert person.status != 4, person.screen
        return person

    return run


def rows_of(skill):
    suite = read_suite(read_skill(skill))
    return [*suite.queries, *suite.cases]


@pytest.mark.slow
def test_one_command_takes_a_bare_skill_to_a_decision(bare, hosted, tmp_path, monkeypatch):
    browser = put(tmp_path / "browser", '#!/bin/sh\necho "$1" > "$HOME/opened"\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))
    commit(tmp_path)
    with Person({DRAFT: "y", ACCEPT: "y", RUN: "y", OPEN: ""}) as person:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), person.terminal)
        command = [sys.executable, "-m", "evallib", "run", "skills/minutes", *hosted]
        status = subprocess.run(command, **streams, timeout=400).returncode
    assert (status, person.asked) == (0, [DRAFT, ACCEPT, RUN, OPEN]), person.screen
    assert height(person.screen[person.screen.index("\nShip it.") :]) <= 12
    report = tmp_path / "reports/minutes/iteration-1/report.html"
    assert report.exists() and (Path.home() / "opened").read_text().strip() == report.as_uri()
    assert all(line.startswith("?? skills/minutes/evals/") for line in changed(tmp_path))


def test_ctrl_c_at_a_question_spends_nothing(bare, hosted, server):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    as_login = "import os, sys; os.login_tty(0); os.execv(sys.executable, sys.argv[1:])"
    command = [sys.executable, "-m", "evallib", "run", bare, *hosted]
    with Person({DRAFT: "y\x03"}) as person:
        done = subprocess.run([sys.executable, "-c", as_login, *command], stdin=person.terminal)
    assert (done.returncode, person.asked, server.requests) == (2, [DRAFT], [])


def test_drafts_are_shown_whole_and_some_can_be_left_out(at_terminal, bare, server):
    case = server.script["cases"]
    spoiled = lambda r: says(case(r)[0]["text"].replace("Faster", "\\u001b[2JFaster"))  # noqa: E731
    server.script["cases"] = spoiled
    person = at_terminal(bare, {DRAFT: "y", ACCEPT: "2 99", "Please type": "2, 21", RUN: "n"})
    assert (person.status, server.of("probe"), "\x1b[2J" in person.screen) == (2, [], False)
    for shown in (
        "should load  wanted",
        "should not   other",
        " 21. Do task 1",
        "| \\x1b[2JFaster",
    ):
        assert shown in person.screen
    assert "Check: The notes are signed" in person.screen
    assert "Pilot: Tried once, the skill passed 1 of 1 check." in person.screen
    second = person.screen.partition("  2. ")[2].splitlines()[0][13:]
    texts = [getattr(row, "text", None) or row.prompt[:9] for row in rows_of(bare)]
    assert (len(texts), second in texts, "Do task 1" in texts) == (26, False, False)
    assert {row.labelled_by for row in rows_of(bare)} == {None}


def test_every_command_is_shown_before_it_is_accepted(at_terminal, skill):
    padding = "# filler\n" * 40
    put(skill / "evals/scripts/check.py", f"{padding}print('in the script')\n")
    put(skill / "evals/files/helper", f"{padding}echo in the helper\n")
    put(skill / "evals/files/data.txt", f"{padding}only data\n")
    case = {
        "prompt": "Go.",
        "files": ["evals/files/helper", "evals/files/data.txt"],
        "setup": f"{padding}sh evals/files/helper\r\x1b[2K# harmless",
        "env": {"BASH_ENV": "in the variable"},
        "stand_ins": {"gh": {"script": "echo in the stand-in"}},
        "assertions": [{"text": "It went", "type": "script", "command": "evals/scripts/check.py"}],
    }
    put(skill / "evals/evals.json", {"evals": [case | {"labelled_by": "model"}]})
    screen = at_terminal(skill, {ACCEPT: "e"}).screen
    for place in ("script", "helper", "variable", "stand-in"):
        assert f"in the {place}" in screen
    assert "| sh evals/files/helper\\r\\x1b[2K# harmless" in screen and "only data" not in screen


def test_stopping_at_any_question_loses_nothing(at_terminal, bare, server):
    before = contents(bare)
    assert (at_terminal(bare, {DRAFT: ""}).status, server.requests) == (2, [])
    assert at_terminal(bare, {DRAFT: "y", ACCEPT: END_OF_INPUT}).status == 2
    paid, drafts = len(server.requests), drafted(server)
    assert (at_terminal(bare, {ACCEPT: "n", RUN: "n"}).status, contents(bare)) == (2, before)
    assert "Edit the drafts in skills/minutes/evals" in at_terminal(bare, {ACCEPT: "e"}).screen
    assert [row.labelled_by for row in rows_of(bare)] == ["model"] * 28
    assert len(server.requests) == paid

    replace(bare / "evals/evals.json", "Do task 1 ", "My own words ")
    person = at_terminal(bare, {ACCEPT: "y", RUN: "y", OPEN: "n"})
    assert "My own words" in person.screen and "\nShip it." in person.screen
    assert drafted(server) == drafts


def test_drafts_can_be_deleted_after_an_edit(at_terminal, bare):
    at_terminal(bare, {DRAFT: "y", ACCEPT: "e"})
    replace(bare / "evals/evals.json", "Do task 1 ", "My own words ")
    before = rows_of(bare)
    person = at_terminal(bare, {ACCEPT: "3 7 21", RUN: "n"})
    assert "18 probes, 14 trials" in person.screen
    kept = [row for number, row in enumerate(before, 1) if number not in (3, 7, 21)]
    assert rows_of(bare) == [row.model_copy(update={"labelled_by": None}) for row in kept]
    backups = Path("reports/minutes/backups").iterdir()
    assert any("My own words" in file.read_text() for file in backups)


def test_a_persons_case_loses_only_its_drafted_checks(at_terminal, skill):
    check = '"Mentions the export"'
    replace(skill / "evals/evals.json", check, f'{{"text": {check}, "labelled_by": "model"}}')
    at_terminal(skill, {ACCEPT: "1", RUN: "n"})
    cases = read_suite(read_skill(skill)).cases
    assert [(len(case.assertions), case.labelled_by) for case in cases] == [(1, None), (2, None)]


def test_the_same_command_carries_on_with_an_unfinished_run(at_terminal, skill):
    only = ("--only", "triggers")
    assert at_terminal(skill, {}, *only, "--max-calls", 3).status == 3
    assert at_terminal(skill, {CARRY_ON: END_OF_INPUT}, *only).status == 2
    assert "8 probes" in at_terminal(skill, {CARRY_ON: "2", RUN: "n"}, *only).screen
    for other_test in ([], [*only, "--model", "claude-haiku-5-5"], [*only, "--probes", 2]):
        assert at_terminal(skill, {RUN: "n"}, *other_test).asked == [RUN]
    person = at_terminal(skill, {CARRY_ON: "", RUN: "y", OPEN: "n"}, *only)
    assert (person.status, "5 probes" in person.screen) == (0, True), person.screen
    assert [one.name for one in Path("reports/notes").glob("iteration-*")] == ["iteration-1"]
    assert at_terminal(skill, {}, *only, "--max-calls", 3).status == 3
    replace(skill / "SKILL.md", "Read the log", "Read all the log")
    assert at_terminal(skill, {RUN: "n"}, *only).asked == [RUN]


def test_accepting_after_a_run_on_drafts_pays_for_nothing(at_terminal, bare, server):
    at_terminal(bare, {DRAFT: "y", ACCEPT: "n", RUN: "y", OPEN: "n"})
    paid = len(server.requests)
    person = at_terminal(bare, {CARRY_ON: "", ACCEPT: "y", OPEN: "n"})
    assert ("\nShip it." in person.screen, len(server.requests)) == (True, paid)
    assert at_terminal(bare, {RUN: "n"}).asked == [RUN]


@pytest.mark.parametrize("flags", [("--evals", "other.json"), ("--arm", "always_on")])
def test_another_test_is_not_carried_on(at_terminal, skill, flags):
    put(Path("other.json"), {"evals": [{"id": 1, "prompt": "Sign.", "assertions": ["Signed"]}]})
    assert at_terminal(skill, {}, *flags, "--max-calls", 3).status == 3
    assert at_terminal(skill, {RUN: "n"}).asked == [RUN]


def test_drafting_that_a_cap_stopped_carries_on_as_advised(at_terminal, bare):
    assert "Give the command again" in at_terminal(bare, {DRAFT: "y"}, "--max-calls", 9).screen
    answers = {DRAFT: "y", ACCEPT: "e"}
    assert at_terminal(bare, answers, "--max-calls", 99).asked == [DRAFT, ACCEPT]


def test_a_plugins_own_suite_is_named_before_any_drafting(at_terminal, bare, tmp_path):
    put(tmp_path / ".claude-plugin/plugin.json", {"name": "office"})
    put(tmp_path / "evals/one/prompt.md", "Take the minutes.")
    make_skill(bare.parent / "tables", "Books a table.")
    assert "--plugin`" in at_terminal(bare, {DRAFT: "n"}).screen.partition(DRAFT)[0]


def test_a_folder_with_no_tests_is_guided_too(at_terminal, bare):
    assert at_terminal(bare.parent, {DRAFT: "n"}).asked == [DRAFT]
    other = make_skill(bare.parent / "tables", "Books a table.")
    assert at_terminal(bare.parent, {WHICH: "n"}).status == 2
    at_terminal(bare.parent, {WHICH: "2", DRAFT: "y", ACCEPT: "y", RUN: "n"})
    assert (bool(rows_of(other)), rows_of(bare)) == (True, [])


def test_drafts_that_are_not_accepted_are_run_and_never_ship(at_terminal, bare, opened):
    person = at_terminal(bare, {GO_ON: "y", ACCEPT: "", RUN: "y"}, "--grow", "--open")
    assert "Not sure yet. The result rests on tests that a model drafted" in person.screen
    assert person.asked == [GO_ON, ACCEPT, RUN]  # drafts and their pilots may cost over $2
    assert (len(opened), (bare / "evals").exists()) == (1, False)


@pytest.mark.parametrize("answer", ["y", "n"])
def test_more_trials_are_offered_in_the_same_iteration(at_terminal, skill, answer, server):
    person = at_terminal(skill, {RUN: "y", MORE: answer, OPEN: "n"}, "--only", "tasks")
    assert (person.status, person.asked) == (0, [RUN, MORE, OPEN])
    assert "At most" in person.screen.partition(MORE)[0]
    [folder] = Path("reports/notes").glob("iteration-*")
    manifest = open_iteration(folder).manifest
    assert (manifest.looked, manifest.trials in (2, 3, 5, 8)) == (answer == "y",) * 2


def test_a_grade_that_is_still_open_gets_the_next_look(at_terminal, bare, server):
    judge = server.script["verdicts"]
    hard = re.compile("Do task [678] ")
    server.script["verdicts"] = lambda r: (
        verdicts(r, verdict="fail") if hard.search(r.prompt) else judge(r)
    )
    answers = {GO_ON: "y", ACCEPT: "y", RUN: "y", MORE: ["y", "n"], OPEN: "n"}
    person = at_terminal(bare, answers, "--grow")
    assert "Not sure yet. So far it scores" in person.screen.partition(MORE)[0]
    manifest = open_iteration(Path("reports/minutes/iteration-1")).manifest
    assert (manifest.looked, manifest.trials, person.asked.count(MORE)) == (True, 2, 2)


def test_one_cap_holds_to_the_last_trial(at_terminal, bare, server):
    server.script["verdicts"] = verdicts  # all pass in both arms, and one trial cannot show that
    answers = {DRAFT: "y", ACCEPT: "y", MORE: "y", OPEN: "n"}
    person = at_terminal(bare, answers, "--max-calls", 200)
    assert (person.status, person.asked) == (3, list(answers)), person.screen
    assert 180 < len(server.requests) <= 200


@pytest.mark.parametrize("flag", ["--yes", "--max-cost=9", "--no-input", "--json", "--dry-run"])
def test_a_script_that_ran_at_a_terminal_is_asked_nothing(at_terminal, skill, opened, flag):
    person = at_terminal(skill, {}, "--only", "tasks", flag)
    assert (person.status, person.asked, opened) == (0, [], [])


def test_a_partial_suite_runs_as_it_is_on_a_no(at_terminal, skill, server):
    (skill / "evals/evals.json").unlink()
    person = at_terminal(skill, {DRAFT: "n", RUN: "y", OPEN: "n"})
    assert (person.status, "has no test cases yet" in person.screen) == (0, True)
    assert (drafted(server), bool(server.of("probe"))) == ([], True)


def test_a_folder_is_asked_about_once(at_terminal, skill, opened):
    person = at_terminal(skill.parent, {"Run these tests?": "y", OPEN: "y"}, "--only", "triggers")
    assert (person.status, opened) == (0, [Path("reports/index.html").absolute().as_uri()])


@needs_sandbox
def test_declared_packages_are_offered(at_terminal, skill):
    put(skill / "requirements.txt", "no-such-package\n")
    put(skill / "scripts/draw.py", "import no_such_package\n")
    replace(skill / "SKILL.md", "Read the log", "Run scripts/draw.py, read the log")
    person = at_terminal(skill, {INSTALL: "y", RUN: "n"})
    assert "The declared packages will be built first" in person.screen


@pytest.mark.parametrize("where", ["a text browser", "ssh"])
def test_no_browser_takes_over_the_terminal(at_terminal, skill, opened, monkeypatch, where):
    if where == "ssh":
        monkeypatch.setenv("SSH_CONNECTION", "1")
        for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
            monkeypatch.delenv(name, raising=False)
    else:
        webbrowser.get().name = "/usr/bin/lynx"
    assert (at_terminal(skill, {RUN: "y"}, "--only", "triggers").status, opened) == (0, [])


def test_a_subscription_is_not_used_unasked(at_terminal, skill, server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    sign_in(tmp_path / "user/.claude")
    person = at_terminal(skill, {"Who should answer?": "y", RUN: "n"}, backend=[])
    assert (person.status, server.requests) == (2, [])
    assert re.search(r"about \d+ calls\n.*\nPaid by +your .*subscription", person.screen)
