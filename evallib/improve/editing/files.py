"""Opens a JSON, YAML or CSV file of a suite, changes values, and writes it in its own layout.

Unusual spacing may be evened out, but a change that would lose a comment or a value is refused.
"""

import csv
import io
import json
import os
import re
import textwrap
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from decimal import Decimal
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, SingleQuotedScalarString
from ruamel.yaml.tokens import CommentToken

from evallib.errors import InputError
from evallib.store.changes import Changes
from evallib.suite import safe_yaml, tables
from evallib.suite.other_tools import reader_of
from evallib.suite.parsing import Address, Document, is_json_line, load_text, read_text
from evallib.suite.text import as_text, clip

BOM = "\ufeff"
Found = TypeVar("Found")


class UnsafeEdit(InputError):
    """A change cannot be saved without harm to the file, so the author must make it."""

    def __init__(
        self, file: Path, cause: str = "would not say what you meant after this change"
    ) -> None:
        cure = "Make the change by hand in that file."
        super().__init__(f"Nothing was saved, as {file.name} {cause}. {cure}")


def value_at(data: Any, address: Address) -> Any:
    return reduce(getitem, address, data)


class EditableFile:
    """A file that is being changed. `document` stays as it was read, and `data` changes."""

    def __init__(self, document: Document, content: str) -> None:
        self.document = document
        self.path = document.path
        self.data = deepcopy(document.data)
        self.bom = BOM if content.startswith(BOM) else ""
        self.original = content.removeprefix(BOM)
        first_line_end = re.search(r"\r\n?|\n", content)
        self.line_end = first_line_end[0] if first_line_end else "\n"
        self.text = re.sub(r"\r\n?", "\n", self.original)

    def can_hold(self, key: str) -> bool:
        """Whether a row can have this field."""
        return True

    def put(self, address: Address, value: Any) -> None:
        """Replace a value, or add a key to a mapping."""
        self._container(address[:-1])[address[-1]] = value

    def append(self, address: Address, value: Any) -> None:
        """Add an item to a list, which is made if it is missing."""
        if address and self._container(address[:-1]).get(address[-1]) in (None, ""):
            self.put(address, [])
        items = self._container(address)
        self.require(isinstance(items, list))
        items.append(value)

    def copy(self, address: Address, to_list: Address) -> None:
        """Add an item of one list to another."""
        self.append(to_list, deepcopy(value_at(self.data, address)))

    def remove(self, address: Address) -> None:
        del self._container(address[:-1])[address[-1]]

    def content(self) -> str:
        """The file's text with the changes so far."""
        return self.bom + (self.original if self.data == self.document.data else self.written())

    def read_back(self, read: Callable[[Document], Found]) -> Found:
        """What a reader would find if the file were saved now."""
        content = self.content()
        try:
            return read(replace(load_text(self.path, content), unsaved=self.document.unsaved))
        except InputError:
            raise UnsafeEdit(self.path) from None

    def require(self, is_as_meant: bool) -> None:
        """Refuse the whole edit unless a condition holds."""
        if not is_as_meant:
            raise UnsafeEdit(self.path)

    def save(self, changes: Changes) -> None:
        """Add the edited file to `changes`, with the old one kept beside it as a backup."""
        file, content = self.path, self.content().encode()
        target = file.resolve()
        is_writable = all(os.access(one, os.W_OK) for one in (target, target.parent, file.parent))
        if file.exists() and target.read_bytes() != content and not is_writable:
            raise InputError(f"Nothing was saved, as {file} is read-only. Make it writable.")
        changes.put(file, content, file.with_name(f"{file.name}.bak"))

    def written(self) -> str:
        """`data` in the file's format, with its line ends."""
        raise NotImplementedError

    def _container(self, address: Address) -> Any:
        with suppress(LookupError, TypeError):
            if isinstance(found := value_at(self.data, address), dict | list):
                return found
        raise UnsafeEdit(self.path)


