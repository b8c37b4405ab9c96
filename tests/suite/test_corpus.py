"""Public files as their authors wrote them, against the right answers in the manifest."""

import json

import pytest

from evallib.suite.check import check
from evallib.suite.find import read_suite
from evallib.suite.parsing import load
from evallib.suite.rubric import read_rubric
from evallib.suite.skill import read_skill


@pytest.fixture
def listed(shared):
    items = json.loads((shared / "corpus/manifest.json").read_bytes())

    def of(*kinds):
        chosen = [
            (shared / "corpus" / item["path"], item) for item in items if item["kind"] in kinds
        ]
        assert chosen
        return chosen

    return of


def test_counts(listed):
    for path, item in listed("triggers", "evals", "behaviour"):
        entry = check(path)
        assert (entry["kind"], entry["counts"] | item["expect"]) == (
            item["kind"],
            entry["counts"],
        ), path


def test_front_matter(listed):
    for path, item in listed("skill"):
        entry, expect = check(path), item["expect"]
        assert (entry["name"], len(entry["description"])) == (
            expect["name"],
            expect["description_chars"],
        ), path
        rules = {problem["rule"] for problem in entry["problems"]}
        assert ("description-cut" in rules) == ("description_chars_as_written" in expect), path
        assert bool(rules & {"portability", "invalid-yaml"}) == (
            "not valid YAML" in item.get("note", "")
        ), path


def test_every_skill_finds_one_of_its_listed_files(listed, shared):
    files = {}
    for path, item in listed("triggers", "evals"):
        if item.get("skill"):
            files.setdefault((item["skill"], item["kind"]), []).append(path)
    for (skill, kind), paths in files.items():
        assert read_suite(read_skill(shared / "corpus" / skill)).sources[kind] in paths


def test_samples(shared):
    counts = check(shared / "samples/triggers-in-tables.md")["counts"]
    assert [counts[label] for label in ("positive", "negative", "borderline")] == [3, 2, 1]
    rubric = read_rubric(load(shared / "samples/eval-rubric.yaml"))
    assert [(query.expect, query.threshold) for query in rubric.queries] == [
        ("trigger", 0.7),
        ("skip", 0.3),
    ]
    assert rubric.queries[1].text == "What changed in the tax law this year?"
    assert [check.type for check in rubric.quality_checks] == ["judge", "manual"]
    assert (len(rubric.golden_path), rubric.compliance_checks[0].penalty) == (3, 0.5)
