"""Simpler questions for a small model, which picks from choices, one point at a time.

Each function takes a JsonRequest's parts, and gives the JSON that a capable model would write.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evallib.backends.base import Ask
from evallib.backends.replies import fenced, json_in, shape_of
from evallib.store.records import AskSpec
from evallib.suite.passages import LINE_START
from evallib.suite.rewording import TABLE_OR_CODE
from evallib.suite.text import NEGATION, clip, likeness, nearest_texts, sentences

ReplyFields = dict[str, Any]
PASSAGES, ROOM = 8, 3_000  # the model is shown so many passages, or so many characters
MOST_EDITS, LONGEST_INSTRUCTION = 3, 400
CANDIDATES, LEAST_LIKENESS = 3, 0.1  # the passages that a check may be tied to
LAST_SENTENCES = 20  # how many of a reply's last sentences are searched for a question

# A real host always lists some skills of its own. Shown one alone, the model picks it too readily.
USUAL_RIVALS = {
    "settings": "Changes the assistant's own settings and permissions.",
    "schedule": "Runs a task again at set times.",
    "code-cleanup": "Tidies code that has just been changed.",
}
PICKER = "You pick the right skill for a request."
PICK = """Skills:
{listing}
- none: every other request, even on the same topic

Pick a skill only if the request needs the job that it describes. A description may say what it \
is not for.

Request: {query}

Which skill should be used? Reply in JSON."""
SKILL = re.compile("skill|技能", re.IGNORECASE)  # asked of every statement, it says yes too often
ABOUT_SKILL = """Statement: {statement}
Does the statement say that a skill was loaded or used, or that a skill's file was read or run?"""
INSTRUCTION = """These are the instructions that an agent was given:
{skill}

This went wrong: {finding}

Write one short, general instruction to add, which would prevent that on any task. Name no \
particular task. Reply with JSON alone: {{"instruction": "...", "reason": "..."}}"""

REWORD = """This is one of the instructions that an agent was given:
{passage}

It did not work: {finding}

Write that instruction again, so that it is plain and would prevent that on any task. Name no \
particular task. Reply with JSON alone: {{"instruction": "...", "reason": "..."}}"""


def _says_yes(ask: Ask, prompt: str) -> bool:
    return ask(AskSpec(prompt=f"{prompt} Answer Yes or No.", choices=["Yes", "No"])) == "Yes"


def _pick_line(ask: Ask, prompt: str, labels: Sequence[str]) -> str:
    return ask(AskSpec(prompt=f"{prompt} Answer with its label alone.", choices=[*labels, "None"]))


def verdicts(ask: Ask, parts: Mapping[str, Any]) -> ReplyFields:
    """Ask whether each statement is true and, where that needs evidence, which line shows it."""
    judge_input, rows = parts["judge_input"], []
    for number, statement in enumerate(parts["statements"], 1):
        lead = f"Read this record of an agent's work.\n\n{judge_input.text}\n\n"
        lead += f"Statement: {statement.text}{statement.shown_below}\n"
        passed = _says_yes(ask, f"{lead}Is the statement true?")
        # A capable judge says whether a statement is of an absence. Here its wording has to tell.
        is_negative = bool(NEGATION.search(statement.subject or statement.text))
        is_absence = statement.needs == "evidence" and is_negative
        row = {
            "number": number,
            "verdict": "pass" if passed else "fail",
            "absence": is_absence,
            "searched": ", ".join(judge_input.sources),
        }
        if statement.needs != "nothing" and passed != is_absence:
            kinds = "E" if statement.needs == "event" else "LE"
            labels = [label for label in judge_input.cites if label[0] in kinds]
            question = f"Which numbered line best shows that this is {str(passed).lower()}?"
            row["cite"] = _pick_line(ask, lead + question, labels)
        if statement.needs == "evidence" and SKILL.search(statement.text):
            row["about_guide"] = _says_yes(ask, ABOUT_SKILL.format(statement=statement.text))
        rows.append(row)
    return {"verdicts": rows}


def checks(ask: Ask, parts: Mapping[str, Any]) -> ReplyFields:
    """Ask which passage states each rule, then whether that passage alone does so."""
    judge_input, rows = parts["judge_input"], []
    passages = [
        passage
        for text in judge_input.texts.values()
        for passage in _passages(text)
        if len(passage.encode()) >= judge_input.shortest_quote
    ]
    for number, statement in enumerate(parts["statements"], 1):
        nearest = _nearest(statement.subject or statement.text, passages)
        lines = {f"L{at}": passage for at, passage in enumerate(nearest, 1)}
        shown = fenced("skill", "\n".join(f"{label}: {text}" for label, text in lines.items()))
        rule = f"Rule: {statement.text}\n"
        lead = f"These are instructions for an agent.\n\n{shown}\n\n{rule}"
        passage = lines.get(_pick_line(ask, f"{lead}Which line states this rule?", list(lines)))
        question = f"Instruction: {passage}\n{rule}Does the instruction state this rule?"
        if passage and _says_yes(ask, question):
            rows.append({"number": number, "verdict": "pass", "quote": passage})
        else:
            reason = "The judge found no passage that asks for it."
            rows.append({"number": number, "verdict": "fail", "reason": reason})
    return {"checks": rows}