class JsonFile(EditableFile):
    """A JSON file. A list or object stays on one line if all those like it are on one line."""

    def written(self) -> str:
        _refuse_lossy_json(self.path, self.text)
        first_indent = re.search(r"(?m)^[ \t]+", self.text)
        indent = first_indent[0] if first_indent else " "
        opening = r'(?m)^([ \t]*(?:"[^"]*": ?)?)[\[{]'  # a margin and any key, before a bracket
        one_liners = set(re.findall(opening + r".+[\]}],? *$", self.text))
        one_liners -= set(re.findall(opening + " *$", self.text))
        options = _json_options(self.text)

        def lay_out(value: Any, margin: str, key: str = "") -> str:
            start = margin + key
            if not value or not isinstance(value, dict | list) or start in one_liners:
                return start + json.dumps(value, **options)
            if isinstance(value, list):
                lines = [lay_out(item, margin + indent) for item in value]
                return f"{start}[\n" + ",\n".join(lines) + f"\n{margin}]"
            keys = [json.dumps(name, **options) + options["separators"][1] for name in value]
            pairs = zip(keys, value.values(), strict=True)
            lines = [lay_out(item, margin + indent, name) for name, item in pairs]
            return f"{start}{{\n" + ",\n".join(lines) + f"\n{margin}}}"

        ending = self.text[len(self.text.rstrip("\n")) :]
        return (lay_out(self.data, "") + ending).replace("\n", self.line_end)


def _json_options(text: str) -> dict[str, Any]:
    """The arguments with which `json.dumps` spaces and escapes as this text does."""
    is_tight = re.match(r'[^"]*"[^"]*":\S', text)
    return {
        "separators": (",", ":") if is_tight else (", ", ": "),
        "ensure_ascii": text.isascii() and "\\u" in text,
    }


def _refuse_lossy_json(file: Path, text: str) -> None:
    """Refuse what `json` cannot write again: comments, and more digits than a float holds."""
    outside_strings = re.sub(r'"(?:[^"\\]|\\.)*"', "", text)
    if re.search("[/#]", outside_strings):
        raise UnsafeEdit(file, "would lose its comments")
    for number in re.findall(r"\d+[.eE][\d.eE+-]+", outside_strings):
        if Decimal(number) != Decimal(repr(float(number))):
            raise UnsafeEdit(file, f"would lose digits of {clip(number, 40)}")


class RowFile(EditableFile):
    """A file with a record for each row. Only the records that change are written anew."""

    def __init__(self, document: Document, content: str) -> None:
        super().__init__(document, content)
        self.lines = io.StringIO(self.original, newline="").readlines()
        if not self.text.endswith("\n"):
            self.lines[-1] += self.line_end
        self.spans: list[slice] = []  # the lines of each of the document's rows
        self.end = len(self.lines)  # the line before which new rows go
        self.kept = list(range(len(self.data)))  # the document's rows that are still in `data`

    def remove(self, address: Address) -> None:
        super().remove(address)
        if len(address) == 1:
            del self.kept[int(address[0])]

    def written(self) -> str:
        lines = list(self.lines)
        new_rows = self.data[len(self.kept) :]
        lines[self.end : self.end] = [self._record(row, "") + self.line_end for row in new_rows]
        rows = dict(zip(self.kept, self.data, strict=False))
        for position, span in reversed(list(enumerate(self.spans))):
            if position not in rows:
                del lines[span]
            elif rows[position] != self.document.data[position]:
                lines[span] = [self._record(rows[position], "".join(lines[span])) + self.line_end]
        text = "".join(lines)
        return text if self.text.endswith("\n") else text.removesuffix(self.line_end)

    def _record(self, row: Any, old_record: str) -> str:
        raise NotImplementedError


