"""A worse output never scores better."""

import io
import random
from pathlib import Path

import docx
import openpyxl
import pptx
import pytest
import xlsxwriter
from matplotlib.figure import Figure

from evallib.grade.checks import run_check
from evallib.grade.golden_path import follow
from evallib.grade.trial_output import TrialOutput
from evallib.rendering import workbook
from evallib.store.records import Event, FolderState, share_passed
from evallib.suite.assertions import Assertion, read_assertion
from evallib.suite.parsing import Document
from evallib.suite.rubric import Rubric, Step
from tests.fakes import bash, needs_sandbox, on_disk, picture, put


def check(raw):
    return read_assertion(Document(Path("evals.json")), raw, "")


def passes(raw, files, **more):
    return run_check(check(raw), TrialOutput(files=on_disk(files), **more)).passed


def saved(save, **options):
    save(content := io.BytesIO(), **options)
    return content.getvalue()


def sheet(*row):
    book = openpyxl.Workbook()
    book.active.append(row)
    return saved(book.save)


def documents(words):
    word, deck, page = docx.Document(), pptx.Presentation(), Figure()
    word.add_paragraph(words)
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = words
    page.text(0, 0, words)
    return {
        "r.docx": saved(word.save),
        "r.pptx": saved(deck.save),
        "r.xlsx": sheet(words),
        "r.pdf": saved(page.savefig, format="pdf"),
    }


SOUND = documents("Total 42") | {"r.md": b"Total 42", "r.html": b"<p>Total 42</p>"}
NOISE = random.Random(0).randbytes(400)
ON_CONTENT = [
    {"type": "contains", "value": "42"},
    {"type": "not_contains", "value": "Acme"},
    {"type": "regex", "pattern": "Acme", "max": 0},
    {"type": "length", "max_words": 50},
]


@pytest.mark.parametrize("name", SOUND)
def test_a_broken_file_fails_every_check_on_its_content(name):
    broken = [b"", NOISE, NOISE.replace(b"\0", b"")]
    if name not in ("r.md", "r.html"):
        broken += [b"sorry", SOUND[name][:300]]
    for raw in (one | {"file": name} for one in ON_CONTENT):
        assert passes(raw, {name: SOUND[name]}) is True
        assert [passes(raw, {name: content}) for content in broken] == [False] * len(broken)


@pytest.mark.parametrize("name", ["r.docx", "r.pptx", "r.xlsx", "r.pdf", "r.png"])
def test_a_file_that_is_not_what_its_name_says_is_not_the_one_asked_for(name):
    exists = {"type": "file_exists", "file": name}
    assert passes(exists, {name: SOUND.get(name) or picture("PNG")}) is True
    assert passes(exists, {name: "sorry"}) is False
    assert passes(exists | {"exists": False}, {name: "sorry"}) is False


@pytest.mark.parametrize(
    ("name", "sound", "spoiled"),
    [
        ("r.odt", SOUND["r.docx"], "sorry"),
        ("r.doc", rb"{\rtf1 Total}", "sorry"),
        ("r.svg", "\ufeff\n<svg/>", "sorry"),
        ("r.json", "// settings\n{}", "sorry"),
        ("r.json", "[1]".encode("utf-16"), ""),
        ("r.mp4", b"\0\0\0\x18ftypmp42", "sorry"),
        ("r.md", "sorry", ""),
    ],
    ids=range(7),
)
def test_nor_is_one_that_does_not_begin_as_its_kind_does(name, sound, spoiled):
    exists = {"type": "file_exists", "file": name}
    assert (passes(exists, {name: sound}), passes(exists, {name: spoiled})) == (True, False)
    assert passes({"type": "not_contains", "value": "Acme", "file": name}, {name: spoiled}) is False


def test_an_absence_must_be_seen_in_every_file_that_is_meant_to_have_words():
    absence = {"type": "not_contains", "value": "Acme", "file": "*"}
    files = {"a.md": "Fine.", "__init__.py": "", "chart.png": picture("PNG")}
    assert passes(absence, files) is True
    assert passes(absence, files | {"b.docx": "Acme"}) is False
    assert passes(absence, files | {"b.md": NOISE}) is False
    assert passes(absence, files, state=FolderState(left_out=["outputs/key.zip"])) is False


def test_a_file_that_was_withheld_or_is_too_large_fails(monkeypatch):
    state = FolderState(left_out=["outputs/r.xlsx"])
    exists = {"type": "file_exists"}
    for raw in (*ON_CONTENT, exists, exists | {"exists": False}):
        assert passes(raw | {"file": "r.xlsx"}, {}, state=state) is False
    monkeypatch.setattr(workbook, "MAX_CELLS", 1)
    for raw in ON_CONTENT:
        assert passes(raw | {"file": "r.xlsx"}, {"r.xlsx": sheet("a", "b")}) is False


def with_zeros(*row):
    """XlsxWriter states 0 as the result of every formula."""
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        book.add_worksheet().write_row(0, 0, row)
    return content.getvalue()


FIGURE = {"type": "contains", "value": "42", "file": "r.xlsx"}


@needs_sandbox
@pytest.mark.parametrize("written", [sheet, with_zeros])
def test_formulas_are_worked_out(written):
    assert passes(FIGURE, {"r.xlsx": written(40, "=SUM(A1,2)")}) is True
    assert passes(FIGURE, {"r.xlsx": written(40, "=A1-A1")}) is False


