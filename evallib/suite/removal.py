"""Takes one passage out of a document, and leaves every other passage as it was."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from markdown_it.tree import SyntaxTreeNode
from pydantic import BaseModel

from evallib.suite.documents import MAIN, documents_in
from evallib.suite.passages import LEADS_IN, MARKDOWN, Passage, passages_of
from evallib.suite.rewording import unmarked, wording

BLANK_OR_RULE = re.compile(rb"[\s*_-]*")
NUMBER = re.compile(r"(?<![\d.])\d+(?!\.?\d)")


class Removal(BaseModel, frozen=True):
    """The passage to take out. It is found by its words, as other edits may have moved it."""

    line: int
    text: str
    above: tuple[str, ...] = ()

    @classmethod
    def of(cls, passage: Passage) -> "Removal":
        return cls(line=passage.line, text=passage.text, above=passage.above)

    @property
    def key(self) -> str:
        return _in_context(self)

    def applied(self, content: bytes) -> bytes:
        """Give the file without the passage, or raise ValueError.

        A heading that is left empty goes too, and later steps are renumbered.
        """
        passages = _passages(content)
        key = self.key
        if not (alike := [at for at, one in enumerate(passages) if _in_context(one) == key]):
            raise ValueError("its passage is no longer in the file")
        at = min(alike, key=lambda at: abs(passages[at].line - self.line))
        if _is_all_that_is_introduced(passages, at):
            raise ValueError("the words that lead in to its passage would lead to nothing")
        if len(passages) == 1:
            raise ValueError("the file would have nothing left to say")
        edited = _without(content, passages[at], passages)
        others = [*passages[:at], *passages[at + 1 :]]
        if list(map(_in_context, _passages(edited))) != list(map(_in_context, others)):
            raise ValueError("other passages depend on its passage")
        return edited


def _passages(content: bytes) -> list[Passage]:
    return passages_of({MAIN[0]: content})


def _in_context(passage: Passage | Removal) -> str:
    return "\n".join(map(wording, (*passage.above, passage.text)))


def _is_all_that_is_introduced(passages: Sequence[Passage], at: int) -> bool:
    lead = passages[at - 1].text.strip() if at else ""
    under = [lead in one.above for one in passages[at : at + 2]]
    return bool(LEADS_IN.search(lead)) and under in ([True], [True, False])


def _without(content: bytes, passage: Passage, passages: Sequence[Passage]) -> bytes:
    lines = content.splitlines(keepends=True)
    tree = SyntaxTreeNode(MARKDOWN.parse(documents_in({MAIN[0]: content}).texts[MAIN[0]]))
    for line, number, new in _renumbering(tree, passage, passages):
        lines[line] = lines[line].replace(number.encode(), new.encode(), 1)
    start, end = passage.line - 1, passage.last_line
    for heading, body, after in _sections(tree, len(lines)):
        is_around = body <= start and end <= after
        if is_around and BLANK_OR_RULE.fullmatch(b"".join(lines[body:start] + lines[end:after])):
            start, end = heading, after
    while end < len(lines) and not lines[end].strip() and not (start and lines[start - 1].strip()):
        end += 1
    while end == len(lines) and start and not lines[start - 1].strip():
        start -= 1
    return b"".join(lines[:start] + lines[end:])


def _lines_of(node: SyntaxTreeNode) -> tuple[int, int]:
    return node.map or (0, 0)


def _sections(tree: SyntaxTreeNode, length: int) -> Iterator[tuple[int, int, int]]:
    """Yield the lines at which each section's heading and text start, and at which it ends.

    The last comes first. The document's title has no section, as it always stays.
    """
    starts: dict[str, int] = {}  # of the next heading of each level
    for node in reversed(tree.children):
        if node.type == "heading" and not (node.tag == "h1" and node is tree.children[0]):
            later = (line for level, line in starts.items() if level <= node.tag)
            yield *_lines_of(node), min(later, default=length)
            starts[node.tag] = _lines_of(node)[0]


def _renumbering(
    tree: SyntaxTreeNode, passage: Passage, passages: Sequence[Passage]
) -> Iterator[tuple[int, str, str]]:
    """Yield the line, number and new number of each later step of the passage's list.

    They keep their numbers if the text has one of those, since that may refer to the step.
    """
    items = (node for node in tree.walk() if node.type == "list_item" and node.info)
    if not (item := next((one for one in items if _lines_of(one)[0] + 1 == passage.line), None)):
        return
    steps = item.siblings[item.siblings.index(item) :]
    others = (unmarked(one.text) for one in passages if one is not passage)
    if {step.info for step in steps}.isdisjoint(NUMBER.findall("\n".join(others))):
        for earlier, step in pairwise(steps):
            yield _lines_of(step)[0], step.info, earlier.info
