"""Reads promptfoo's suites: `tests` with `vars` and `assert`, on top of `defaultTest`."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import regex

from evallib.addons.other_suites.base import SuiteFiles, ToolTest, fields_of, shown
from evallib.suite.names import Names, listed
from evallib.suite.parsing import Document, items, read_text
from evallib.suite.text import as_text, clip

SIGN = re.compile(rb'(?m)^\s*(- )?"?(assert|providers|defaultTest)"?\s*:')
FILE = "file://"
EXPECTED = "__expected"
VARIABLE = re.compile(r"\{\{-?\s*([\w.]+)\s*(?:\|[^}]*)?-?\}\}")
LOGIC = re.compile(r"\{%[^%]*%\}|\{\{[^{}|]*\|[^{}]*\}\}")  # a template's loops, tests and filters
JUDGED = ("llm-rubric", "g-eval", "model-graded-closedqa")
VERBS = {  # the wording of each type of check, and of its negation
    "contains": ("contains", "does not contain"),
    "contains-any": ("contains one of", "contains none of"),
    "contains-all": ("contains all of", "lacks one of"),
    "regex": ("matches", "does not match"),
    "equals": ("is", "is not"),
    "starts-with": ("starts with", "does not start with"),
}
CODE = ("javascript", "python")
OF_A_TEST = ("vars", "assert", "description")
OWNER = ("skill", "skill_name")  # the variables that say which skill a test is about
MAX_COMBINATIONS = 500


class TestFields(NamedTuple):
    """A test, or the defaults for all tests."""

    document: Document
    fields: dict[str, Any]
    place: str


def recognises(document: Document) -> bool:
    data = document.data
    if isinstance(data, dict) and "tests" in data and data.keys() & {"providers", "defaultTest"}:
        return True
    rows = listed(data.get("tests")) if isinstance(data, dict) else listed(data)
    return any(isinstance(row, dict) and "vars" in row for row in rows)


def tests(files: SuiteFiles) -> Iterator[ToolTest]:
    first = files.first
    top = {"tests": first.data}
    if isinstance(first.data, dict):
        top = fields_of(first, first.data, "", "tests", "prompts", "defaultTest", "description")
    default = fields_of(first, _data(files, top.get("defaultTest")), "defaultTest", *OF_A_TEST)
    template = _template(files, listed(top.get("prompts")))
    for number, (document, raw, place) in enumerate(_rows(files, top.get("tests"), template), 1):
        row = fields_of(document, _from_table(raw, template), place, *OF_A_TEST, "metadata")
        about = fields_of(document, row.get("metadata"), f"{place} metadata", "skill", "tags")
        parts = [TestFields(first, default, "defaultTest"), TestFields(document, row, place)]
        checks = [check for part in parts for check in _checks(files, part)]
        for given in _variables(files, parts, template, checks):
            test = ToolTest(str(row.get("description") or f"test {number}"), "", document, place)
            test.owners |= set(map(str, listed(about.get("skill"))))
            test.case["tags"] = list(map(str, listed(about.get("tags"))))
            test.answer = _sole_answer(listed(row.get("assert")))
            _fill(files, test, template, given)
            for check in checks:
                with test.weighing(check.get("weight")):
                    _add_check(files, test, check, given)
            yield test


def _rows(files: SuiteFiles, written: Any, template: str | None) -> list[tuple[Document, Any, str]]:
    """Each test with its file and its place there."""
    entries = list(items(listed(written), "tests"))
    rows = [(files.first, one, place) for one, place in entries if not isinstance(one, str)]
    named = [one.removeprefix(FILE) for one, _ in entries if isinstance(one, str)]
    columns = [*VARIABLE.findall(template or ""), EXPECTED, f"{EXPECTED}1"]  # the header's headings
    for document in files.load(named, names=Names({"query": columns})):
        rows += [(document, *item) for item in items(listed(document.data), "")]
    return rows


def _checks(files: SuiteFiles, part: TestFields) -> Iterator[dict[str, Any]]:
    for check in listed(part.fields.get("assert")):
        if isinstance(check, dict) and str(check.get("$ref")).startswith("#/"):
            steps = check["$ref"].split("/")[1:]
            if found := _at(files.first.data, steps):
                files.first.use(files.first.data, "", steps[:1])
                check = found
        is_timed = isinstance(check, dict) and check.get("type") == "latency"
        used = ["type", "threshold"] if is_timed else ["type", "value"]
        yield fields_of(part.document, check, part.place, *used, "weight")


def _at(data: Any, steps: list[str]) -> Any:
    for step in steps:
        data = data.get(step) if isinstance(data, dict) else None
    return data


def _sole_answer(checks: list[Any]) -> str:
    is_sole = len(checks) == 1 and isinstance(checks[0], dict) and checks[0].get("type") == "equals"
    return str(checks[0].get("value")) if is_sole else ""


def _from_table(row: Any, template: str | None) -> Any:
    """Turn a CSV row into a test. Each column is a variable, but `__expected` holds a check."""
    if not hasattr(row, "place") or "vars" in row:
        return row
    blanks = {name.lower(): name for name in VARIABLE.findall(template or "")}
    row = {_column(key, blanks): value for key, value in row.items()}
    cells = [str(row[key]) for key in row if key.startswith(EXPECTED) and row[key]]
    typed = [re.fullmatch(r"(?s)(?:([a-z-]+):\s*)?(.*)", cell) for cell in cells]
    checks = [{"type": one[1] or "equals", "value": one[2]} for one in typed if one]
    variables = {key: value for key, value in row.items() if not key.startswith("__")}
    rest = {key: row[key] for key in row if key not in variables and not key.startswith(EXPECTED)}
    description = rest.pop("__description", None)
    return rest | {"vars": variables, "assert": checks, "description": description}


def _column(header: str, blanks: dict[str, str]) -> str:
    """Spell a column's name as promptfoo or the template does, whatever its letter case."""
    if header.startswith("__"):
        return header.lower()
    return header if header in blanks.values() else blanks.get(header.lower(), header)


