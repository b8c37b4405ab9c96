"""Changes values in the text of a JSON, JSON Lines, YAML or CSV file, and leaves the rest as typed.

Libraries that write such a file anew also change its spacing, quotes and wrapping. Here a change
replaces one span of text, and what is added is laid out like its neighbour. That can misfire on an
unusual layout, so the caller reads the result back before it writes.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from evallib.suite import safe_yaml, tables
from evallib.suite.documents import Address, Document
from evallib.suite.text import as_text

BOM = "\ufeff"
LINE_END = re.compile(r"\r\n|\r|\n")
JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{}]|[^\s,:\[\]{}"]+')
SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".csv", ".tsv")


class CannotSplice(Exception):
    """The text has no safe place for the change."""


@dataclass
class Span:
    """Where a value stands in the text."""

    kind: str  # scalar, list or mapping; in a stream of tokens, also the end of one of those two
    start: int
    end: int
    text: str = ""  # a scalar's value
    by_line: bool = False  # a list or mapping without brackets
    key: "Span | None" = None
    entry: int = 0  # where its key or dash starts
    children: dict[str | int, "Span"] = field(default_factory=dict)

    @property
    def last(self) -> "Span | None":
        return next(reversed(self.children.values()), None)


def open_text(document: Document, content: str) -> "Text":
    """`content` is the document's file as it is, with any byte order mark and its line ends."""
    suffix = document.path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return Table(document, content)
    return Yaml(document, content) if suffix in (".yaml", ".yml") else Json(document, content)


