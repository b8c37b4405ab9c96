"""Slips in a suite that would switch a guard off, or give a secret away."""

import pytest

from evallib.errors import InputError
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from tests.fakes import put


def suite_with(skill, **fields):
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": ["It is short."]} | fields])
    return read_suite(read_skill(skill))


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("asertions", "assertions"),
        ("mustpas", "must_pass"),
        ("setpu", "setup"),
        ("must_not_contian", "must_not_contain"),
        ("Held-Ot", "held_out"),
    ],
)
def test_a_near_miss_in_a_case_is_refused(skill, key, meant):
    with pytest.raises(InputError, match=f"item 1: `{key}` .* mean `{meant}`"):
        suite_with(skill, **{key: True})


@pytest.mark.parametrize(
    ("rubric", "meant"),
    [
        ("forbiden: [{tool: Write}]", "forbidden"),
        ("compliance: {goldenpaht: [{tool: Read}]}", "golden_path"),
        ("quality: {cheks: [It is short.]}", "checks"),
        ("qualty: {checks: [It is short.]}", "quality"),
    ],
)
def test_a_near_miss_in_a_rubric_is_refused(skill, rubric, meant):
    put(skill / "evals/eval-rubric.yaml", rubric)
    with pytest.raises(InputError, match=f"If you mean `{meant}`"):
        read_suite(read_skill(skill))


@pytest.mark.parametrize(
    "key", ["user_id", "expected_count", "filter", "unexpected_output", "difficulty"]
)
def test_an_authors_own_field_is_only_named(skill, key):
    [problem] = suite_with(skill, **{key: "x"}).problems
    assert f"does not use `{key}`" in problem.message


def test_a_case_can_be_marked_must_pass(skill):
    suite = suite_with(skill, must_pass="yes")
    assert (suite.cases[0].must_pass, suite.problems) == (True, [])
    assert not suite_with(skill, must_pass=False).cases[0].must_pass
    with pytest.raises(InputError, match="true or false"):
        suite_with(skill, must_pass=["It is kind."])


def test_a_secret_in_env_is_refused_and_not_repeated(skill):
    value = "k9" * 12
    with pytest.raises(InputError, match="--env API_KEY") as refusal:
        suite_with(skill, env={"API_KEY": value})
    assert value not in str(refusal.value)
    assert suite_with(skill, env={"API_KEY": f"fake-{value}"}).cases[0].conditions.env