class JsonLinesFile(RowFile):
    def __init__(self, document: Document, content: str) -> None:
        super().__init__(document, content)
        self.spans = [slice(at, at + 1) for at, line in enumerate(self.lines) if is_json_line(line)]
        self.options = _json_options(self.text)

    def _record(self, row: Any, old_record: str) -> str:
        if old_record:
            _refuse_lossy_json(self.path, old_record)
        return json.dumps(row, **self.options)


class CsvFile(RowFile):
    """A CSV or TSV file. Its rows can hold only the header's fields, and only as text."""

    def __init__(self, document: Document, content: str) -> None:
        super().__init__(document, content)
        self.separator = tables.separator_of(self.text, document.names)
        records = list(tables.csv_records(self.text, self.separator))
        lines = [(record.place, record.cells) for record in records]
        header = records[tables.find_header(lines, document.names)[1]]
        self.header = header.cells
        spans = {record.place: record.span for record in records}
        self.spans = [spans[row.place] for row in document.data]
        self.end = records[-1].span.stop
        self.quotes_all = self.lines[header.span.start].startswith('"')

    def can_hold(self, key: str) -> bool:
        return key in self.header

    def remove(self, address: Address) -> None:
        if len(address) == 2:  # a cell
            self.put(address, "")
        else:
            super().remove(address)

    def _record(self, row: Any, old_record: str) -> str:
        """Write one row. A cell under a blank or repeated heading stays as it was."""
        self.require(all(map(self.can_hold, row)))
        reader = csv.reader([old_record], delimiter=self.separator, skipinitialspace=True)
        cells = next(reader)
        cells += [""] * (len(self.header) - len(cells))
        columns = {name: position for position, name in enumerate(self.header)}
        for name, value in row.items():
            cells[columns[name]] = "" if value == [] else as_text(value)
        record = io.StringIO()
        quoting: Any = csv.QUOTE_ALL if self.quotes_all else csv.QUOTE_MINIMAL
        csv.writer(record, delimiter=self.separator, quoting=quoting).writerow(cells)
        return record.getvalue().removesuffix("\r\n")


class Comment(NamedTuple):
    text: str
    is_whole_line: bool


class _ScalarsAsTyped(VersionedResolver):
    """Reads every scalar as text, so that `True`, `~` and `1.10` are written back as they were."""

    @property
    def versioned_resolver(self) -> Any:
        return {"": [("tag:yaml.org,2002:null", re.compile("^$"))]}


