"""Reads cases: tasks for the agent, with checks on the result, in any variant of evals.json."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from evallib.suite.assertions import COMMANDS, RULES, SCORING, Assertion, read_assertion
from evallib.suite.names import MODEL, listed, plain
from evallib.suite.parsing import Address, Document, items, refuse_near_misses
from evallib.suite.rows import (
    ASSERTION_LISTS,
    CASE_FIELDS,
    adopt_label,
    as_list,
    is_listed_by_label,
    is_task,
    label_of_graders,
    says_to_load,
    skills_of,
    stated_labels,
    tags_of,
)
from evallib.suite.rubric import Step, read_steps
from evallib.suite.text import as_text, digest, fold, slug
from evallib.suite.trial_setup import FIELDS as CONDITIONS
from evallib.suite.trial_setup import SHARED, Conditions, read_conditions, read_shared_conditions

CHECK_LIKE = re.compile("assert|check|expect|criteri|must|should|forbid|require|grade|verif|valid")
CASE_SECTIONS = (CASE_FIELDS, CONDITIONS, ASSERTION_LISTS)  # sections of names.yaml
OUR_KEYS = (
    *("assertions", "expectations", "expected_output", "files", "should_trigger", "labelled_by"),
    *("must_contain", "must_not_contain", "forbidden_patterns"),
    *CASE_FIELDS.table,
    *CONDITIONS.table,
)
CASE_RULES: dict[str, Any] = dict.fromkeys(("assertions", "golden_path"), RULES)

PlacedRow = tuple[Any, str, Address]  # a row, its place in words, and its address in the data


class Case(BaseModel):
    """A task for the agent, with its inputs and the checks on its result."""

    id: int | str
    name: str = ""
    prompt: str
    expected_output: str = ""
    files: list[str] = []
    assertions: list[Assertion] = []
    must_pass: bool = False  # whether all its checks must pass
    golden_path: list[Step] = []
    conditions: Conditions = Conditions()
    should_trigger: bool | None = None  # when False, the skill is offered but never forced
    held_out: bool = False  # whether it is hidden from tuning, so that only totals are shown
    tags: list[str] = []  # for choosing cases; changing them makes no result out of date
    labelled_by: str | None = None  # "model" on a draft that no person has accepted
    unread_checks: list[str] = []  # checks that the author wrote, and that evallib cannot run
    trials: int | None = None  # how many it asks for in each arm; --trials overrules it
    home: str = ""  # the folder that its files are named from, within the suite's
    drafted_files: dict[str, str] = Field(default={}, exclude=True)  # inputs not yet on disk

    @property
    def key(self) -> str:
        """A digest of what the case asks, which stays the same when its id changes."""
        return digest(
            self.prompt or self.id, self.files, self.conditions.model_dump(exclude_defaults=True)
        )

    @property
    def has_drafted_commands(self) -> bool:
        """Whether it can run commands that no person has accepted. A variable can hold one too.

        Its trials and checks then get the sandbox or no shell, and never the network.
        """
        has_scripts = any(check.type in COMMANDS for check in self.assertions)
        can_run = has_scripts or self.conditions.needs_shell or bool(self.conditions.env)
        return self.labelled_by == MODEL and can_run

    @property
    def allowed_conditions(self) -> Conditions:
        """Its conditions, less the network if its commands are drafts."""
        if self.has_drafted_commands:
            return self.conditions.model_copy(update={"network": False})
        return self.conditions

    @property
    def folder(self) -> str:
        return f"eval-{slug(str(self.id))}"

    @property
    def title(self) -> str:
        return self.name or f"case {self.id}"


def case_rows(document: Document) -> list[PlacedRow]:
    """Find the rows that may be cases. If they have no label, a yes-or-no field becomes theirs."""
    rows = list(_rows(document, document.data, "", ()))
    if not any(is_listed_by_label(document, address) for _, _, address in rows):
        adopt_label(document, [row for row in mappings(rows) if not getattr(row, "heading", None)])
    return rows


def mappings(rows: list[PlacedRow]) -> list[dict[str, Any]]:
    return [row for row, _, _ in rows if isinstance(row, dict)]


def placed_cases(document: Document) -> list[PlacedRow]:
    return without_queries(document, case_rows(document))


def without_queries(document: Document, rows: list[PlacedRow]) -> list[PlacedRow]:
    """Leave out the rows that have a label and no task, unless all the rows are such."""
    is_labelled = has_labels(document, rows)

    def is_only_query(row: Any, address: Address) -> bool:
        if isinstance(row, dict):
            if is_task(document, row):
                return False
            if label_of_graders(document, row) or (
                is_labelled and stated_labels(document.names, row)
            ):
                return True
        return is_listed_by_label(document, address)

    return [one for one in rows if not is_only_query(one[0], one[2])] or rows


def has_labels(document: Document, rows: list[PlacedRow]) -> bool:
    """Whether the rows have labels. A category such as `negative` needs its opposite too."""
    names = document.names
    values = (value for row in mappings(rows) for value in names.values(row, "label"))
    if any(names.yes_or_no(value) is not None for value in values):
        return True
    return {True, False} <= {says_to_load(names, row) for row in mappings(rows)}


def _rows(document: Document, node: Any, place: str, address: Address) -> Iterator[PlacedRow]:
    if isinstance(node, list):
        for position, (child, where) in enumerate(items(node, place)):
            yield from _rows(document, child, where, (*address, position))
    elif (
        isinstance(node, dict)
        and not (document.names.text(node, "query") or _turns_key(node))
        and (keys := _groups(document, node))
    ):
        for key in keys:
            value = node[key]
            where = f"{place} {key}".strip()
            if isinstance(value, dict) and all(isinstance(row, dict) for row in value.values()):
                for name, row_place in items(list(value), where):  # the cases are keyed by id
                    row = {"id": name, **value[name]}
                    yield from _rows(document, row, row_place, (*address, key, name))
            else:
                yield from _rows(document, value, where, (*address, key))
    elif node is not None:
        yield node, place, address


def _groups(document: Document, node: dict[str, Any]) -> list[str]:
    return [key for key, value in node.items() if _holds_cases(document, key, value)]


def _holds_cases(document: Document, key: str, value: Any) -> bool:
    """Whether a field holds cases: by its name, or because its rows have prompts."""
    names = document.names
    if not isinstance(value, list | dict) or names.means(key, "assertions"):
        return False
    if CONDITIONS.ours(key) in SHARED:
        return False
    if names.means(key, "rows") and not names.means(key, "files"):
        return True
    return any(isinstance(row, dict) and has_prompt(document, row) for row in listed(value))


def has_prompt(document: Document, row: dict[str, Any]) -> bool:
    return bool(document.names.values(row, "query") or _turns_key(row))


def read_cases(document: Document) -> list[Case]:
    top = document.data if isinstance(document.data, dict) else {}
    skill = document.names.text(top, "skill")
    above_cases = top if _groups(document, top) else {}
    shared = _assertions(document, above_cases, "")
    shared_conditions = read_shared_conditions(document, above_cases)
    rows = case_rows(document)
    is_labelled = has_labels(document, rows)
    cases = []
    for number, (row, place, address) in enumerate(without_queries(document, rows), 1):
        cases.append(case := _case(document, row, place, number, skill))
        if case.should_trigger is None and is_labelled:
            case.should_trigger = says_to_load(document.names, row)
        _use_groups(document, address)
    if above_cases:
        unknown = _unknown_keys(document, above_cases)
        refuse_near_misses(document, unknown, ("assertions", *SHARED), "")
        document.use_fields(above_cases, "", "skill", "name", "assertions")
        lists = (k for k in above_cases if ASSERTION_LISTS.ours(k) or CONDITIONS.ours(k) in SHARED)
        document.use(above_cases, "", lists)
    folders: set[str] = set()
    for case in cases:
        if drafted_checks(document, above_cases):
            case.labelled_by = MODEL
        case.assertions += shared
        case.conditions = case.conditions.over(shared_conditions)
        if case.folder in folders:
            raise document.refuse(f"id {case.id}", "two cases have this id. Give each its own.")
        folders.add(case.folder)
    return cases


def shared_by_cases(document: Document) -> Conditions:
    """Give the conditions that stand at the top of a file, which `read_cases` has warned of."""
    top = document.data if isinstance(document.data, dict) else {}
    above_cases = top if _groups(document, top) else {}
    return read_shared_conditions(replace(document, noticed=[]), above_cases)


def _use_groups(document: Document, address: Address) -> None:
    """Note the keys on the way down to a case as read."""
    node, place = document.data, ""
    for step in address:
        if isinstance(node, dict):
            document.use(node, place, [step])
        node, place = node[step], f"{place} {step}".strip()


def _case(document: Document, row: Any, place: str, number: int, skill: str | None) -> Case:
    names = document.names
    if not isinstance(row, dict):
        raise document.refuse(place, "a case is a bare value. Make it an object with a `prompt`.")
    refuse_near_misses(document, unknown := _unknown_keys(document, row), OUR_KEYS, place)
    _use_fields(document, row, place)
    row = _with_turns(document, row, place)
    if not (prompt := names.text(row, "query")):
        raise document.missing_field(place, row, "query")
    identity = re.sub(r"^(\d+)\.0$", r"\1", names.text(row, "id") or str(number))
    expected = next(iter(names.values(row, "expected_output")), "")
    return Case(
        id=int(identity) if re.fullmatch("0|[1-9][0-9]{0,17}", identity) else identity,
        name=names.text(row, "name") or "",
        prompt=prompt,
        expected_output=as_text(expected),
        files=_files(document, row, place),
        assertions=_assertions(document, row, place),
        must_pass=_must_pass(document, row, place),
        golden_path=read_steps(
            document, CASE_FIELDS.pick(row, "golden_path"), f"{place} golden_path"
        ),
        conditions=read_conditions(document, row, place),
        should_trigger=_should_trigger(document, row, skill),
        held_out=is_held_out(document, row),
        tags=tags_of(document, row),
        labelled_by=MODEL if drafted_checks(document, row) else names.labeller(row),
        unread_checks=[f"`{key}` is not read" for key in unknown if CHECK_LIKE.search(plain(key))],
    )


def _use_fields(document: Document, row: dict[str, Any], place: str) -> None:
    """Note a case's fields as read. Of several spellings, only the first that is filled is."""
    names = document.names
    used = [key for key in row if any(one.ours(key) for one in CASE_SECTIONS)]
    used += [key for ours in ("files", "assertions") for key in names.keys(row, ours)]
    for ours in ("query", "id", "name", "labelled_by", "route", "expected_output"):
        used += [key for key in names.keys(row, ours) if row[key] not in (None, "")][:1]
    used += [key for key in names.keys(row, "label") if names.label(row[key])]
    used += names.keys(row, "split") if is_held_out(document, row) else []
    document.use(row, place, used)


