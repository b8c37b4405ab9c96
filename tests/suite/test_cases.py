import pytest

from evallib.errors import InputError
from evallib.suite.cases import read_cases
from evallib.suite.find import NotForThisSkill, read_suite
from evallib.suite.parsing import load
from evallib.suite.skill import read_skill
from tests.fakes import make_skill, put


def test_a_table_of_cases(tmp_path):
    table = (
        'ID;Question;Ground truth;Files;Checks\n7;Sum it;42;a.csv, b.csv;"Says 42\ncontains:total"'
    )
    [case] = read_cases(load(put(tmp_path / "evals.csv", table)))
    assert (case.id, case.prompt, case.expected_output, case.files) == (
        7,
        "Sum it",
        "42",
        ["a.csv", "b.csv"],
    )
    assert [(one.type, one.values) for one in case.assertions] == [
        ("judge", []),
        ("contains", ["total"]),
    ]


def test_no_check_is_ignored_in_silence(tmp_path):
    assertions = [
        {"type": "vibes", "text": "Is polite"},
        {"type": "screenshot", "path": "x.png"},
        {"type": "json", "strict": 1},
    ]
    document = load(
        put(tmp_path / "evals.json", [{"prompt": "x", "assertions": assertions, "must_see": ["y"]}])
    )
    assert [one.type for one in read_cases(document)[0].assertions] == [
        "judge",
        "unsupported",
        "json",
    ]
    judged, ungraded, fields = document.problems
    assert [judged.rule, ungraded.rule, fields.rule] == ["assertion-type", "unread", "unread"]
    assert ("`must_see`" in fields.message, "`strict`" in fields.message) == (True, True)


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ([{"id": "A b", "prompt": "x"}, {"id": "a-b", "prompt": "y"}], "two cases have this id"),
        (
            [{"prompt": "x", "assertions": [{"type": "regex", "pattern": "("}]}],
            "not a regular expression",
        ),
        (
            [{"prompt": "x", "assertions": [{"type": "regex", "pattern": "(a{999}){999}"}]}],
            "repeats over",
        ),
        ([{"prompt": "x", "assertions": [{"type": "regex"}]}], "needs `pattern`"),
        (
            [{"prompt": "x", "assertions": [{"type": "json_schema", "schema": {"type": 3}}]}],
            "Schema is not valid",
        ),
        ([{"prompt": "x"}, {"story": "y"}], "Keys seen: story"),
    ],
)
def test_faulty_cases_are_refused(tmp_path, cases, cause):
    with pytest.raises(InputError, match=cause):
        read_cases(load(put(tmp_path / "evals.json", {"evals": cases})))


def test_a_suite_shared_by_several_skills_is_taken_only_where_it_names_this_one(tmp_path):
    ours, other = (make_skill(tmp_path / "repo/skills" / name, "x") for name in ("ours", "other"))
    put(
        tmp_path / "repo/evals/evals.json", {"skill_name": "other", "evals": [{"prompt": "theirs"}]}
    )
    put(
        tmp_path / "repo/evals/triggers.yaml",
        "skills:\n  ours: {positive: [mine]}\n  other: {positive: [theirs]}",
    )
    suite = read_suite(read_skill(ours))
    assert (suite.cases, [(q.text, q.expect) for q in suite.queries]) == (
        [],
        [("mine", "trigger"), ("theirs", "skip")],
    )
    assert len(read_suite(read_skill(other)).cases) == 1


def test_an_unread_field_or_a_stray_file_is_named_and_a_scaffold_hides_nothing(tmp_path, cli):
    folder = make_skill(tmp_path / "a", "Writes notes.")
    put(folder / "evals/Book1.csv", "问题，是否触发\n写更新说明，是\n")
    put(folder / "evals/evals.json", [{"prompt": "Write.", "author": "Ada"}])
    said = [problem["message"] for problem in cli("check", folder)[1][0]["problems"]]
    assert "does not use `author`" in said[0]
    assert said[1].startswith("Book1.csv is not used. Name it triggers.csv")
    cli("init", folder)
    (folder / "evals/Book1.csv").rename(folder / "evals/triggers.csv")
    assert cli("check", folder)[1][0]["counts"]["positive"] == 1


@pytest.mark.parametrize(
    ("name", "content", "tags"),
    [
        ("evals.json", [{"prompt": "x", "tags": ["smoke", 2, "smoke"]}], ["smoke", "2"]),
        ("evals.yaml", "- prompt: x\n  Tag: smoke, slow", ["smoke", "slow"]),
        ("evals.yaml", "- prompt: x\n  tags: {area: billing}", ["area:billing"]),
        ("evals.csv", "prompt,tags\nx,smoke; very slow", ["smoke", "very slow"]),
        ("evals.csv", 'prompt,tags\nx,"[""a, b""]"', ["a, b"]),
        ("evals.csv", "prompt,tags\nx,", []),
    ],
)
def test_tags_are_read(tmp_path, name, content, tags):
    assert read_cases(load(put(tmp_path / name, content)))[0].tags == tags


def test_tags_change_no_key(tmp_path):
    skill = read_skill(make_skill(tmp_path / "notes", "Writes notes."))
    put(skill.folder / "evals/evals.json", [{"prompt": "x"}])
    untagged = read_suite(skill)
    put(skill.folder / "evals/evals.json", [{"prompt": "x", "tags": ["smoke"]}])
    tagged = read_suite(skill)
    assert tagged.cases[0].tags == ["smoke"]
    assert (tagged.digest, tagged.cases[0].key) == (untagged.digest, untagged.cases[0].key)


def test_a_named_file_about_other_skills_has_an_error_of_its_own(tmp_path):
    skill = read_skill(make_skill(tmp_path / "notes", "Writes notes."))
    rows = [{"query": name, "should_trigger": True, "skill": name} for name in ("one", "two")]
    with pytest.raises(NotForThisSkill):
        read_suite(skill, put(tmp_path / "all.json", rows))
    with pytest.raises(InputError) as unreadable:
        read_suite(skill, put(tmp_path / "all.json", "["))
    assert not isinstance(unreadable.value, NotForThisSkill)
