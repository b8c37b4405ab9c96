"""promptfoo: `tests` with `vars` and `assert`, on top of `defaultTest`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import regex

from evallib.suite.documents import Document, items, read_text
from evallib.suite.names import listed
from evallib.suite.text import as_text
from evallib.suite.tools.base import Files, Test, opened, shown

SIGN = re.compile(rb'(?m)^\s*(- )?"?(assert|providers|defaultTest)"?\s*:')
FILE = "file://"
VARIABLE = re.compile(r"\{\{-?\s*([\w.]+)\s*(?:\|[^}]*)?-?\}\}")
JUDGED = ("llm-rubric", "g-eval", "model-graded-closedqa")
VERBS = {  # and their negations
    "contains": ("contains", "does not contain"),
    "contains-any": ("contains one of", "contains none of"),
    "contains-all": ("contains all of", "lacks one of"),
    "regex": ("matches", "does not match"),
    "equals": ("is", "is not"),
    "starts-with": ("starts with", "does not start with"),
}
OF_A_TEST = ("vars", "assert", "description")


def recognises(document: Document) -> bool:
    data = document.data
    if isinstance(data, dict) and "tests" in data and data.keys() & {"providers", "defaultTest"}:
        return True
    rows = listed(data.get("tests")) if isinstance(data, dict) else listed(data)
    return any(isinstance(row, dict) and "vars" in row for row in rows)


def tests(files: Files) -> Iterator[Test]:
    first = files.first
    top = {"tests": first.data}
    if isinstance(first.data, dict):
        top = opened(first, first.data, "", "tests", "prompts", "defaultTest", "description")
    default = top.get("defaultTest")
    if isinstance(default, str):
        default = next((one.data for one in files.load(default.removeprefix(FILE))), None)
    default = opened(first, default, "defaultTest", *OF_A_TEST)
    template = _template(files, listed(top.get("prompts")))
    written = listed(top.get("tests"))
    named = [one.removeprefix(FILE) for one in written if isinstance(one, str)]
    rows = [(first, *item) for item in items(written, "tests") if not isinstance(item[0], str)]
    for document in files.load(named):
        rows += [(document, *item) for item in items(listed(document.data), "")]
    for number, (document, raw, place) in enumerate(rows, 1):
        row = opened(document, _from_table(raw), place, *OF_A_TEST, "metadata")
        test = Test(str(row.get("description") or f"test {number}"), "", document, place)
        given = {**_variables(files, default.get("vars")), **_variables(files, row.get("vars"))}
        _fill(files, test, template, given)
        about = opened(document, row.get("metadata"), f"{place} metadata", "skill", "tags")
        test.owners |= set(map(str, listed(about.get("skill"))))
        test.case["tags"] = list(map(str, listed(about.get("tags"))))
        if [one.get("type") for one in listed(row.get("assert")) if isinstance(one, dict)] == [
            "equals"
        ]:
            test.answer = str(listed(row["assert"])[0].get("value"))
        for source, check in [(first, one) for one in listed(default.get("assert"))] + [
            (document, one) for one in listed(row.get("assert"))
        ]:
            _add_check(files, test, opened(source, check, place, "type", "value"), given)
            if isinstance(check, dict) and check.get("type") == "latency":
                source.use(check, place, ["threshold"])
        yield test


def _from_table(row: Any) -> Any:
    """In a CSV file every column is a variable, but for `__expected`, which holds a check."""
    if not hasattr(row, "place") or "vars" in row:
        return row
    cells = [str(row[key]) for key in row if key.startswith("__expected") and row[key]]
    typed = [re.fullmatch(r"(?s)(?:([a-z-]+):\s*)?(.*)", cell) for cell in cells]
    checks = [{"type": one[1] or "equals", "value": one[2]} for one in typed if one]
    variables = {key: value for key, value in row.items() if not key.startswith("__")}
    return {"vars": variables, "assert": checks, "description": row.get("__description")}


def _variables(files: Files, given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        given = next((one.data for one in files.load(given.removeprefix(FILE))), None)
    return given if isinstance(given, dict) else {}


def _text(files: Files, value: Any) -> Any:
    """A value, or the text of the file that it names. None where that is code, or is not there."""
    if not (isinstance(value, str) and value.startswith(FILE)):
        return value
    found = files.find(value.removeprefix(FILE))
    if not found or found[0].suffix in (".js", ".ts", ".mjs", ".cjs", ".py"):
        files.first.warn("unread", "", f"{value} is code, or was not found.")
        return None
    files.texts.add(found[0])
    return read_text(found[0])


def _template(files: Files, prompts: list[Any]) -> str | None:
    """The user's part of the first prompt."""
    if len(prompts) > 1:
        files.first.warn("unread", "prompts", "only the first is used, with and without the skill.")
    if not prompts:
        return None
    prompt = prompts[0]
    if isinstance(prompt, dict):
        prompt = prompt.get("raw") or prompt.get("id")
    prompt = _text(files, prompt)
    if isinstance(prompt, str) and prompt.lstrip().startswith("["):
        with suppress(ValueError):
            prompt = json.loads(prompt)
    if not isinstance(prompt, list):
        return prompt and str(prompt)
    messages = [one for one in prompt if isinstance(one, dict)]
    if any(one.get("role") != "user" for one in messages):
        files.first.warn("unread", "prompts", "only the user's messages are used.")
    return "\n\n".join(str(one.get("content")) for one in messages if one.get("role") == "user")


