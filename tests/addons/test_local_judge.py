"""The simpler questions that a small model is asked, with scripted answers."""

import pytest

from evallib.addons.local.backend import Local
from evallib.addons.local.prompts import edits
from evallib.grade.judge import Statement, ask_if_waiting, judge, waiting_on
from evallib.grade.judge_input import of_trial
from evallib.grade.links import link_checks, linking_work
from evallib.grade.trial_output import TrialOutput
from evallib.store.links import SkillMap
from evallib.store.proposals import Edit
from evallib.store.records import AskSpec, Reply
from evallib.suite.passages import passages_of
from tests.fakes import consulting, put, replace
from tests.grade.test_judge import SHOWN

QUESTION = "Who will read the notes?"


@pytest.mark.parametrize(
    ("replies", "passed"), [(["Yes", "L2"], True), (["Yes", "None"], None), (["No"], False)]
)
def test_a_small_judge_cites_a_line(replies, passed):
    queue = iter(replies)
    [verdict] = judge(
        consulting(lambda spec: next(queue), Local), SHOWN, [Statement("Gives the total")]
    ).verdicts.values()
    assert (verdict.passed, "is 42." in verdict.evidence) == (passed, bool(passed))


def test_a_small_judges_fail_needs_no_line():
    replies, shown = iter(["No", "None"]), of_trial(TrialOutput(), Local.traits)
    asked = [Statement("Gives the total, and not the tax")]
    [verdict] = judge(consulting(lambda _: next(replies), Local), shown, asked).verdicts.values()
    assert verdict.passed is False


@pytest.mark.parametrize(
    ("replies", "found"),
    [
        (["No", "L2", "Yes"], QUESTION),
        (["No", "L1", "No"], ""),
        (["No", "None"], ""),
        (["Yes"], ""),
    ],
)
def test_a_small_judge_picks_the_question(replies, found):
    product, queue = TrialOutput("Go.", f"Gladly.\n{QUESTION}"), iter(replies)
    answer = ask_if_waiting(consulting(lambda spec: next(queue), Local), product, Local.traits)
    assert waiting_on(answer, product) == found


def test_a_small_model_that_plays_the_user_is_first_asked_whether_to_speak(monkeypatch):
    monkeypatch.setattr(Local, "_choose", lambda *given: {"Yes": 0.1, "No": 0.9})
    reply = Local(Local.default_model, None, None).ask(AskSpec(prompt="Speak.", only_if="Waiting?"))
    assert (reply.text, reply.error) == ("[DONE]", None)


@pytest.mark.parametrize(("replies", "tied"), [(["L1"], True), (["None"], False)])
def test_a_small_judge_ties_a_check_to_one_of_a_few_passages(
    open_run, skill, monkeypatch, replies, tied
):
    filler = "".join(f"- Filler number {number}.\n" for number in range(900))
    replace(skill / "SKILL.md", "Read the log,", f"{filler}\nRead the log,")
    checks = ["Signs off with SIGNED", "Rhymes"]
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": checks}])
    prompts = []

    def ask(self, spec):
        prompts.append(spec.prompt)
        return Reply(text=replies[len(prompts) - 1])

    monkeypatch.setattr(Local, "ask", ask)
    run = open_run(backend="local", base_url=None)
    assert linking_work(run)[0].read < 1000
    link_checks(run)
    found = SkillMap.of(run.iteration)
    assert ["SIGNED" in link.passage.text for link in found.links] == [True] * tied
    assert (len(prompts), found.untied) == (len(replies), [])
    assert max(map(len, prompts)) < 500


def test_a_failing_passage_is_reworded_in_place_before_any_sentence_is_added():
    asked, body = [], "1. Be terse.\n\n```\nls\n```\n"
    terse, code = passages_of({"SKILL.md": body.encode()})

    def ask(spec):
        asked.append(spec.prompt)
        return '{"instruction": "Give every detail.", "reason": "It left some out."}'

    parts = {"body": body, "passages": {"It harms.": terse, "Too.": code}, "findings": ["Failed."]}
    reworded, added = (Edit(**row) for row in edits(ask, parts)["edits"])
    assert reworded.applied(body.encode()).startswith(b"1. Give every detail.\n")
    assert ("It harms." in asked[0], added.old, len(asked)) == (True, "", 2)
