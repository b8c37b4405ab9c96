"""Splits a skill's text into passages: its list items, paragraphs, tables and code blocks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, paragraph
from markdown_it.tree import SyntaxTreeNode

from evallib.suite.documents import MAIN, documents_in
from evallib.suite.text import digest, words

MAX_NESTING = 10  # lists within lists; what lies deeper is read as plain text
BLOCKS = ("paragraph", "table", "fence", "code_block")
LINE_START = re.compile(r"(?m)^[ \t>]*(?:(?:[-+*]|\d{1,9}[.)])[ \t]+)*")  # bullets and numbers
TAG = r"""</?[^\W\d][\w:.-]*(?:[ \t]+[\w:-]+(?:="[^"\n]*"|='[^'\n]*'))*[ \t]*/?>"""
COMMENT = r"<!--(?:(?!<!--|-->).)*-->"
MARKUP_ALONE = re.compile(rf"(?:{COMMENT}|{TAG})[ \t]*$", re.DOTALL | re.MULTILINE)
LEADS_IN = re.compile(r"[:：][*_]*\Z")
IS_PROSE = re.compile(r"\n|[.!。！][*_]*\Z")


def _skip_markup(state: StateBlock, line: int, end: int, only_look: bool) -> bool:
    """Pass over a comment, or a tag such as <rules>, that has its lines to itself."""
    found = MARKUP_ALONE.match(state.src, state.bMarks[line] + state.tShift[line])
    if not found or state.is_code_block(line):
        return False
    if not only_look:
        state.line = min(end, line + found[0].count("\n") + 1)
    return True


def _stop_nesting(state: StateBlock, line: int, end: int, only_look: bool) -> bool:
    """Without this, the parser drops all the text that follows at its own limit on nesting."""
    return state.level >= 2 * MAX_NESTING and paragraph(state, line, end, only_look)


MARKDOWN = MarkdownIt("commonmark", {"html": False, "maxNesting": 2 * MAX_NESTING + 5})
MARKDOWN.enable("table").disable("inline")
MARKDOWN.block.ruler.before("table", "markup", _skip_markup, {"alt": ["paragraph", "blockquote"]})
MARKDOWN.block.ruler.before("blockquote", "nesting", _stop_nesting)


@dataclass(frozen=True)
class Passage:
    """One piece of a skill's text, which a check can name."""

    file: str  # its path within the skill
    line: int  # its first line in that file, counted from 1
    last_line: int
    text: str  # those lines, as they are written
    above: tuple[str, ...] = ()  # the headings, list items and opening lines that it stands under
    headings: tuple[str, ...] = ()  # the headings alone

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @cached_property
    def key(self) -> str:
        """A digest that stays the same when the passage is moved in its file, or renumbered."""
        return digest(self.file, words(LINE_START.sub("", self.text, count=1)))


def passages_of(files: Mapping[str, bytes], main: Sequence[str] = MAIN) -> list[Passage]:
    """Give the passages of SKILL.md or a plugin's `main` files, and of the documents they name."""
    texts = documents_in(files, main).texts
    return [passage for name, text in texts.items() for passage in _split(name, text)]


@lru_cache(256)
def _split(file: str, text: str) -> tuple[Passage, ...]:
    lines = text.split("\n")
    headings: dict[str, str] = {}  # by level

    def within(parent: SyntaxTreeNode, items: tuple[str, ...]) -> Iterator[Passage]:
        lead: tuple[str, ...] = ()  # a paragraph that ends in a colon, for the block after it
        for node, first, end in _blocks(parent):
            written = "\n".join(lines[first:end]).rstrip()
            # `---` under a sentence makes it a heading, though its author meant only a line.
            is_underlined = node.type == "heading" and node.markup in "-="
            if is_underlined and IS_PROSE.search(node.children[0].content):
                written = written.rpartition("\n")[0].rstrip()
            elif node.type == "heading":
                for level in [level for level in headings if level >= node.tag]:
                    del headings[level]
                headings[node.tag], lead = node.children[0].content, ()
                continue
            elif node.type not in BLOCKS:
                yield from within(node, (*items, *lead))
                lead = ()
                continue
            line, titles = first + 1, tuple(headings.values())
            above = (*titles, *items, *lead)
            yield Passage(file, line, line + written.count("\n"), written, above, titles)
            lead = (written.strip(),) if LEADS_IN.search(written) else ()
            if parent.type == "list_item" and node is parent.children[0]:
                items, lead = (*items, written.strip()), ()

    found = within(SyntaxTreeNode(MARKDOWN.parse(text)), ())
    return tuple(passage for passage in found if words(LINE_START.sub("", passage.text)))


def _blocks(parent: SyntaxTreeNode) -> list[tuple[SyntaxTreeNode, int, int]]:
    """Give a node's children with their lines. A list item's opening paragraphs count as one."""
    blocks: list[tuple[SyntaxTreeNode, int, int]] = []
    for node in parent.children:
        first, end = node.map or (0, 0)
        is_opening = parent.type == "list_item" and len(blocks) == 1
        if is_opening and blocks[0][0].type == node.type == "paragraph":
            blocks[0] = (*blocks[0][:2], end)
        else:
            blocks.append((node, first, end))
    return blocks
