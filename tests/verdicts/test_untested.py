"""The gate names the edits that no check tests, and the passage whose check fell."""

import json
import random
from pathlib import Path

import pytest

from evallib.analyse.gate import Gate
from evallib.analyse.progress import Progress
from evallib.store.summary import Outline, PassageResult, Summary
from evallib.suite.passages import passages_of
from evallib.suite.rewording import counterparts
from evallib.view import gate_report
from evallib.view.wording import worded
from tests.benchmarks.gate import COMMON

SAFETY = "- Never force-push to a shared branch.\n"
BODY = f"""# Commits

A skill for tidy histories.

1. Stage the files that belong together.
2. Write the subject in the imperative, and keep it under fifty characters.
3. Run `git log -n 1` afterwards.

{SAFETY}- 提交之前先运行全部测试，并且检查结果。
"""
CHECKS = {"imperative": "The subject is imperative"}


def mapped(body, checks=CHECKS, **files):
    contents = {"SKILL.md": f"---\nname: a\n---\n{body}"} | files
    rules = [
        PassageResult(
            file=one.file,
            line=one.line,
            last_line=one.last_line,
            text=one.text,
            kind="background" if one.text.startswith("A skill") else "instruction",
            checks=[check for word, check in checks.items() if word in one.text],
        )
        for one in passages_of({name: text.encode() for name, text in contents.items()})
    ]
    return Summary(**COMMON, version=Outline(body=body, files=files), rules=rules)


def unmapped(body, **files):
    return mapped(body, **files).model_copy(update={"rules": []})


def named(before, after):
    return gate_report.verdict_of(Gate(before, after))["untested"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (SAFETY, "", [("removed", 12)]),
        ("Never force-push", "Try not to force-push", [("changed", 12)]),
        ("-n 1", "n -1", [("changed", 10)]),
        ("全部测试", "部分测试", [("changed", 13)]),
        (SAFETY, "- Be brief.\n", [("removed", 12)]),
        ("1. Stage the files that belong together.\n2.", "1.", [("removed", 8)]),
        ("files that belong", "files\n   that belong", []),
        ("全部测试，", "全部\n  测试，", []),
        ("- Never", "* Never", []),
        ("\n", "\r\n", []),
        ("tidy histories", "neat commits", []),
        ("in the imperative", "as an order", []),
        ("2. Write the subject in the imperative, and keep it under fifty characters.\n", "", []),
        (SAFETY, f"{SAFETY}- Sign the commit.\n", []),
    ],
)
def test_which_edits_are_named(old, new, expected):
    found = named(mapped(BODY), mapped(BODY.replace(old, new)))
    assert [(one["change"], one["line"]) for one in found] == expected


def test_a_passage_that_moves_within_a_file_or_to_another_has_not_changed():
    without = BODY.replace(SAFETY, "")
    assert not named(mapped(BODY), mapped(f"{without}\n## Safety\n\n{SAFETY[2:]}"))
    assert not named(mapped(BODY), mapped(f"{without}\nSee rules.md.", **{"rules.md": SAFETY}))


def test_of_a_text_that_stood_twice_the_copy_that_went_is_named():
    twice = f"{SAFETY}\n{BODY}"
    assert [one["line"] for one in named(mapped(twice), mapped(BODY))] == [4]
    assert [
        one["line"] for one in named(mapped(twice), mapped(twice.replace(f"\n{SAFETY}", "\n")))
    ] == [14]


@pytest.mark.parametrize(
    ("tested", "now", "expected"),
    [
        ("", "- Push the branch under the ticket's name.", [SAFETY.strip()]),
        ("- Push the branch.", "- Push to the shared branch.", [SAFETY.strip()]),
        ("- Push the branch.", f"- Push the branch. {SAFETY[2:]}", []),
        ("", "- Push with care: never force it on a shared branch.", []),
    ],
)
def test_a_tested_passage_does_not_vouch_for_one_that_it_resembles(tested, now, expected):
    checks = {"Push": "It pushes"}
    found = named(mapped(SAFETY + tested, checks), mapped(now, checks))
    assert [one["text"] for one in found] == expected


def test_a_held_out_check_counts():
    before = mapped(BODY)
    before.rules[-2].held_out_checks = 1
    assert not named(before, mapped(BODY.replace(SAFETY, "")))


def test_with_no_map_it_does_not_claim_that_a_check_is_lacking():
    [removed] = named(unmapped(BODY), mapped(BODY.replace(SAFETY, "")))
    assert (removed["line"], "is not known" in removed["what"]) == (None, True)
    [changed] = named(unmapped(BODY), mapped(BODY.replace("shared", "protected")))
    assert (changed["line"], "no check is tied" in changed["what"]) == (12, True)
    assert not named(unmapped(BODY), mapped(BODY.replace("fifty", "sixty").replace("tidy", "neat")))
    linked = f"{BODY}\nSee rules.md.", {"rules.md": "Sign it."}
    assert not named(mapped(linked[0], **linked[1]), unmapped(linked[0], **linked[1]))


def test_every_form_of_the_verdict_has_it_as_text(tmp_path):
    rule = "- Never write <script> or @everyone | here.\n"
    gate = Gate(mapped(BODY + rule), mapped(BODY))
    one = gate_report.verdict_of(gate) | {"verdict": "pass"}
    assert "<script>" in worded(Progress(gate).findings())
    for document in (one, gate_report.together([one], "skipped")):
        assert "`evallib grow`" in gate_report.as_text(document)
        markdown = Path(gate_report.save_verdict(document, tmp_path)["markdown"])
        assert "&lt;script> or @\u2060everyone" in markdown.read_text(encoding="utf-8")
        assert rule.strip() in json.dumps(json.loads((tmp_path / "gate.json").read_bytes()))


def test_whatever_is_shuffled_only_what_was_removed_is_found():
    rng = random.Random(0)
    for _ in range(100):
        before = [f"Rule {rng.randrange(20)}" for _ in range(rng.randrange(30))]
        after = rng.sample(before, rng.randint(0, len(before)))
        found = counterparts(before, [f"{n}. {text}" for n, text in enumerate(after)])
        kept = sorted((at, text) for at, text in zip(found, before, strict=True) if at is not None)
        assert kept == list(enumerate(after))
