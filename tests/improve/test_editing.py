"""Saving changes what was edited, in the file that it came from, and nothing else."""

import json
import shutil
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evallib.errors import InputError
from evallib.improve.apply import with_description
from evallib.settings import Settings
from evallib.suite.find import read_suite
from evallib.suite.parsing import load
from evallib.suite.queries import Query, read_queries
from evallib.suite.skill import read_skill
from evallib.suite.transcripts import Request
from evallib.view.editors.query_state import QueryEditor
from evallib.view.editors.state import NO_CHANGE
from tests.fakes import make_skill, put

TWO_ROWS = [{"query": "one", "should_trigger": True}, {"query": "two", "should_trigger": False}]


@pytest.fixture
def notes(tmp_path):
    return read_skill(make_skill(tmp_path / "notes", "Writes notes."))


def draft(text, expect="trigger"):
    return Query(text=text, expect=expect, labelled_by="model")


def opened(skill, file=None, drafts=(), mined=()):
    return QueryEditor(Settings(skill=skill.folder, triggers=file), drafts, mined)


def edit(editor, old, **changes):
    """Change the row that shows `old`. No changes accept it, and no label deletes it."""
    [line] = [line for line in editor.shown if line.text == old]
    if changes == {"label": None}:
        line.choice = "drop"
    else:
        line.edit(**changes)


def add(editor, text, label="trigger"):
    editor.add().edit(text=text, label=label)


def labels(skill):
    return [(query.text, query.expect) for query in read_suite(skill).queries]


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def refused(editor, skill, cause):
    before = files(skill.folder)
    with pytest.raises(InputError, match=cause):
        editor.save()
    assert files(skill.folder) == before


