"""Opens a JSON, YAML or CSV file of a suite, changes values, and writes it in its own layout.

What is not changed keeps its bytes, and a change that would lose a comment is refused.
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
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import (
    DoubleQuotedScalarString,
    FoldedScalarString,
    LiteralScalarString,
    SingleQuotedScalarString,
)
from ruamel.yaml.tokens import CommentToken

from evallib.errors import InputError
from evallib.improve.editing.json_text import STRING, JsonText, options_like
from evallib.improve.editing.matching import origins, with_original_lines
from evallib.store.changes import Changes
from evallib.suite import safe_yaml, tables
from evallib.suite.other_tools import reader_of
from evallib.suite.parsing import Address, Document, is_json_line, load_text, read_text
from evallib.suite.suite import Suite
from evallib.suite.text import as_text, clip

BOM = "\ufeff"
BLOCK_OF_TEXT = re.compile(r"\w(?:[^\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff]|\n)*(?<=\S)\n?")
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
        """Whether a row can have this field with no new column."""
        return True

    def put(self, address: Address, value: Any) -> None:
        """Replace a value, or add a key to a mapping."""
        self._container(address[:-1])[address[-1]] = value

    def append(self, address: Address, value: Any) -> None:
        """Add an item to a list, which is made if it is missing."""
        parent = self._container(address[:-1])
        if address and isinstance(parent, dict) and parent.get(address[-1]) in (None, ""):
            self.put(address, [])
        items = self._container(address)
        self.require(isinstance(items, list))
        items.append(value)

    def copy(self, address: Address, to_list: Address) -> None:
        """Add an item of one list to another."""
        self.append(to_list, deepcopy(value_at(self.data, address)))

    def remove(self, address: Address) -> None:
        del self._container(address[:-1])[address[-1]]

    def update(self, address: Address, value: Any) -> None:
        """Replace a value by the fewest changes, so that its other parts keep their comments."""
        old = value_at(self.data, address)
        if old == value:
            return
        if isinstance(old, dict) and isinstance(value, dict):
            self._update_mapping(address, old, value)
        elif isinstance(old, list) and isinstance(value, list):
            self._update_list(address, old, value)
        else:
            self.put(address, value)

    def _update_mapping(self, address: Address, old: dict[str, Any], new: dict[str, Any]) -> None:
        for key, value in new.items():
            change = self.update if key in old else self.put
            change((*address, key), value)
        for key in [key for key in old if key not in new]:
            self.remove((*address, key))

    def _update_list(self, address: Address, old: list[Any], new: list[Any]) -> None:
        sources = origins(old, new)
        kept = [source for source in sources if source is not None]
        if sources[: len(kept)] != kept:  # an item can only be added at the end
            kept = list(range(min(len(old), len(new))))
        gone = set(range(len(old))).difference(kept)
        for source, item in zip(kept, new, strict=False):
            self.update((*address, source), item)
        for item in new[len(kept) :]:
            self.append(address, item)
        for source in sorted(gone, reverse=True):
            self.remove((*address, source))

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
        """Add the edited file to `changes`, with the old one kept as a backup."""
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
    def written(self) -> str:
        return _with_data(self.path, self.text, self.data).replace("\n", self.line_end)


def _with_data(file: Path, json_text: str, data: Any) -> str:
    if re.search("[/#]", re.sub(STRING, "", json_text)):
        raise UnsafeEdit(file, "would lose its comments")
    return JsonText(json_text).holding(data)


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
        self.options = options_like(self.text)

    def _record(self, row: Any, old_record: str) -> str:
        if old_record:
            return _with_data(self.path, old_record.rstrip("\r\n"), row)
        return json.dumps(row, **self.options)


class CsvFile(RowFile):
    """A CSV or TSV file. Its rows hold only text, and a new field adds a column to the header."""

    def __init__(self, document: Document, content: str) -> None:
        super().__init__(document, content)
        self.separator = tables.separator_of(self.text, document.names)
        records = list(tables.csv_records(self.text, self.separator))
        lines = [(record.place, record.cells) for record in records]
        header = records[tables.find_header(lines, document.names)[1]]
        self.header = header.cells
        self.header_line = header.span.stop - 1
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

    def written(self) -> str:
        for key in dict.fromkeys(key for row in self.data for key in row):
            if not self.can_hold(key):
                self.header.append(key)
                names = self.lines[self.header_line].rstrip("\r\n")
                self.lines[self.header_line] = f"{names}{self.separator}{key}{self.line_end}"
        return super().written()

    def _record(self, row: Any, old_record: str) -> str:
        """Write one row. A cell under a blank or repeated heading stays as it was."""
        reader = csv.reader([old_record], delimiter=self.separator, skipinitialspace=True)
        cells = next(reader)
        cells += [""] * (len(self.header) - len(cells))
        columns = {name: position for position, name in enumerate(self.header)}
        for name, value in row.items():
            text = "" if value == [] else as_text(value)
            is_kept = text == cells[columns[name]]
            if isinstance(value, str) and text.startswith(("=", "+", "-", "@")) and not is_kept:
                text = f"\t{text}"  # no formula to a spreadsheet, and our reader strips the tab
            cells[columns[name]] = text
        record = io.StringIO()
        quotes_all = self.quotes_all or any(cell.startswith("\t") for cell in cells)
        quoting: Any = csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL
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
        self.unedited = "" if self.tree is None else self._whole()

    def put(self, address: Address, value: Any) -> None:
        super().put(address, value)
        parent, key = self._node(address[:-1]), address[-1]
        if key in _keys(parent):
            like, below = self._node(address), _take_lines_below(parent, key)
            has_comment = any(parent.ca.items.get(key, ()))  # which a block of text would take in
            parent[key] = None  # or the new value would be made a text, in the old one's style
            parent[key] = _as_node(value, like, may_be_block=not has_comment)
            _put_lines_below(parent, below, key)
        else:
            below = _take_lines_below(parent)
            parent[key] = _as_node(value)
            _put_lines_below(parent, below)

    def append(self, address: Address, value: Any) -> None:
        super().append(address, value)
        items = self._node(address)
        below = _take_lines_below(items)
        if not items and address and not self._node(address[:-1]).fa.flow_style():
            below = _take_lines_below(self._node(address[:-1]), address[-1])
            items.fa.set_block_style()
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
        elif not parent and address[:-1]:
            parent.fa.set_flow_style()
            _put_lines_below(self._node(address[:-2]), below, address[-2])
        elif parent and below:
            tokens = _tokens(parent, _keys(parent)[0])
            tokens[1] = [CommentToken(below, CommentMark(0)), *(tokens[1] or [])]
        gone = before - _comments(self._dump(parent))
        self.removed_comments.update(one for one in gone.elements() if not one.is_whole_line)

    def written(self) -> str:
        tidied = self._whole()
        text = with_original_lines(self.text, self.unedited, tidied)
        if not self._says_data(text):
            self.require(self._says_data(text := tidied))
        if lost := _comments(self.text) - _comments(text) - self.removed_comments:
            raise UnsafeEdit(self.path, f"would lose the comment {clip(min(lost).text, 50)!r}")
        return text.replace("\n", self.line_end)

    def _whole(self) -> str:
        return self.preamble + re.sub(f"(?m)^{self.margin}", "", self._dump(self._node(())))

    def _says_data(self, text: str) -> bool:
        try:
            return bool(safe_yaml.parse(text) == self.data)
        except safe_yaml.YamlError:
            return False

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


def _as_node(value: Any, like: Any = None, *, may_be_block: bool = True) -> Any:
    """A value for ruamel.yaml's tree, with the quotes and brackets that `like` has."""
    if isinstance(value, list):
        items = CommentedSeq(map(_as_node, value))
        if not value:
            items.fa.set_flow_style()
        return items
    if isinstance(value, dict):
        model = like if isinstance(like, CommentedMap) else CommentedMap()
        node = CommentedMap((key, _as_node(one, model.get(key))) for key, one in value.items())
        if model.fa.flow_style() or not value:
            node.fa.set_flow_style()
        return node
    if not isinstance(value, str):
        return json.dumps(value)
    if isinstance(like, SingleQuotedScalarString) and "\n" not in value:
        return SingleQuotedScalarString(value)
    if may_be_block and "\n" in value and BLOCK_OF_TEXT.fullmatch(value):
        return LiteralScalarString(value)
    with suppress(safe_yaml.YamlError):
        if not isinstance(like, DoubleQuotedScalarString) and safe_yaml.parse(value) == value:
            return value
    return DoubleQuotedScalarString(value)


