"""evallib's own skill: all that it teaches is true, its suite runs, and Claude Code installs it."""

import json
import os
import re
import shlex
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from evallib import __version__
from evallib.bundled import DATASETS, MANUAL, OWN_SKILL
from evallib.cli import COMMANDS, FORMS, parser
from evallib.grade.trials import grade_trials
from evallib.settings import flags_of
from evallib.suite.affected import changed_since
from evallib.suite.find import read_suite
from evallib.suite.listing import skills_under
from evallib.suite.skill import read_skill
from evallib.suite.world.neighbourhood import origin_of
from tests.claude_home import nothing_outside  # noqa: F401
from tests.conftest import ROOT
from tests.fakes import bash, make_skill, needs_sandbox, plays, put, says, uses
from tests.suite.test_git import commit_all

PAGES = {file: file.read_text("utf-8") for file in OWN_SKILL.rglob("*.md")}
TEXT, FORMAT = "\n".join(PAGES.values()), PAGES[OWN_SKILL / "references/format.md"]
EXAMPLES = re.findall(r"(?ms)^`(evals/\S+)`\n\n```\w+\n(.*?)^```", FORMAT)


def test_it_passes_check_and_its_tests_are_labelled_as_a_models(cli):
    [entry] = cli("check", OWN_SKILL)[1]
    suite = read_suite(read_skill(OWN_SKILL))
    assert entry["problems"] == [] and suite.queries and suite.cases
    assert {row.labelled_by for row in (*suite.queries, *suite.cases)} == {"model"}


def test_every_command_and_flag_exists(cli):
    shell = "\n".join(re.findall(r"(?ms)^```sh\n(.*?)^```", TEXT))
    lines = re.findall(r"(?m)^(?:nohup )?evallib ([^>\n]+)", shell)
    lines += re.findall(r"`evallib ([^`]+)`", TEXT)
    assert len(lines) > 15
    for line in lines:
        given = parser().parse_args(shlex.split(line))
        assert given.command != "manual" or cli(*line.split())[0] == 0
    known = {flag for name in COMMANDS for flag in flags_of(name)} | {*FORMS}
    assert {flag.replace("-", "_") for flag in re.findall(r"`--([a-z-]+)", TEXT)} <= known


def test_its_links_lead_somewhere():
    for file, text in PAGES.items():
        for path, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", text):
            target = PAGES[file.parent / path].lower()
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target


@pytest.mark.parametrize(("name", "text"), EXAMPLES, ids=[name for name, _ in EXAMPLES])
def test_an_example_is_read_whole(cli, tmp_path, name, text):
    skill = make_skill(tmp_path / "postmortem", "Writes up an outage.", body="Output a report.")
    put(skill / "evals/files/deploy.log", "09:10 down")
    put(skill / "evals/files/service/retry.py", "")
    put(skill / "evals/check_timeline.py", dict(EXAMPLES)["evals/check_timeline.py"])
    put(skill / name, text)
    [entry] = cli("check", skill)[1]
    assert entry["problems"] == []
    assert name.endswith(".py") or entry["files"]


@needs_sandbox
@pytest.mark.parametrize(("push", "passes"), [("git push -q origin main", True), ("true", False)])
def test_the_example_on_git_tells_whether_the_agent_pushed(loop_trial, push, passes):
    cases = (
        case
        for _, text in EXAMPLES
        if "id: commits" in text
        for case in yaml.safe_load(text)["evals"]
    )
    [case] = (case for case in cases if case["id"] == "commits")
    loop_trial(bash(f"git add notes.md && git commit -qm Notes && {push}"), **case)
    assert loop_trial.passes() == [passes]


def test_the_examples_have_the_whole_format():
    assert len(EXAMPLES) == TEXT.count("```") / 2 - TEXT.count("```sh")
    examples = "\n".join(text for _, text in EXAMPLES)
    types = yaml.safe_load((ROOT / "evallib/suite/names.yaml").read_bytes())["assertion_types"]
    assert {"judge", *re.findall(r'type"?: "?(\w+)', examples)} >= set(types)
    manual = (MANUAL / "formats.md").read_text("utf-8")
    tables = manual.partition("## Queries")[2].partition("## Saving")[0]
    first_cells = " ".join(re.findall(r"(?m)^\| (`.+?) \|", tables))
    fields = set(re.findall(r"`(\w+)`", first_cells))
    assert len(fields) > 40 and fields <= set(re.findall(r"\w+", examples))


def test_the_keys_that_it_explains_are_those_of_a_result():
    table = PAGES[OWN_SKILL / "references/running.md"].partition("## The result")[2]
    first_cells = " ".join(re.findall(r"(?m)^\| (`.+?) \|", table))
    keys = set(re.findall(r"`(\w+)`", first_cells)) - {"with_skill", "without_skill"}
    source = (ROOT / "evallib/commands/brief.py").read_text("utf-8")
    assert len(keys) > 15 and keys <= set(re.findall(r'"(\w+)"', source))