def _passages(document: str) -> list[str]:
    blocks = re.split(r"\n(?=\s*(?:\n|[-*#|`]|\d+\.))", document)
    unmarked = (re.sub(r"^(\d+\.|[-*])\s", "", " ".join(block.split())) for block in blocks)
    return [sentence for block in unmarked for sentence in sentences(block)]


def _nearest(text: str, passages: list[str]) -> list[str]:
    if sum(map(len, passages)) <= ROOM:
        return passages
    ranked = sorted(zip(likeness(text, passages), passages, strict=True), reverse=True)
    return [passage for _, passage in ranked[:PASSAGES]]


def links(ask: Ask, parts: Mapping[str, Any]) -> ReplyFields:
    """Ask which of the passages most like a check it is about.

    Unlike a verdict, the pick is not confirmed: a small model then says no even to the same words.
    """
    passages, rows = parts["passages"], []
    candidates = nearest_texts(parts["checks"], passages, CANDIDATES, LEAST_LIKENESS)
    for number, (check, nearest) in enumerate(zip(parts["checks"], candidates, strict=True), 1):
        lines = {f"L{label}": at for label, at in enumerate(nearest, 1)}
        shown = "\n".join(f"{label}: {clip(passages[at], 300)}" for label, at in lines.items())
        which = (
            f"These are instructions for an agent.\n\n{fenced('skill', shown)}\n\n"
            f"A tester checks the agent's work for this: {clip(check, 300)}\n"
            "Which line is that check about?"
        )
        if lines and (at := lines.get(_pick_line(ask, which, list(lines)))) is not None:
            rows.append({"check": number, "passage": at + 1, "quote": passages[at]})
    return {"links": rows}


def preference(ask: Ask, parts: Mapping[str, Any]) -> ReplyFields:
    """Ask which of two outputs is better."""
    return {"better": ask(AskSpec(prompt=f"{parts['lead']}Answer A or B.", choices=["A", "B"]))}


def waiting_on(ask: Ask, parts: Mapping[str, Any]) -> ReplyFields:
    """Ask whether the work was delivered and, if not, which line asks the user something."""
    lead = parts["lead"]
    if _says_yes(ask, f"{lead}Did the agent deliver what the task asked for?"):
        return {"waiting_on": ""}
    said = [one for line in parts["reply"].splitlines() for one in sentences(line)]
    lines = {f"L{at}": sentence for at, sentence in enumerate(said[-LAST_SENTENCES:], 1)}
    shown = fenced("output", "\n".join(f"{label}: {text}" for label, text in lines.items()))
    which = f"{lead}{shown}\n\nIn which line does the agent ask the user for something?"
    line = lines.get(_pick_line(ask, which, list(lines)), "")
    is_request = f"Sentence: {line}\nDoes it ask the reader for information or for approval?"
    return {"waiting_on": line if line and _says_yes(ask, is_request) else ""}


def edits(ask: Ask, parts: Mapping[str, Any]) -> ReplyFields:
    """Ask for a rewording of each passage that fails, and then for a sentence for each finding.

    A small model cannot copy a passage exactly, so that is done for it.
    """
    skill, questions = fenced("skill", parts["body"][:ROOM]), []
    for finding, passage in parts["passages"].items():
        old = LINE_START.sub("", passage.text, count=1)
        if len(old) <= LONGEST_INSTRUCTION and not TABLE_OR_CODE.match(old):
            prompt = REWORD.format(passage=fenced("skill", old), finding=finding)
            questions.append((prompt, {"file": passage.file, "old": old, "evidence": finding}))
    del questions[MOST_EDITS - 1 :]  # which leaves room for what people said
    for finding in parts["findings"]:
        questions.append((INSTRUCTION.format(skill=skill, finding=finding), {"evidence": finding}))
    rows = []
    for prompt, row in questions[:MOST_EDITS]:
        said = json_in(ask(AskSpec(prompt=prompt, shape=shape_of(instruction=str, reason=str))))
        if new := clip(str(said.get("instruction", "")), LONGEST_INSTRUCTION):
            rows.append(row | {"new": new, "reason": said.get("reason", "")})
    return {"edits": rows}


BY_PURPOSE: dict[str, Callable[[Ask, Mapping[str, Any]], ReplyFields]] = {
    "verdicts": verdicts,
    "checks": checks,
    "links": links,
    "preference": preference,
    "edits": edits,
    "waiting_on": waiting_on,
}
