import pytest
from hypothesis import given
from hypothesis import strategies as st

from evallib.suite.documents import MAX_BYTES, MAX_DOCUMENTS, MAX_LINES, documents_in
from evallib.suite.passages import MAX_NESTING, passages_of
from evallib.suite.quotations import Quotations, quoted_in

FRONT = "---\nname: notes\n---\n"
SKILL = f"""{FRONT}# Notes

Keep it **short**.

1. Stop if:
   - the file is empty
"""


def split(body, **others):
    files = {"SKILL.md": body, **others}
    return passages_of({name: text.encode() for name, text in files.items()})


def spans(body):
    return [(one.line, one.last_line) for one in split(body)]


def test_each_list_item_and_paragraph_is_a_passage_with_its_line():
    found = split(SKILL)
    assert [(one.line, one.text.strip()) for one in found] == [
        (6, "Keep it **short**."),
        (8, "1. Stop if:"),
        (9, "- the file is empty"),
    ]
    assert found[2].above == ("Notes", "1. Stop if:")


@pytest.mark.parametrize(
    ("name", "content", "moved"),
    [
        ("SKILL.md", SKILL.encode("utf-8-sig"), 0),
        ("SKILL.md", SKILL.replace("\n", "\r\n").encode("utf-8-sig"), 0),
        ("SKILL.md", SKILL.replace("\n", "\r").encode(), 0),
        ("SKILL.md", f"\n \n{SKILL}".encode(), 2),
        ("SKILL.md", SKILL.removeprefix(FRONT).encode(), -3),
        ("skill.md", SKILL.encode(), 0),
    ],
)
def test_lines_are_the_authors_however_the_file_was_saved(name, content, moved):
    found = [(one.line - moved, one.text, one.key) for one in passages_of({name: content})]
    assert found == [(one.line, one.text, one.key) for one in split(SKILL)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<!-- A note\n\n- for us -->\nDo it.", [(4, 4)]),
        ("Do it.\n<!-- A note -->\nThen stop. <!-- here -->", [(1, 1), (3, 3)]),
        ("<!-- never closed\n\nDo it.", [(1, 1), (3, 3)]),
        ("```\n<!-- code -->\n<b>\n```", [(1, 4)]),
        ('<rules kind="hard">\nDo it.\n- One\n- Two\n</rules>', [(2, 2), (3, 3), (4, 4)]),
        ("<rule>Do it.</rule>\n\n<your name here>", [(1, 1), (3, 3)]),
        ("> Mind this.\n>\n> - One\n> - Two", [(1, 1), (3, 3), (4, 4)]),
        ("- One\n\n  More of one.\n\n  - Inner\n\n- Two", [(1, 3), (5, 5), (7, 7)]),
        ("1. Run\n   ```\n   ls\n\n   ```\n2. Stop", [(1, 1), (2, 5), (6, 6)]),
        ("Title\n=====\nDo it.\n\nPart\n---\nStop.", [(3, 3), (7, 7)]),
        ("Do it.\n---\nStop.", [(1, 1), (3, 3)]),
        ("Use this\n| a | b |\n|---|---|\n| 1 | 2 |", [(1, 1), (2, 4)]),
        ("- 不要推送 🚀\n- 先读\u2028日志\x0c\n- 🚀\n- 署名", [(1, 1), (2, 2), (4, 4)]),
        ("```\nnever closed\n\n", [(1, 2)]),
        ("", []),
    ],
)
def test_blocks(body, expected):
    assert spans(body) == expected


def test_a_list_stands_under_the_sentence_that_leads_into_it():
    found = split("Hello.\n\n**Never do these:**\n\n- Push\n\nThen:\n\n## End\n- Sign")
    assert [one.above for one in found] == [(), (), ("**Never do these:**",), (), ("End",)]


def test_text_nested_past_the_limit_is_kept_and_so_is_what_follows():
    deep = "".join(f"{'  ' * depth}- Level {depth}\n" for depth in range(5 * MAX_NESTING))
    found = split(f"{deep}\n{'>' * 5000} Quoted\n\nThe end.")
    assert "\n".join(one.text for one in found[:-2]) == deep.rstrip()
    assert found[-1].text == "The end."


def test_a_key_outlasts_a_move_and_a_new_number_but_not_new_words():
    [step], [_, moved], [other] = map(split, ["1. Wait 5 s", "1. Go\n2. Wait 5 s", "1. Wait 6 s"])
    assert step.key == moved.key != other.key


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("[it](./ref/a.md#top)", "ref/a.md"),
        ("[it](ref/my%20guide.md)", "ref/my guide.md"),
        ("[it](<ref/my guide.md>)", "ref/my guide.md"),
        ("`ref\\a.txt`.", "ref/a.txt"),
        ("a.md.", "ref/a.md"),
        ("详见ref/指南.md的说明", "ref/指南.md"),
        ("`${CLAUDE_SKILL_DIR}/ref/a.md`", "ref/a.md"),
        ("`.claude/skills/notes/ref/a.md`", "ref/a.md"),
        ("[it][1]\n\n[1]: ref/a.md", "ref/a.md"),
    ],
)
def test_a_document_that_is_named_is_mapped(words, name):
    assert split(f"See {words}", **{name: "Do it.", "other.md": "No."})[-1].place == f"{name}:1"


