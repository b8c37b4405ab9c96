from collections import Counter

import pytest

from evallib.errors import InputError
from evallib.suite.names import section
from evallib.suite.parsing import load
from tests.fakes import put


@pytest.mark.parametrize(
    "title",
    [
        "sides",
        "query_kinds",
        "scenarios",
        "conditions",
        "assertion_lists",
        "assertion_types",
        "assertion_fields",
        "dimensions",
        "rubric_fields",
        "step_fields",
        "roles",
        "outcomes",
    ],
)
def test_a_spelling_that_is_translated_has_one_meaning(title):
    uses = Counter(name for names in section(title).table.values() for name in names)
    assert [name for name, count in uses.items() if count > 1] == []


def test_the_first_listed_spelling_that_has_a_value_wins():
    row = {"Status": "fail", "RESULT": "pass", "passed": None}
    assert section("workspace_fields").pick(row, "outcome") == "pass"


def test_an_author_adds_names_to_queries_and_cases_alone(tmp_path):
    put(tmp_path / "eval-names.yaml", "roles: [customer]")
    with pytest.raises(InputError, match="for query, label, "):
        load(put(tmp_path / "a.json", []))