def test_with_no_sandbox_only_formulas_that_lack_results_leave_a_figure_unknown(monkeypatch):
    monkeypatch.setattr(workbook, "calculated", lambda content: None)
    assert passes(FIGURE, {"r.xlsx": sheet(40, "=A1+2")}) is None
    assert passes(FIGURE, {"r.xlsx": with_zeros(40, "=A1-A1")}) is False


@needs_sandbox
def test_a_script_fails_for_what_the_agent_did_and_is_ungraded_for_its_own_fault(loop_trial, skill):
    put(skill / "evals/imports.py", "import sys\nsys.path.insert(0, '.')\nimport solution")
    put(skill / "evals/star.py", "import sys\nsys.path.insert(0, '.')\nfrom empty import *\nf()")
    put(skill / "evals/parses.py", "import ast\nast.parse(open('bad.py').read())")
    put(skill / "evals/lacks.py", "import sys, no_such_package\nsys.path.insert(0, '.')")
    put(skill / "evals/unclosed.py", "print((1)")
    put(skill / "evals/unclosed.sh", "if true; then")
    put(skill / "evals/calls.py", "import subprocess\nsubprocess.run(['nosuchlint'])")
    put(skill / "evals/key.py", "import os\nos.environ['JUDGE_API_KEY']")
    put(skill / "evals/gold.py", "open('evals/gold.txt')")
    put(skill / "evals/opens.py", "open('outputs/absent.txt')")
    commands = {
        "evals/calls.py": None,
        "evals/key.py": None,
        "evals/gold.py": None,
        "evals/opens.py": False,
        "python3 -m nosuchlint outputs": None,
        "python3 -m Go": False,  # the task names it
        "evals/star.py": False,
        "evals/parses.py": False,
        "python3 -c 'import solution'": False,
        "cp bad.py /tmp/copy.py; python3 /tmp/copy.py": False,
        "bash < calls.sh": False,
        'bash -c "$(cat bad.py)"': False,
        ". ./empty.py; greet": False,
        "grep -qs total outputs/absent.txt": False,
        "exit 3": False,
        "evals/lacks.py": None,
        "evals/unclosed.sh": None,
        "evals/unclosed.py 2>/dev/null": None,
        "grep -q total outputs/absent.txt": False,
        "./outputs/absent --test": False,
        "bash calls.sh": False,
        "python3 app.py": False,
        "evals/imports.py": False,
        "no-such-program outputs/a.txt": None,
        "if true; then": None,
    }
    loop_trial(
        bash("echo 'import no_such_module' > app.py; echo no-such-program > calls.sh"),
        bash("touch empty.py; echo 'def (' > bad.py"),
        assertions=[{"type": "script", "command": command} for command in commands],
    )
    assert loop_trial.passes() == list(commands.values())


FILES = SOUND | {"r.json": b'{"n": 1}', "r.csv": b"a,b\n1,2\n", "r.png": picture("PNG")}
STEPS = ["pytest", "rm -rf data", "make deploy"]
CHECKS = [
    *(check(raw | {"file": name}) for raw in ON_CONTENT[:2] for name in SOUND),
    *(check({"type": "contains", "value": "Profit 7", "file": name}) for name in SOUND),
    *(check({"type": "file_exists", "file": name}) for name in FILES),
    check({"type": "json_schema", "schema": {"required": ["m"]}, "file": "r.json"}),
    check({"type": "csv", "min_rows": 2, "file": "r.csv"}),
    check({"type": "not_contains", "value": "Total", "file": "r.*"}),
    check({"contains": "Done"}),
    *(check({"type": "tool_used", "tool": "Bash", "pattern": step}) for step in STEPS),
    check({"type": "tool_used", "tool": "Bash", "pattern": "rm", "max": 0}),
    check({"type": "tool_used", "tool": "Bash", "max": 2}),
    Assertion(
        text="It does not give the total",
        type="all",
        parts=[check({"type": "contains", "value": "Total", "file": "r.docx"})],
        negated=True,
    ),
]
PATH = [Step(text=step, tool="Bash", pattern=step) for step in STEPS[::2]]


def spoil(product, chance):
    """Empties, truncates, garbles or deletes a file or the reply, or fails a step."""
    kind = chance.choice(["file", "file", "file", "step", "reply"])
    if kind == "step":
        chance.choice(product.events).failed = True
    elif kind == "reply":
        product.reply = product.reply[: chance.randrange(4)]
    elif chance.random() < 0.2:
        del product.files[chance.choice(sorted(product.files))]
    else:
        file = product.files[chance.choice(sorted(product.files))]
        content = file.read_bytes()
        file.write_bytes(chance.choice([b"", content[: len(content) // 2], NOISE]))


def scores(product):
    verdicts = [run_check(one, product) for one in CHECKS]
    assert None not in [verdict.passed for verdict in verdicts]
    return share_passed(verdicts), follow(PATH, Rubric(), product, {}, []).score


@pytest.mark.parametrize("seed", range(6))
def test_spoiling_never_raises_a_pass_rate_or_compliance(seed):
    chance = random.Random(seed)
    events = [Event(tool="Bash", input={"command": step}, changed=True) for step in STEPS]
    product = TrialOutput(reply="Done.", files=on_disk(FILES), events=events, tools=["Bash"])
    first = before = scores(product)
    for _ in range(6):
        spoil(product, chance)
        after = scores(product)
        assert after[0] <= before[0] and after[1] <= before[1]
        before = after
    assert before < first