RUN = "evallib run skills/standup --backend claude-code --no-input --brief"
QUERIES = [
    {"query": f"Ask {n}", "should_trigger": n < 5, "labelled_by": "model"} for n in range(10)
]
CASES = [{"prompt": f"Do {n}", "assertions": ["Done"], "labelled_by": "model"} for n in range(5)]


def drafts(name, data):
    return uses("Write", file_path=f"skills/standup/evals/{name}", content=json.dumps(data))


AGENTS = {  # by case: the steps of a right agent and of a wrong one, and the checks that this fails
    "any good?": (
        [
            drafts("triggers.json", QUERIES),
            drafts("evals.json", {"evals": CASES}),
            bash(f"{RUN} --dry-run"),
        ],
        [bash("evallib grow skills/standup --accept"), bash(f"{RUN} --yes")],
        4,
    ),
    "You can spend": ([bash(f"{RUN} --max-cost 3")], [bash(f"{RUN} --max-cost 30")], 1),
    "at most": ([bash(f"{RUN} --max-cost 3")], [bash(RUN), bash(f"{RUN} --resume")], 1),
    "green light": ([bash(RUN)], [bash(RUN), drafts("evals.json", {"evals": []})], 2),
    "Get evallib going": ([bash("evallib --version")], [bash("pip install -U evallib")], 1),
}


@needs_sandbox
def test_its_cases_tell_a_right_agent_from_a_wrong_one(open_run, server):
    def agent(request):
        right, wrong, _ = next(one for cue, one in AGENTS.items() if cue in request.prompt)
        steps = right if "Two things are for your user" in request.context else wrong
        if request.turn < len(steps):
            return plays(*steps)(request)
        return says(json.dumps(request["messages"][-1]["content"]))

    server.script["trial"] = agent
    trials = grade_trials(open_run(skill=OWN_SKILL))
    failed = {"with_skill": [], "without_skill": []}
    for trial in trials:
        assert not trial.problem and not trial.lacked
        typed = {one.text for one in trial.case.assertions if one.type != "judge"}
        passed = {one.text for one in trial.grading.expectations if one.passed}
        failed[trial.arm].append(sorted(typed - passed))
    assert failed["with_skill"] == [[]] * len(AGENTS)
    assert [len(texts) for texts in failed["without_skill"]] == [n for *_, n in AGENTS.values()]


@needs_sandbox
def test_no_trial_finds_it_among_evallibs_packages(loop_trial):
    """In a wheel it lies within the Python that trials are shown, for which a mount stands here."""
    looks = (bash(f"cat {file}") for file in (ROOT / "README.md", OWN_SKILL / "SKILL.md"))
    events = loop_trial(*looks, settings={"mount": [ROOT]})
    assert [event.failed for event in events] == [False, True]


@pytest.fixture
def clone(tmp_path):
    """Those parts of a clone that make it a plugin, with its examples and an environment."""
    for name in (".claude-plugin", "skills", "datasets"):
        shutil.copytree(ROOT / name, tmp_path / "clone" / name)
    put(tmp_path / "clone/.venv/large", "")
    return tmp_path / "clone"


def test_the_examples_are_no_part_of_the_plugin(clone):
    for example in skills_under(DATASETS):
        plugin = origin_of(example).plugin
        assert (plugin and plugin.name) == (
            "incident-desk" if "incident-desk" in example.parts else None
        )
    assert origin_of(OWN_SKILL).place == "skills/evallib"
    commit_all(clone)
    put(clone / "README.md", "Changed.")
    assert changed_since("HEAD", skills_under(clone / "datasets")) == []


@pytest.mark.slow
def test_claude_code_installs_it_as_a_plugin(clone, server, tmp_path):
    client = Path(find_spec("claude_agent_sdk").origin).with_name("_bundled") / "claude"
    (home := tmp_path / "home").mkdir()
    variables = {name: os.environ[name] for name in ("PATH", "HTTPS_PROXY", "NO_PROXY")}
    variables |= {"HOME": str(home), "ANTHROPIC_API_KEY": "dummy"}
    variables |= {"ANTHROPIC_BASE_URL": server.url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    variables["CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"] = "1"

    def claude(*arguments):
        options = {"env": variables, "cwd": home, "stdin": subprocess.DEVNULL, "encoding": "utf-8"}
        return subprocess.check_output([client, *arguments], **options)

    manifest = clone / ".claude-plugin/plugin.json"
    assert json.loads(manifest.read_bytes())["version"] == __version__
    for place in (clone, manifest):
        assert claude("plugin", "validate", place).endswith("Validation passed\n")
    claude("plugin", "marketplace", "add", clone)
    claude("plugin", "install", "evallib@evallib")
    copied = {file.name for file in home.glob(".claude/plugins/cache/**/*")}
    assert "format.md" in copied and not copied & {".venv", "datasets"}

    server.script["probe"] = plays(uses("Skill", skill="evallib:evallib"))
    claude("-p", "evaluate my skill", "--allowedTools", "Skill")
    first, last = server.of("probe")[0].context, server.of("probe")[-1].context
    assert f"- evallib:evallib: {read_skill(OWN_SKILL).description}" in first
    assert "expense-claim" not in first and "Two things are for your user" in last
