import json
from pathlib import Path

import pytest

from evallib.bundled import DATASETS
from evallib.suite import listing
from evallib.suite.check import check
from evallib.suite.listing import skills_in
from evallib.suite.skill import read_skill
from evallib.suite.transcripts import mask, mine
from evallib.suite.trial_files import contents
from tests.fakes import make_skill, put


def rules(path):
    return {problem["rule"] for problem in check(Path(path))["problems"]}


@pytest.mark.parametrize(
    "save", [str, lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n")]
)
@pytest.mark.parametrize(
    ("written", "read", "rule"),
    [
        (">\n  Writes\n  notes 🚀", "Writes notes 🚀", None),
        ("Use when: asked #1", "Use when: asked #1", "portability"),
        ("Closes #12 too", "Closes", "description-cut"),
        ("One --- two", "One", "description-cut"),
        ("Fine\nmetadata:\n  keys: [@a]", "Fine", "invalid-yaml"),
        ("x" * 1025, "x" * 1025, "description-length"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_front_matter_is_read_as_the_host_reads_it(tmp_path, save, written, read, rule):
    put(
        tmp_path / "a/SKILL.md",
        save(f"---\nname: a\ndescription: {written}\n---\nOutput a list.\n"),
    )
    assert read_skill(tmp_path / "a").description == read
    assert rules(tmp_path / "a") == ({rule} if rule else set())


@pytest.mark.parametrize(
    ("description", "body"),
    [
        ("Helps review things.", "1. Tidy it as needed.\n2. See [this](references/a.md)."),
        ("分析和优化内容", "1. 酌情修改\n2. 阅读 `references/a.md` 里面的全部内容"),
    ],
)
def test_a_vague_skill_is_flagged_in_english_and_chinese(tmp_path, description, body):
    found = rules(make_skill(tmp_path / "a", description, body=body))
    assert found == {
        "generic-verbs",
        "no-exclusion",
        "vague-step",
        "missing-reference",
        "no-output-format",
    }


def test_a_weak_suite_is_flagged(cli, tmp_path):
    skill = make_skill(tmp_path / "the-notes", "Writes tidy release notes from the commit log.")
    rows = [
        ("Sum it", True, None),
        ("sum  IT", True, None),
        ("Hi", True, None),
        ("hi", False, None),
    ]
    rows += [
        ("用the-notes写", True, None),
        ("write tidy release notes from commit log", True, None),
    ]
    rows += [
        ("帮我整理这一版的更新说明", True, "train"),
        ("请帮我整理这一版的更新说明吧", True, "validation"),
    ]
    put(
        skill / "evals/triggers.json",
        [dict(zip(("query", "should_trigger", "split"), row, strict=True)) for row in rows],
    )
    long = {"type": "contains", "value": "one two three four five six seven eight nine ten"}
    case = {
        "prompt": "Say that the total is 42",
        "expected_output": "the total is 42",
        "files": ["../x"],
    }
    put(skill / "evals/evals.json", [case | {"assertions": ["输出质量好", long]}])
    put(tmp_path / "x", "outside")
    assert rules(skill) == {
        *("duplicate", "conflicting-labels", "names-skill", "echoes-description", "near-duplicate"),
        *("missing-input", "leaked-answer", "vague-assertion", "brittle-assertion"),
    }
    assert (
        cli("check", skill)[0],
        cli("check", skill / "SKILL.md")[0],
        cli("check", "absent")[0],
    ) == (1, 0, 2)


def test_the_bundled_examples_are_clean():
    assert {folder.name: rules(folder) for folder in DATASETS.iterdir() if rules(folder)} == {}


def test_the_listing_keeps_descriptions_while_its_budget_lasts():
    entries = [
        listing.ListingEntry(name=f"zz{n:02}", description="x" * (20 if n == 20 else 300))
        for n in range(30)
    ]
    kept = [name for name, text in listing.shown(entries, listing.SMALL_BUDGET).items() if text]
    assert kept == ["zz00", "zz01", "zz02", "zz03", "zz20"]  # as Claude Code 2.1.358 lists them
    assert (
        len(listing.ListingEntry(name="a", description="x" * 1000, when_to_use="y" * 1000).text)
        == 1536
    )


def test_mining_finds_late_triggers_and_passes_over_noise(skill, tmp_path):
    def line(role, content, **more):
        return json.dumps({"type": role, "message": {"content": content}, **more})

    lines = [line("user", "what time is it"), line("user", "notes please, password: hunter2")]
    lines += [line("user", [{"type": "tool_result"}]), line("user", "injected", isMeta=True)]
    lines += [
        line("assistant", [{"type": "tool_use", "name": "Skill", "input": {"skill": "x:notes"}}])
    ]
    put(
        tmp_path / "logs/a/b.jsonl",
        "\n".join([*lines, line("user", "<command-name>/clear"), '{"half']),
    )
    found = [(one.text, one.fired) for one in mine(tmp_path / "logs", read_skill(skill))]
    assert found == [("notes please, password: [masked]", True), ("what time is it", False)]


@pytest.mark.parametrize(
    "template",
    [
        "use sk-ant-{}-0123456789",
        "密码是{}然后",
        "postgres://me:{}@db/x",
        "Bearer {}abcdef",
        "API_KEY='{} 2'",
        "{}@example.com",
        "/home/{}/x",
    ],
)
def test_secrets_are_masked(template):
    assert "s3cret" not in mask(template.format("s3cret"))


def test_only_suites_and_workspaces_are_left_out_of_a_skill_or_a_catalogue(tmp_path):
    kept = ["SKILL.md", "references/google-workspace/api.md", "scripts/eval/run.py"]
    folder = make_skill(tmp_path / "google-workspace/mail", "Sends mail.")
    for name in (*kept[1:], "eval/cases.json", "tests/evals/a.json", "mail-workspace/a.md"):
        put(folder / name, "text")
    make_skill(tmp_path / "mail-workspace/skill-snapshot", "Sends mail.")
    assert list(contents(folder).files) == kept
    assert [skill.name for skill in skills_in(tmp_path)] == ["mail"]


def test_a_file_name_that_the_host_would_miss_is_named(tmp_path):
    put(tmp_path / "a/skill.md", "---\nname: a\ndisable-model-invocation: yes\n---\n")
    skill = read_skill(tmp_path / "a")
    assert ([problem.rule for problem in skill.problems], skill.manual_only) == (
        ["file-name"],
        True,
    )
