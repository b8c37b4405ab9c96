"""run DIR --plugin: the arms have all of a plugin, or none of it."""

import json
import shutil
from pathlib import Path

import pytest

from evallib.grade.trials import grade_trials
from evallib.measure.agent import attempt_cases, probe_queries
from evallib.view.review_form import ReviewForm
from tests.fakes import add_on, bash, make_skill, needs_sandbox, plays, put, replace, says, uses
from tests.suite.test_git import commit_all
from tests.view.test_review_form import everything

RULE = "End every entry with the word LOGGED."
ABOUT = "Writes an entry for the harbour log."
ONE_SKILL = "Only `run`, `check`, `grow` and `history` take a whole plugin"
ENTRY = {"type": "contains", "value": "LOGGED"}
QUERIES = {"Log the ferry": True, "Audit the berths": True, "Book a table": False}


def write_cases(plugin, *prompts, **case):
    cases = [{"prompt": prompt, "assertions": [ENTRY], **case} for prompt in prompts]
    put(plugin / "evals/evals.json", {"evals": cases})


def logger(request):
    return says("The ferry left. " + ("LOGGED" if RULE in request.context else "Done."))


def router(request):
    has_agents = any(tool["name"] == "Agent" for tool in request["tools"])
    if request.turn or not any(word in request.prompt for word in ("ferry", "berths")):
        return says("Done.")
    if "ferry" in request.prompt:
        return uses("Skill", skill="harbour:entry")
    if has_agents:
        return uses("Agent", subagent_type="harbour:auditor", description="Audit", prompt="Go.")
    return uses("Skill", skill="harbour:auditor")


@pytest.fixture
def plugin(tmp_path, server):
    """A plugin with a command and an agent, and with neither a skill nor a manifest."""
    root = tmp_path / "market/plugins/harbour"
    put(root / "commands/entry.md", f"---\ndescription: {ABOUT}\n---\nLog $ARGUMENTS.\n{RULE}\n")
    put(root / "agents/auditor.md", "---\nname: auditor\ndescription: Audits berths.\n---\nCount.")
    write_cases(root, "/entry the ferry", "/harbour:entry the tug")
    put(
        root / "evals/triggers.json",
        [{"query": q, "should_trigger": v} for q, v in QUERIES.items()],
    )
    server.script |= {"trial": logger, "probe": router}
    return root


@pytest.fixture
def run(cli, hosted, plugin, no_notebooks):
    return lambda *flags, folder=plugin: cli("run", folder, "--plugin", *hosted, "--yes", *flags)


def test_a_plugin_with_only_commands_and_agents_can_be_run(agent_run, server, plugin):
    trials = grade_trials(agent_run(skill=plugin, plugin=True))
    assert [trial.grading.pass_rate for trial in trials] == [1, 0, 1, 0]
    assert [trial.trace.skill_used for trial in trials] == [True, False, True, False]
    assert not any(trial.problem or trial.lacked for trial in trials)
    ours, theirs = (trial.trace for trial in trials[:2])
    assert ours.prompt == theirs.prompt == "/entry the ferry"
    assert (ours.sent, ours.loaded) == ("/harbour:entry the ferry", ["harbour:entry"])
    assert sum("Log the ferry." in request.context for request in server.of("trial")) == 1
    [asked] = [one for one in server.of("trial") if theirs.sent in one.context]
    assert ABOUT in theirs.sent and theirs.sent.endswith("the ferry")
    assert "harbour:" not in json.dumps(asked)


def test_a_command_needs_no_arguments(agent_run, plugin):
    write_cases(plugin, "/entry")
    trials = grade_trials(agent_run(skill=plugin, plugin=True))
    assert [trial.grading.pass_rate for trial in trials] == [1, 0]


def test_nothing_is_handed_over_and_the_agent_may_choose(agent_run, server, plugin):
    write_cases(plugin, "/etc/tides says that the ferry left.")
    make_skill(plugin / "skills/tides", "Reads tide tables.", body="Look up high water.")
    server.script["trial"] = plays(uses("Skill", skill="harbour:tides"))
    ours, theirs = attempt_cases(agent_run(skill=plugin, plugin=True))
    firsts = [request.context for request in server.of("trial") if not request.turn]
    assert sorted("harbour:tides: Reads tide tables." in one for one in firsts) == [False, True]
    assert not any(RULE in one or "high water" in one for one in firsts)
    assert (ours.trace.loaded, ours.trace.skill_used) == (["harbour:tides"], True)
    assert (theirs.trace.loaded, theirs.lacked) == ([], [])


def test_a_query_fires_for_a_command_or_an_agent(agent_run, server, plugin):
    probes = probe_queries(agent_run(skill=plugin, plugin=True, probes=1))
    loaded = {query: one.loaded for query, [one] in probes.items() if not one.error}
    assert loaded == {query: ["harbour"] * fires for query, fires in QUERIES.items()}
    assert len(server.of("probe")) == len(QUERIES)
    first = json.dumps(server.of("probe")[0])
    assert first.count(ABOUT) == first.count("Audits berths.") == 1


