"""Tells whether an entry in a file of tests is a query, a case or both, and reads shared fields."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evallib.suite.names import Label, Names, listed, plain, section
from evallib.suite.parsing import Address, Document, how_to_map
from evallib.suite.text import as_text

ASSERTION_LISTS = section("assertion_lists")
CASE_FIELDS = section("case_fields")
MAY_MEAN_NO = re.compile(
    "^(no|un|non)|not|avoid|skip|without|neg|exclu|anti|ignor|suppress|never|block|reject|disab"
    "|silent|quiet|out|off|不|非|无"
)
ABOUT_LOADING = re.compile("trigger|skill|activ|invo|fire|load|触发|觸發")
GRADER_LISTS: dict[str, Label] = {"required": "trigger", "disallowed": "skip"}


def stated_labels(names: Names, row: dict[str, Any]) -> list[str]:
    """The labels in a row's label field, and then those in its kind."""
    values = names.values(row, "label") + names.values(row, "kind")
    return [label for value in values if (label := names.label(value))]


def says_to_load(names: Names, row: dict[str, Any]) -> bool | None:
    """Whether a row's label says that the skill should load. None if it says neither yes nor no."""
    clear = [label for label in stated_labels(names, row) if label in ("trigger", "skip")]
    return clear[0] == "trigger" if clear else None


def is_listed_by_label(document: Document, address: Address) -> bool:
    return any(isinstance(step, str) and document.names.list_label(step) for step in address)


def has_checks(document: Document, row: dict[str, Any]) -> bool:
    """Whether a row has checks. Beside a label, one sentence only explains that label."""
    names = document.names
    for key in names.keys(row, "assertions"):
        only_explains = names.means(key, "kind") and not isinstance(row[key], list)
        if row[key] and not only_explains and not _only_labels(document, row[key]):
            return True
    return any(value and ASSERTION_LISTS.ours(key) for key, value in row.items())


def _only_labels(document: Document, graders: Any) -> bool:
    return isinstance(graders, list) and all(skills_of(document, one) for one in graders)


def skills_of(document: Document, grader: Any) -> dict[str, Label]:
    """The skills that a grader requires or disallows. Any other check names none."""
    config = grader.get("config", grader) if isinstance(grader, dict) else None
    if not isinstance(config, dict) or "skill" not in str([grader.get("type"), *config]).lower():
        return {}
    found: dict[str, Label] = {}
    for ours, label in GRADER_LISTS.items():
        for value in document.names.values(config, ours):
            found |= {name: label for name in listed(value) if isinstance(name, str)}
    if found:
        document.use(grader, "graders", ["type", "name", "config"])
        document.use_fields(config, "graders", *GRADER_LISTS)
    return found


def label_of_graders(document: Document, row: dict[str, Any]) -> Label | None:
    """The label that a row's graders give. Of several skills, the one in the file's path counts."""
    labels: dict[str, Label] = {}
    for graders in document.names.values(row, "assertions"):
        for grader in listed(graders):
            labels |= skills_of(document, grader)
    said = [labels[name] for name in document.path.parts if name in labels] or labels.values()
    if not said:
        return None
    return "trigger" if "trigger" in said else "skip"


def is_task(document: Document, row: dict[str, Any]) -> bool:
    """Whether a row says what a good result is, or gives files to work on."""
    names = document.names
    for key in names.keys(row, "expected_output"):
        if row[key] and not names.means(key, "label") and not names.means(key, "kind"):
            return True
    return has_checks(document, row) or any(names.values(row, "files"))


def adopt_label(document: Document, rows: Sequence[dict[str, Any]]) -> None:
    """Where no row has a label that we know, take the one field that is yes or no in every row."""
    names = document.names
    fields = ("label", "opposite_label", "route")
    if not rows or any(names.keys(row, name) for row in rows for name in fields):
        return
    if any(says_to_load(names, row) is not None for row in rows):
        return

    def is_yes_or_no(key: str) -> bool:
        values = (row.get(key, "") for row in rows)
        labels = {names.label("null" if value is None else value) for value in values}
        return None not in labels and bool({"trigger", "skip"} & labels)

    taken = (names, CASE_FIELDS, section("conditions"))
    found = [
        key for key in rows[0] if not any(one.ours(key) for one in taken) and is_yes_or_no(key)
    ]
    if any(is_task(document, row) for row in rows):  # where a switch may mean anything
        found = [key for key in found if ABOUT_LOADING.search(plain(key))]
    if len(found) > 1:
        cause = f"either of `{found[0]}` and `{found[1]}` could be the label."
        raise document.refuse("", f"{cause} {how_to_map('label', found[0])}")
    if found and MAY_MEAN_NO.search(plain(found[0])):
        cure = f"{how_to_map('label', found[0])} If true means that it must not load, use"
        cause = f"`{found[0]}` looks like the label, but may mean its opposite."
        raise document.refuse("", f"{cause} {cure} `opposite_label:` there.")
    if found:
        document.names = names.with_label(found[0])
        message = f"`{found[0]}` was taken as the label: true means that the skill should load."
        document.warn("guessed-label", "", message)


def as_list(document: Document, value: Any, separators: str) -> list[Any]:
    """Read a value as a list. In a table's cell, a list is typed as JSON or with separators."""
    if not isinstance(value, str) or document.path.suffix.lower().startswith((".json", ".y")):
        return listed(value)
    if value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return listed(json.loads(value))
    separator = next((mark for mark in separators if mark in value), "\n")
    return [part.strip().removeprefix("- ") for part in value.split(separator) if part.strip()]


def tags_of(document: Document, row: dict[str, Any]) -> list[str]:
    """Read a row's tags from a list or from text. `{area: billing}` gives `area:billing`."""
    tags = []
    for value in CASE_FIELDS.values(row, "tags"):
        if isinstance(value, dict):
            tags += [f"{name}:{as_text(tag)}" for name, tag in value.items()]
        elif isinstance(value, str) and not value.startswith("["):
            tags += re.split(r"[\n;|,，；、]", value)
        else:
            tags += [as_text(tag) for tag in as_list(document, value, ",") if tag is not None]
    return list(dict.fromkeys(tag.strip() for tag in tags if tag.strip()))
