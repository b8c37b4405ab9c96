import json
import re
import shutil

import pytest

import evallib
from evallib.backends import Traits
from evallib.cli import main
from evallib.grade.links import MOST_CHECKS, link_checks, linking_work
from evallib.grade.trials import complete
from evallib.store.links import SkillMap
from tests.fakes import contents, links, make_skill, put, replace, says

BODY = """# Notes

This skill is about releases.

- Read the log first.
- Sign the notes with SIGNED.
- Leave the main branch alone.
- Thank the reader.
"""
INTRO, READ, SIGN, BRANCH, THANK = (f"SKILL.md:{line}" for line in (7, 9, 10, 11, 12))
CHECKS = [
    {"text": "It opened the input", "rule": "Read the log first"},
    "The notes are SIGNED",
    "Mentions an export",
]
pytestmark = pytest.mark.usefixtures("no_notebooks")


@pytest.fixture
def skill(tmp_path, server):
    server.script["links"] = lambda request: links(request, background=[1, 3], prohibitions=[4])
    skill = make_skill(tmp_path / "skills/notes", "Writes release notes.", body=BODY)
    put(skill / "evals/evals.json", [{"prompt": "Write up version 1.", "assertions": CHECKS}])
    return skill


@pytest.fixture
def run(cli, skill, hosted):
    """Runs the suite. Gives the frames of its iteration, and keeps its status."""

    def ran(*flags):
        ran.status, summary = cli("run", skill, *hosted, "--yes", "--trials", 1, *flags)
        return evallib.load(summary["iteration"])

    return ran


def tied(saved):
    return list(saved.links[["passage", "linked_by"]].itertuples(index=False, name=None))


def answers(*rows, **more):
    keys = ("check", "passage", "quote")
    reply = {"links": [dict(zip(keys, row, strict=True)) for row in rows], **more}
    return lambda request: says(json.dumps(reply))


def test_one_call_after_the_trials_ties_the_checks_that_have_no_rule(run, server):
    saved = run()
    assert tied(saved) == [(READ, "author"), (SIGN, "model")]
    kinds = dict(zip(saved.passages["passage"], saved.passages["kind"], strict=True))
    assert [kinds[place] for place in (INTRO, SIGN, BRANCH)] == [
        *("background", "instruction", "prohibition")
    ]
    assert list(saved.passages.query("protected")["passage"]) == [BRANCH]
    assert saved.skill_map.coverage == (2, 4, 0)
    assert server.of("links") == server.requests[-1:]
    prompt = server.requests[-1].prompt
    assert "Write up version 1." in prompt
    assert "It opened the input" not in prompt
    assert set(saved.spending["stage"]) == {"trials", "judging", "linking"}


def test_the_plan_shows_the_call_until_it_is_made(run, cli, skill, hosted):
    def planned():
        _, plan = cli("run", skill, *hosted, "--dry-run")
        return [work for work in plan["work"] if "tie" in work]

    assert planned() == ["2 checks to tie to passages"]
    run()
    assert planned() == []