def _data(files: SuiteFiles, value: Any) -> Any:
    """A value, or the data of the file that it names."""
    if not isinstance(value, str):
        return value
    return next((one.data for one in files.load(value.removeprefix(FILE))), None)


def _variables(
    files: SuiteFiles, parts: list[TestFields], template: str | None, checks: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """List each combination of a test's variables, since one may list several texts."""
    texts = [template or "", *(as_text(check.get("value")) for check in checks)]
    blanks = {name.partition(".")[0] for text in texts for name in VARIABLE.findall(text)}
    choices: dict[str, list[Any]] = {}
    expands = not any(_at(part.fields, ["options", "disableVarExpansion"]) for part in parts)
    for part in parts:
        given = _data(files, part.fields.get("vars"))
        given = given if isinstance(given, dict) else {}
        used = [
            name
            for name, value in given.items()
            if not template or name in (*blanks, *OWNER) or _is_pasted(value)
        ]
        part.document.use(given, f"{part.place} vars".strip(), used)
        for name in used:
            values = given[name]
            lists_texts = isinstance(values, list) and values and isinstance(values[0], str)
            choices[name] = values if expands and lists_texts else [values]
    if math.prod(map(len, choices.values())) > MAX_COMBINATIONS:
        cause = f"its variables combine in over {MAX_COMBINATIONS} ways. List fewer values."
        raise parts[-1].document.refuse(parts[-1].place, cause)
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _is_pasted(value: Any) -> bool:
    return PurePosixPath(str(value)).name.lower() == "skill.md"


def _text(files: SuiteFiles, value: Any) -> Any:
    """A value, or the text of the file that it names. None where that is code, or is not there."""
    if not (isinstance(value, str) and value.startswith(FILE)):
        return value
    found = files.find(value.removeprefix(FILE))
    if not found or found[0].suffix in (".js", ".ts", ".mjs", ".cjs", ".py"):
        files.first.warn("unread", "", f"{value} is code, or was not found.")
        return None
    files.texts.add(found[0])
    return read_text(found[0])


def _template(files: SuiteFiles, prompts: list[Any]) -> str | None:
    """The user's part of the first prompt."""
    if len(prompts) > 1:
        files.first.warn("unread", "prompts", "only the first is used, with and without the skill.")
    if not prompts:
        return None
    prompt = prompts[0]
    if isinstance(prompt, dict):
        prompt = prompt.get("raw") or prompt.get("id")
    prompt = _text(files, prompt)
    if logic := LOGIC.search(as_text(prompt)):
        cure = "Only plain {{variables}} are filled in, so write the prompt out."
        files.first.warn("unread", "prompts", f"`{clip(logic[0], 40)}` is not run. {cure}")
    if isinstance(prompt, str) and prompt.lstrip().startswith("["):
        with suppress(ValueError):
            prompt = json.loads(prompt)
    if not isinstance(prompt, list):
        return prompt and str(prompt)
    messages = [one for one in prompt if isinstance(one, dict)]
    if any(one.get("role") != "user" for one in messages):
        files.first.warn("unread", "prompts", "only the user's messages are used.")
    return "\n\n".join(str(one.get("content")) for one in messages if one.get("role") == "user")


def _fill(files: SuiteFiles, test: ToolTest, template: str | None, given: dict[str, Any]) -> None:
    """Fill in the prompt. A pasted SKILL.md is left out, or the baseline would have the skill."""
    pasted = {name for name, value in given.items() if _is_pasted(value)}
    test.owners |= {PurePosixPath(given[name]).parent.name for name in pasted} - {"", "..", "file:"}
    test.owners |= {str(given[name]) for name in OWNER if name in given.keys() - pasted}
    names = VARIABLE.findall(template) if template else [n for n in given if "skill" not in n]
    if not template or pasted & set(names):
        kept = (name for name in dict.fromkeys(names) if name not in pasted)
        template = "\n\n".join("{{" + name + "}}" for name in kept)
    test.prompt = _filled(files, template, given).strip()


def _filled(files: SuiteFiles, template: str, given: dict[str, Any]) -> str:
    def value_of(blank: re.Match[str]) -> str:
        value = _text(files, _at(given, blank[1].split(".")))
        return "" if value is None else as_text(value)

    return VARIABLE.sub(value_of, template)


def _add_check(
    files: SuiteFiles, test: ToolTest, check: dict[str, Any], given: dict[str, Any]
) -> None:
    stated = str(check.get("type") or "a check with no type")
    kind, negated = stated.removeprefix("not-"), stated.startswith("not-")
    value = None if kind in CODE else _text(files, check.get("value"))
    if isinstance(value, str):
        value = _filled(files, value, given)
    elif isinstance(value, list):
        value = [_filled(files, one, given) if isinstance(one, str) else one for one in value]
    if kind == "skill-used" and value:
        for name in listed(value.get("name") if isinstance(value, dict) else value):
            test.loads[str(name).rpartition(":")[2]] = not negated
    elif kind in JUDGED and value:
        sentence = " ".join(map(as_text, listed(value)))
        test.judge(f"This is not so: {sentence}" if negated else sentence)
    elif kind == "latency" and isinstance(limit := check.get("threshold"), int | float):
        seconds = limit / 1000
        test.add(f"It takes at most {seconds:g} s", [test.make("time_limit", max=seconds)])
    elif kind == "is-json" and not value:
        name = "The reply is not JSON" if negated else "The reply is JSON"
        test.add(name, [test.make("json")], negated=negated)
    elif value not in (None, "", []) and (search := _search(kind, value)):
        verb = VERBS[kind.replace("icontains", "contains")][negated]
        name = f"The reply {verb} {shown(value)}"
        test.add(name, [test.make(search.pop("type"), **search)], negated=negated)
    else:
        test.cannot_run(stated)


def _search(kind: str, value: Any) -> dict[str, Any] | None:
    flags = "i" if kind.startswith("icontains") else ""
    if kind.endswith(("-any", "-all")) and isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    if re.fullmatch("i?contains(-any|-all)?", kind):
        ours = "contains_any" if kind.endswith("-any") else "contains"
        return {"type": ours, "values": value, "flags": flags}
    literal = regex.escape(as_text(value).strip())
    patterns = {"regex": value, "equals": rf"\A\s*{literal}\s*\Z", "starts-with": rf"\A{literal}"}
    return {"type": "regex", "values": patterns[kind]} if kind in patterns else None
