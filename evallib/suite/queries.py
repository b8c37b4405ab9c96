"""Reads trigger queries: requests that should, or should not, make the agent load the skill."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from evallib.suite.names import LABELS, Label, listed, plain, section
from evallib.suite.parsing import Address, Document, how_to_map, items
from evallib.suite.rows import (
    CASE_FIELDS,
    adopt_label,
    has_checks,
    is_task,
    label_of_graders,
    says_to_load,
    stated_labels,
    tags_of,
)
from evallib.suite.text import clip, digest, fold

MAX_LENGTH = 100_000
Side = Literal["train", "validation", "test"]
SIDES = section("sides")
KIND_NAMES = section("query_kinds")
SCENARIO_NAMES = section("scenarios")
ROUTES = section("routes")
KINDS = {
    "trigger": ("direct", "synonym", "implicit", "mixed"),
    "skip": ("unrelated", "similar", "boundary", "irrelevant"),
}
SCENARIOS = {"representative": 0.6, "edge": 0.2, "failure": 0.2}
READ_FIELDS = (
    "query",
    "label",
    "opposite_label",
    "route",
    "rival",
    "skill",
    "split",
    "threshold",
    "labelled_by",
    "assertions",
)
REMARKS = re.compile(r"note|comment|pattern|tag|keyword|reference|source|meta|config|descri|reason")
SKILL_NAME = re.compile(r"[a-z0-9][\w:./-]*")
QUERY_LIKE = re.compile(r"trigger|case|prompt|quer|example|positive|negative|should|miss|fire|例")


class Query(BaseModel):
    """A request, labelled with whether the skill should load for it."""

    text: str = Field(max_length=MAX_LENGTH)
    expect: Label
    kind: str | None = None
    scenario: str | None = None
    skill: str | None = None  # whose query it is, where a set says so
    rival: str | None = None  # the skill that should load instead of this one
    split: Side | None = None
    threshold: float | None = Field(default=None, ge=0, le=1)
    labelled_by: str | None = None
    tags: list[str] = []
    extra: dict[str, Any] = Field(default={}, exclude=True)  # the author's other fields

    @field_validator("threshold", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        """Read 70% or 0,7 as 0.7. A rate has no thousands, so the comma is a decimal point."""
        if not isinstance(value, str):
            return value
        text = fold(value).replace(",", ".")
        if percent := re.fullmatch(r"(\d+(?:\.\d+)?) ?%", text):
            return float(percent[1]) / 100
        return text or value

    @property
    def key(self) -> str:
        return digest(fold(self.text))

    def as_written(self) -> dict[str, Any]:
        """The query as a row of triggers.json."""
        label = {"trigger": True, "skip": False, "borderline": None}[self.expect]
        rest = self.model_dump(exclude={"text", "expect", "tags"}, exclude_none=True)
        return {"query": self.text, "should_trigger": label, **self.extra, **rest}


@dataclass(frozen=True)
class RowContext:
    """Where a row stands, and what the lists around it say of it."""

    address: Address = ()
    label: str | None = None
    skill: str | None = None
    split: str | None = None
    threshold: Any = None

    def below(self, step: str | int) -> "RowContext":
        return replace(self, address=(*self.address, step))


FoundRow = tuple[dict[str, Any], str, RowContext]  # a row, its place in words, its context


def read_queries(document: Document) -> list[Query]:
    """Read every query of a file, or raise InputError for the first that has no clear label."""
    return [query for query, _ in placed_queries(document)]


def placed_queries(document: Document) -> list[tuple[Query, RowContext]]:
    """Read every query of a file, each with where it stands there."""
    found = list(_walk(document, document.data, "", RowContext()))
    if not any(context.label for _, _, context in found):
        adopt_label(document, [row for row, _, _ in found])
    found = [one for one in found if not _is_only_case(document, one[0], one[2])] or found
    routed = _is_routing(document, [row for row, _, _ in found])
    return [
        (_query(document, row, place, context, routed), context) for row, place, context in found
    ]


def _is_only_case(document: Document, row: dict[str, Any], context: RowContext) -> bool:
    names = document.names
    if context.label or names.keys(row, "route") or names.keys(row, "opposite_label"):
        return False
    labels = [key for key in names.keys(row, "label") if not names.means(key, "expected_output")]
    if labels or says_to_load(names, row) is not None or label_of_graders(document, row):
        return False
    is_under_evals = context.address[:1] == ("evals",)
    if stated_labels(names, row) and not is_under_evals:  # a borderline query
        return False
    return is_task(document, row) or is_under_evals


def _walk(document: Document, node: Any, place: str, context: RowContext) -> Iterator[FoundRow]:
    """Yield each row that holds a query, at any depth, with its place and context."""
    names = document.names
    if isinstance(node, list):
        for position, (child, where) in enumerate(items(node, place)):
            yield from _walk(document, child, where, context.below(position))
    elif not isinstance(node, dict):
        if node is not None:
            yield {"query": node}, place, context
    elif names.text(node, "query") and not _lists(document, node):
        yield node, place, replace(context, label=getattr(node, "heading", context.label))
    else:
        yield from _walk_group(document, node, place, context)


def _is_under_skills(document: Document, address: Address) -> bool:
    """Whether the outermost named list is one of skills, where a group's `name` is a skill's."""
    steps = address[1:] if address and isinstance(address[0], int) else address
    keys = takewhile(lambda step: isinstance(step, str), steps)
    words = " ".join(map(str, keys)).split()
    return bool(words) and document.names.means(words[-1], "skills")


def _lists(document: Document, node: dict[str, Any]) -> list[str]:
    """The keys under which a group holds queries."""
    names, found = document.names, []
    for key, value in node.items():
        if isinstance(value, list | dict):
            are_names = all(isinstance(one, str) for one in listed(value))  # skills to install
            is_by_skill = names.means(key, "skills") and not are_names
            if names.list_label(key) or names.means(key, "rows") or is_by_skill:
                found.append(key)
    return found


def _walk_group(
    document: Document, node: dict[str, Any], place: str, context: RowContext
) -> Iterator[FoundRow]:
    names = document.names
    nested = {key: value for key, value in node.items() if isinstance(value, list | dict)}
    skill = names.text(node, "skill")
    if not skill and _is_under_skills(document, context.address):
        skill = names.text(node, "name")
    context = replace(
        context,
        skill=skill or context.skill,
        threshold=names.text(node, "trigger_threshold") or context.threshold,
    )
    document.use_fields(node, place, "skill", "name", "trigger_threshold")
    known = _lists(document, node)
    placed = False
    for key, value in nested.items():
        where = f"{place} {key}".strip()
        inner = context
        if label := names.list_label(key):
            inner = replace(context, label=label)
        elif SIDES.ours(key):
            inner = replace(context, split=key)
        elif key in known:
            if skill and place and not context.label and len(known) == 1:
                inner = replace(context, label="listed")  # a skill's own plain list of requests
        elif isinstance(value, dict) and _lists(document, value) and not skill:
            inner = replace(context, skill=key)
        elif REMARKS.search(plain(key)):
            continue
        elif not _holds_rows(document, value):
            _refuse_if_queries(document, key, value, where)
            continue
        placed = True
        document.use(node, place, [key])
        yield from _walk(document, value, where, inner.below(key))
    if not placed:
        raise document.missing_field(place, node, "rows" if nested and not place else "query")


def _holds_rows(document: Document, node: Any) -> bool:
    if isinstance(node, list):
        return any(_holds_rows(document, child) for child in node)
    return isinstance(node, dict) and bool(
        document.names.text(node, "query")
        or _lists(document, node)
        or _holds_rows(document, list(node.values()))
    )


def _refuse_if_queries(document: Document, key: str, value: Any, place: str) -> None:
    """Refuse a list under an unknown name that may be queries, so that none vanishes."""
    if isinstance(value, list) and value and QUERY_LIKE.search(plain(key)):
        cure = f"{how_to_map('skip', key)} Use `trigger:` or `borderline:` for those labels."
        raise document.refuse(place, f"cannot tell which label this list has. {cure}")


def _is_routing(document: Document, rows: list[dict[str, Any]]) -> bool:
    """Whether `expected` holds the names of skills, and not labels that we do not know."""
    names = document.names
    values: set[str] = set()
    for row in rows:
        if keys := names.keys(row, "label"):
            values.update(map(str, listed(row[keys[0]]) or ["none"]))
    skills = {value for value in values if not ROUTES.ours(value)}
    if any(names.label(skill) or not SKILL_NAME.fullmatch(skill) for skill in skills):
        return False
    return len(skills) > 2 or (bool(skills) and skills != values and "-" in "".join(skills))


def _route(document: Document, row: dict[str, Any], routed: bool) -> list[str] | None:
    """The skills that a row names as its answer, or None where it says nothing of that."""
    names = document.names
    for key in names.keys(row, "route") + (names.keys(row, "label") if routed else []):
        if row[key] != "":
            return [str(skill) for skill in listed(row[key]) if not ROUTES.ours(str(skill))]
    return None


def _own_labels(document: Document, row: dict[str, Any], place: str) -> set[Label]:
    """The labels in a row's own label fields and skill-invocation graders."""
    names = document.names
    found: set[Label] = set()
    unknown = None
    for key in names.keys(row, "label") + names.keys(row, "opposite_label"):
        if label := names.label("null" if row[key] is None else row[key]):
            flip: dict[str, Label] = {"trigger": "skip", "skip": "trigger"}
            opposite = names.means(key, "opposite_label")
            found.add(flip.get(label, "borderline") if opposite else LABELS[label])
        elif row[key] != "":
            unknown = unknown or (key, clip(str(row[key]), 40))
    if unknown and not found and not any(map(names.label, names.values(row, "kind"))):
        mapping = how_to_map("trigger", unknown[1])
        cure = f"Use true, false or borderline. {mapping} If it means false, use `skip:` there."
        raise document.refuse(place, f"{unknown[0]} is {unknown[1]!r}, not a known label. {cure}")
    if graded := label_of_graders(document, row):
        found.add(graded)
    return found


