"""Reads tessl's suites: a folder for each scenario, with task.md and criteria.json."""

import re
from collections.abc import Iterator

from evallib.addons.other_suites.base import SuiteFiles, ToolTest, fields_of
from evallib.suite.names import listed
from evallib.suite.parsing import Document, items, read_text

SIGN = re.compile(rb'"checklist"\s*:')


def recognises(document: Document) -> bool:
    has_checklist = isinstance(document.data, dict) and "checklist" in document.data
    return has_checklist and document.path.with_name("task.md").is_file()


def tests(files: SuiteFiles) -> Iterator[ToolTest]:
    first, home = files.first, files.first.path.parent
    if not (task := files.find("task.md")):
        raise first.refuse("", "its task.md leads outside the repository. Copy it in.")
    files.texts.update(task)
    test = ToolTest(home.name, read_text(task[0]).strip(), first, case={"home": home})
    criteria = fields_of(first, first.data, "", "type", "checklist")
    for raw, place in items(listed(criteria["checklist"]), "checklist"):
        item = fields_of(first, raw, place, "name", "description", "max_score")
        with test.weighing(item.get("max_score")):
            test.judge(item.get("description") or item.get("name"))
    for document in files.load("scenario.json") if (home / "scenario.json").exists() else ():
        scenario = fields_of(document, document.data, "", "description", "include")
        test.case["name"] = str(scenario.get("description") or "")
        included = listed(scenario.get("include"))
        test.case["files"] = [str(name).removeprefix("./") for name in included]
    yield test
