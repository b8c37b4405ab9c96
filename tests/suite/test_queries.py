import csv
import io
import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evallib.errors import InputError
from evallib.suite.check import check
from evallib.suite.parsing import load
from evallib.suite.queries import for_skill, read_queries
from evallib.suite.tables import separator_of
from tests.fakes import put

BOTH = [("fix it, now", "trigger"), ("你好", "skip")]
reusing_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    return lambda name, content: read_queries(load(put(tmp_path / name, content)))


def pairs(queries):
    return [(query.text, query.expect) for query in queries]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.json",
            [
                {"query": "fix it, now", "should_trigger": True},
                {"Prompt": "你好", "shouldTrigger": "No"},
            ],
        ),
        (
            "a.json",
            {
                "positive_examples": ["fix it, now"],
                "near_misses": [{"text": "你好"}],
                "notes": ["x"],
            },
        ),
        (
            "a.json",
            {
                "tests": [
                    {"input": "fix it, now", "should_not_trigger": False},
                    {"input": "你好", "type": "negative"},
                ]
            },
        ),
        (
            "a.json",
            {
                "skill": "a",
                "cases": [
                    {"q": "fix it, now", "expected_skill": "a"},
                    {"q": "你好", "expected_skill": "b"},
                ],
            },
        ),
        ("a.json", {"train": {"positive": ["fix it, now"]}, "validation": {"negative": ["你好"]}}),
        ("a.jsonl", '{"q": "fix it, now", "label": 1}\n\n{"q": "你好", "label": 0}\n'),
        (
            "a.yaml",
            "triggers:\n  should_trigger: ['fix it, now']\n  should-not-trigger:\n    - 你好",
        ),
        (
            "a.csv",
            (
                '\ufeffMy set\r\n\r\nQuery,Should Trigger\r\n"fix '
                'it, now" , TRUE\r\n,\r\n你好,false\r\n'
            ),
        ),
        ("a.csv", "sep=;\n查询;是否触发\nfix it, now;是\n你好;否\n"),
        ("a.tsv", "label\tquery\nyes\tfix it, now\nlabel\tquery\nno\t你好\n"),
        (
            "a.md",
            (
                "## Should trigger (1)\n- fix it, now\n\n## "
                "Should NOT trigger\n| Prompt |\n|---|\n| “你好” |"
            ),
        ),
        ("a.md", "query | expect\n--- | ---\nfix it, now | ✅\n你好 | ❌"),
    ],
)
def test_dialects_give_the_same_queries(read, name, content):
    assert pairs(read(name, content)) == BOTH


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", [{"ask": "x", "want": True}], "Keys seen: ask, want"),
        ("a.json", [{"query": "x"}], "found no label"),
        ("a.json", [{"query": "x", "expected": "sometimes"}], "'sometimes', not a known label"),
        ("a.json", [{"query": "x", "should_trigger": 0.5}], "not a known label"),
        (
            "a.json",
            [{"query": "x", "should_trigger": True}, {"query": "", "should_trigger": True}],
            "item 2",
        ),
        ("a.json", {"positive": [{"query": "x", "should_trigger": False}]}, "labelled both"),
        ("a.json", {"positive": ["x"], "tricky_prompts": ["y"]}, "which label"),
        ("a.json", '{"positive": ["x"], "positive": ["y"]}', "twice"),
        ("a.yaml", "positive: [x]\npositive: [y]", "line 2.*twice"),
        ("a.csv", "query,label\nx,yes\ny,\n", "line 3: the label is empty"),
        ("a.csv", "query,label\nfix it, now,yes\n", "line 2: 3 cells"),
        ("a.csv", 'query,label\n"open,yes\ny,no\n', "line 2: a quote"),
        ("a.md", "## Positive\n| Prompt |\n|---|\n| a | b |", "line 4: 2 cells"),
        ("a.csv", "query,label\nx,yes\n".encode("utf-16-le"), "NUL"),
        ("a.json", "[" * 100_000, "nested deeper"),
        ("a.json", "[" * 60 + "]" * 60, "nested deeper"),
        ("a.yaml", "[" * 100_000, "nested deeper"),
        ("a.yaml", "&a [*a]", "refers to itself"),
        (
            "a.yaml",
            "k0: &k0 [x]\n"
            + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]\n" for n in range(12)),
            "expands",
        ),
        ("a.json", b" " * 20_000_001, "over the limit"),
    ],
    ids=lambda value: str(value)[:20] if not isinstance(value, bytes) else "bytes",
)
def test_what_cannot_be_placed_is_refused_with_its_place(read, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(name, content)


def test_unknown_names_can_be_mapped(read, tmp_path):
    put(tmp_path / "eval-names.yaml", "query: [ask]\nlabel: want\ntrigger: [oui]")
    assert pairs(read("a.csv", "ask,want\nx,oui")) == [("x", "trigger")]


def test_yaml_keeps_text_as_typed_and_warns_of_a_cut(tmp_path):
    document = load(
        put(tmp_path / "a.yaml", "positive: [no, 1.10, 2026-01-01, 007]\nnegative:\n- close #12")
    )
    assert [query.text for query in read_queries(document)] == [
        "no",
        "1.10",
        "2026-01-01",
        "007",
        "close",
    ]
    assert "'#12'" in document.problems[0].message


def test_a_routing_set_gives_each_skill_the_others_requests_as_negatives(read):
    routes = {"one": "a-skill", "two": "b-skill", "three": None}
    queries = read(
        "a.json", [{"prompt": text, "expected": skill} for text, skill in routes.items()]
    )
    assert dict(pairs(for_skill(queries, {"a-skill"}))) == {
        "one": "trigger",
        "two": "skip",
        "three": "skip",
    }


TEXT = st.text(st.sampled_from("ab 字🚀,;\"'|#:\n\t=-\\"), min_size=1).map(str.strip).filter(bool)


@reusing_folder
@given(st.lists(st.tuples(TEXT, st.booleans()), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_every_format(read, rows, separator):
    records = [{"query": text, "should_trigger": label} for text, label in rows]
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("query", "should_trigger"), *rows])
    expected = [(text, "trigger" if label else "skip") for text, label in rows]
    for name, content in {
        "a.json": records,
        "a.yaml": yaml.safe_dump(records),
        "a.csv": table.getvalue(),
    }.items():
        assert pairs(read(name, content)) == expected


KEYS = st.sampled_from(
    [
        "query",
        "expected",
        "skill",
        "skills",
        "positive",
        "evals",
        "assertions",
        "type",
        "files",
        "id",
        "value",
        "tier",
        "golden_path",
    ]
)
ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | KEYS
    | st.sampled_from(["regex", "length", "(", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@settings(reusing_folder, max_examples=400)
@given(ANYTHING, st.sampled_from(["a.json", "evals.json", "rubric.json"]))
def test_any_data_is_read_or_refused_but_never_crashes(tmp_path, data, name):
    entry = check(put(tmp_path / name, json.dumps(data)))
    assert entry["kind"] or entry["problems"][-1]["rule"] == "unreadable"


@pytest.mark.parametrize("query", ["\x1b[31mred\x1b[0m", '<meta charset="shift_jis"> 潮汐', "é"])
def test_valid_utf_8_is_never_taken_for_anything_else(tmp_path, query):
    (file := tmp_path / "a.tsv").write_bytes(f"query\tlabel\n{query}\tyes\n".encode())
    assert [one.text for one in read_queries(load(file))] == [query]


@pytest.mark.parametrize(
    ("text", "separator"),
    [("a\tb;c\n1\t2\n", "\t"), ("a;b\tc\n1;2\n", ";"), ('"a,b,c";d\n', ";"), ("a\n1,2\n", ",")],
)
def test_the_separator_of_a_table_with_unknown_columns(text, separator):
    assert separator_of(text) == separator