# Each file before and after: `one` is made a negative, `two` is removed, `new` is added.
DIALECTS = {
    "other keys.json": (
        '{"owner": "Ana", "n": 1.50,\n\t"queries": [\n'
        '\t\t{"id": 1, "q": "one", "expect": "trigger", "kind": "direct", "note": "é"},\n'
        '\t\t{"q": "two", "expect": "trigger"},\n'
        '\t\t{"q": "three", "expect": "No-Trigger"}\n\t]}',
        '{"owner": "Ana", "n": 1.50,\n\t"queries": [\n'
        '\t\t{"id": 1, "q": "one", "expect": "No-Trigger", "note": "é"},\n'
        '\t\t{"q": "three", "expect": "No-Trigger"},\n'
        '\t\t{"q": "new", "expect": "trigger"}\n\t]}',
    ),
    "indented.json": (
        json.dumps(
            [{"prompt": text, "should_not_trigger": False} for text in ("one", "two")], indent=4
        ),
        json.dumps(
            [
                {"prompt": "one", "should_not_trigger": True},
                {"prompt": "new", "should_not_trigger": False},
            ],
            indent=4,
        ),
    ),
    "lists by label.json": (
        '{\r\n  "positive": [\r\n    "one",\r\n    "two"\r\n  ],\r\n  "negative": []\r\n}\r\n',
        '{\r\n  "positive": [\r\n    "new"\r\n  ],\r\n  "negative": [\r\n    "one"\r\n  ]\r\n}\r\n',
    ),
    "other skills.json": (
        '[{"query":"one","label":1,"skill":"notes"},{"query":"two","label":1,"skill":"notes"},'
        '{"query":"theirs","label":1,"skill":"other"}]',
        '[{"query":"one","label":0,"skill":"notes"},{"query":"theirs","label":1,"skill":"other"},'
        '{"query":"new","label":1,"skill":"notes"}]',
    ),
    "routes.jsonl": (
        '{"q": "one", "expected_skill": "notes"}\n\n{"q": "two", "expected_skill": "notes"}',
        '{"q": "one", "expected_skill": null}\n\n{"q": "new", "expected_skill": "notes"}',
    ),
    "comments.yaml": (
        "# 我们的\ntests:\n- prompt: one  # why\n  type: positive\n\n"
        "# about two\n- prompt: 'two'\n  type: positive  # gone\n# end\n",
        "# 我们的\ntests:\n- prompt: one  # why\n  type: negative\n\n"
        "# about two\n- prompt: 'new'\n  type: positive\n# end\n",
    ),
    "lists by label.yaml": (
        'skills:\n  - name: notes\n    positive:\n      - "one"  # why\n      - "two"\n'
        "    negative:  # none yet\n  - name: other\n    positive: [theirs]\n",
        'skills:\n  - name: notes\n    positive:\n      - "new"\n'
        '    negative:  # none yet\n      - "one"  # why\n'
        "  - name: other\n    positive: [theirs]\n",
    ),
    "as typed.yaml": (
        "# top\n---\n- q: one\n  label: true\n  mine:\n    - True\n    - ~\n    - 1.10\n"
        "# second\n- q: two\n  label: true\n# end\n",
        "# top\n---\n- q: one\n  label: false\n  mine:\n    - True\n    - ~\n    - 1.10\n"
        "# second\n- q: new\n  label: true\n# end\n",
    ),
    "brackets.yaml": (
        "positive:\n  - q: one\n    id: 1\n  - q: two\nnegative: [three]\n",
        "positive:\n  - q: new\nnegative: [three, {q: one, id: 1}]\n",
    ),
    "excel.csv": (
        '\ufeffMy set\r\n\r\nID;Query;Should trigger\r\n1;"one";YES\r\n2;two;YES\r\n;;\n',
        "\ufeffMy set\r\n\r\nID;Query;Should trigger\r\n1;one;NO\r\n;new;YES\r\n;;\n",
    ),
    "chinese.tsv": (
        "是否触发\t查询\t类型\n是\tone\texplicit\n是\ttwo",
        "是否触发\t查询\t类型\n否\tone\t\n是\tnew\t",
    ),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_a_save_keeps_the_files_dialect(notes, name):
    before, after = DIALECTS[name]
    file = put(notes.folder / "evals" / f"triggers.{name.split('.')[1]}", before)
    editor = opened(notes)
    assert editor.save() == NO_CHANGE
    assert files(file.parent) == {file: before.encode()}
    edit(editor, "one", label="skip")
    edit(editor, "two", label=None)
    add(editor, "new")
    editor.save()
    assert editor.save() == NO_CHANGE
    assert files(file.parent) == {file: after.encode()}
    assert list(files(editor.workspace / "backups").values()) == [before.encode()]


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.sampled_from(list(DIALECTS)),
    st.text("a 字🚀,;\"'|#:\n\t-\\[{&*", min_size=1).map(str.strip).filter(bool),
    st.sampled_from(["trigger", "skip", "borderline"]),
)
def test_any_text_and_label_can_be_saved(notes, name, text, label):
    if label == "borderline" and name == "routes.jsonl":
        label = "skip"  # it has no way to say so
    file = put(notes.folder / f"set.{name.split('.')[1]}", DIALECTS[name][0])
    editor = opened(notes, file)
    edit(editor, "one", text=text, label=label)
    add(editor, f"{text}!", label)
    editor.save()
    saved = {query.text: query.expect for query in read_queries(load(file))}
    assert (saved[text], saved[f"{text}!"], saved["two"], "one" in saved) == (
        label,
        label,
        "trigger",
        False,
    )


def test_only_what_was_labelled_is_saved(notes):
    old = {"query": "old", "should_trigger": None, "id": 7, "note": "kept"}
    file = put(notes.folder / "evals/triggers.json", [old])
    editor = opened(
        notes, None, [draft("unread"), draft("accepted")], [Request("private"), Request("mined")]
    )
    edit(editor, "accepted")
    edit(editor, "mined", label="skip")
    edit(editor, "old", label="trigger")
    assert editor.save() == "Saved to evals/triggers.json. The suite has 3 queries."
    assert json.loads(file.read_bytes()) == [
        old | {"should_trigger": True},
        {"query": "accepted", "should_trigger": True},
        {"query": "mined", "should_trigger": False},
    ]


