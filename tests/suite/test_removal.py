"""Taking one passage out of a document."""

import random
from contextlib import suppress

import pytest

from evallib.suite.passages import passages_of
from evallib.suite.removal import Removal
from evallib.suite.rewording import wording

HEAD = "---\nname: a\n---\n"


def removal_of(content, word, copy=0):
    found = [one for one in passages_of({"SKILL.md": content}) if word in one.text]
    return Removal.of(found[copy])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("One.\n\nGo\naway.\n\nTwo.\n", "One.\n\nTwo.\n"),
        ("One.\n\nGo.", "One.\n"),
        ("- One\n- Go\n  on\n- 第二\n", "- One\n- 第二\n"),
        ("- One\n\n- Go\n\n- Two\n", "- One\n\n- Two\n"),
        ("- One\n  - Go\n- Two\n", "- One\n- Two\n"),
        ("Rules:\n- Go\n- Two\n", "Rules:\n- Two\n"),
        ("1. A\n2. Go\n3. B\n   - C\n4. D\n", "1. A\n2. B\n   - C\n3. D\n"),
        ("Steps:\n1) Go\n2) B\n", "Steps:\n1) B\n"),
        ("1. A\n1. Go\n1. B\n", "1. A\n1. B\n"),
        ("1. Go\n2. A\n3. Repeat step 2.\n", "2. A\n3. Repeat step 2.\n"),
        ("# T\n\n## A\n\nGo.\n\n## B\n\nTwo.\n", "# T\n\n## B\n\nTwo.\n"),
        ("One.\n\n## A\n\n### B\n\n- Go\n", "One.\n"),
        ("## A\n\nGo.\n\n### B\n\nTwo.\n", "## A\n\n### B\n\nTwo.\n"),
        ("One.\n\n---\n\n## A\n\nGo.\n\n---\n\n## B\nTwo.\n", "One.\n\n---\n\n## B\nTwo.\n"),
        ("# Title\n\nGo.\n\n# Next\n\nTwo.\n", "# Title\n\n# Next\n\nTwo.\n"),
        ("One.\n\n```sh\nGo\n\n# on\n```\n\nTwo.\n", "One.\n\nTwo.\n"),
        ("One.\n\n| a |\n| - |\n| Go |\n\nTwo.\n", "One.\n\nTwo.\n"),
    ],
)
def test_only_the_passage_goes(before, after, end):
    before, after = (f"\ufeff{HEAD}{one}".replace("\n", end).encode() for one in (before, after))
    assert removal_of(before, "Go").applied(before) == after


@pytest.mark.parametrize(
    "body",
    [
        "- Go\n  - One\n- Two\n",
        "1. Go\n\n   ```\n   ls\n   ```\n",
        "Go like this:\n\n- One\n- Two\n",
        "Go 如下：\n\n```\nls\n```\n",
        "Use this form:\n\n```\nGo\n```\n\n## Next\n\nTwo.\n",
        "Rules:\n- Go\n",
        "One.\n```\nGo\n```\nTwo.\n",
    ],
)
def test_a_passage_that_others_depend_on_stays(body):
    content = f"{HEAD}{body}".encode()
    with pytest.raises(ValueError, match=r"depend on|lead to nothing"):
        removal_of(content, "Go").applied(content)


def test_the_last_passage_of_a_file_stays():
    content = f"{HEAD}# Title\n\nGo.\n".encode()
    with pytest.raises(ValueError, match="nothing left"):
        removal_of(content, "Go").applied(content)


def test_of_a_text_that_occurs_twice_the_right_copy_goes_and_only_once():
    content = b"## A\n- Go\n- One\n## B\n- Go on\n- Go\n"
    second = removal_of(content, "Go", 2)
    once = second.applied(b"New.\n\nLines.\n\n" + content)
    assert once.endswith(b"## A\n- Go\n- One\n## B\n- Go on\n")
    with pytest.raises(ValueError, match="no longer"):
        second.applied(once)


def test_removals_can_be_made_in_any_order_and_leave_the_other_passages():
    rng = random.Random(0)
    forms = ["{}.\n", "{}:\n", "- {}", "  - {}", "1. {}", "## {}", "> {}", "```\n{}\n```", ""]
    made = 0
    for _ in range(60):
        lines = [rng.choice(forms).format(f"Rule {chr(65 + n)}") for n in range(12)]
        content = (HEAD + "\n".join(lines)).encode()
        passages = passages_of({"SKILL.md": content})
        left = [wording(one.text) for one in passages]
        for passage in rng.sample(passages, len(passages)):
            with suppress(ValueError):
                content = Removal.of(passage).applied(content)
                left.remove(wording(passage.text))
                made += 1
            assert [wording(one.text) for one in passages_of({"SKILL.md": content})] == left
        assert content.startswith(HEAD.encode())
    assert made > 200