def test_no_later_run_pays_again_and_an_earlier_report_stays_as_it_was(run, server, skill, cli):
    first = run()
    replace(skill / "SKILL.md", "Writes release notes.", "Writes notes.")
    replace(skill / "SKILL.md", "- Sign the", "\n1. Sign the")
    for flags in ([], ["--changed"], ["--resume"]):
        assert run(*flags).skill_map.coverage == (2, 4, 0)
    cli("analyze", first.iteration.folder)
    assert len(server.of("links")) == 1
    replace(skill / "SKILL.md", "Sign the notes", "End the notes")
    server.script["links"] = answers(background=[3], prohibitions=[])
    assert tied(run()) == [(READ, "author")]
    assert "the passages numbered 3," in server.of("links")[-1].prompt
    replace(skill / "SKILL.md", "End the notes", "Sign the notes")
    assert run().skill_map.coverage == (2, 4, 0)
    assert len(server.of("links")) == 2
    shutil.move(first.iteration.folder, "elsewhere")
    assert tied(evallib.load("elsewhere")) == [(READ, "author"), (SIGN, "model")]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (answers((1, 3, "Sign everything in blood")), []),
        (answers((1, 3, "")), []),
        (answers((1, 0, "Sign the notes")), []),
        (answers((0, 3, "Sign the notes"), (9, 3, "Sign the notes"), ("x", None, [])), []),
        (lambda request: says("I would rather not."), []),
        (answers((1, 99, "sign the notes")), [SIGN]),
        (answers((1, 5, "Thank"), (1, 3, "Sign"), (1, 5, "reader")), [THANK, SIGN]),
    ],
)
def test_only_a_verified_quotation_ties_and_none_is_kept(open_run, server, reply, expected):
    server.script["links"] = reply
    for folder in ("one", "two"):
        link_checks(opened := open_run(folder=folder))
        found = SkillMap.of(opened.iteration)
        assert [one.passage.place for one in found.links if one.linked_by == "model"] == expected
        assert (found.coverage.passages, found.untied) == (5, [])
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_call_that_fails_leaves_the_run_complete_and_is_made_again(run, server, cli, status):
    server.script["links"] = lambda request: status
    assert (run().skill_map.coverage, run.status) == ((1, 5, 2), 0)
    assert "not tied to passages yet" in cli.stderr
    server.script["links"] = links
    assert run("--resume").skill_map.coverage == (2, 5, 0)


def add_behaviour(skill):
    put(skill / "evals/behaviour/a.yaml", {"behavioral_checks": ["Thanks the reader"]})


def test_a_cap_goes_to_the_trials_first(run, server):
    run("--workspace", "free", "--max-calls", 99)
    saved = run("--max-calls", len(server.requests) - 1)
    assert (run.status, saved.skill_map.coverage.untied, len(server.of("links"))) == (0, 2, 1)


@pytest.mark.parametrize("flags", [[], ["--max-calls", 99]])
def test_behaviour_checks_are_tied_with_the_others_before_the_map_is_drawn(
    run, server, skill, flags
):
    add_behaviour(skill)
    assert (THANK, "model") in tied(run(*flags))
    assert [one.kind for one in server.requests[-2:]] == ["links", "checks"]


def test_no_link_is_made_after_the_map_is_drawn(run, server, skill):
    add_behaviour(skill)
    replies = iter([lambda request: 400, links])
    server.script["links"] = lambda request: next(replies)(request)
    assert (run().skill_map.coverage.untied, len(server.of("links"))) == (3, 1)


def test_a_run_of_behaviour_cases_alone_has_links(run, skill):
    add_behaviour(skill)
    assert (THANK, "model") in tied(run("--only", "behaviour"))


def test_no_call_is_made_where_every_check_has_a_rule_or_for_a_health_check(run, server, skill):
    run("--quick")
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": CHECKS[:1]}])
    assert tied(run()) == [(READ, "author")]
    assert not server.of("links")


@pytest.mark.parametrize("command", ["grade", "--changed", "--resume"])
def test_an_edited_rule_is_taken_up_with_no_call(run, server, skill, cli, hosted, command):
    checks = [{"check": "Thanks the reader", "rule": "Thank the reader"}]
    behaviour = put(skill / "evals/behaviour/a.yaml", {"behavioral_checks": checks})
    folder, calls = run().iteration.folder, len(server.requests)
    replace(skill / "evals/evals.json", "Read the log first", "main branch")
    replace(behaviour, "Thank the reader", "Read the log")
    if command == "grade":
        cli("grade", folder, *hosted, "--yes")
    saved = evallib.load(folder) if command == "grade" else run(command)
    assert tied(saved) == [(BRANCH, "author"), (SIGN, "model"), (READ, "author")]
    assert len(server.requests) == calls


