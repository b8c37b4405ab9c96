"""Reads a file of tests into plain data, and reports each fault with where it is and its fix."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import jsonc
from pydantic import BaseModel, ValidationError

from evallib import registry
from evallib.errors import InputError
from evallib.suite import safe_yaml, tables
from evallib.suite.names import Names, plain
from evallib.suite.safe_yaml import MAX_DEPTH, TOO_DEEP
from evallib.suite.text import clip, decode

MAX_BYTES = 20_000_000
LEAST_LIKENESS = 0.8
MOST_ODD_LETTERS = 3  # letters in which a typo may differ; `expected_count` is no `expected_output`
NAMES_FILE = "eval-names.yaml"
SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".csv", ".tsv", ".xlsx", ".md")

Address = tuple[str | int, ...]  # the keys and positions that lead to a value in a file's data
Model = TypeVar("Model", bound=BaseModel)


class Problem(BaseModel):
    """An error or a warning about a skill or its suite. `rule` is its code."""

    severity: Literal["error", "warning"]
    rule: str
    message: str


def warning(rule: str, message: str) -> Problem:
    return Problem(severity="warning", rule=rule, message=message)


def error(rule: str, message: str) -> Problem:
    return Problem(severity="error", rule=rule, message=message)


class FieldsInUse(NamedTuple):
    """A mapping in a file, with the keys that some reader has used."""

    row: dict[Any, Any]
    place: str
    used: set[Any]


@dataclass
class Document:
    """A file's data, the names to read it by, and what was noticed on the way."""

    path: Path
    data: Any = None
    names: Names = field(default_factory=Names)
    noticed: list[Problem] = field(default_factory=list)
    in_use: dict[int, FieldsInUse] = field(default_factory=dict)  # by the mapping's id
    unsaved: dict[Path, bytes] = field(default_factory=dict)  # files that it will be saved with

    def use(self, row: dict[Any, Any], place: str, keys: Iterable[Any]) -> None:
        """Note which keys of a mapping were read. Any other gets an `unread` warning."""
        self.in_use.setdefault(id(row), FieldsInUse(row, place, set())).used.update(keys)

    def use_fields(self, row: dict[Any, Any], place: str, *ours: str) -> None:
        """Note which fields of a mapping were read, by evallib's names for them."""
        self.use(row, place, [key for name in ours for key in self.names.keys(row, name)])

    @property
    def problems(self) -> list[Problem]:
        unread: dict[str, str] = {}  # each field once, with the first place that has it
        for row, place, used in self.in_use.values():
            for key, value in row.items():
                if key not in used and value not in (None, "", [], {}) and key != "$schema":
                    unread.setdefault(str(key), place or "top level")
        if not unread:
            return list(self.noticed)
        fields = ", ".join(f"`{clip(key, 60)}` ({place})" for key, place in unread.items())
        message = f"{self.path.name}: evallib does not use {fields}."
        return [*self.noticed, warning("unread", message)]

    def refuse(self, place: str, message: str) -> InputError:
        return InputError(f"{self.path}, {place or 'top level'}: {message}")

    def warn(self, rule: str, place: str, message: str) -> None:
        self.noticed.append(warning(rule, f"{self.path.name}, {place or 'top level'}: {message}"))

    def missing_field(self, place: str, row: dict[Any, Any], wanted: str) -> InputError:
        """Make the error for a row in which a needed field was not found."""
        if wanted == "query" and (blank := self.names.keys(row, wanted)):
            return self.refuse(place, f"`{blank[0]}` is empty or not text. Fill in or remove it.")
        keys = ", ".join(str(key) for key in list(row)[:20]) or "none"
        cure = how_to_map(wanted, "YOUR_KEY")
        return self.refuse(place, f"found no {wanted}. Keys seen: {keys}. {cure}")

    @property
    def roots(self) -> list[Path]:
        """The folders that it names files from: the skill's, if it lies in evals/, and its own."""
        home = self.path if self.path.is_dir() else self.path.parent
        return [home.parent, home] if home.name.lower().startswith(("eval", "test")) else [home]

    def find_file(self, name: str) -> Path | None:
        """A file that the document names, from its own folder or from the skill's."""
        for root in self.roots:
            file = Path(os.path.realpath(root / name.replace("\\", "/").replace("\0", "")))
            is_there = file in self.unsaved or os.path.isfile(file)
            if is_there and file.is_relative_to(root.resolve()):
                return file
        return None

    def script(self, name: str, place: str) -> str:
        if not (file := self.find_file(name)):
            cure = "Give its path from the skill's folder or this file's, and within them."
            raise self.refuse(place, f"the script {name} was not found. {cure}")
        if file in self.unsaved:
            return _tidied(file, self.unsaved[file].decode(errors="replace"))
        return read_text(file)

    def build(self, model: type[Model], place: str, fields: dict[str, Any]) -> Model:
        """Make a model, turning its complaints into one that names this file and place."""
        try:
            return model(**fields)
        except ValidationError as fault:
            raise self.refuse(place, complaint(fault)) from None