class Text:
    """A file being changed. This class knows brackets and lines; each format adds its syntax."""

    bullet = ""  # what starts an item of a list without brackets

    def __init__(self, document: Document, content: str) -> None:
        self.document = document
        self.bom = BOM if content.startswith(BOM) else ""
        self.line_ends: list[str] = LINE_END.findall(content)
        self.usual_line_end = self.line_ends[0] if self.line_ends else "\n"
        self.text = LINE_END.sub("\n", content.removeprefix(BOM))
        self._root: Span | None = None

    def content(self) -> str:
        lines = zip(self.text.split("\n"), [*self.line_ends, ""], strict=True)
        return self.bom + "".join(line + end for line, end in lines)

    def can_hold(self, key: str) -> bool:
        """Whether a row can have this field."""
        return True

    def put(self, address: Address, value: Any) -> None:
        """Replace a value, or add a key to a mapping."""
        parent = self._find(address[:-1])
        if old := parent.children.get(address[-1]):
            self._replace(old, self._value(value, old, parent))
        elif parent.kind == "mapping":
            self._add_entry(parent, self._pair(str(address[-1]), value, parent))
        else:
            raise CannotSplice

    def append(self, address: Address, value: Any, like: Address | None = None) -> None:
        """Add an item to a list, laid out as the item at `like` or the last one is."""
        items = self._open_list(address)
        model = items.last if like is None else self._find(like)
        self._add_entry(items, self._value(value, model, items))

    def copy(self, address: Address, to_list: Address) -> None:
        """Add an item to another list as it was typed, with the comments on its lines."""
        items = self._open_list(to_list)
        item = self._find(address)
        if self._find(address[:-1]).by_line != items.by_line:
            self.append(to_list, safe_yaml.parse(self._alone(item)))
            return
        end = self._line_end(item.end) if items.by_line else item.end
        typed = self.text[item.start : end]
        old_indent = f"\n{self._indent(item.entry)}"
        self._add_entry(items, typed.replace(old_indent, f"\n{self._entry_indent(items)}"))

    def remove(self, address: Address) -> None:
        parent = self._find(address[:-1])
        item = self._find(address)
        siblings = list(parent.children.values())
        position = list(parent.children).index(address[-1])
        line_start = self._line_start(item.entry)
        if parent.by_line and not self.text[line_start : item.entry].strip():
            self._remove_lines(line_start, self._line_end(item.end))
        elif item is not parent.last:
            following = siblings[position + 1].entry
            self._check_no_comment(item.end, following)
            self._splice(item.entry, following, "")
        elif position:
            previous = siblings[position - 1].end
            self._check_no_comment(previous, item.entry)
            self._splice(previous, item.end, "")
        else:
            self._check_no_comment(parent.start, item.entry)
            self._splice(parent.start + 1, parent.end - 1, "")

    # What each format supplies

    def _scan(self) -> Span:
        raise NotImplementedError

    def _scalar(self, value: Any, like: Span | None, by_line: bool) -> str:
        raise NotImplementedError

    # Finding

    def _find(self, address: Address) -> Span:
        span = self._root = self._root or self._scan()
        for step in address:
            if step not in span.children:
                raise CannotSplice
            span = span.children[step]
        return span

    def _open_list(self, address: Address) -> Span:
        """The list at an address, made if it is missing."""
        if address:
            old = self._find(address[:-1]).children.get(address[-1])
            if not old or self.text[old.start : old.end] in ("null", '""'):
                self.put(address, [])
        if (items := self._find(address)).kind != "list":
            raise CannotSplice
        return items

    def _tree(self, tokens: Iterator[Span]) -> Span:
        """A list of the values at the top level."""
        top = Span("list", 0, 0, by_line=True)
        self._fill(top, tokens)
        return top

    def _fill(self, parent: Span, tokens: Iterator[Span]) -> None:
        key = None
        for token in tokens:
            if token.kind == "end":
                parent.end = parent.last.end if parent.by_line and parent.last else token.end
                return
            if token.kind != "scalar":
                self._fill(token, tokens)
            if parent.kind == "list":
                bullet = self.bullet.strip() if parent.by_line else ""
                token.entry = self.text.rfind(bullet, 0, token.start)
                parent.children[len(parent.children)] = token
            elif key:
                token.key = key
                token.entry = key.start
                parent.children[key.text] = token
                key = None
            else:
                key = token

    def _alone(self, item: Span) -> str:
        """An item's text, in its column."""
        column = item.start - self._line_start(item.start)
        return " " * column + self.text[item.start : item.end]

    def _line_start(self, at: int) -> int:
        return self.text.rfind("\n", 0, at) + 1

    def _line_end(self, at: int) -> int:
        end = self.text.find("\n", at)
        return len(self.text) if end < 0 else end

    def _indent(self, at: int) -> str:
        line = self.text[self._line_start(at) : self._line_end(at)]
        return line[: len(line) - len(line.lstrip())]

    def _entry_indent(self, parent: Span) -> str:
        """What stands before an entry that is added on a line of its own."""
        if not parent.last:
            step = re.search(r"^[ \t]+", self.text, re.MULTILINE)
            return self._indent(parent.start) + (step[0] if step else " ")
        if parent.by_line:
            return " " * (parent.last.entry - self._line_start(parent.last.entry))
        return self._indent(parent.last.entry)

    def _gap(self, start: int, end: int) -> str:
        """The punctuation and spacing between two values, without comments and blank lines."""
        return re.sub(r"\s*\n", "\n", re.sub("#.*", "", self.text[start:end]))

    def _separator(self, parent: Span) -> str:
        """What stands between two entries in brackets."""
        entries = list(parent.children.values())
        if len(entries) > 1:
            return self._gap(entries[-2].end, entries[-1].entry)
        opening = self._gap(parent.start + 1, entries[0].entry)
        return f",{opening}" if "\n" in opening else ", "

    # Writing

    def _value(self, value: Any, like: Span | None, parent: Span) -> str:
        if not isinstance(value, dict):
            return self._scalar(value, like, parent.by_line)
        if (
            not like
            or like.kind != "mapping"
            or not like.last
            or (like.by_line and not parent.by_line)
        ):
            like = Span("mapping", 0, 0, by_line=bool(self.bullet) and parent.by_line)
        pairs = [self._pair(key, item, like) for key, item in value.items()]
        if like.by_line:
            return f"\n{self._entry_indent(parent)}{' ' * len(self.bullet)}".join(pairs)
        if not like.last:
            return "{" + ", ".join(pairs) + "}"
        first = next(iter(like.children.values()))
        opening = self._gap(like.start, first.entry)
        return opening + self._separator(like).join(pairs) + self._gap(like.last.end, like.end)

    def _pair(self, key: str, value: Any, like: Span) -> str:
        model = like.children.get(key) or like.last
        colon = ": "
        if (
            model
            and model.key
            and self.text[model.key.end : model.start] == ":"
            and not self.bullet
        ):
            colon = ":"
        written = self._scalar(value, like.children.get(key), like.by_line)
        return self._scalar(key, model.key if model else None, like.by_line) + colon + written

    def _add_entry(self, parent: Span, entry: str) -> None:
        indent = self._entry_indent(parent)
        if parent.by_line and parent.last:
            bullet = self.bullet if parent.kind == "list" else ""
            self._insert(self._line_end(parent.last.end), f"\n{indent}{bullet}{entry}")
        elif parent.by_line:
            self._insert(self._line_end(parent.end), f"\n{entry}")
        elif parent.last:
            self._check_no_comment(parent.last.end, parent.end)
            self._insert(parent.last.end, self._separator(parent) + entry)
        elif self.document.path.suffix.lower() == ".json" and "\n" in self.text:
            closing = self._indent(parent.start)
            self._splice(parent.start + 1, parent.end - 1, f"\n{indent}{entry}\n{closing}")
        else:
            self._insert(parent.start + 1, entry)

    def _replace(self, old: Span, new: str) -> None:
        self._splice(old.start, old.end, new)

    def _remove_lines(self, start: int, end: int) -> None:
        if end < len(self.text):
            self._splice(start, end + 1, "")
        else:
            self._splice(max(start - 1, 0), end, "")

    def _check_no_comment(self, start: int, end: int) -> None:
        """Between brackets, it is not clear which item a comment is about."""
        if "#" in self.text[start:end]:
            raise CannotSplice

    def _insert(self, at: int, new: str) -> None:
        self._splice(at, at, new)

    def _splice(self, start: int, end: int, new: str) -> None:
        first = self.text.count("\n", 0, start)
        last = first + self.text.count("\n", start, end)
        self.line_ends[first:last] = [self.usual_line_end] * new.count("\n")
        self.text = self.text[:start] + new + self.text[end:]
        self._root = None


