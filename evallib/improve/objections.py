"""What a model's edit may not do: leave the skill, touch its front matter, or copy an answer."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from evallib.improve.rewrite import pastes
from evallib.store.proposals import Edit
from evallib.suite.cases import Case
from evallib.suite.contents import ASIDE
from evallib.suite.skill import head_and_body
from evallib.suite.text import fold

MAX_LINES = 80  # an edit is small
PARTICULAR = re.compile(r"[a-z]*[-_]?\d[\d.,:/-]{2,}\d?|[a-z]+-\d+")  # a figure, a date or a code


def objection_to(edit: Edit, files: Mapping[str, bytes], cases: Sequence[Case]) -> str:
    """Why an edit may not be made, or nothing."""
    path = PurePosixPath(edit.file)
    barred = [part.startswith(".") for part in path.parts]
    if edit.file not in files:
        folders = [part.lower() for part in path.parts[:-1]]
        barred += [bool(ASIDE.fullmatch(one)) or one.endswith("workspace") for one in folders]
    if not re.fullmatch(r"\w[\w .+/-]{0,150}", edit.file) or any(barred):
        return "its file is not one of the skill's"
    if edit.file not in files and edit.file.lower() in map(str.lower, files):
        return "its file differs from one of the skill's only in letter case"
    if not edit.diff or edit.old.strip() == edit.new.strip():
        return "it changes nothing"
    if len(edit.diff) > MAX_LINES:
        return f"it changes over {MAX_LINES} lines"
    before = files.get(edit.file, b"")
    try:
        after = edit.applied(before)
    except ValueError as fault:
        return str(fault)
    if edit.file == "SKILL.md" and head_and_body(before)[0] != head_and_body(after)[0]:
        return "it changes the front matter, which is for `evallib tune`"
    known = b"\n".join(files.values()).decode(errors="ignore")
    return "it copies a case's answer into the skill" if _copies(edit.new, known, cases) else ""


def _copies(new: str, known: str, cases: Sequence[Case]) -> bool:
    """What most cases ask for is a rule of the skill. What few ask for is their answer."""
    passages, marks = Counter[str](), Counter[str]()
    for case in cases:
        wanted = [a for a in case.assertions if not a.type.startswith("not_")]
        texts = {case.prompt, case.expected_output, *(a.text for a in wanted if a.type == "judge")}
        values = {fold(v) for a in wanted if a.type.startswith("contains") for v in a.values}
        patterns = [v.replace("\\", "") for a in wanted if a.type == "regex" for v in a.values]
        found = PARTICULAR.findall(fold(" ".join([*texts, *patterns])))
        passages.update(texts)
        marks.update({mark.strip(".,:/-") for mark in found} | {v for v in values if len(v) > 2})
    few, added, old = max(1, len(cases) // 2), fold(new), fold(known)

    def holds(text: str, mark: str) -> bool:
        return bool(re.search(rf"(?<![a-z0-9]){re.escape(mark)}(?![a-z0-9])", text))

    rare_marks = [mark for mark, count in marks.items() if count <= few and len(mark) > 2]
    if any(holds(added, mark) and not holds(old, mark) for mark in rare_marks):
        return True
    rare_passages = [passage for passage, count in passages.items() if count <= few]
    return any(pastes(new, passage) and not pastes(known, passage) for passage in rare_passages)