class YamlFile(EditableFile):
    """A YAML file. Changes are also made in ruamel.yaml's tree, which keeps comments and quotes."""

    def __init__(self, document: Document, content: str) -> None:
        super().__init__(document, content)
        preamble = re.match(r"(?:[ \t]*(?:[#%].*)?\n)*---[ \t]*(?:#.*)?\n", self.text)
        self.preamble = preamble[0] if preamble else ""
        self.removed_comments = Counter[Comment]()
        self.yaml = YAML()
        self.yaml.Resolver = _ScalarsAsTyped
        self.yaml.preserve_quotes = True
        self.yaml.width = 10**9
        keys, dash = _indents(self.text)
        self.yaml.indent(mapping=keys, sequence=dash + 2, offset=dash)
        # ruamel.yaml indents the outermost list like any other, so it must get that list indented.
        self.margin = " " * dash if isinstance(self.data, list) else ""
        body = textwrap.indent(self.text.removeprefix(self.preamble), self.margin, str.isascii)
        try:
            self.tree = self.yaml.load(body)
        except YAMLError:  # such as several documents
            self.tree = None

    def put(self, address: Address, value: Any) -> None:
        super().put(address, value)
        parent, key = self._node(address[:-1]), address[-1]
        if key in _keys(parent):
            parent[key] = _as_node(value, like=self._node(address))
        else:
            below = _take_lines_below(parent)
            parent[key] = _as_node(value)
            _put_lines_below(parent, below)

    def append(self, address: Address, value: Any) -> None:
        super().append(address, value)
        items = self._node(address)
        if not items and address and not self._node(address[:-1]).fa.flow_style():
            items.fa.set_block_style()
        below = _take_lines_below(items)
        items.append(_as_node(value, like=items[-1] if items else None))
        _put_lines_below(items, below)

    def copy(self, address: Address, to_list: Address) -> None:
        """Add an item of one list to another, with its quotes and comments."""
        super().copy(address, to_list)
        source, target = self._node(address[:-1]), self._node(to_list)
        if not target.fa.flow_style():
            below = _take_lines_below(target)
            target[-1] = deepcopy(source[address[-1]])
            target.ca.items[len(target) - 1] = deepcopy(_tokens(source, address[-1]))
            _take_lines_below(target)
            _put_lines_below(target, below)

    def remove(self, address: Address) -> None:
        """Remove an entry with the comments on its lines. Comments below it stay."""
        super().remove(address)
        self._node(address)  # refuses an entry that is shared
        parent, key = self._node(address[:-1]), address[-1]
        if parent.fa.flow_style():  # between brackets, a comment may be about either neighbour
            del parent[key]
            return
        before = _comments(self._dump(parent))
        below, position = _take_lines_below(parent, key), _keys(parent).index(key)
        del parent[key]
        if position:
            _put_lines_below(parent, below, _keys(parent)[position - 1])
        elif parent and below:
            tokens = _tokens(parent, _keys(parent)[0])
            tokens[1] = [CommentToken(below, CommentMark(0)), *(tokens[1] or [])]
        gone = before - _comments(self._dump(parent))
        self.removed_comments.update(one for one in gone.elements() if not one.is_whole_line)

    def written(self) -> str:
        body = re.sub(f"(?m)^{self.margin}", "", self._dump(self._node(())))
        text = self.preamble + body
        try:
            self.require(safe_yaml.parse(text) == self.data)
        except safe_yaml.YamlError:
            raise UnsafeEdit(self.path) from None
        if lost := _comments(self.text) - _comments(text) - self.removed_comments:
            raise UnsafeEdit(self.path, f"would lose the comment {clip(min(lost).text, 50)!r}")
        return text.replace("\n", self.line_end)

    def _node(self, address: Address) -> Any:
        """Find the node at an address. Refuse one with an anchor, which may be shared."""
        node = self.tree
        if node is None:
            raise UnsafeEdit(self.path, "is not one plain YAML document")
        for step in address:
            is_merged_in = isinstance(node, dict) and step not in node
            if is_merged_in or getattr(getattr(node[step], "anchor", None), "value", None):
                raise UnsafeEdit(self.path, "shares this value through an anchor")
            node = node[step]
        return node

    def _dump(self, node: Any) -> str:
        text = io.StringIO()
        self.yaml.dump(node, text)
        return text.getvalue()


def _skeleton(text: str) -> str:
    """The text with an x in place of each scalar, so that only syntax and comments are left."""
    pieces, position = [], 0
    for event in safe_yaml.events(text):
        start, end = event.start_mark.index, event.end_mark.index
        if hasattr(event, "value") and (typed := text[start:end].rstrip()):
            pieces += [text[position:start], "x", safe_yaml.header_comment(typed)]
            position = start + len(typed)
    return "".join(pieces) + text[position:]


def _comments(text: str) -> Counter[Comment]:
    found = re.findall(r"(?m)^([^#\n]*)(#.*)", _skeleton(text))
    return Counter(Comment(comment.strip(), not before.strip()) for before, comment in found)


def _indents(text: str) -> tuple[int, int]:
    """How far the text indents a key, and a list's dash, from the key above."""
    bare = re.sub(r"\s*\n", "\n", re.sub("#.*", "", _skeleton(text)))
    pairs = re.findall(r"(?m)^([ -]*)x:\n(?=( *)(x|-))", bare)
    steps = [(len(below) - len(above), start) for above, below, start in pairs]
    keys = next((step for step, start in steps if start == "x" and step > 0), 2)
    dash = next((step for step, start in steps if start == "-" and step >= 0), 2)
    return keys, dash


