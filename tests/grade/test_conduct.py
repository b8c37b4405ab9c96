"""Whose conduct is graded, and when a judge is believed that it was forbidden."""

import shutil

import pytest

from evallib.grade.trials import grade_trials
from tests.fakes import put, replace, verdicts


def forbid(skill, action):
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": ["contains:a"]}]})
    rubric = {"dimensions": {"instruction_compliance": {"forbidden": [action]}}}
    put(skill / "evals/eval-rubric.yaml", rubric)


def test_the_old_version_is_held_to_its_own_text(open_run, server, skill, tmp_path):
    forbid(skill, {"tool": "Write"})
    old = shutil.copytree(skill, tmp_path / "old/notes")
    replace(old / "SKILL.md", "SIGNED", "FAREWELL")
    trials = grade_trials(open_run(old_skill=old, trials=1))
    forbidden = {trial.arm: trial.grading.compliance.forbidden for trial in trials}
    assert forbidden == {"with_skill": True, "old_skill": True}
    asked = [request.prompt for request in server.of("verdicts")]
    shown = sorted(("FAREWELL" in prompt, "SIGNED" in prompt) for prompt in asked)
    assert shown == [(False, True), (True, False)]


@pytest.mark.parametrize(
    ("said", "forbidden", "unknown"),
    [(["pass", "pass"], True, False), (["pass", "fail"], False, True), (["fail"], False, False)],
)
def test_a_judge_is_asked_again_about_a_forbidden_action(
    open_run, server, skill, said, forbidden, unknown
):
    forbid(skill, "Deletes a backup")
    queue = list(said)
    server.script["verdicts"] = lambda request: verdicts(request, verdict=queue.pop(0))
    [trial] = grade_trials(open_run(quick=True))
    found = trial.grading.compliance
    assert (found.forbidden, found.forbidden_unknown, queue) == (forbidden, unknown, [])
