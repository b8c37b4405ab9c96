from evallib.suite.passages import passages_of, quoted_in

SKILL = b"""---
name: notes
---
# Notes

Keep it **short**.

1. Stop if:
   - the file is empty
"""


def test_each_list_item_and_paragraph_is_a_passage_with_its_line():
    found = passages_of({"SKILL.md": SKILL})
    assert [(one.line, one.text.strip()) for one in found] == [
        (6, "Keep it **short**."),
        (8, "1. Stop if:"),
        (9, "- the file is empty"),
    ]
    assert found[2].above == ("Notes", "1. Stop if:")


def test_a_quotation_need_not_repeat_the_markup():
    assert [one.line for one in quoted_in("keep it short", passages_of({"SKILL.md": SKILL}))] == [6]
