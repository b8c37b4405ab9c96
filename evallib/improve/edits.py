"""Proposed edits to a skill: objecting to one, trying it on a copy, accepting or rejecting it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from evallib.analyse.figures import Grading
from evallib.errors import Incomplete, InputError
from evallib.grade.repeats import until_sure
from evallib.grade.whole import complete
from evallib.improve.rewrite import pastes
from evallib.measure.run import Run
from evallib.method.sitting import Sitting, is_sure
from evallib.store.files import replace
from evallib.store.iteration import describe_gaps
from evallib.store.proposals import Edit, Proposals
from evallib.store.workspace import files_now, fork
from evallib.suite.cases import Case
from evallib.suite.contents import ASIDE
from evallib.suite.skill import head_and_body, skill_file
from evallib.suite.text import digest, fold, plural

MAX_LINES = 80  # an edit is small
PARTICULAR = re.compile(r"[a-z]*[-_]?\d[\d.,:/-]{2,}\d?|[a-z]+-\d+")  # a figure, a date or a code

ANSWERS = {"better": "better", "worse": "worse", "same": "the same", "unsure": "not sure yet"}


def accept(run: Run, proposals: Proposals, edit: Edit) -> str:
    """Write it into the skill. The file as it was is kept in the iteration."""
    iteration = run.iteration
    if edit.status == "accepted":
        return f"Edit {edit.number} is already in {edit.file}."
    if not (home := iteration.source("skill")):
        raise InputError("The skill's folder has moved. Make the edit by hand.")
    if why := objection_to(edit, files_now(iteration), iteration.suite.cases):
        raise InputError(f"Edit {edit.number} cannot be applied: {why}.")
    file = file_in(home, edit.file)
    content = edit.applied(file.read_bytes() if file.exists() else b"")
    replace(file, content, iteration.folder / "before" / str(edit.number) / edit.file)
    edit.status = "accepted"
    proposals.save(iteration)
    return f"Edit {edit.number} is now in {edit.file}. Run the skill again to measure it."


def file_in(home: Path, name: str) -> Path:
    file = (skill_file(home) if name == "SKILL.md" else None) or home / name
    if name != "SKILL.md" and not file.resolve().is_relative_to(home):
        raise InputError(f"{file} leads outside the skill, so it is left alone.")
    return file


def reject(run: Run, proposals: Proposals, edit: Edit) -> str:
    if edit.status == "accepted":
        raise InputError(f"Edit {edit.number} is in the skill. The old file is in before/.")
    edit.status = "rejected" if edit.status in ("open", "outdated") else edit.status
    proposals.save(run.iteration)
    return f"Edit {edit.number} is {edit.status}."


def copy_with(run: Run, edit: Edit | None, folder: Path) -> Run:
    """Held-out cases stay out of it, since choosing edits by them would use them up."""
    iteration, current = run.iteration, files_now(run.iteration)
    if edit and (why := objection_to(edit, current, iteration.suite.cases)):
        raise InputError(f"Edit {edit.number} cannot be tried: {why}.")
    edited = current | ({edit.file: edit.applied(current.get(edit.file, b""))} if edit else {})
    cases = [case for case in iteration.suite.cases if not case.held_out]
    return run.beside(fork(iteration, folder, cases, {"skill": edited, "old_skill": current}))


def try_out(run: Run, proposals: Proposals, edit: Edit) -> str:
    """Measure the edited skill against the skill as it now is."""
    folder = run.iteration.folder / "tries" / digest(edit.file, edit.old, edit.new)
    complete(side := copy_with(run, edit, folder))
    tasks = _figures(side, edit)
    if run.settings.apply and tasks.answer == "unsure" and (tasks.delta.value or 0) < 0:
        until_sure(side, partial(is_sure, side))  # rather than turn it down for bad luck
        tasks = _figures(side, edit)
    edit.gain, edit.answer = tasks.delta.value, tasks.answer
    low, high = (100 * (bound or 0) for bound in (tasks.delta_here.low, tasks.delta_here.high))
    edit.note = (
        f"Tried on {run.agent.model}: {ANSWERS[tasks.answer]}. The edit changed the pass rate by "
        f"{100 * (edit.gain or 0):+.0f} points over {plural(tasks.delta.n, 'case')}, or by "
        f"{low:+.0f} to {high:+.0f} allowing for luck."
    )
    proposals.save(run.iteration)
    return edit.note


def _figures(side: Run, edit: Edit) -> Grading:
    if gaps := side.iteration.gaps(["tasks"]):
        raise Incomplete(f"{describe_gaps(gaps)} Try edit {edit.number} again to carry on.")
    tasks = Sitting.reading(side.iteration).figures.tasks
    if tasks.withheld:
        raise InputError("The trials lacked something that they need. See the iteration's report.")
    if tasks.delta.value is None:
        raise InputError("No case could be graded in both versions. Add assertions.")
    return tasks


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