def passed_over(file: Path, fault: InputError) -> str:
    """Word the warning for a file that cannot be read, where the work goes on without it."""
    return f"A file was passed over: {str(fault).replace(str(file), file.name)}"


def how_to_map(ours: str, theirs: str) -> str:
    return (
        f"Rename it, or map it with the line `{ours}: [{theirs}]` in {NAMES_FILE} beside the file."
    )


def complaint(fault: ValidationError) -> str:
    first = fault.errors()[0]
    where = ".".join(map(str, first["loc"]))
    what = first["msg"].removeprefix("Value error, ")
    return f"{where} is {first['input']!r:.60}. {what}." if where else f"{what}."


def items(nodes: list[Any], place: str) -> Iterator[tuple[Any, str]]:
    """Pair each item with its place in words, such as "item 3" or, in a table, "line 4"."""
    for number, node in enumerate(nodes, 1):
        yield node, getattr(node, "place", None) or f"{place} item {number}".strip()


def _read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is not a file that can be read. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Split it.")
    try:
        return path.read_bytes()
    except OSError as fault:
        raise InputError(f"{path} cannot be read: {fault.strerror}.") from None


def read_text(path: Path) -> str:
    """The text of a file that must be UTF-8, because a host or a shell reads it too."""
    try:
        text = _read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as fault:
        cure = "Save it as UTF-8."
        if path.suffix.lower() == ".csv":
            cure = "Save it as UTF-8, which Excel calls CSV UTF-8."
        line = fault.object[: fault.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. {cure}") from None
    return _tidied(path, text)


def _tidied(path: Path, text: str) -> str:
    """Even out the line ends, and refuse the NULs that UTF-16 with no byte order mark leaves."""
    if "\0" in text:
        raise InputError(f"{path} holds NUL characters, so it is not UTF-8 text. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def load(path: Path, names: Names | None = None) -> Document:
    """Read a file by its extension. `names` stand in place of the usual ones."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is of no known type. Save it as one of {', '.join(SUFFIXES)}.")
    content = _read_bytes(path)
    if path.suffix.lower() == ".xlsx":
        return _load(path, None, names)
    if not (decoded := decode(content)):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    text, encoding = decoded
    document = load_text(path, text, names)
    if not encoding.startswith("utf"):  # a code page can only be guessed
        document.warn("encoding", "", f"it is not UTF-8, and was read as {encoding}. Check a row.")
    return document


def load_text(path: Path, content: str, names: Names | None = None) -> Document:
    """Parse text as `load` would if the file at `path` held it."""
    return _load(path, _tidied(path, content), names)


def _load(path: Path, text: str | None, names: Names | None) -> Document:
    document = Document(path, names=names or _names_for(path))
    try:
        document.data = _parse(document, text)
    except (tables.TableError, safe_yaml.YamlError) as fault:
        raise document.refuse(*fault.args) from None
    except tables.NoHeader as fault:
        raise document.missing_field("header", dict.fromkeys(fault.args[0]), "query") from None
    _check_content(document)
    return document


def _parse(document: Document, text: str | None) -> Any:
    note = partial(document.warn, "unread")
    if text is None:
        read_workbook = registry.require("spreadsheet", "read suite", needed_by=str(document.path))
        return read_workbook(document.path, document.names, note)
    suffix = document.path.suffix.lower()
    if not text.strip():
        raise InputError(f"{document.path} is empty. Fill it in or remove it.")
    if suffix != ".md" and text.lstrip().startswith("```"):
        raise document.refuse("line 1", "it is wrapped in a ``` code fence. Remove those lines.")
    if suffix in (".csv", ".tsv"):
        return tables.from_csv(text, document.names, note)
    if suffix == ".md":
        return tables.from_markdown(text, document.names, note)
    if suffix in (".yaml", ".yml"):
        return safe_yaml.parse(text, note)
    if suffix == ".json":
        return _json(document, text, 1)
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if is_json_line(line):
            row = _json(document, line, number)
            rows.append(tables.TableRow(row, f"line {number}") if isinstance(row, dict) else row)
    return rows


def is_json_line(line: str) -> bool:
    """Whether a line of a JSON Lines file holds a row, and is neither blank nor a comment."""
    return bool(line.strip()) and not line.lstrip().startswith(("//", "#"))


def _json(document: Document, text: str, first_line: int) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged = dict(pairs)
        for key, value in pairs:
            if merged[key] is not value and merged[key] != value:
                raise document.refuse(f"key {key!r}", "given twice in one object. Keep one.")
        return merged

    try:
        with suppress(json.JSONDecodeError):
            return json.loads(text, object_pairs_hook=without_repeats, strict=False)
        return jsonc.loads(text, object_pairs_hook=without_repeats, strict=False)
    except json.JSONDecodeError as fault:
        cure = "Look for a missing comma, bracket or quote."
        if fault.msg == "Extra data":
            cure = "If the file has one object a line, name it .jsonl."
        elif text.strip() == "[":
            cure = "If the file is one JSON list, name it .json."
        line = min(fault.lineno, text.rstrip().count("\n") + 1)
        place = f"line {first_line + line - 1}, column {fault.colno}"
        raise document.refuse(place, f"not valid JSON ({fault.msg}). {cure}") from None
    except RecursionError:
        raise document.refuse("", TOO_DEEP) from None
    except ValueError:
        raise document.refuse("", "a number is too long. Put it in quotes.") from None


def _check_content(document: Document) -> None:
    """Refuse data that is nested too deep, or that holds text which cannot be saved as UTF-8."""
    level = [document.data]
    for _ in range(MAX_DEPTH + 1):
        texts = [node for node in level if isinstance(node, str)]
        if re.search("[\ud800-\udfff]", "".join(texts)):
            raise document.refuse("", "holds half of a \\u surrogate pair. Remove or complete it.")
        values = [value for node in level if isinstance(node, dict) for value in node.values()]
        level = values + [child for node in level if isinstance(node, list) for child in node]
        if not level:
            return
    raise document.refuse("", TOO_DEEP)


def _names_for(path: Path) -> Names:
    """The built-in names, plus those mapped beside the file or in the current folder."""
    for folder in (path.parent, Path()):
        if path.name != NAMES_FILE and (file := folder / NAMES_FILE).is_file():
            mapping = load(file)
            try:
                return Names(mapping.data)
            except ValueError as fault:
                raise mapping.refuse("", str(fault)) from None
    return Names()


def refuse_near_misses(
    document: Document, unknown: Iterable[Any], ours: Collection[str], place: str
) -> None:
    """Refuse a misspelt key, which would otherwise leave a guard off behind a mere warning."""
    for key in map(str, unknown):
        if meant := next((name for name in ours if _is_near(plain(key), plain(name))), None):
            cure = f"If you mean `{meant}`, write that. If not, rename or remove it."
            raise document.refuse(place, f"`{clip(key, 60)}` is not a known key. {cure}")


def _is_near(written: str, name: str) -> bool:
    """Whether a key looks misspelt. `height` is no slip for `weight`, as its start differs."""
    if written[:1] != name[0]:
        return False
    if sorted(written) == sorted(name):
        return True
    likeness = SequenceMatcher(None, written, name).ratio()
    odd_letters = round((1 - likeness) * len(written + name))
    return likeness > LEAST_LIKENESS and odd_letters <= MOST_ODD_LETTERS