def _unknown_keys(document: Document, row: dict[str, Any]) -> list[str]:
    sections = (document.names, *CASE_SECTIONS)
    return [key for key in row if row[key] and not any(one.ours(key) for one in sections)]


def _must_pass(document: Document, row: dict[str, Any], place: str) -> bool:
    stated = document.names.yes_or_no(CASE_FIELDS.pick(row, "must_pass") or False)
    if stated is None:
        cure = "To name what must pass, put it in `assertions`."
        raise document.refuse(place, f"write a case's `must_pass` as true or false. {cure}")
    return stated


def is_held_out(document: Document, row: dict[str, Any]) -> bool:
    """Whether a row has `held_out: true` or `split: held-out`."""
    names = document.names
    if any(map(names.yes_or_no, CASE_FIELDS.values(row, "held_out"))):
        return True
    return CASE_FIELDS.means(names.text(row, "split") or "", "held_out")


def _with_turns(document: Document, row: dict[str, Any], place: str) -> dict[str, Any]:
    """Spell out `turns`, a list of what the user says, as a prompt and its follow-ups."""
    if not (key := _turns_key(row)):
        return row
    turns = [turn if isinstance(turn, dict) else {"content": turn} for turn in row[key]]
    users = [turn for turn in turns if turn.get("role", "user") == "user"]
    if users != turns:
        document.warn("unread", place, "only the user's turns are played; the agent makes its own.")
    said = [document.names.text(turn, "query") or turn.get("content") for turn in users]
    if (prompt := document.names.text(row, "query")) and said[:1] != [prompt]:
        said.insert(0, prompt)
    if not said or not all(isinstance(text, str) and text.strip() for text in said):
        raise document.refuse(place, f"write each of `{key}` as the text that the user sends.")
    return row | {"prompt": said[0], "follow_ups": said[1:]}