def _keys(node: Any) -> list[Any]:
    return list(node if isinstance(node, dict) else range(len(node)))


def _tokens(node: Any, key: Any) -> Any:
    """The four places in which ruamel.yaml keeps the comments around an entry."""
    return node.ca.items.setdefault(key, [None] * 4)


def _last_line(node: Any, key: Any) -> tuple[Any, int, bool]:
    """Find where ruamel.yaml keeps the end of an entry's last line, and the lines below.

    That is with the innermost value that ends there. With no key, the last entry is meant. Gives
    its tokens, the position among them, and whether it is a block of text, which ends its own line.
    """
    key = _keys(node)[-1] if key is None else key
    child: Any = node[key]
    if child and isinstance(child, CommentedMap | CommentedSeq) and not child.fa.flow_style():
        return _last_line(child, None)
    is_block = isinstance(child, LiteralScalarString | FoldedScalarString)
    return _tokens(node, key), 2 if isinstance(node, dict) else 0, is_block


def _take_lines_below(node: Any, key: Any = None) -> str:
    """Detach the comments and blank lines below an entry, as they are about what follows."""
    if not node or node.fa.flow_style():
        return ""
    tokens, position, is_block = _last_line(node, key)
    if not (token := tokens[position]):
        return ""
    if is_block:
        tokens[position] = None
        return str(" " * token.column + token.value if token.value[0] == "#" else token.value)
    own_line, _, below = token.value.partition("\n")
    token.value = f"{own_line}\n"
    if not own_line:
        tokens[position] = None
    return str(below)


def _put_lines_below(node: Any, lines: str, key: Any = None) -> None:
    if lines:
        tokens, position, is_block = _last_line(node, key)
        tokens[position] = tokens[position] or CommentToken(
            "" if is_block else "\n", CommentMark(0)
        )
        tokens[position].value += lines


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


def is_imported(suite: Suite, source: Path) -> bool:
    """Whether a suite's file, or folder, is another tool's. Those are only read."""
    return source.is_dir() or source in suite.parts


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
        "Copy what you typed there, press Undo to see it as it now is, and repeat your edit."
    )