def test_a_draft_is_saved_once(notes):
    put(notes.folder / "evals/triggers.json", TWO_ROWS)
    drafts = [draft("three"), draft("Three"), draft("ONE")]
    first = opened(notes, None, drafts)
    opened_meanwhile = opened(notes, None, drafts)
    for editor in (first, opened_meanwhile, opened(notes, None, drafts)):
        editor.decide_shown("keep")
        editor.save()
    assert labels(notes) == [("one", "trigger"), ("two", "skip"), ("three", "trigger")]


def test_a_second_save_corrects_the_first(notes):
    file = put(notes.folder / "evals/triggers.json", [TWO_ROWS[0] | {"id": 1}, TWO_ROWS[1]])
    editor = opened(notes, None, [draft("thre")])
    edit(editor, "one", label=None)
    edit(editor, "thre")
    editor.save()
    edit(editor, "thre", text="three")
    editor.save()
    three = {"query": "three", "should_trigger": True}
    assert json.loads(file.read_bytes()) == [TWO_ROWS[1], three]


def test_an_edit_by_hand_is_merged_unless_it_is_to_the_same_row(notes):
    file = put(notes.folder / "evals/triggers.csv", "query,label\none,yes\ntwo,no\n")
    editor = opened(notes)
    put(file, "query,label\nby hand,no\none,yes\ntwo,no\n")
    edit(editor, "one", text="first")
    assert editor.save() == "Saved to evals/triggers.csv. The suite has 3 queries."
    assert file.read_text() == "query,label\nby hand,no\nfirst,yes\ntwo,no\n"
    put(file, "query,label\nfirst,yes\ntwo,yes\n")
    edit(editor, "two", text="second")
    refused(editor, notes, "'two' has changed in triggers.csv")
    add(editor, "typed")
    editor.undo(editor.unsaved[1])
    assert [(line.text, line.label) for line in editor.lines] == [
        ("typed", "trigger"),
        ("first", "trigger"),
        ("two", "trigger"),
    ]


def test_a_query_cannot_be_added_against_its_own_label(notes):
    put(notes.folder / "evals/triggers.json", TWO_ROWS)
    add(editor := opened(notes), "Two")
    refused(editor, notes, "already there with another label")


def test_a_link_and_the_files_mode_stay(notes, tmp_path):
    target = put(tmp_path / "elsewhere.json", TWO_ROWS)
    target.chmod(0o640)
    link = notes.folder / "triggers.json"
    link.symlink_to(target)
    edit(editor := opened(notes), "two", label=None)
    editor.save()
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert json.loads(target.read_bytes()) == TWO_ROWS[:1]
    assert not list(notes.folder.rglob("*.bak"))


def test_a_first_trigger_file_keeps_the_queries_that_the_cases_gave(notes):
    cases = [{"prompt": "task", "should_trigger": True, "assertions": ["Done"]}]
    put(notes.folder / "evals/evals.json", {"evals": cases})
    editor = opened(notes)
    editor.save()
    assert not (notes.folder / "evals/triggers.json").exists()
    add(editor, "new", "skip")
    assert editor.save() == "Saved to evals/triggers.json. The suite has 2 queries."
    assert labels(notes) == [("task", "trigger"), ("new", "skip")]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("triggers.csv", "Prompt,Label\n", "Prompt,Label\nnew,false\n"),
        ("triggers.yaml", "positive: []\n", "positive: []\nshould_not_trigger:\n  - new\n"),
        (
            "triggers.json",
            '{"queries": []}',
            '{"queries": [{"query": "new", "should_trigger": false}]}',
        ),
    ],
)
def test_a_file_without_rows_gets_its_first(notes, name, before, after):
    file = put(notes.folder / "evals" / name, before)
    add(editor := opened(notes), "new", "skip")
    editor.save()
    assert file.read_text() == after


