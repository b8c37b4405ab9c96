from pathlib import Path

import pytest

from evallib.grade.checks import run_check, sections
from evallib.grade.trial_output import TrialOutput
from evallib.store.records import Event
from evallib.suite.assertions import read_assertion
from evallib.suite.parsing import Document
from tests.fakes import on_disk

PRODUCT = TrialOutput(
    reply="Total: 42 (net). 总计四十二",
    files=on_disk(
        {
            "a.md": "# Notes\n## 修正\n### Small\nA typo.\n## Risks\n\n## Next\nMore.".encode(),
            "b.json": b'{"n": 1}',
            "c.csv": '\ufeffCity;Sum\r\n"a;b";1\r\n\r\nc;2\r\n'.encode(),
            "nan.json": b"NaN",
            "long.txt": b"a" * 60 + b"!",
        }
    ),
    events=[
        Event(tool="Read", input={"file_path": "in.csv"}),
        Event(tool="Write", input={"file_path": "a.md"}),
    ],
    tools=["Read", "Write", "Edit"],
    seconds=12,
)


@pytest.mark.parametrize(
    ("passed", "written"),
    [
        (True, {"type": "regex", "pattern": r"total: \d+", "flags": "i"}),
        (False, {"type": "regex", "pattern": "typo"}),
        (
            True,
            {"type": "regex", "pattern": "(?m)^## ", "match": "count:3", "file": "outputs/a.md"},
        ),
        (None, {"type": "regex", "pattern": "(a|aa)+$", "file": "long.txt"}),
        (True, {"type": "contains", "value": "(net)."}),
        (False, {"type": "contains", "values": ["42", "43"]}),
        (True, {"type": "contains_any", "values": ["42", "43"]}),
        (False, "response_contains:total"),
        (False, {"type": "forbidden", "patterns": ["TODO", "typ."], "file": "*.md"}),
        (False, {"type": "not_contains", "value": "x", "file": "absent.md"}),
        (True, {"type": "not_contains", "value": "43"}),
        (True, {"type": "sections", "sections": ["修正", "notes"], "file": "a.md"}),
        (False, {"type": "sections", "sections": ["Risks"], "file": "a.md"}),
        (True, {"type": "length", "min_words": 8, "max_words": 8}),
        (False, {"type": "length", "max_chars": 10}),
        (True, {"type": "valid_json", "file": "b.json"}),
        (False, {"type": "json", "file": "nan.json"}),
        (False, {"type": "json_schema", "schema": {"required": ["m"]}, "file": "b.json"}),
        (True, {"type": "json_schema", "schema": {"required": ["n"]}, "file": "b.json"}),
        (
            None,
            {"type": "json_schema", "schema": {"$ref": "http://127.0.0.1:1/s"}, "file": "b.json"},
        ),
        (True, {"type": "file_exists", "path": "**/b.json", "min_bytes": 8}),
        (False, {"type": "file_exists", "file": "b.json", "min_bytes": 9}),
        (True, {"type": "file_exists", "path": "debug.log", "exists": False}),
        (True, {"type": "csv", "file": "c.csv", "rows": 2, "columns": ["city", "Sum"]}),
        (False, {"type": "csv", "file": "c.csv", "min_rows": 3}),
        (False, {"type": "time_limit", "seconds": 10}),
        (True, {"type": "tool_used", "tool": "Read", "input_match": r"\.csv"}),
        (False, {"type": "tool_used", "tool": "Edit"}),
        (True, {"type": "tool_used", "tool": "Edit", "max": 0}),
        (None, {"type": "tool_used", "tool": "Bash"}),
        (False, {"type": "tool_order", "before": "Write", "after": {"tool": "Read"}}),
        (None, {"type": "manual", "text": "Reads well"}),
    ],
    ids=str,
)
def test_script_checks(passed, written):
    document = Document(Path("evals.json"))
    verdict = run_check(read_assertion(document, written, ""), PRODUCT)
    assert (verdict.passed, bool(verdict.evidence), document.problems) == (passed, True, [])


@pytest.mark.parametrize(
    ("text", "is_filled"),
    [
        ("**Risks**\n- 超预算：探店3000", True),
        ("**Risks**\n- **Cost:** high", True),
        ("**Risks**\nCost: high", True),
        ("Risks:\n- Cost: high", True),
        ("**Risks**\n\n**Cost**\nhigh", False),
        ("Risks:\nCost: high", False),
        ("- Risks:\n- Cost: high", False),
    ],
)
def test_a_label_is_filled_by_the_labels_under_it(text, is_filled):
    assert sections(text)["risks"] is is_filled