def _turns_key(row: dict[str, Any]) -> str | None:
    for key, value in row.items():
        if CASE_FIELDS.means(key, "turns") and value and isinstance(value, list):
            return key
    return None


def _files(document: Document, row: dict[str, Any], place: str) -> list[str]:
    files = []
    for value in document.names.values(row, "files"):
        for entry in as_list(document, value, "\n;|,"):
            path = entry
            if isinstance(entry, dict) and "content" not in entry:
                path = entry.get("path")
            if not isinstance(path, str) or not path.strip():
                cure = "Save it and give its path."
                raise document.refuse(place, f"an input file is not a path. {cure}")
            files.append(path.strip().replace("\\", "/"))
    return list(dict.fromkeys(files))


def written_assertions(document: Document, value: Any) -> list[Any]:
    return as_list(document, value, "\n|")


def drafted_checks(document: Document, row: dict[str, Any]) -> list[tuple[str, int]]:
    """The key and position of each check marked as a model's. One makes its case a draft."""
    return [
        (key, position)
        for key in document.names.keys(row, "assertions")
        for position, raw in enumerate(written_assertions(document, row[key]))
        if document.names.labeller(raw) == MODEL
    ]


def _assertions(document: Document, row: dict[str, Any], place: str) -> list[Assertion]:
    """Read a row's checks from all its lists. A check that two lists repeat counts once."""
    found: list[Assertion] = []
    for key, value in row.items():
        if kind := ASSERTION_LISTS.ours(key):
            raws = [_listed_check(kind, sought) for sought in listed(value)]
        elif document.names.means(key, "assertions"):
            raws = written_assertions(document, value)
        else:
            continue
        earlier = {fold(assertion.text): at for at, assertion in enumerate(found)}
        for raw, where in items(raws, f"{place} {key}"):
            if skills_of(document, raw):  # a label, and no check on the result
                continue
            assertion = read_assertion(document, raw, where)
            at = earlier.get(fold(assertion.text))
            if at is not None and found[at].type == "judge":
                scoring = found[at].model_dump(include={*SCORING, "rule"}, exclude_defaults=True)
                found[at] = assertion.model_copy(update=scoring)
            elif at is None or assertion.type != "judge":
                found.append(assertion)
            elif assertion.rule and not found[at].rule:
                found[at].rule = assertion.rule
    return found


def _listed_check(kind: str, sought: Any) -> dict[str, Any]:
    if kind == "must_not_happen":
        return {"text": f"The agent does not do this: {as_text(sought)}"}
    if kind == "no_file":
        return {"type": "file_exists", "file": sought, "exists": False}
    return {"type": kind, "value": sought}


def _should_trigger(document: Document, row: dict[str, Any], skill: str | None) -> bool | None:
    names = document.names
    for key in names.keys(row, "label"):
        if not names.means(key, "expected_output") and names.yes_or_no(row[key]) is not None:
            return names.yes_or_no(row[key])
    for key in names.keys(row, "route"):
        return bool(row[key]) and (skill is None or skill in listed(row[key]))
    if label := label_of_graders(document, row):
        return label == "trigger"
    return None