def test_a_file_about_other_skills_is_not_replaced(notes):
    rows = [{"query": name, "should_trigger": True, "skill": name} for name in ("a", "b")]
    put(notes.folder / "evals/triggers.json", rows)
    add(editor := opened(notes), "new")
    refused(editor, notes, "holds no queries for notes")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("triggers.md", "## Should trigger\n- one\n", "cannot update triggers.md"),
        (
            "eval-rubric.yaml",
            "trigger: {tests: [{query: one, label: yes}]}",
            "is a test in eval-rubric.yaml",
        ),
        (
            "triggers.csv",
            "query,label,skill\nours,yes,notes\none,yes,other\n",
            "is borrowed from other",
        ),
        ("triggers.yaml", "- {q: one, label: &same yes}\n- {q: two, label: *same}", "by hand"),
        ("triggers.yaml", "q: one\nlabel: yes\n---\nq: two\nlabel: no\n", "by hand"),
        (
            "triggers.yaml",
            "stimuli:\n- prompt: one\n  graders: [{type: skill-invocation, required: [notes]}]",
            "by hand",
        ),
        ("triggers.yaml", "positive: [one, # of one or two?\n  two]\nnegative: [x]", "by hand"),
        ("triggers.json", '[{"q": "one", "label": true}] // why', "would lose its comments"),
        ("triggers.jsonl", '{"q": "one", "label": true} // why', "would lose its comments"),
    ],
)
def test_what_cannot_be_updated_safely_is_refused(notes, name, content, cause):
    put(notes.folder / "evals" / name, content)
    edit(editor := opened(notes), "one", label="borderline")
    refused(editor, notes, cause)


def test_a_request_that_no_skill_answered_can_become_ours(notes):
    routes = {"one": "notes", "two": "other", "more": "another", "three": None}
    rows = [{"q": text, "expected": skill} for text, skill in routes.items()]
    file = put(notes.folder / "evals/triggers.json", rows)
    edit(editor := opened(notes), "three", label="trigger")
    editor.save()
    assert json.loads(file.read_bytes()) == [*rows[:3], {"q": "three", "expected": "notes"}]


@pytest.mark.parametrize("name", ["excel.csv", "lists by label.yaml"])
def test_waiting_drafts_do_not_block_a_file_that_cannot_mark_them(notes, name):
    put(notes.folder / "evals" / f"triggers.{name.split('.')[1]}", DIALECTS[name][0])
    editor = opened(notes, None, [draft("unread"), draft("read", "skip")])
    edit(editor, "read")
    editor.save()
    assert labels(notes) == [("one", "trigger"), ("two", "trigger"), ("read", "skip")]
    assert [line.text for line in editor.undecided] == ["unread"]


def test_all_means_the_undecided_drafts_that_are_shown(notes):
    put(notes.folder / "evals/triggers.json", TWO_ROWS)
    editor = opened(notes, None, [draft(f"draft {n}") for n in range(24)], [Request("private")])
    edit(editor, "draft 0", label=None)
    editor.decide_shown("keep")
    editor.turn(2)
    editor.decide_shown("drop")
    editor.save()
    assert [text for text, _ in labels(notes)][2:] == [f"draft {n}" for n in range(1, 10)]
    offered = [line.text for line in editor.lines if line.offer]
    assert offered == [*(f"draft {n}" for n in range(10, 20)), "private"]


