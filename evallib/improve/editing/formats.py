"""Changes values in a JSON, JSON Lines or CSV file, and writes it out in its own layout.

Unusual spacing may be evened out, but a change that would lose a comment or a value is refused.
"""

import csv
import io
import json
import re
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.suite import tables
from evallib.suite.documents import Address, Document, is_json_line, load_text
from evallib.suite.text import as_text, clip

BOM = "\ufeff"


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
        if not isinstance(items := self._container(address), list):
            raise UnsafeEdit(self.path)
        items.append(value)

    def copy(self, address: Address, to_list: Address) -> None:
        """Add an item of one list to another."""
        self.append(to_list, deepcopy(value_at(self.data, address)))

    def remove(self, address: Address) -> None:
        del self._container(address[:-1])[address[-1]]

    def content(self) -> str:
        """The file's text with the changes so far."""
        return self.bom + (self.original if self.data == self.document.data else self.written())

    def read_back(self) -> Document:
        """The document that a reader would find if the file were saved now."""
        content = self.content()
        try:
            return load_text(self.path, content)
        except InputError:
            raise UnsafeEdit(self.path) from None

    def written(self) -> str:
        """`data` in the file's format, with its line ends."""
        raise NotImplementedError

    def _container(self, address: Address) -> Any:
        with suppress(LookupError, TypeError):
            if isinstance(found := value_at(self.data, address), dict | list):
                return found
        raise UnsafeEdit(self.path)


class JsonFile(EditableFile):
    """A list or object goes on one line if the file has all with its depth and key on one line."""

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
        if len(address) > 1:
            self.put(address, "")
        else:
            super().remove(address)

    def _record(self, row: Any, old_record: str) -> str:
        """A cell under a blank or repeated heading is not in the row, and stays as it was."""
        if not all(map(self.can_hold, row)):
            raise UnsafeEdit(self.path)
        reader = csv.reader([old_record], delimiter=self.separator, skipinitialspace=True)
        cells = next(reader)
        cells += [""] * (len(self.header) - len(cells))
        columns = {name: position for position, name in enumerate(self.header)}
        for name, value in row.items():
            cells[columns[name]] = as_text(value)
        record = io.StringIO()
        quoting: Any = csv.QUOTE_ALL if self.quotes_all else csv.QUOTE_MINIMAL
        csv.writer(record, delimiter=self.separator, quoting=quoting).writerow(cells)
        return record.getvalue().removesuffix("\r\n")
