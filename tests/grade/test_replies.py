"""A host with no schema lets the judge write loose JSON."""

import json

import pytest

from evallib.backends.replies import json_in
from evallib.grade.judge import Statement, judge
from evallib.grade.judge_input import of_trial
from evallib.grade.judge_prompts import FOR_CONDUCT
from evallib.grade.trial_output import TrialOutput
from evallib.store.records import Traits
from tests.fakes import consulting

OUTPUT = 'Name | Total\nAda \\| Bo | 42\nShe said "hello", and left.\nSee C:\\data\\x.'
ROWS = '[{"number": 1, "quote": "QUOTE", "verdict": "pass"}, {"number": 2, "verdict": "fail"}]'


def verdicts_in(reply):
    shown = of_trial(TrialOutput(reply=OUTPUT), Traits())
    judgement = judge(consulting(lambda spec: reply), shown, [Statement("a"), Statement("b")])
    return [verdict.passed for verdict in judgement.verdicts.values()]


@pytest.mark.parametrize(
    "quote",
    ["Total\nAda", r"Name \| Total", r"Ada \| Bo", 'said "hello" ', r"C:\data\x", "Total\n\tAda"],
)
def test_a_quotation_that_breaks_the_json_loses_no_verdict(quote):
    reply = '```json\n{"verdicts": ' + ROWS.replace("QUOTE", quote.replace('" ', '"')) + "}\n```"
    assert verdicts_in(reply) == [True, False]


@pytest.mark.parametrize(
    "quoted",
    ['{"total": 42}', '{"total": 42,}', '{"verdicts": [{"number": 2, "verdict": "pass"}]}'],
)
def test_json_that_the_judge_quotes_first_is_not_its_answer(quoted):
    answer = '{"verdicts": ' + ROWS.replace("QUOTE", "Total") + "}"
    assert verdicts_in(f"The output holds {quoted}. So:\n{answer}") == [True, False]


def test_half_a_text_is_not_taken():
    assert json_in('{"queries": ["whole", "cut sho') == {"queries": ["whole"]}
    assert not json_in('{"description": "Writes rel').get("description")
    assert json_in('{"a":' * 5000) == {}


@pytest.mark.parametrize(
    ("rows", "passed"),
    [
        ([{"number": "1", "verdict": " Pass", "quote": 42, "flag": [], "reason": None}], True),
        (["pass", {"verdict": "pass", "quote": "Total", "reason": "\ud800"}], None),
        ([{"number": 1, "verdict": True, "quote": "Total"}], None),
        ([{"number": 1, "verdict": "pass", "quote": "Total"}, {"number": 1, "verdict": {}}], None),
        ([{"number": 1, "verdict": "pass", "quote": ["Sum"], "cite": "L1"}], None),
        ([{"number": 1, "verdict": "pass", "absence": "true", "searched": "reply"}], None),
        ([{"number": 1, "verdict": "not applicable"}], False),
    ],
)
def test_a_verdict_that_ignores_the_schema_passes_only_if_it_is_plain(rows, passed):
    assert verdicts_in(json.dumps({"verdicts": rows})) == [passed, None]


def test_a_schema_takes_the_strict_form():
    shape = FOR_CONDUCT.asking_if_waiting.shape
    row = shape["properties"]["verdicts"]["items"]
    assert list(shape) == list(row) == ["type", "properties", "required", "additionalProperties"]
    assert (shape["required"], row["required"]) == (
        ["verdicts", "waiting_on"],
        [*row["properties"]],
    )
    assert json.dumps(row["properties"]).startswith(
        '{"number": {"type": "integer"}, "reason": {"type": "string"}, '
        '"verdict": {"type": "string", "enum": ["pass", "fail", "not applicable"]}, '
    )