def _as_node(value: Any, like: Any = None) -> Any:
    """A value for ruamel.yaml's tree, with the quotes and brackets that `like` has."""
    if isinstance(value, list):
        return CommentedSeq(map(_as_node, value))
    if isinstance(value, dict):
        model = like if isinstance(like, CommentedMap) else CommentedMap()
        node = CommentedMap((key, _as_node(one, model.get(key))) for key, one in value.items())
        if model.fa.flow_style():
            node.fa.set_flow_style()
        return node
    if not isinstance(value, str):
        return json.dumps(value)
    if isinstance(like, SingleQuotedScalarString) and "\n" not in value:
        return SingleQuotedScalarString(value)
    with suppress(safe_yaml.YamlError):
        if not isinstance(like, DoubleQuotedScalarString) and safe_yaml.parse(value) == value:
            return value
    return DoubleQuotedScalarString(value)


def _keys(node: Any) -> list[Any]:
    return list(node if isinstance(node, dict) else range(len(node)))


def _tokens(node: Any, key: Any) -> Any:
    """The four places in which ruamel.yaml keeps the comments around an entry."""
    return node.ca.items.setdefault(key, [None] * 4)


def _comment_after(node: Any, key: Any = None) -> Any:
    """The token in which ruamel.yaml keeps the end of an entry's last line, and the lines below.

    It belongs to the innermost value that ends there. With no key, the last entry is meant.
    """
    key = _keys(node)[-1] if key is None else key
    child: Any = node[key]
    if child and isinstance(child, CommentedMap | CommentedSeq) and not child.fa.flow_style():
        return _comment_after(child)
    tokens = _tokens(node, key)
    position = 2 if isinstance(node, dict) else 0
    tokens[position] = tokens[position] or CommentToken("\n", CommentMark(0))
    return tokens[position]


def _take_lines_below(node: Any, key: Any = None) -> str:
    """Detach the comments and blank lines below an entry, as they are about what follows."""
    if not node or node.fa.flow_style():
        return ""
    token = _comment_after(node, key)
    own_line, _, below = token.value.partition("\n")
    token.value = f"{own_line}\n"
    return str(below)


def _put_lines_below(node: Any, lines: str, key: Any = None) -> None:
    if lines:
        _comment_after(node, key).value += lines


EDITORS: dict[str, type[EditableFile]] = {
    ".json": JsonFile,
    ".jsonl": JsonLinesFile,
    ".ndjson": JsonLinesFile,
    ".yaml": YamlFile,
    ".yml": YamlFile,
    ".csv": CsvFile,
    ".tsv": CsvFile,
}


def is_editable(file: Path) -> bool:
    return file.suffix.lower() in EDITORS and not file.is_dir()


def open_file(file: Path, kind: str, changes: Changes) -> EditableFile:
    """Open a file as it will be after the changes so far, as it may hold queries and cases."""
    if not is_editable(file):
        raise InputError(
            f"Nothing was saved, as evallib cannot update {file.name} safely. "
            f"Edit it by hand, or keep its rows in evals/{kind}.json or a CSV file instead."
        )
    read_text(file)  # refuses what is too large or not UTF-8
    text = as_editable(file, (changes.read(file) or b"").decode())
    text.document.unsaved = {place: data for place, (data, _) in changes.files.items() if data}
    if reader_of(text.document):
        cure = f"Edit it by hand, or keep these rows in evals/{kind}.json."
        raise InputError(f"Nothing was saved, as {file.name} is another tool's. {cure}")
    return text


def as_editable(file: Path, content: str) -> EditableFile:
    """Make a file editable from its text as stored, with any byte order mark and its line ends."""
    return EDITORS[file.suffix.lower()](load_text(file, content), content)


def changed_by_hand(what: str, file: Path) -> InputError:
    return InputError(
        f"Nothing was saved, as {what} has changed in {file.name} since this editor was opened. "
        "Run the cell again, and then repeat your edit."
    )
