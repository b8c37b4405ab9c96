"""With no backend named, a person is offered what was found, and nobody else gets one."""

import json
import shlex

import pytest

import evallib
from evallib.commands.grow import grow
from evallib.errors import InputError
from evallib.measure import offer
from evallib.measure.agent import probe_queries
from evallib.settings import Settings
from tests.fakes import contents, put, replace, says
from tests.person import END_OF_INPUT, Person

WHO = "Who should answer?"
pytestmark = pytest.mark.usefixtures("key_alone")


@pytest.fixture
def signed_in(monkeypatch):
    found = classmethod(lambda _: "Claude Code, signed in")
    monkeypatch.setattr("evallib.backends.claude_code.backend.ClaudeCode.found", found)


@pytest.fixture
def transcript(tmp_path):
    load = {"type": "tool_use", "id": "1", "name": "Skill", "input": {"skill": "notes"}}
    said = [load, {"type": "text", "text": "Here are the notes."}]
    lines = [
        {"type": "user", "message": {"role": "user", "content": "Write up version 2."}},
        {"type": "assistant", "message": {"model": "claude-opus-5", "content": said}},
    ]
    return put(tmp_path / "talk.jsonl", "\n".join(map(json.dumps, lines)))


def test_with_nobody_to_ask_no_command_spends_or_writes(cli, skill, server, transcript, tmp_path):
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Write.", "labelled_by": "model"}]})
    before = contents(tmp_path)
    for command in (
        ["run", skill],
        ["run", skill, "--dry-run"],
        ["run", skill, "--resume"],
        ["run", skill, "--model", "claude-haiku-5-5"],
        ["run", skill, "--judge-backend", "anthropic"],
        ["run", skill.parent],
        ["tune", skill],
        ["tune", skill, "--body", "--grow"],
        ["run", skill, "--grow"],
        ["run", skill, "--accept"],
        ["grow", skill],
        ["init", skill, "--draft"],
        ["catalogue", skill.parent],
        ["grade", transcript, "--skill", skill],
    ):
        status, document = cli(*command, "--yes")
        assert status == 2, command
        message = document["error"]["message"]
        assert "--backend anthropic: " in message and "ANTHROPIC_API_KEY" in message
        assert "claude-code" not in message and cli.stderr.count("nobody to ask") == 1
    assert contents(tmp_path) == before and not server.requests
    assert not (tmp_path / "reports").exists() and not offer.last_choice_file().exists()