@pytest.mark.parametrize(
    "words",
    [
        "data.md",
        "a.md.bak",
        "outputs/a.md",
        "../other/a.md",
        "https://example.com/a.md",
        "run.py",
        "LICENSE.txt",
        "requirements.txt",
        "binary.md",
        "absent.md",
    ],
)
def test_no_other_file_is_mapped(words):
    files = dict.fromkeys(["a.md", "run.py", "LICENSE.txt", "requirements.txt"], "Text.")
    assert len(split(f"See `{words}`", **files, **{"binary.md": "a\0b"})) == 1


def test_documents_lead_to_others_in_order_and_may_have_front_matter():
    files = {"ref/a.md": "---\ntitle: A\n---\nSee [c](../c.md), b.md and SKILL.md."}
    files |= {"ref/b.md": "---\n\nFirst.\n\n---\nSee a.md.", "b.md": "No.", "c.md": "Last."}
    places = [one.place for one in split("Read ref/a.md.", **files)]
    assert places == ["SKILL.md:1", "ref/a.md:4", "c.md:1", "ref/b.md:3", "ref/b.md:6"]


def test_documents_over_the_limits_are_named():
    small = {f"{number}.md": b"Text." for number in range(MAX_DOCUMENTS)}
    large = {"big.md": b"a" * MAX_BYTES, "long.md": b"a\n" * (MAX_LINES + 1)}
    found = documents_in({"SKILL.md": " ".join(large | small).encode(), **large, **small})
    assert found.left_out == [*large, f"{MAX_DOCUMENTS - 1}.md"]


QUOTED = """Don't **ever** push to `main`, as [the guide](https://example.com/a) says
and the team &amp; I agree.

1. Read the whole log.
2. Write the notes…
3. Sign them.

- Sign them twice.
- 不要推送到主分支，先跑测试。
- Do it, alpha.
- Do it, beta.
- Do it, gamma.
- Do it, delta.
- Read the whole log.
"""


@pytest.mark.parametrize(
    ("quotation", "lines"),
    [
        ("“don’t EVER push to main”", [1]),
        ("as the guide says and the team & I agree", [1]),
        ("https://example.com/a", [1]),
        ("Don't ever … I agree", [1]),
        ("...push to main [...] says...", [1]),
        ("Write the notes… Sign them", [5, 6]),
        ("1. Read the whole log. 2. Write the notes", [4, 5]),
        ("7. Write the notes\n8. Sign them.", [5, 6]),
        ("push to main … write the notes", [1, 5]),
        ("push … notes", []),
        ("Sign them", [6]),
        ("the whole log", [4, 14]),
        ("Do it", []),
        ("推送到主分支,先跑", [9]),
        ("ever pus", []),
        ("Always push to main", []),
        ("…", []),
        ("", []),
    ],
)
def test_a_quotation_names_its_passages(quotation, lines):
    assert [one.line for one in quoted_in(quotation, split(QUOTED))] == lines


def test_a_quotation_does_not_lead_from_one_file_to_the_next():
    found = split("See a.md and read", **{"a.md": "the whole log"})
    assert not quoted_in("read the whole log", found)
    assert not quoted_in("md and read … the whole log", found)


OPENINGS = ["", "- ", "1. ", "  - ", "> ", "    ", "> - ", "\t", "**", "| ", "é 中 🚀 "]
WORDLESS = ["", "", "```", "***", "<rules>", "</rules>", "<!-- a -->", "## Part", "|---|", "-"]


@given(st.lists(st.sampled_from([*OPENINGS, None]), max_size=30), st.randoms(), st.booleans())
def test_every_line_of_text_is_in_one_passage_and_names_it(openings, random, is_crlf):
    lines = FRONT.splitlines()
    for opening in openings:
        text = f"{opening}word{len(lines) + 1}."
        lines.append(random.choice(WORDLESS) if opening is None else text)
    found = split(("\r\n" if is_crlf else "\n").join(lines))
    quotations = Quotations(found)
    for one in found:
        assert one.text == "\n".join(lines[one.line - 1 : one.last_line]).rstrip()
    for number, line in enumerate(lines, 1):
        if "word" in line:
            [holder] = [one for one in found if one.line <= number <= one.last_line]
            assert quotations.named_by(f"WORD{number}") == [holder]