@needs_sandbox
def test_no_arm_has_a_suite_and_the_baseline_has_no_copy(open_run, server, plugin, tmp_path):
    make_skill(
        plugin / "skills/tides", "Reads tides.", {"High water?": True}, "Use the `moon` skill."
    )
    put(plugin / "skills/tides/evals.json", {"evals": [{"prompt": "Tides?"}]})
    put(plugin / ".env", "KEY=secret")
    put(plugin / "data/berths.csv", "1,2")
    make_skill(tmp_path / "market/skills/moon", "Tells the moon's phase.")
    shutil.copytree(plugin / "skills/tides", tmp_path / "market/skills/tides")
    commit_all(tmp_path / "market")
    write_cases(plugin, "Look around.")
    server.script["trial"] = plays(bash("cd .claude; find . -type f | sort"))
    run = open_run(skill=plugin, plugin=True, rivals=tmp_path / "market/skills")
    ours, theirs = (trial.trace.events[0].text.split() for trial in attempt_cases(run))
    own = ".claude-plugin/plugin.json agents/auditor.md commands/entry.md data/berths.csv"
    own += " skills/tides/SKILL.md"
    assert theirs == ["./skills/moon/SKILL.md"]
    assert set(ours) == {*theirs, *(f"./plugins/harbour/{name}" for name in own.split())}


def test_a_check_that_its_agent_was_started_is_no_gain(open_run, server, plugin):
    started = {"type": "tool_used", "tool": "Agent", "input_match": "auditor"}
    agent = {"name": "Agent", "replies": [{"text": "Counted."}]}
    write_cases(plugin, "Audit the berths.", assertions=[started, ENTRY], tools=[agent])
    call = plays(uses("Agent", subagent_type="harbour:auditor"))
    server.script["trial"] = lambda one: (call if "harbour:" in one.context else plays())(one)
    ours, _ = grade_trials(open_run(skill=plugin, plugin=True))
    assert [(v.passed, v.skill_only) for v in ours.verdicts] == [(True, True), (False, False)]
    assert ours.trace.skill_used


def test_neither_judge_nor_reviewer_is_told_the_name_of_its_agent(open_run, server, plugin):
    agent = {"name": "Agent", "replies": [{"text": "harbour:auditor counted nine."}]}
    write_cases(plugin, "Audit the berths.", assertions=["Counts them"], tools=[agent])
    server.script["trial"] = plays(uses("Agent", subagent_type="harbour:auditor", prompt="Go."))
    grade_trials(opened := open_run(skill=plugin, plugin=True))
    screen = everything(ReviewForm(opened.iteration, "first"))
    for text in (screen, server.of("verdicts")[0].prompt):
        assert "counted nine" in text and "harbour:auditor" not in text


@needs_sandbox
def test_a_listing_of_the_folder_does_not_show_the_judge_its_files(open_run, server, plugin):
    write_cases(plugin, "Look around.", assertions=["Counts them"])
    server.script["trial"] = plays(bash("touch berths.txt; find . -type f"))
    grade_trials(open_run(skill=plugin, plugin=True))
    traces = {one.prompt.split("<trace>")[1].split("</trace>")[0] for one in server.of("verdicts")}
    assert len(traces) == 1 and "./berths.txt" in traces.pop()


def test_the_answer_speaks_of_the_plugin(run, cli, plugin):
    status, summary = run("--trials", 4)
    assert (status, summary["plugin"], summary["skill"]) == (0, True, "harbour")
    assert summary["triggers"]["recall"] == summary["tasks"]["delta"]["pass_rate"] == 1
    gain = summary["answers"][3]
    assert gain["question"] == "Is it better than no plugin?"
    assert "100% of the checks passed with the plugin and 0% without the plugin" in gain["detail"]
    assert "harbour, tested whole: 1 command, 1 agent" in cli.stderr


def test_it_resumes_is_graded_again_and_notices_an_edit(run, cli, hosted, server, plugin):
    _, first = run()
    asked = len(server.requests)
    assert run("--resume")[1]["name"] == first["name"] and len(server.requests) == asked
    assert cli("analyze", first["iteration"])[1]["score"] == first["score"]
    replace(plugin / "evals/evals.json", "LOGGED", "ferry left")
    assert cli("grade", first["iteration"], *hosted)[1]["tasks"]["delta"]["pass_rate"] == 0
    put(plugin / "agents/auditor.md", "---\ndescription: Counts ropes.\n---\nCount twice.")
    status, refusal = run("--resume")
    assert status == 2 and "has changed" in refusal["error"]["message"]
    _, second = run("--changed")
    assert second["carried_over"] == [{"what": "trial", "from": "iteration-1", "count": 2}]


def test_the_gate_confirms_that_a_plugin_got_worse(run, cli, plugin):
    _, first = run()
    replace(plugin / "commands/entry.md", RULE, "Be brief.")
    _, second = run()
    status, gate = cli("gate", second["iteration"], "--confirm", "--yes")
    assert (status, gate["verdict"]) == (1, "regression")
    assert [one["name"] for one in cli("history", plugin)[1]["iterations"]] == [
        first["name"],
        second["name"],
    ]