def _fill(files: Files, test: Test, template: str | None, given: dict[str, Any]) -> None:
    """A pasted SKILL.md stays out with the words around it, or both arms would have the skill."""
    paths = {name: PurePosixPath(str(value)) for name, value in given.items()}
    pasted = {name for name, path in paths.items() if path.name.lower() == "skill.md"}
    test.owners |= {paths[name].parent.name for name in pasted} - {"", "..", "file:"}
    test.owners |= {
        str(given[name]) for name in ("skill", "skill_name") if name in given.keys() - pasted
    }
    names = VARIABLE.findall(template) if template else [n for n in given if "skill" not in n]
    if not template or pasted & set(names):
        template = "\n\n".join(
            f"{{{{{name}}}}}" for name in dict.fromkeys(names) if name not in pasted
        )
    test.prompt = _filled(files, template, given).strip()


def _filled(files: Files, template: str, given: dict[str, Any]) -> str:
    return VARIABLE.sub(
        lambda found: as_text(_text(files, given.get(found[1], "")) or ""), template
    )


def _add_check(files: Files, test: Test, check: dict[str, Any], given: dict[str, Any]) -> None:
    stated = str(check.get("type", ""))
    kind, negated = stated.removeprefix("not-"), stated.startswith("not-")
    if kind in ("javascript", "python"):
        return test.unmapped.append(stated)
    value = _text(files, check.get("value"))
    if isinstance(value, str) and VARIABLE.search(value):
        value = _filled(files, value, given)
    if kind == "skill-used" and value:
        for name in listed(value.get("name") if isinstance(value, dict) else value):
            test.loads[str(name).rpartition(":")[2]] = not negated
    elif kind in JUDGED and value:
        sentence = " ".join(map(as_text, listed(value)))
        test.judge(f"This is not so: {sentence}" if negated else sentence)
    elif kind == "latency" and isinstance(limit := check.get("threshold"), int | float):
        test.add(
            f"It takes at most {limit / 1000:g} s", [test.make("time_limit", max=limit / 1000)]
        )
    elif kind == "is-json" and not value:
        test.add(
            "The reply is not JSON" if negated else "The reply is JSON",
            [test.make("json")],
            negated=negated,
        )
    elif value not in (None, "", []) and (search := _search(kind, value)):
        verb = VERBS[kind.replace("icontains", "contains")][negated]
        name = f"The reply {verb} {shown(value)}"
        test.add(name, [test.make(search.pop("type"), **search)], negated=negated)
    else:
        test.unmapped.append(stated)
    return None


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