def _query(
    document: Document, row: dict[str, Any], place: str, context: RowContext, routed: bool
) -> Query:
    names = document.names
    if not (text := names.text(row, "query")):
        raise document.refuse(place, "the query is empty or not text. Write it, or remove the row.")
    skill = names.text(row, "skill") or context.skill
    route = _route(document, row, routed)
    tags = [str(value) for value in names.values(row, "kind")]
    hints = [context.label, *map(names.label, (tag for tag in tags if not tag.isdigit()))]
    labels = set() if routed else _own_labels(document, row, place)
    labels |= {LABELS[hint] for hint in hints if hint in ("trigger", "skip")}
    if len(labels) > 1:
        raise document.refuse(place, f"labelled both {' and '.join(sorted(labels))}. Keep one.")
    expect: Label
    if labels:
        expect = labels.pop()
    elif route is not None:
        expect = "trigger" if route and (skill in route or not skill) else "skip"
    elif weak := next((hint for hint in hints if hint in LABELS), None):
        expect = LABELS[weak]
    elif context.label == "listed":
        expect = "trigger"
    elif names.keys(row, "label"):
        raise document.refuse(place, "the label is empty. Write true, false or borderline.")
    else:
        raise document.missing_field(place, row, "label")

    named = route[0] if route else None
    rival = names.text(row, "rival")
    if not rival and expect == "skip" and named != skill:
        rival = named
    if not skill and expect == "trigger":
        skill = named
    kind = next(filter(None, map(KIND_NAMES.ours, tags)), None)
    if not kind and expect == "skip" and (rival or "near_miss" in hints):
        kind = "similar"
    scenario = SCENARIO_NAMES.ours(names.text(row, "scenario") or "")
    if not scenario and expect == "trigger" and "borderline" in hints:
        scenario = "edge"
    side = names.text(row, "split") or context.split
    if side and not SIDES.ours(side):
        document.warn("unknown-split", place, f"split {side!r} is not train, validation or test.")
    fields = {
        "text": text,
        "expect": expect,
        "kind": kind,
        "scenario": scenario,
        "skill": skill,
        "rival": rival,
        "split": SIDES.ours(side or ""),
        "threshold": names.text(row, "threshold") or context.threshold,
        "labelled_by": names.labeller(row),
        "tags": tags_of(document, row),
        "extra": (extra := _unread_fields(document, row)),
    }
    document.use(row, place, _used_fields(document, row, extra))
    return document.build(Query, place, fields)