def test_grade_ties_new_checks_only_if_it_calls_the_judge_anyway(run, skill, cli, hosted):
    folder, untied = run().iteration.folder, []
    for added in (["contains:SIGNED"], ["contains:SIGNED", "Thanks the reader"]):
        checks = CHECKS + added
        put(skill / "evals/evals.json", [{"prompt": "Write up version 1.", "assertions": checks}])
        cli("grade", folder, *hosted, "--yes")
        untied.append(evallib.load(folder).skill_map.coverage.untied)
    assert untied == [1, 0]


def test_the_judge_ties_a_check_whose_rule_has_left_the_skill(run, server, skill, cli):
    checks = [{"text": "The notes are SIGNED", "rule": "Put your name below"}]
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": checks}])
    assert tied(run()) == [(SIGN, "model")]
    assert "is in no passage" in cli.stderr
    assert "Put your name" not in json.dumps(server.requests)


def test_what_does_not_fit_is_split_and_kept_only_when_every_part_has_answered(
    open_run, server, skill
):
    filler = "".join(f"- Filler {number} {'x' * 1000}\n" for number in range(200))
    replace(skill / "SKILL.md", "- Thank", f"{filler}- Thank")
    checks = [f"Item {number}" for number in range(1000, 1000 + MOST_CHECKS)] + [
        "Thanks the reader"
    ]
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": checks}])
    server.script["links"] = lambda request: 400 if "- Thank" in request.prompt else links(request)
    opened = open_run()
    assert linking_work(opened)[0].requests == 4
    link_checks(opened)
    assert len(SkillMap.of(opened.iteration).untied) == len(checks)
    assert max(len(one.prompt) for one in server.requests) < Traits().context
    server.script["links"] = links
    link_checks(opened)
    found = SkillMap.of(opened.iteration)
    assert ([one.passage.text for one in found.links], found.untied) == (
        ["- Thank the reader."],
        [],
    )


def test_no_private_file_or_answer_is_mapped(run, server, skill, cli):
    replace(skill / "SKILL.md", "Thank the reader.", "See evals/notes.md, own.md and more.md.")
    put(skill / ".gitignore", "own.md\n")
    (skill / ".git").mkdir()
    for name in ("evals/notes.md", "own.md", "more.md"):
        put(skill / name, f"Text of {name}")
    saved = run("--include", "own.md")
    assert set(saved.passages["file"]) == {"SKILL.md", "more.md"}
    assert re.findall("Text of (.*)", server.of("links")[0].prompt) == ["more.md"]
    _, [entry] = cli("check", skill, "--include", "own.md")
    assert entry["coverage"]["passages"] == saved.skill_map.coverage.passages


def test_a_baselines_summary_brings_its_links_to_a_fresh_checkout(run, server, skill, cli):
    baseline = shutil.copy(run().iteration.folder / "summary.json", "baseline.json")
    shutil.rmtree("reports")
    assert run("--baseline", baseline).skill_map.coverage == (2, 4, 0)
    assert len(server.of("links")) == 1
    assert cli("check", skill)[1][0]["coverage"]["share"] == 0.5


def test_the_step_that_comparisons_use_makes_no_links(open_run, server):
    complete(opened := open_run())
    assert opened.iteration.trials()[0].grading
    assert not server.of("links")


# evallib check