def test_with_nothing_found_it_says_how_to_get_one(cli, skill, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    status, document = cli("run", skill)
    assert status == 2 and "install Claude Code and sign in" in document["error"]["message"]
    assert "--backend anthropic" not in document["error"]["message"]


def test_no_input_and_a_named_backend_ask_nothing(cli, skill, monkeypatch):
    with Person() as person:
        assert cli("run", skill, "--dry-run", "--no-input")[0] == 2
        assert cli("run", skill, "--dry-run", "--backend", "anthropic")[0] == 0
        monkeypatch.setenv("EVALLIB_BACKEND", "anthropic")
        assert cli("run", skill, "--dry-run")[0] == 0
    assert not person.screen and not offer.last_choice_file().exists()


def test_one_answer_holds_for_several_skills_and_stays_out_of_the_workspace(
    cli, skill, server, signed_in, no_notebooks, tmp_path
):
    with Person({WHO: "2"}) as person:
        status, document = cli("run", skill.parent, "--only", "triggers", "--yes")
    assert (status, person.asked) == (0, [WHO])
    assert "1. claude-code (claude-" in person.screen and "2. anthropic (claude-" in person.screen
    assert [one["backend"] for one in document["runs"]] == ["anthropic", "anthropic"]
    assert server.of("probe") and "add --backend anthropic" in cli.stderr
    assert not offer.last_choice_file().is_relative_to(tmp_path)


def test_the_last_choice_comes_first_but_is_never_taken_unasked(cli, skill, signed_in):
    with Person({WHO: "2"}):
        assert cli("run", skill, "--dry-run")[1]["backend"] == "anthropic"
    assert cli("run", skill, "--dry-run", "--yes")[0] == 2
    with Person({WHO: ""}) as person:
        assert cli("run", skill, "--dry-run")[1]["backend"] == "anthropic"
    assert "1. anthropic" in person.screen and "2. claude-code" in person.screen


@pytest.mark.parametrize("answer", ["n", END_OF_INPUT])
def test_declining_ends_a_run_of_several_at_once(cli, skill, server, tmp_path, answer):
    with Person({WHO: answer}):
        status, document = cli("run", skill.parent, "--yes")
    assert status == 2 and "No backend was chosen" in document["error"]["message"]
    assert not server.requests and not (tmp_path / "reports").exists()


@pytest.mark.parametrize(
    "held", [b"\xff\xfe\x00", b"", b"planted:Backend", b'{"base_url": "http://127.0.0.1:1"}', None]
)
def test_a_damaged_last_choice_costs_only_the_order(cli, skill, signed_in, tmp_path, held):
    put(tmp_path / "planted.py", "open('ran', 'w').close()")
    file = offer.last_choice_file()
    file.parent.mkdir(parents=True, exist_ok=True)
    if held is None:  # it can be neither read nor replaced
        file.mkdir()
    else:
        file.write_bytes(held)
    with Person({WHO: "2"}) as person:
        status, plan = cli("run", skill, "--dry-run")
    assert (status, plan["backend"]) == (0, "anthropic") and "1. claude-code" in person.screen
    assert not (tmp_path / "ran").exists()


def test_faults_of_the_input_come_before_the_question(cli, skill, tmp_path):
    broken = put(tmp_path / "broken.json", "{")
    with Person():
        for command, cause in (
            (["run", tmp_path / "nowhere"], "nowhere"),
            (["run", skill, "--evals", broken], "broken.json"),
            (["run", skill, "--old-skill", tmp_path], "holds no skill"),
            (["run", skill, "--tag", "absent"], "absent"),
            (["run", skill, "--only", "behaviour"], "Found no behaviour cases"),
            (["run", skill, "--baseline", tmp_path / "gone.json"], "gone.json"),
            (["tune", skill, "--body"], "To tune a body takes"),
            (["grow", skill, "--triggers", broken], "broken.json"),
            (["catalogue", tmp_path / "nowhere"], "nowhere"),
            (["grade", tmp_path / "gone.jsonl", "--skill", skill], "gone.jsonl"),
        ):
            status, document = cli(*command)
            assert status == 2 and cause in document["error"]["message"], command


def test_no_key_that_was_found_is_offered_to_another_server(cli, skill, server):
    with Person():
        status, document = cli("run", skill, "--base-url", server.url, "--yes")
    assert status == 2 and "which API it speaks" in document["error"]["message"]
    assert "local" not in document["error"]["message"] and not server.requests


def test_a_named_model_is_shown_in_the_offer_and_chooses_no_backend(cli, skill, monkeypatch):
    monkeypatch.setenv("EVALLIB_MODEL", "claude-haiku-5-5")
    assert cli("run", skill, "--dry-run")[0] == 2
    with Person({WHO: "1"}) as person:
        assert cli("run", skill, "--dry-run")[1]["model"] == "claude-haiku-5-5"
    assert "anthropic (claude-haiku-5-5)" in person.screen and "local" not in person.screen


def test_an_iteration_keeps_its_backend_and_other_commands_need_none(
    cli, skill, no_notebooks, tmp_path
):
    assert cli("run", skill, "--backend", "anthropic", "--yes")[0] == 0
    made = tmp_path / "reports/notes/iteration-1"
    with Person() as person:
        for command in (
            ["run", skill, "--resume", "--no-input"],
            ["run", skill, "--resume", "--dry-run"],
            ["grade", made, "--yes"],
            ["propose", made, "--dry-run"],
            ["analyze", made],
            ["gate", made, "--require", "recall=0.1"],
            ["history", skill],
            ["check", skill],
            ["grow", skill, "--accept"],
            ["init", skill],
            ["init", skill, "--dry-run"],
        ):
            assert cli(*command)[0] != 2, (command, cli.stderr)
    assert not person.screen


def test_accepting_advises_a_command_that_needs_no_question(cli, skill, open_run, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    draft = {"query": "Write the release notes", "should_trigger": True, "labelled_by": "model"}
    put(skill / "evals/triggers.json", [draft])
    open_run(folder="reports/notes/iteration-1", base_url=None, model="claude-haiku-5-5")
    replace(skill / "SKILL.md", "SIGNED", "LOVE")
    advised = shlex.split(grow(Settings.of({"skill": skill, "accept": True})).text.split("`")[1])
    status, plan = cli(*advised[1:], "--dry-run")
    assert (status, plan["backend"], plan["model"]) == (0, "anthropic", "claude-haiku-5-5")


def test_nothing_is_spent_on_the_agent_of_a_transcript(
    cli, skill, server, transcript, no_notebooks, tmp_path
):
    status, summary = cli("grade", transcript, "--skill", skill, "--judge-backend", "anthropic")
    assert status != 2 and summary["backend"] == "claude-code"
    server.script["edits"] = lambda request: says('{"edits": []}')
    assert cli("propose", summary["iteration"])[0] == 0
    assert "(anthropic)" in cli.stderr and "claude-code" not in cli.stderr
    assert [request["model"] for request in server.of("edits")] != ["claude-opus-5"]
    status, document = cli("propose", summary["iteration"], "--try-first", "--yes")
    assert status == 2 and "add --backend claude-code" in document["error"]["message"]
    assert len(server.of("edits")) == 1


def test_python_is_asked_once_and_refused_with_nobody_there(skill, server, tmp_path):
    with pytest.raises(InputError, match="--backend anthropic"):
        evallib.start({"skill": skill, "yes": True})
    assert not (tmp_path / "reports").exists()
    with Person({WHO: "1"}):
        run = evallib.start({"skill": skill})
        assert len(run.probes()) == 24 and server.of("probe")
        assert evallib.start({"skill": skill}, job="tuning").manifest.agent == run.manifest.agent


def test_what_only_reads_needs_no_backend_and_hands_its_options_on(skill, server, tmp_path):
    own = put(tmp_path / "own.json", [{"query": "Write release notes", "should_trigger": True}])
    with Person():
        assert len(evallib.start({"skill": skill, "measure": False}).saved.queries) == 8
        reading = evallib.start({"skill": skill, "triggers": own}, needs_model=False)
    with pytest.raises(InputError, match="names no backend"):
        reading.probes()
    for needing in ({"draft": True}, {"propose": True}):
        with pytest.raises(InputError, match="nobody to ask"):
            evallib.start({"skill": skill, **needing}, needs_model=False)
    with pytest.raises(InputError, match="nobody to ask"):
        evallib.start({"skill": skill}, reuse=True)
    assert not server.requests

    measuring = evallib.start({"skill": skill, "backend": "anthropic"})
    assert set(measuring.probes()["query"]) >= {"Write release notes"}
    assert len(measuring.saved.queries) == 1
    for later in ({"reuse": True}, {"reuse": True, "needs_model": False}):
        assert (
            evallib.start({"skill": skill}, **later).iteration.folder == measuring.iteration.folder
        )


def test_an_iteration_that_was_begun_with_no_backend_takes_the_first_one(skill, tmp_path):
    own = put(tmp_path / "own.json", [{"query": "Write release notes", "should_trigger": True}])
    named = {"iteration": tmp_path / "mine"}
    evallib.start(named | {"skill": skill, "triggers": own, "probes": 2}, needs_model=False)
    with pytest.raises(InputError, match="nobody to ask"):
        evallib.start(named)
    probe_queries(evallib.start(named | {"backend": "anthropic"}))
    again = evallib.start(named)
    assert (again.manifest.agent.backend, again.manifest.probes) == ("anthropic", 2)
    assert len(again.saved.queries) == 1 and not again.iteration.gaps(["triggers"])


@pytest.mark.slow
def test_papermill_is_nobody_to_ask(papermill, skill, server, tmp_path):
    refused = papermill("02", skill=skill, yes=True)
    assert refused.returncode and 'set backend = "anthropic"' in refused.stderr
    assert not (tmp_path / "reports").exists()
    for number, more in (("01", {}), ("05", {}), ("02", {"measure": False})):
        done = papermill(number, skill=skill, **more)
        assert not done.returncode, done.stderr
    assert not server.requests


@pytest.mark.browser
@pytest.mark.slow
def test_jupyterlab_asks_once_for_a_notebook(lab, skill, server):
    put(offer.last_choice_file(), "anthropic")  # first, whether or not this machine has a client
    with lab("02_trigger_testing.ipynb", "lab", skill) as page:
        box = page.locator("input.jp-Stdin-input")
        box.wait_for()
        assert page.get_by_text("1. anthropic").count() == 1 and not server.requests
        box.press("Enter")
        page.locator(".jp-OutputArea", has_text="Each dot is what was measured").wait_for()
        kernel = "jupyterapp.shell.currentWidget.sessionContext.kernelDisplayStatus"
        page.wait_for_function(f"{kernel} == 'idle'")
        probes = len(server.of("probe"))
        assert page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')") is True
        assert page.get_by_text(WHO).count() == 0
    assert len(server.of("probe")) == probes > 0
