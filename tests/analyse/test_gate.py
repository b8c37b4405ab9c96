"""The gate, from edits to the code review example down to its verdict and its files."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from evallib.bundled import DATASETS
from tests.benchmarks.gate import shares
from tests.fakes import QUERIES, make_skill, put, replace, route, says, uses, verdicts

pytestmark = pytest.mark.usefixtures("no_notebooks")


def test_simulated_noise_seldom_rings_and_real_damage_does():
    plain, _, _, confirmed = shares(150, "queries", 20, 3, 0)
    assert confirmed <= 0.05 < plain
    assert shares(100, "queries", 20, 3, 4)[-1] >= 0.9


def reviews_as_told(request):
    """It opens the checklist only if the skill says so."""
    steps = [uses("Read", file_path=request.prompt.rpartition("\n- ")[2])]
    if "take the change through each group" in request.instructions:
        steps += [uses("Read", file_path=".claude/skills/code-review/references/checklist.md")]
    steps += [uses("Write", file_path="outputs/review.md", content="APPROVE"), says("Done.")]
    return steps[request.turn]


@pytest.mark.parametrize(
    ("old", "new", "measured", "red", "suspect"),
    [
        ("Reviews a diff, pull", "Helps.\nold: a", {"probe"}, "trigger", "The description"),
        (
            "2. Read [references/checklist.md](references/checklist.md) and take the change "
            "through each group that applies.\n",
            "",
            {"trial", "checks"},
            "compliance",
            "SKILL.md lost “2. Read",
        ),
        (
            "Write in the user's language, but keep the headings, severity tags and verdict in "
            "English so that they can be searched.\n",
            "",
            {"trial", "checks"},
            "behaviour: review-in-chinese",
            "SKILL.md lost “Write in the user's language",
        ),
        ("what would hurt", "what could hurt", {"trial", "checks"}, None, None),
    ],
    ids=["description", "step", "rule", "typo"],
)
def test_an_edit_turns_it_red_for_the_right_reason(
    cli, server, hosted, tmp_path, old, new, measured, red, suspect
):
    skill = shutil.copytree(DATASETS, tmp_path / "skills") / "code-review"
    server.script["trial"] = reviews_as_told
    server.script["verdicts"] = lambda request: verdicts(request, quote="APPROVE")
    first = cli("run", skill, "--yes", *hosted)[1]
    assert (first["score"]["compliance"], first["behaviour"]["pass_rate"]) == (100, 1)

    replace(skill / "SKILL.md", old, new)
    server.requests.clear()
    second = cli("run", skill, "--changed", "--yes", *hosted)[1]
    assert {request.kind for request in server.requests} >= measured
    assert bool(server.of("probe")) == ("probe" in measured)

    status, gate = cli("gate", second["iteration"], "--confirm", "--yes")
    failed = {one["name"]: one for one in gate["checks"] if one["verdict"] != "pass"}
    assert (status, list(failed)) == ((1, [red]) if red else (0, []))
    assert len(ElementTree.parse(gate["junit"]).findall(".//failure")) == len(failed)
    if red:
        assert failed[red]["moved"]
        assert failed[red]["suspect"].startswith(suspect)
        assert "Likely cause:" in Path(gate["markdown"]).read_text(encoding="utf-8")


def test_one_flipped_query_is_inconclusive_until_confirmed(cli, skill, server, hosted):
    cli("run", skill, "--only", "triggers", *hosted)
    server.script["probe"] = lambda r: says("No.") if "v2" in r.prompt else route(r)
    current = cli("run", skill, "--only", "triggers", *hosted)[1]["iteration"]
    assert (cli("gate", current)[0], cli("gate", current, "--strict")[0]) == (3, 1)

    server.script["probe"], server.requests = route, []
    assert cli("gate", current, "--confirm", "--dry-run")[1]["work"] == ["18 probes"]
    assert cli("gate", current, "--confirm")[1]["verdict"] == "pass"
    assert [request.prompt for request in server.requests] == ["Draft release notes for v2"] * 18


@pytest.mark.parametrize("fault", ["incomplete", "dropped", "relabelled", "model", "part"])
def test_a_run_that_cannot_be_compared_does_not_pass(cli, skill, hosted, fault):
    cli("run", skill, *hosted)
    query = "Take notes on this meeting"
    labels = {
        "dropped": {text: label for text, label in QUERIES.items() if text != query},
        "relabelled": QUERIES | {query: True},
    }
    rows = labels.get(fault, QUERIES).items()
    put(skill / "evals/triggers.json", [{"query": q, "should_trigger": b} for q, b in rows])
    flags = {"incomplete": "--max-calls 30", "model": "--model other", "part": "--only tasks"}
    current = cli("run", skill, *hosted, *flags.get(fault, "").split())[1]["iteration"]
    status, gate = cli("gate", current, "--strict")
    assert (status, gate["verdict"]) == (3, "inconclusive")


def test_targets_can_be_required(cli, skill, hosted):
    current = cli("run", skill, "--only", "triggers", *hosted)[1]["iteration"]
    wanted = ["recall=75%", "recall=0.8", "quality=50", "recall=80", "speed=1"]
    assert [cli("gate", current, "--require", one)[0] for one in wanted] == [0, 1, 3, 2, 2]


def test_a_summary_in_git_is_all_that_a_fresh_checkout_needs(cli, skill, server, hosted, tmp_path):
    put(skill / "evals/behaviour/sign.yaml", "behavioral_checks: [It signs off with SIGNED.]")
    first = cli("run", skill, *hosted)[1]
    baseline = shutil.copy(Path(first["iteration"], "summary.json"), tmp_path / "baseline.json")
    shutil.rmtree(tmp_path / "reports")
    server.requests.clear()
    same = cli("run", skill, "--changed", "--baseline", baseline, *hosted)[1]
    assert (server.requests, same["score"]) == ([], first["score"])
    assert same["triggers"] == first["triggers"]
    assert {one["what"] for one in same["carried_over"]} == {"probe", "trial", "behaviour case"}

    shutil.rmtree(tmp_path / "reports")
    replace(skill / "SKILL.md", " Always sign off with SIGNED.", "")
    broken = cli("run", skill, "--changed", "--baseline", baseline, *hosted)[1]
    assert (len(server.of("probe")), len(server.of("trial"))) == (0, 2 * 3 * (1 + 10))
    status, gate = cli("gate", broken["iteration"], "--baseline", baseline, "--confirm")
    red = [one["name"] for one in gate["checks"] if one["verdict"] == "regression"]
    assert (status, red) == (1, ["quality", "behaviour: sign"])


@pytest.mark.parametrize(
    ("change", "again"),
    [
        (lambda s: replace(s.parent / "tables/SKILL.md", "Books", "Finds"), {"probe"}),
        (lambda s: put(s / "evals/log.txt", "Faster export!"), {"trial", "verdicts"}),
        (lambda s: replace(s / "evals/evals.json", "Mentions", "Names"), {"verdicts", "links"}),
        (lambda s: put(s / "scripts/a.py", "pass"), {"trial", "verdicts"}),
        (lambda s: None, set()),
    ],
    ids=["rival", "input", "assertion", "script", "nothing"],
)
def test_only_what_changed_is_measured_again(cli, skill, server, hosted, change, again):
    cli("run", skill, *hosted)
    change(skill)
    server.requests.clear()
    assert cli("run", skill, "--changed", *hosted)[0] == 0
    assert {request.kind for request in server.requests} == again


def test_the_baseline_arm_can_be_reused_and_is_marked(cli, skill, hosted):
    cli("run", skill, "--only", "tasks", *hosted)
    trials = cli("run", skill, "--only", "tasks", "--reuse-baseline", *hosted)[1]["tasks"]["trials"]
    assert [trial["carried_from"] for trial in trials] == [None, "iteration-1"] * 2


def test_a_catalogue_is_gated_skill_by_skill(cli, skill, hosted):
    first = cli("catalogue", skill.parent, *hosted)[1]["iteration"]
    make_skill(skill.parent / "all", "Draft and write release notes for v2 from the log.")
    second = cli("catalogue", skill.parent, *hosted)[1]["iteration"]
    status, gate = cli("gate", second, "--baseline", Path(first, "catalogue.json"), "--confirm")
    [red] = [one for one in gate["checks"] if one["verdict"] != "pass"]
    assert (status, red["name"]) == (1, "trigger of notes")
    assert red["suspect"].startswith("all joined the list of skills")
    assert json.loads(Path(second, "gate.json").read_bytes())["verdict"] == "regression"
    assert red["moved"][0].endswith("it goes to all")
    floor = cli("gate", first, "--require", "recall=0.8")[1]["checks"][-1]
    assert (floor["verdict"], floor["moved"]) == ("regression", ["notes: 0.75"])


def test_fewer_false_triggers_hide_no_fall_in_recall(cli, skill, server, hosted):
    cli("run", skill, "--only", "triggers", *hosted)
    make_skill(skill.parent / "newcomer", "Also writes notes.")
    replace(skill / "SKILL.md", "description: ", "description: Rarely. ")
    quiet = ("v2", "meeting")
    server.script["probe"] = lambda r: (
        says("No.") if "Rarely" in r.context and any(w in r.prompt for w in quiet) else route(r)
    )
    current = cli("run", skill, "--only", "triggers", *hosted)[1]["iteration"]
    assert "first chosen: newcomer" in cli.stderr
    status, gate = cli("gate", current, "--confirm")
    verdicts = {one["name"]: one["verdict"] for one in gate["checks"]}
    assert (status, verdicts) == (1, {"trigger": "pass", "recall": "regression"})
