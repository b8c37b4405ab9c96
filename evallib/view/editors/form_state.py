"""A case as the fields of a form. The row that it gives back keeps all that was not edited."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from evallib.errors import InputError
from evallib.improve.editing.cases import Row, WrittenCase, input_entries
from evallib.store.proposals import FILE_NAME
from evallib.suite import safe_yaml
from evallib.suite.assertions import FIELDS, SCORING, spelt_out
from evallib.suite.cases import written_assertions
from evallib.suite.names import Aliases
from evallib.suite.parsing import Document
from evallib.suite.passages import Passage
from evallib.suite.quotations import Quotations

QUOTED_WORDS = 25


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    """Writes a text of several lines as a block, in which a script can be read."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def as_yaml(fields: Row) -> str:
    dumped = yaml.dump(fields, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=10**9)
    return dumped.removesuffix("\n") if fields else ""


def plain_words(passage: Passage) -> str:
    """Give a passage on one line, without its bullet or number and its marks for bold."""
    return " ".join(re.sub(r"^\s*([-*+]|\d+[.)])\s|\*\*", "", passage.text).split())


def quotation_of(passage: Passage, quotations: Quotations) -> str:
    """Give a `rule` that names this passage: its first words if no other has them, or else all."""
    start = " ".join(plain_words(passage).split()[:QUOTED_WORDS])
    return start if quotations.named_by(start) == [passage] else plain_words(passage)


class Fields:
    """A mapping's fields, of which a few have controls of their own, and the rest a YAML box."""

    def __init__(
        self, written: Row, names: Aliases, own: dict[str, Any], hidden: list[str]
    ) -> None:
        """`own` gives the type that each control can show, by the field's name in names.yaml."""
        self.written = written
        self.keys = {}
        for ours, kind in own.items():
            filled = [key for key in names.keys(written, ours) if written[key] not in (None, "")]
            key = [*filled, *names.keys(written, ours), "prompt" if ours == "query" else ours][0]
            if written.get(key) is None or isinstance(written[key], kind):
                self.keys[ours] = key
        self.taken = {*self.keys.values(), *hidden}
        rest = {key: one for key, one in written.items() if key not in self.taken and one != ""}
        self.box = as_yaml(rest)

    def value(self, ours: str) -> Any:
        return self.written.get(self.keys.get(ours, ""))

    def edited(self, changes: Row, box: str, place: str) -> Row:
        """Give the mapping with these values, by our names for them. An empty value is removed."""
        row = dict(self.written)
        if box != self.box:
            typed, shown = self._parsed(box, place), self._parsed(self.box, place)
            row = {key: value for key, value in row.items() if key in typed or key not in shown}
            row |= {key: one for key, one in typed.items() if key not in shown or one != shown[key]}
        for ours, value in changes.items():
            if value:
                row[self.keys.get(ours, ours)] = value
            else:
                row.pop(self.keys.get(ours, ours), None)
        return row

    def _parsed(self, box: str, place: str) -> Row:
        def refuse(line: str, fault: str) -> None:
            raise InputError(f"{place}, {line or 'top level'}: {fault}")

        try:
            typed = safe_yaml.parse(f"{box}\n", refuse) or {}
        except safe_yaml.YamlError as fault:
            refuse(*fault.args)
        if not isinstance(typed, dict):
            raise InputError(f"{place}: write each field as `name: value`, on a line of its own.")
        if clash := sorted(self.taken & typed.keys()):
            raise InputError(f"{place}: `{clash[0]}` cannot be set in this box. Take it out.")
        return typed


class CheckForm:
    """One check: a sentence, or a typed check whose other fields are in `details`."""

    def __init__(self, written: Any = "") -> None:
        self.written = written
        mapping = written if isinstance(written, dict) else {"text": str(written)}
        aside = {key: one for key, one in mapping.items() if FIELDS.ours(key) in (*SCORING, "rule")}
        if len(mapping) == len(aside) + 1:
            mapping = (
                spelt_out({key: mapping[key] for key in mapping.keys() - aside.keys()}) | aside
            )
        own = {"text": str, "must_pass": bool, "rule": str}
        self.fields = Fields(mapping, FIELDS, own, hidden=[])
        self.text: str = self.fields.value("text") or ""
        self.must_pass = bool(self.fields.value("must_pass"))
        self.rule: str = self.fields.value("rule") or ""
        self.details = self.fields.box
        self.as_opened = self._values()

    def _values(self) -> Row:
        return {"text": self.text.strip(), "must_pass": self.must_pass, "rule": self.rule}

    @property
    def is_blank(self) -> bool:
        return not (self.text.strip() or self.details.strip() or self.rule)

    def edited(self, place: str) -> Any:
        changes = {key: one for key, one in self._values().items() if one != self.as_opened[key]}
        if not changes and self.details == self.fields.box:
            return self.written
        if not (self.text.strip() or self.details.strip()):
            raise InputError(f"{place} names a passage, and says nothing. Write it, or remove it.")
        row = self.fields.edited(changes, self.details, place)
        for key in (key for key in row if row[key] is None and key not in self.fields.written):
            raise InputError(f"{place}: `{key}` is empty. Fill it in, or take that line out.")
        if isinstance(self.written, dict):
            return row
        if row.keys() == {"text"}:
            return row["text"]
        return spelt_out(row.get("text", "")) | row  # the text may be short for `type` and `value`


