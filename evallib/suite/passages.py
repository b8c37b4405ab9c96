"""Splits a skill's text into passages: its list items, paragraphs, tables and code blocks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from evallib.suite.skill import head_and_body
from evallib.suite.text import digest, words

MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
LINE_END = re.compile(r"\r\n?|\n")
BLOCKS = ("paragraph", "table", "fence", "code_block")


@dataclass(frozen=True)
class Passage:
    """One piece of a skill's text, which a check can name."""

    file: str  # its path within the skill
    line: int  # its first line in that file, counted from 1
    last_line: int
    text: str  # those lines, as they are written
    above: tuple[str, ...] = ()  # the headings and list items that it stands under

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def key(self) -> str:
        """A digest that stays the same when the passage moves within its file."""
        return digest(self.file, words(self.text))


def passages_of(files: Mapping[str, bytes]) -> list[Passage]:
    """Give the passages of SKILL.md, and then those of the documents that it names."""
    main = files.get("SKILL.md", b"")
    named = [name for name in files if name.endswith(".md") and name.encode() in main]
    return [
        passage
        for name in dict.fromkeys(["SKILL.md", *named])
        for passage in _split(name, files.get(name, b""))
    ]


def _split(file: str, content: bytes) -> Iterator[Passage]:
    head, body = head_and_body(content)
    lines, offset = LINE_END.split(body.decode("utf-8-sig", "replace")), head.count(b"\n")
    headings: dict[str, str] = {}

    def within(parent: SyntaxTreeNode, items: tuple[str, ...]) -> Iterator[Passage]:
        for node in parent.children:
            first, end = node.map or (0, 0)
            text = "\n".join(lines[first:end]).rstrip()
            if node.type == "heading":
                for level in [level for level in headings if level >= node.tag]:
                    del headings[level]
                headings[node.tag] = node.children[0].content
            elif node.type in BLOCKS:
                line, above = offset + first + 1, (*headings.values(), *items)
                yield Passage(file, line, line + text.count("\n"), text, above)
                if parent.type == "list_item" and node is parent.children[0]:
                    items = (*items, text.strip())
            else:
                yield from within(node, items)

    return within(SyntaxTreeNode(MARKDOWN.parse("\n".join(lines))), ())


def quoted_in(quotation: str, passages: Sequence[Passage]) -> list[Passage]:
    """Give the passages that hold these words, whatever their case, spacing and punctuation."""
    wanted = words(quotation)
    phrase = f" {' '.join(wanted)} "
    return [one for one in passages if wanted and phrase in f" {' '.join(words(one.text))} "]