class Json(Text):
    """JSON and JSON Lines."""

    def _scan(self) -> Span:
        top = self._tree(self._tokens())
        return top.children[0] if self.document.path.suffix.lower() == ".json" else top

    def _tokens(self) -> Iterator[Span]:
        kinds = {"[": "list", "{": "mapping", "]": "end", "}": "end"}
        for match in JSON_TOKEN.finditer(self.text):
            token = Span(kinds.get(match[0], "scalar"), *match.span())
            if match[0].startswith('"'):
                token.text = json.loads(match[0], strict=False)
            yield token

    def _scalar(self, value: Any, like: Span | None, by_line: bool) -> str:
        escapes = self.text.isascii() and "\\u" in self.text
        return json.dumps(value, ensure_ascii=escapes)


class Yaml(Text):
    bullet = "- "

    def remove(self, address: Address) -> None:
        """A list that loses its last item stays a list."""
        parent = self._find(address[:-1])
        super().remove(address)
        if parent.by_line and parent.kind == "list" and len(parent.children) == 1:
            if parent.key:
                self._insert(self.text.index(":", parent.key.end) + 1, " []")
            else:
                self._insert(parent.start, "[]\n")

    def _scan(self) -> Span:
        top = self._tree(self._tokens())
        if len(top.children) != 1:  # several documents
            raise CannotSplice
        return top.children[0]

    def _tokens(self) -> Iterator[Span]:
        """An alias counts as a scalar, so nothing is changed through it."""
        for event in safe_yaml.events(self.text):
            start = event.start_mark.index
            end = event.end_mark.index
            if isinstance(event, yaml.CollectionStartEvent):
                kind = "list" if isinstance(event, yaml.SequenceStartEvent) else "mapping"
                yield Span(kind, start, end, by_line=not event.flow_style)
            elif isinstance(event, yaml.CollectionEndEvent):
                yield Span("end", start, end)
            elif isinstance(event, yaml.NodeEvent):
                typed = self.text[start:end].rstrip()
                yield Span("scalar", start, start + len(typed), getattr(event, "value", ""))

    def _scalar(self, value: Any, like: Span | None, by_line: bool) -> str:
        """Text is quoted as its neighbour is, and wherever it must be."""
        quoted = json.dumps(value, ensure_ascii=False)
        quote = self.text[like.start : like.end][:1] if like else ""
        if not isinstance(value, str) or quote == '"' or "\n" in value:
            return quoted
        if quote == "'":
            return "'" + value.replace("'", "''") + "'"
        with suppress(safe_yaml.YamlError):
            if safe_yaml.parse(f"- {value}" if by_line else f"[{value}]") == [value]:
                return value
        return quoted

    def _replace(self, old: Span, new: str) -> None:
        typed = self.text[old.start : old.end]
        super()._replace(old, f"{new}{safe_yaml.header_comment(typed)}" if typed else f" {new}")

    def _open_list(self, address: Address) -> Span:
        """An empty value under a key becomes a list with an item a line."""
        parent = self._find(address[:-1])
        if address and parent.by_line and parent.kind == "mapping":
            if address[-1] not in parent.children:
                self.put(address, [])
            old = self._find(address)
            if self.text[old.start : old.end] in ("", "~", "null", "[]"):
                return Span("list", old.start, old.end, by_line=True, key=old.key)
        return super()._open_list(address)

    def _entry_indent(self, parent: Span) -> str:
        if parent.key and not parent.last:
            return " " * (parent.key.start - self._line_start(parent.key.start) + 2)
        return super()._entry_indent(parent)

    def _add_entry(self, parent: Span, entry: str) -> None:
        if parent.by_line and parent.key and not parent.last:
            line = f"\n{self._entry_indent(parent)}{self.bullet}{entry}"
            self._insert(self._line_end(parent.end), line)
            self._splice(self.text.index(":", parent.key.end) + 1, parent.end, "")
        else:
            super()._add_entry(parent, entry)


