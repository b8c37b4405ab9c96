"""The editor of cases, without its widgets: a save holds what was typed and chosen, and no more."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evallib.errors import InputError
from evallib.improve.editing.files import as_editable
from evallib.settings import Settings
from evallib.store.pilots import Pilot, Pilots
from evallib.store.proposals import DraftCase, Drafts
from evallib.suite.find import read_suite
from evallib.suite.parsing import load_text
from evallib.suite.passages import passages_of
from evallib.suite.quotations import Quotations
from evallib.suite.skill import read_skill
from evallib.view.editors.case_state import CaseEditor
from evallib.view.editors.form_state import quotation_of
from evallib.view.editors.query_state import QueryEditor
from evallib.view.editors.state import NO_CHANGE
from tests.fakes import contents, make_skill, put

DRAFT = DraftCase(
    prompt="Commit the fix.",
    setup="start.sh",
    stand_ins={"gh": {"stdout": "Created."}},
    assertions=[{"type": "script", "command": "check.py", "rule": "Sign it", "must_pass": True}],
    inputs={"log.txt": "Fixed.\n"},
    scripts={"start.sh": "git init -q\n", "check.py": "print(1)\n"},
)


@pytest.fixture
def notes(tmp_path):
    return make_skill(tmp_path / "notes", "Writes notes.")


def opened(folder, drafts=(), checks=None):
    return CaseEditor(Settings(skill=folder), drafts, checks)


def line_of(editor, prompt):
    [line] = [line for line in editor.lines if line.case.prompt == prompt]
    return line


def form_of(editor, prompt):
    """Open a case to edit it."""
    (line := line_of(editor, prompt)).choice = "keep"
    return editor.open(line)


def cases(folder):
    return read_suite(read_skill(folder)).cases


def numbered(folder, count, **more):
    rows = [
        {"id": n, "prompt": f"Task {n}", "assertions": ["Done"]} | more for n in range(1, count + 1)
    ]
    return put(folder / "evals/evals.json", json.dumps({"evals": rows}, indent=1))


def refused(editor, folder, cause):
    before, unsaved = contents(folder), editor.unsaved
    with pytest.raises(InputError, match=cause):
        editor.save()
    assert (contents(folder), editor.unsaved) == (before, unsaved)


# Each file before and after: `one` is deleted, `two` loses one check and has the other
# reworded, `three` is left alone, and `new` is added.
DIALECTS = {
    "evals.json": (
        '{"evals": [\n  {"eval_id": 1, "task": "one"},\n'
        '  {"eval_id": 2, "task": "two",   "mine": 1.50, "checks": ["Is short", "Is red"]},\n\n'
        '  { "eval_id" : 3, "task": "thr\\u0065e", "checks": [ "A" ] }\n]}\n',
        '{"evals": [\n  {"eval_id": 2, "task": "two",   "mine": 1.50, "checks": ["So red"]},\n\n'
        '  { "eval_id" : 3, "task": "thr\\u0065e", "checks": [ "A" ] },\n\n'
        '  {"eval_id": 4, "task": "new", "checks": ["Is new"]}\n]}\n',
    ),
    "evals.yaml": (
        "cases:\n- id: 1\n  task: one\n# About two\n- id: 2\n  task: 'two'  # why\n  checks:\n"
        "  - Is short  # gone\n  - Is red  # kept\n- id:   3\n  task: three\n"
        "  note: a long\n    wrapped line\n  checks: [ A ]\n# End\n",
        "cases:\n# About two\n- id: 2\n  task: 'two'  # why\n  checks:\n"
        "  - So red  # kept\n- id:   3\n  task: three\n"
        "  note: a long\n    wrapped line\n  checks: [ A ]\n"
        "- id: 4\n  task: new\n  checks:\n  - Is new\n# End\n",
    ),
    "evals.yml": (
        "evals:\n  a:\n    task: one\n  b:\n    task: two\n    checks: [Is short, Is red]\n"
        "  c:\n    task: three\n    checks: [A]\n",
        "evals:\n  b:\n    task: two\n    checks: [So red]\n  c:\n    task: three\n"
        "    checks: [A]\n  4:\n    task: new\n    checks:\n      - Is new\n",
    ),
    "evals.jsonl": (
        '{"id": 1, "q": "one"}\n// two\n{"id": 2,  "q": "two", "checks": ["Is short", "Is red"]}\n'
        '{"id":3, "q": "three", "checks": ["A"]}\n',
        '// two\n{"id": 2,  "q": "two", "checks": ["So red"]}\n'
        '{"id":3, "q": "three", "checks": ["A"]}\n{"id": 4, "q": "new", "checks": ["Is new"]}\n',
    ),
    "evals.csv": (
        '\ufeffID;Prompt;Checks;Mine\r\n1;one\r\n2;two;Is short|Is red;x\r\n3;"three";A\r\n',
        '\ufeffID;Prompt;Checks;Mine\r\n2;two;"[""So red""]";x\r\n3;"three";A\r\n'
        '4;new;"[""Is new""]";\r\n',
    ),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_a_save_changes_what_was_edited_and_keeps_the_rest(notes, name):
    before, after = DIALECTS[name]
    file, editor = put(notes / "evals" / name, before), opened(notes)
    for prompt in ("one", "two", "three"):
        form_of(editor, prompt)
    assert (editor.save(), file.read_bytes()) == (NO_CHANGE, before.encode())
    line_of(editor, "one").choice = "drop"
    form = form_of(editor, "two")
    del form.checks[0]
    form.checks[0].text = "So red"
    new = editor.add().form
    new.prompt, new.checks[0].text = "new", "Is new"
    assert editor.save() == f"Saved to evals/{name}. The suite has 3 cases."
    assert editor.save() == NO_CHANGE
    assert (file.read_bytes().decode(), os.listdir(file.parent)) == (after, [name])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("evals.json", '[{"prompt": "a"}, {"prompt": "b"}, {"prompt": "c"}]'),
        ("evals.yaml", "- prompt: a\n- prompt: b\n- prompt: c  # why\n"),
        ("evals.csv", "prompt,answer\na,A\nb,B\nc,C\n"),
    ],
)
def test_cases_with_no_id_keep_their_numbers_when_one_is_deleted(notes, name, content):
    put(notes / "evals" / name, content)
    first, _, last = cases(notes)
    line_of(editor := opened(notes), "b").choice = "drop"
    editor.add().form.prompt = "d"
    editor.save()
    assert (cases(notes)[:2], cases(notes)[2].id) == ([first, last], 4)


@pytest.mark.parametrize("name", [None, *DIALECTS])
def test_all_of_a_case_can_be_typed_into_any_file(notes, name):
    if name:
        put(notes / "evals" / name, DIALECTS[name][0])
    form = (editor := opened(notes)).add("Sign it").form
    form.prompt, form.expected_output = "Line one: 字\nline two", "A commit"
    form.checks[0].text, form.checks[0].must_pass = "It is signed", True
    form.add_file("data.csv", notes, is_input=True).text = "a,b\n"
    form.add_file("check.py", notes, is_input=False).text = "print(1)\n"
    form.add_check("type: script\ncommand: evals/scripts/check.py")
    form.rest = "setup: |\n  git init\n  touch a\nstand_ins: {gh: {stdout: Made.}}\nuser: Agrees."
    editor.save()
    case = cases(notes)[-1]
    sentence, script = case.assertions
    assert (case.prompt, case.expected_output) == ("Line one: 字\nline two", "A commit")
    assert (sentence.text, sentence.rule, sentence.must_pass) == ("It is signed", "Sign it", True)
    assert script.scripts == {"evals/scripts/check.py": "print(1)\n"}
    assert ((notes / case.files[0]).read_text(), case.labelled_by) == ("a,b\n", None)
    setup = case.conditions
    assert (setup.setup.strip(), setup.stand_ins["gh"].stdout) == ("git init\ntouch a", "Made.")


def test_blocks_of_text_in_yaml_keep_their_form_and_the_comments_below(notes):
    def rows(first, checks):
        return f"- prompt: |\n    {first}\n  # Its checks\n{checks}\n# Next\n- prompt: |\n    b\n"

    file = put(notes / "evals/evals.yaml", rows("a", "  checks:\n  - A\n") + "# End\n")
    form = form_of(editor := opened(notes), "a")
    form.prompt, form.checks = "a\nand more", []
    editor.add().form.prompt = "c\nd"
    editor.save()
    edited = rows("a\n    and more", "").replace("|", "|-", 1)
    assert file.read_text() == f"{edited}- prompt: |-\n    c\n    d\n# End\n"


@pytest.mark.parametrize(
    "written",
    ["contains:Signed", {"contains": "Signed"}, {"kind": "includes", "phrase": "Signed", "n": 1}],
)
def test_a_check_in_any_spelling_stays_the_same_check_when_it_gains_a_rule(notes, written):
    put(notes / "evals/evals.json", {"evals": [{"prompt": "a", "assertions": [written]}]})
    [before] = cases(notes)[0].assertions
    [check] = form_of(editor := opened(notes), "a").checks
    check.rule, check.must_pass = "Sign it", True
    editor.save()
    assert cases(notes)[0].assertions == [
        before.model_copy(update={"rule": "Sign it", "must_pass": True})
    ]


@pytest.mark.parametrize(
    ("where", "field", "typed", "cause"),
    [
        ("case", "prompt", " ", "there is no prompt"),
        ("case", "rest", "setup: [", "the other fields, line .*not valid YAML"),
        ("case", "rest", "just words", "write each field as"),
        ("case", "rest", "user: Wants issue #12", "YAML drops"),
        ("case", "rest", "id: 9", "`id` cannot be set"),
        ("case", "rest", "stand_in: [gh]", "If you mean `stand_ins`"),
        ("case", "rest", "setup: gone.sh", "gone.sh was not found"),
        ("case", "rest", "setup: Make a repository first.", "is a sentence"),
        ("check", "details", "type: regex\npattern: (", "check 1: .*not a regular expression"),
        ("check", "details", "type: contains\nvalue:", "check 1: `value` is empty"),
        ("check", "details", "type: vibes", "check 1: .*vibes"),
    ],
)
def test_a_fault_names_its_case_and_loses_nothing_typed(notes, where, field, typed, cause):
    numbered(notes, 2)
    form_of(editor := opened(notes), "Task 1").prompt = "Typed"
    form = form_of(editor, "Task 2")
    owner = form if where == "case" else form.checks[0]
    was = getattr(owner, field)
    setattr(owner, field, typed)
    refused(editor, notes, f"^Nothing was saved. In case 2, .*{cause}")
    assert getattr(owner, field) == typed
    setattr(owner, field, was)
    editor.save()
    assert [case.prompt for case in cases(notes)] == ["Typed", "Task 2"]


def test_a_check_that_tests_a_passage_is_not_dropped_for_having_no_words(notes):
    (editor := opened(notes)).add("Sign it").form.prompt = "Go."
    refused(editor, notes, "check 1 .*says nothing")


def test_a_draft_is_saved_with_its_files_as_they_were_edited(notes):
    editor = opened(notes, [DRAFT, DraftCase(prompt="Undecided")])
    files = {file.name.rpartition("/")[2]: file for file in form_of(editor, DRAFT.prompt).files}
    assert {name: file.text for name, file in files.items()} == DRAFT.inputs | DRAFT.scripts
    files["log.txt"].text, files["check.py"].text = "Mended.\n", "print(2)\n"
    editor.save()
    [case] = cases(notes)
    assert ((notes / case.files[0]).read_text(), case.labelled_by) == ("Mended.\n", None)
    assert list(case.assertions[0].scripts.values()) == ["print(2)\n"]
    assert case.conditions == DRAFT.case().conditions
    assert [line.case.prompt for line in editor.undecided] == ["Undecided"]


def test_a_case_and_its_files_are_saved_together_or_not_at_all(notes):
    numbered(notes, 1)
    put(notes / "evals/scripts", "a file where the folder would go")
    (editor := opened(notes, [DRAFT])).decide_shown("keep")
    refused(editor, notes, "could not be written")
    assert [line.case.prompt for line in opened(notes, [DRAFT]).undecided] == [DRAFT.prompt]


def test_decided_drafts_do_not_come_back(notes):
    drafts = [DraftCase(prompt=f"Draft {n}") for n in range(7)]
    editor = opened(notes, drafts)
    with Drafts.editing(editor.workspace) as waiting:
        waiting.cases = drafts
    form_of(editor, "Draft 0").prompt = "Corrected"
    line_of(editor, "Draft 1").choice = "keep"
    editor.decide_shown("drop")
    editor.save()
    line_of(editor, "Draft 1").choice = "drop"
    editor.save()
    left = ["Draft 5", "Draft 6"]
    assert [line.case.prompt for line in opened(notes, drafts).lines] == [*left, "Corrected"]
    assert [draft.prompt for draft in Drafts.of(editor.workspace, editor.suite).cases] == left


def test_only_the_drafts_in_the_suite_that_were_read_lose_their_mark(notes):
    numbered(notes, 3, labelled_by="model", assertions=[{"text": "A", "labelled_by": "model"}])
    line_of(editor := opened(notes), "Task 1").choice = "keep"
    form_of(editor, "Task 2").checks[0].text = "Typed"
    editor.save()
    assert [case.labelled_by for case in cases(notes)] == [None, None, "model"]


def test_discarding_drafts_keeps_all_that_a_person_wrote(notes):
    rows = [
        {"id": 1, "prompt": "Mine", "assertions": ["Typed", {"text": "A", "labelled_by": "model"}]},
        {"id": 2, "prompt": "Drafted", "assertions": ["B"], "labelled_by": "model"},
    ]
    file = put(notes / "evals/evals.json", {"evals": rows})
    editor = opened(notes)
    assert "drafted only “A”." in line_of(editor, "Mine").note
    editor.decide_shown("drop")
    editor.save()
    assert json.loads(file.read_bytes())["evals"] == [rows[0] | {"assertions": ["Typed"]}]


def test_a_waiting_draft_says_what_its_pilot_found(notes):
    Pilots(pilots=[Pilot(draft=DRAFT, status="sound", failed=["Signed"])]).save(
        opened(notes).workspace
    )
    assert "It failed “Signed”" in line_of(opened(notes, [DRAFT]), DRAFT.prompt).note


def test_inputs_of_one_name_each_have_a_backup(notes):
    names = [f"evals/{folder}/input.txt" for folder in "ab"]
    for name in names:
        put(notes / name, name)
    numbered(notes, 1, files=names)
    for file in form_of(editor := opened(notes), "Task 1").files:
        file.text = "Edited"
    editor.save()
    assert sorted(one.read_text() for one in (editor.workspace / "backups").iterdir()) == names


def test_no_query_gives_away_a_held_out_prompt(notes):
    numbered(notes, 12, should_trigger=True)
    queries, open_cases = QueryEditor(Settings(skill=notes)), opened(notes).lines
    assert [line.text for line in queries.lines] == [line.case.prompt for line in open_cases]
    assert queries.not_shown.startswith("4 queries")
    queries.add().edit(text="Another")
    assert "has 13 queries" in queries.save()


def test_held_out_cases_are_neither_shown_nor_changed(notes):
    put(notes / "evals/log.txt", "Shared with held-out cases")
    numbered(notes, 12, files=["evals/log.txt"], labelled_by="model")
    editor = opened(notes)
    held = editor.held_out
    assert (len(held), len(editor.lines)) == (4, 8)
    assert not {case.prompt for case in held} & {line.case.prompt for line in editor.lines}
    for line in editor.lines:
        form = form_of(editor, line.case.prompt)
        form.prompt += " again"
        assert form.files[0].text is None
    for n in range(12):
        editor.add().form.prompt = f"New {n}"
    assert "holds out 4 new cases" in editor.save()
    assert [case for case in editor.held_out if case.prompt.startswith("Task")] == held


def test_an_edit_elsewhere_is_kept_and_one_to_the_same_case_is_not_overwritten(notes):
    numbered(notes, 2)
    one_tab, another = opened(notes), opened(notes)
    form_of(one_tab, "Task 1").expected_output = "First"
    one_tab.save()
    form_of(another, "Task 2").expected_output = "Second"
    form_of(another, "Task 1").expected_output = "Late"
    refused(another, notes, "case 1 has changed in evals.json")
    another.undo(line_of(another, "Task 1"))
    another.save()
    assert [case.expected_output for case in cases(notes)] == ["First", "Second"]


def test_an_input_keeps_its_line_ends_and_an_edit_by_hand(notes):
    file = put(notes / "evals/log.txt", b"a\r\n")
    numbered(notes, 1, files=["evals/log.txt"])
    form_of(editor := opened(notes), "Task 1").files[0].text += "b\n"
    editor.save()
    assert (file.read_bytes(), list(notes.rglob("*.bak"))) == (b"a\r\nb\r\n", [])
    form_of(editor, "Task 1").files[0].text = "Late"
    put(file, "By hand")
    refused(editor, notes, "has changed in log.txt")


def test_a_draft_that_two_tabs_accept_is_saved_once(notes):
    tabs = [opened(notes, [DRAFT]) for _ in range(3)]
    for editor in tabs[:2]:
        editor.decide_shown("keep")
        editor.save()
    form_of(tabs[2], DRAFT.prompt).expected_output = "Another"
    refused(tabs[2], notes, "another case has the prompt")
    assert len(cases(notes)) == 1


def test_a_new_case_keeps_a_field_that_is_false(notes):
    form = (editor := opened(notes)).add().form
    form.prompt, form.expected_output, form.rest = "Go.", "Gone", "should_trigger: false"
    form.add_file("evals/triggers.json", notes, is_input=True)
    editor.save()
    [case] = cases(notes)
    assert (case.should_trigger, case.files) == (False, ["evals/files/evals/triggers.json"])


def test_a_case_cannot_give_a_request_a_second_label(notes):
    numbered(notes, 2, should_trigger=True)
    form = form_of(editor := opened(notes), "Task 2")
    form.prompt, form.rest = "task 1", "should_trigger: false"
    refused(editor, notes, "already there with another label")


@pytest.mark.parametrize("name", ["../x", "/etc/x", "", "log.txt"])
def test_a_new_file_needs_a_plain_name_that_is_free(notes, name):
    put(notes / "evals/files/log.txt", "Another case's")
    with pytest.raises(InputError, match="name"):
        opened(notes).add().form.add_file(name, notes, is_input=True)


def test_a_file_that_cannot_be_updated_is_listed_and_left_alone(notes):
    put(notes / "evals/evals.md", "| prompt | answer |\n|---|---|\n| a | b |\n")
    (editor := opened(notes)).add().form.prompt = "New"
    assert (editor.lines[1].case.prompt, editor.lines[1].written) == ("a", None)
    refused(editor, notes, "cannot update evals.md")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("evals.json", '{"evals": [{"prompt": "a"}, {"prompt": "b"}]}'),
        ("evals.jsonl", '{"prompt": "a", "checks": null}\n{"prompt": "b"}\n'),
        ("evals.yaml", "evals:\n  1:\n    prompt: a  # why\n  2:\n    prompt: b\n"),
        ("evals.csv", "prompt,answer\na,A\nb,B\n"),
    ],
)
def test_drafted_checks_are_saved_whole_and_offered_once(notes, name, content):
    put(notes / "evals" / name, content)
    typed = {"text": "Is signed", "type": "contains", "value": "SIGNED", "rule": "Sign it"}
    drafted = {"a": [typed, "Is wrong"], "b": ["Is unwanted"]}
    assert opened(notes, checks=drafted).save() == NO_CHANGE
    form_of(editor := opened(notes, checks=drafted), "a").checks[1].text = "Is: right"
    editor.decide_shown("drop")
    assert editor.save().endswith("Now run `evallib grade`.")
    first, second = cases(notes)
    assert [(one.text, one.values, one.rule) for one in first.assertions] == [
        ("Is signed", ["SIGNED"], "Sign it"),
        ("Is: right", [], ""),
    ]
    assert (first.labelled_by, second.assertions) == (None, [])
    assert opened(notes, checks=drafted).undecided == []


def test_a_picked_rule_names_its_passage_alone():
    same_start = "word " * 30
    text = f"---\nname: a\n---\n1. Sign it.\n2. {same_start}one\n3. {same_start}two\n\n不要推送。\n"
    passages = passages_of({"SKILL.md": text.encode()})
    quotations = Quotations(passages)
    assert quotation_of(passages[0], quotations) == "Sign it."
    for passage in passages:
        assert quotations.named_by(quotation_of(passage, quotations)) == [passage]


TEXTS = st.text("a 字🚀,\"'#:\n-\\[{|", max_size=6)
DATA = st.recursive(
    TEXTS | st.just("a\nb\n") | st.integers(2, 9),
    lambda inner: (
        st.lists(inner.filter(bool), max_size=4)
        | st.dictionaries(st.sampled_from("abcd"), inner.filter(bool))
    ),
    max_leaves=10,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True)
@given(DATA, DATA, DATA, st.sampled_from([None, 2]), st.sampled_from([".json", ".yaml"]))
def test_any_value_can_become_any_other(tmp_path, old, between, new, indent, suffix):
    file, kept = tmp_path / f"evals{suffix}", '"kept":   1.50'
    content = json.dumps({"value": old}, indent=indent, ensure_ascii=False)[:-1] + f", {kept}}}"
    if suffix == ".yaml":
        kept = "# Above\nkept:   1.50\n"
        content = f"value: x\n{kept}"
    for value in (old, between, new):
        (text := as_editable(file, content)).update(("value",), value)
        content = text.content()
        assert (load_text(file, content).data["value"], kept in content) == (value, True)