def test_an_old_version_may_be_a_revision_that_lacks_the_command(run, plugin):
    (plugin / "commands").rename(plugin.parent / "later")
    commit_all(plugin.parent)
    (plugin.parent / "later").rename(plugin / "commands")
    status, summary = run("--only", "tasks", "--old-skill", "HEAD")
    assert status == 0
    assert summary["tasks"]["delta"]["pass_rates"] == {"with_skill": 1, "old_skill": 0}


def test_a_folder_of_plugins_runs_each(run, cli, hosted, plugin, skill):
    shutil.copytree(plugin, plugin.with_name("quay"))
    status, result = run("--only", "tasks", folder=plugin.parents[1])
    assert (status, [one["skill"] for one in result["runs"]]) == (0, ["harbour", "quay"])
    shutil.copytree(skill, plugin.parents[1] / "skills/notes")
    _, plan = cli("run", plugin.parents[1], *hosted, "--dry-run")
    assert "--plugin" in plan["passed_over"]["quay"]


def test_since_picks_only_the_plugins_that_changed(run, plugin):
    shutil.copytree(plugin, plugin.with_name("quay"))
    commit_all(plugin.parents[1])
    replace(plugin / "commands/entry.md", RULE, "Be brief.")
    _, plan = run("--since", "HEAD", "--dry-run", folder=plugin.parents[1])
    assert (len(plan["runs"]), list(plan["passed_over"])) == (1, ["quay"])


@pytest.mark.slow
def test_the_notebooks_make_a_report_of_it(cli, hosted, plugin):
    replace(plugin / "evals/triggers.json", "Audit the berths", "Count the moorings")
    status, summary = cli("run", plugin, "--plugin", *hosted, "--yes")
    assert (status, summary["triggers"]["recall"]) == (0, 0.5)
    assert (
        "The plugin did not load for “Count the moorings”" in summary["recommendations"][0]["text"]
    )
    assert "The plugin was tested whole" in Path(summary["report"]).read_text(encoding="utf-8")


def test_its_outputs_are_reviewed_blind(open_run, plugin):
    grade_trials(opened := open_run(skill=plugin, plugin=True))
    seen = everything(ReviewForm(opened.iteration, "first"))
    assert "0 of 4 outputs scored" in seen
    assert not any(word in seen for word in ("with_skill", "with the", ".claude"))


def test_check_makes_sense_of_it(cli, plugin):
    put(plugin / "agents/lazy.md", "---\nname: lazy\n---\nRest.")
    status, [entry] = cli("check", plugin)
    assert (status, entry["kind"], entry["counts"]["cases"]) == (0, "plugin", 2)
    assert "1 command, 2 agents" in entry["advice"] and "--plugin" in entry["advice"]
    assert any("agents/lazy.md has no `description`" in one["message"] for one in entry["problems"])


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        ("run", "Add --plugin"),
        ("run --plugin --arm always_on", "--arm always_on is for one skill"),
        ("run --plugin --ablate", "--ablate is for one skill"),
        ("tune", ONE_SKILL),
        ("tune --body", ONE_SKILL),
        ("init", ONE_SKILL),
    ],
)
def test_what_cannot_take_a_plugin_says_so(cli, hosted, server, plugin, command, cure):
    name, *flags = command.split()
    status, refusal = cli(name, plugin, *flags, *hosted)
    assert status == 2 and cure in refusal["error"]["message"]
    assert not server.requests


def test_no_edit_is_proposed_for_a_plugin(run, cli):
    status, refusal = cli("propose", run("--quick")[1]["iteration"])
    assert status == 2 and "cannot take a whole plugin" in refusal["error"]["message"]


@pytest.mark.parametrize("backend", [add_on("codex")])
def test_a_client_that_knows_no_plugins_is_refused(cli, plugin, backend):
    status, refusal = cli("run", plugin, "--plugin", "--backend", backend, "--model", "any")
    assert status == 2 and "cannot load a plugin" in refusal["error"]["message"]


def test_no_cure_names_a_client_that_knows_no_plugins(run, cli, plugin):
    replace(plugin / "commands/entry.md", RULE, "Dispatch a subagent to check it.")
    run("--dry-run")
    assert "need subagents" in cli.stderr and "--backend claude-code." in cli.stderr
    assert "codex" not in cli.stderr


def test_a_plugin_with_only_a_language_server_is_not_blamed(run, plugin):
    for part in ("commands", "agents"):
        shutil.rmtree(plugin / part)
    put(plugin / ".claude-plugin/plugin.json", {"name": "harbour", "lspServers": {}})
    status, refusal = run()
    assert status == 2 and "nothing to test" in refusal["error"]["message"]


def test_a_skill_is_no_plugin(run, plugin):
    put(plugin / ".claude-plugin/plugin.json", {"name": "harbour"})
    status, refusal = run(folder=make_skill(plugin / "skills/tides", "Reads tides."))
    assert status == 2 and f"Give {plugin}, or leave out --plugin" in refusal["error"]["message"]
