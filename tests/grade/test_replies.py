"""A host with no schema lets the judge write loose JSON."""

import pytest

from evallib.backends.replies import json_in
from evallib.grade.exhibit import of_trial
from evallib.grade.judge import Statement, judge
from evallib.grade.product import Product
from evallib.store.records import Traits
from tests.fakes import consulting

OUTPUT = 'Name | Total\nAda \\| Bo | 42\nShe said "hello", and left.\nSee C:\\data\\x.'
ROWS = '[{"number": 1, "quote": "QUOTE", "verdict": "pass"}, {"number": 2, "verdict": "fail"}]'


def verdicts_in(reply):
    shown = of_trial(Product(reply=OUTPUT), Traits())
    judgement = judge(consulting(lambda spec: reply), shown, [Statement("a"), Statement("b")])
    return [verdict.passed for verdict in judgement.verdicts]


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