@dataclass(eq=False)
class FileForm:
    name: str
    text: str | None  # None if it cannot be edited here
    is_input: bool  # the agent gets it; otherwise it is a script


@dataclass
class CaseForm:
    """All of a case, as the author is typing it."""

    written: WrittenCase
    document: Document
    prompt: str = field(init=False)
    expected_output: str = field(init=False)
    checks: list[CheckForm] = field(init=False)
    files: list[FileForm] = field(init=False)
    rest: str = field(init=False)  # the other fields, as YAML

    def __post_init__(self) -> None:
        row, names = self.written.row, self.document.names
        own = {"query": str, "expected_output": str, "assertions": object, "files": object}
        self.fields = Fields(row, names, own, hidden=names.keys(row, "id"))
        self.prompt = self.fields.value("query") or ""
        self.expected_output = self.fields.value("expected_output") or ""
        self.rest = self.fields.box
        checks = written_assertions(self.document, self.fields.value("assertions"))
        self.checks = list(map(CheckForm, checks))
        self.inputs = input_entries(self.document, self.fields.value("files"))
        texts = self.written.files
        self.files = [FileForm(name, texts.get(name), True) for name in self.inputs]
        self.files += [
            FileForm(name, texts[name], False) for name in texts if name not in self.inputs
        ]
        self.as_opened = self._values()

    def _values(self) -> Row:
        numbered = enumerate(self.checks, 1)
        return {
            "query": self.prompt.strip(),
            "expected_output": self.expected_output.strip(),
            "files": [self.inputs.get(one.name, one.name) for one in self.files if one.is_input],
            "assertions": [one.edited(f"check {n}") for n, one in numbered if not one.is_blank],
        }

    @property
    def is_blank(self) -> bool:
        typed = [self.prompt, self.expected_output, self.rest]
        typed += [check.text + check.details for check in self.checks]
        return not (self.files or "".join(typed).strip())

    def edited(self) -> WrittenCase:
        changes = {key: one for key, one in self._values().items() if one != self.as_opened[key]}
        row = self.fields.edited(changes, self.rest, "the other fields")
        texts = {file.name: file.text for file in self.files if file.text is not None}
        return replace(self.written, row=row, files=texts)

    def details(self) -> dict[str, str]:
        """Give the texts that a case has beside its prompt and its checks' sentences, by title."""
        texts = {"A good result": self.expected_output, "Set-up and the rest": self.rest}
        texts |= {f"Check {n}": check.details for n, check in enumerate(self.checks, 1)}
        texts |= {file.name: file.text or "" for file in self.files}
        return {title: text for title, text in texts.items() if text}

    def add_check(self, details: str = "", rule: str = "") -> CheckForm:
        self.checks.append(check := CheckForm())
        check.details, check.rule = details, rule
        return check

    def add_file(self, name: str, skill_folder: Path, *, is_input: bool) -> FileForm:
        """Add a file that exists, by its path from the skill's folder, or else an empty one."""
        if not re.fullmatch(FILE_NAME, name := name.strip().replace("\\", "/")):
            raise InputError("Give the file a name such as data.csv, with no spaces or `..`.")
        if "/" not in name or not (skill_folder / name).exists():
            home = "evals/files/" if is_input else "evals/scripts/"
            name = home + name.removeprefix(home)
            if (skill_folder / name).exists():
                raise InputError(
                    f"{name} exists. Type that path to use it, or choose another name."
                )
        if any(file.name == name for file in self.files):
            raise InputError(f"This case has {name} already. Choose another name.")
        self.files.append(FileForm(name, None if (skill_folder / name).exists() else "", is_input))
        return self.files[-1]