def test_what_was_discarded_corrected_or_deleted_is_not_offered_again(notes):
    put(notes.folder / "evals/triggers.json", TWO_ROWS)
    offers = [draft("discarded"), draft("corected"), draft("deleted")], [Request("private")]
    editor = opened(notes, None, *offers)
    for text in ("discarded", "private"):
        edit(editor, text, label=None)
    edit(editor, "corected", text="corrected")
    edit(editor, "deleted")
    editor.save()
    edit(editor, "deleted", label=None)
    editor.save()
    assert [line.text for line in opened(notes, None, *offers).lines] == ["one", "two", "corrected"]
    assert {query.labelled_by for query in read_suite(notes).queries} == {None}
    assert b"private" not in (editor.workspace / "drafts.json").read_bytes()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"text": "ONE"}, "already there with another label"), ({"text": " "}, "'two' is now empty")],
)
def test_a_bad_edit_is_refused_and_stays_typed(notes, changes, cause):
    put(notes.folder / "evals/triggers.json", TWO_ROWS)
    edit(editor := opened(notes), "two", **changes)
    refused(editor, notes, cause)
    assert editor.lines[1].text == changes["text"]


def test_a_conflict_that_the_file_has_does_not_block_other_edits(notes):
    put(notes.folder / "evals/triggers.csv", "query,label\none,yes\none,no\ntwo,no\n")
    edit(editor := opened(notes), "two", label="trigger")
    editor.save()
    assert labels(notes)[2] == ("two", "trigger")


def test_a_first_trigger_file_keeps_the_queries_that_stood_beside_the_cases(notes):
    rows = [{"prompt": "task", "assertions": ["Done"]}, {"prompt": "ask", "should_trigger": False}]
    put(notes.folder / "evals/evals.json", {"evals": rows})
    add(editor := opened(notes), "new")
    editor.save()
    assert labels(notes) == [("ask", "skip"), ("new", "trigger")]


@pytest.mark.slow
def test_public_trigger_sets_are_updated_rightly_or_refused(shared, tmp_path):
    outcomes = Counter()
    for number, item in enumerate(json.loads((shared / "corpus/manifest.json").read_bytes())):
        if item["kind"] != "triggers":
            continue
        original = shared / "corpus" / item["path"]
        before = read_queries(load(original))
        owner = next((query.skill for query in before if query.skill), "notes")
        skill = read_skill(make_skill(tmp_path / str(number) / owner, "Does it."))
        file = shutil.copyfile(original, skill.folder / original.name)
        editor = opened(skill, file)
        own = [line for line in editor.lines if line.query in before]
        flipped = own[0]
        removed = own[1:][-1:]  # none, if the skill has a single query
        flipped.label = "skip" if flipped.label == "trigger" else "trigger"
        flipped.choice = "keep"
        for line in removed:
            line.choice = "drop"
        add(editor, "A new request: 新的")
        try:
            editor.save()
        except InputError:
            assert file.read_bytes() == original.read_bytes(), original
            outcomes["refused"] += 1
            continue
        meant = Counter((query.text, query.expect) for query in before)
        meant.subtract((line.query.text, line.query.expect) for line in (flipped, *removed))
        meant.update([(flipped.text, flipped.label), ("A new request: 新的", "trigger")])
        assert (
            Counter((query.text, query.expect) for query in read_queries(load(file))) == +meant
        ), original
        outcomes["updated"] += 1
    assert outcomes == {"updated": 110, "refused": 3}


# The description


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (" Old 字 words # keep", ' "New" # keep'),
        (' "Old # words"  # keep', ' "New"  # keep'),
        (" 'Old\n  words' # keep", ' "New" # keep'),
        (" Old\n  words # keep", ' "New" # keep'),
        (" >- # keep\n  Old\n  # words", ' "New" # keep'),
        (" |\n    Old\n  # keep", ' "New"\n  # keep'),
        (" # keep\n  Old words # too", ' # keep\n  "New" # too'),
        (" Old words\n  # keep", ' "New"\n  # keep'),
        (" # keep", ' "New" # keep'),
        (" Not YAML: so # this is text", ' "New"'),
    ],
)
def test_a_comment_after_the_description_stays(old, new, line_end):
    def skill_file(value):
        return f"---\ndescription:{value}\nname: a\n---\nBody\n".replace("\n", line_end).encode()

    assert with_description(skill_file(old), "New") == skill_file(new)