def _used_fields(document: Document, row: dict[str, Any], extra: dict[str, Any]) -> set[str]:
    names = document.names
    used = {*(row.keys() - extra.keys()), *names.keys(row, "id"), *CASE_FIELDS.keys(row, "tags")}
    used -= set(names.keys(row, "query")[1:])
    if names.keys(row, "label") or has_checks(document, row) or stated_labels(names, row):
        used -= set(names.keys(row, "assertions"))  # unless a grader gave the label
    return used


def _unread_fields(document: Document, row: dict[str, Any]) -> dict[str, Any]:
    """The fields that say nothing of what a Query holds, so that they cannot contradict an edit."""
    names = document.names
    read = {key for ours in READ_FIELDS for key in names.keys(row, ours)}
    for key in names.keys(row, "kind") + names.keys(row, "scenario"):
        word = str(row[key])
        if names.label(row[key]) or KIND_NAMES.ours(word) or SCENARIO_NAMES.ours(word):
            read.add(key)
    return {key: value for key, value in row.items() if key not in read}


def for_skill(queries: list[Query], aliases: set[str]) -> list[Query]:
    """One skill's queries from a set that covers several.

    Where it has no negatives of its own, requests that belong to the other skills serve as such.
    """
    own = [query for query in queries if query.skill in aliases]
    shared = [query for query in queries if query.skill is None]
    if not own:
        return []
    if any(query.expect == "skip" for query in own):
        return own + shared
    asked = {query.key for query in own}
    borrowed = [
        Query(text=query.text, expect="skip", rival=query.skill, split=query.split)
        for query in queries
        if query.skill and query.expect == "trigger" and query.key not in asked
    ]
    return own + shared + borrowed