def checked(capsys, *arguments):
    capsys.readouterr()
    assert main(["check", *map(str, arguments)]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("flags", [[], ["--workspace", "mine"]])
def test_check_gives_the_reports_coverage_with_no_call_and_no_write(
    run, cli, skill, server, tmp_path, capsys, flags
):
    assert "20%: there is a check for 1 of its 5 instructions. 2 checks are not tied" in checked(
        capsys, skill, *flags
    )
    summary = json.loads((run(*flags).iteration.folder / "summary.json").read_bytes())
    before, calls = contents(tmp_path), len(server.requests)
    _, [entry] = cli("check", skill, *flags)
    assert entry["coverage"] == {"share": 0.5, "tested": 2, "passages": 4, "untied_checks": 0}
    assert entry["coverage"].items() <= summary["coverage"].items()
    assert "2 of its 4 instructions.\n" in checked(capsys, skill.parent, *flags)
    assert (contents(tmp_path), len(server.requests)) == (before, calls)


def test_with_no_link_the_coverage_is_unknown_and_not_zero(cli, skill, capsys):
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": CHECKS[1:2]}])
    assert "Coverage is not known. 1 check is not tied" in checked(capsys, skill)
    assert cli("check", skill)[1][0]["coverage"]["share"] is None


def test_a_rule_that_names_no_one_passage_is_warned_of(cli, skill):
    replace(skill / "SKILL.md", "Thank the reader.", "Call `load_user()`, then sign the notes.")
    rules = ["Read the whole log first", "sign the notes", "the", "Call load_user()"]
    checks = [{"text": f"Point {number}", "rule": rule} for number, rule in enumerate(rules)]
    hidden = {"id": "secret", "prompt": "Hush.", "held_out": True, "assertions": checks[:1]}
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": checks}, hidden])
    put(skill / "evals/eval-rubric.yaml", {"golden_path": [{"text": "Waits", "rule": "Wait"}]})
    status, [entry] = cli("check", skill)
    found = [one for one in entry["problems"] if one["rule"] != "no-output-format"]
    lost = "the `rule` 'Read the whole log first' is in no passage of the skill."
    lost += f" Copy a few words from the passage that it tests, perhaps {READ}, or remove it."
    assert status == 0
    assert [one["rule"] for one in found] == ["rule-not-found"] * 2 + ["rule-ambiguous"] * 2
    assert found[0]["message"] == f"evals.json, case 1, check 1 and 1 more: {lost}"
    assert found[1]["message"].startswith("eval-rubric.yaml, golden_path item 1: ")
    assert f"stands at {SIGN}, {THANK}, so it names each" in found[2]["message"]
    assert "so it names none" in found[3]["message"]


def test_a_document_too_large_for_the_map_is_named(cli, skill):
    replace(skill / "SKILL.md", "Thank the reader.", "See big.md.")
    put(skill / "big.md", "Word. " * 100_000)
    [problem] = [one for one in cli("check", skill)[1][0]["problems"] if one["rule"] == "map-limit"]
    assert "leaves out big.md" in problem["message"]


def test_a_whole_plugin_maps_its_skills_commands_and_agents(cli, tmp_path, open_run):
    plugin = tmp_path / "kit"
    put(plugin / ".claude-plugin/plugin.json", {"name": "kit"})
    make_skill(plugin / "skills/notes", "Writes notes.", body="Follow ref/style.md.")
    put(plugin / "skills/notes/ref/style.md", "Be brief.")
    put(plugin / "commands/ship.md", "Tag it, as `${CLAUDE_PLUGIN_ROOT}/shared/tags.md` says.")
    put(plugin / "shared/tags.md", "Tags begin with v.")
    put(plugin / "agents/critic.md", "---\nname: critic\ndescription: Reads.\n---\nFind faults.")
    put(plugin / "README.md", "For people.")
    checks = [{"text": "It is tagged v2", "rule": "Tags begin with v"}]
    put(plugin / "evals/evals.json", [{"prompt": "/ship", "assertions": checks}])
    found = SkillMap.of(open_run(skill=plugin, plugin=True, backend="claude-code").iteration)
    assert [one.place for one in found.passages] == [
        *("skills/notes/SKILL.md:5", "commands/ship.md:1", "agents/critic.md:5"),
        *("skills/notes/ref/style.md:1", "shared/tags.md:1"),
    ]
    _, [entry] = cli("check", plugin, "--plugin")
    assert entry["coverage"]["share"] == found.coverage.share == 1 / 5