class Table(Text):
    """CSV and TSV: a list of rows, whose fields are the header's."""

    def __init__(self, document: Document, content: str) -> None:
        super().__init__(document, content)
        self.separator = tables.separator_of(self.text, document.names)
        records = list(self._records())
        lines = [("", [cell.text for cell in cells]) for cells in records]
        _, self.header_at = tables.find_header(lines, document.names)
        self.header = lines[self.header_at][1]

    def can_hold(self, key: str) -> bool:
        return key in self.header

    def put(self, address: Address, value: Any) -> None:
        row = self._find(address[:-1])
        column = str(address[-1])
        if cell := row.children.get(column):
            self._replace(cell, self._scalar(value, cell, True))
        elif self.can_hold(column):  # the row stops short of it
            missing = self.header.index(column) - len(row.children) + 1
            self._insert(row.end, self.separator * missing + self._scalar(value, None, True))
        else:
            raise CannotSplice

    def remove(self, address: Address) -> None:
        if len(address) > 1:
            self.put(address, "")
        else:
            super().remove(address)

    def _records(self) -> Iterator[list[Span]]:
        """The cells of each line that is not blank."""
        stop = re.escape(self.separator) + "\n"
        form = re.compile(f' *(?:("(?:[^"]|"")*") *|([^{stop}]*))([{stop}]|\\Z)')
        cells = []
        for match in form.finditer(self.text):
            text = match[1][1:-1].replace('""', '"') if match[1] else match[2]
            cells.append(Span("scalar", *match.span(1 if match[1] else 2), text.strip()))
            if match[3] != self.separator:
                if any(cell.text for cell in cells):
                    yield cells
                cells = []

    def _scan(self) -> Span:
        header, *records = list(self._records())[self.header_at :]
        top = Span("list", 0, header[-1].end, by_line=True)
        for cells in records:
            if [cell.text for cell in cells] != self.header:
                start = self._line_start(cells[0].start)
                row = Span("mapping", start, cells[-1].end, entry=start)
                row.children = dict(zip(self.header, cells, strict=False))
                top.children[len(top.children)] = row
        return top

    def _value(self, value: Any, like: Span | None, parent: Span) -> str:
        if not all(map(self.can_hold, value)):
            raise CannotSplice
        models = like.children if like else {}
        cells = [self._scalar(value.get(key, ""), models.get(key), True) for key in self.header]
        return self.separator.join(cells)

    def _scalar(self, value: Any, like: Span | None, by_line: bool) -> str:
        text = as_text(value)
        was_quoted = like and self.text.startswith('"', like.start)
        if was_quoted or any(mark in text for mark in (self.separator, '"', "\n")):
            return '"' + text.replace('"', '""') + '"'
        return text
