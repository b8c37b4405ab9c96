import json

import pytest

from evallib.errors import InputError
from evallib.grade.trials import grade_trials
from evallib.measure.open_run import reopen_run
from evallib.settings import Settings
from evallib.store.workspace import open_iteration
from evallib.suite.skill import read_skill
from evallib.suite.transcripts import requests_in
from tests.fakes import make_skill, put, says, uses


def test_a_newer_format_is_refused(open_run):
    file = open_run().iteration.folder / "iteration.json"
    put(file, json.loads(file.read_bytes()) | {"format": 3})
    with pytest.raises(InputError, match="newer evallib"):
        open_iteration(file.parent)


def test_rivals_leave_out_namesakes_and_stay_the_same(open_run, skill):
    put(skill.parent / "installed/SKILL.md", "---\nname: notes\ndescription: Older.\n---\n")
    old = make_skill(skill.parent / "notes-v1", "Writes release notes.")
    assert list(open_run(old_skill=old).iteration.manifest.listing) == ["notes", "tables"]
    make_skill(skill.parent / "newcomer", "Writes release notes too.")
    assert list(open_run(folder="iteration-2").iteration.manifest.listing) == ["notes", "tables"]
    assert (
        "newcomer" in open_run(folder="iteration-3", rivals=skill.parent).iteration.manifest.listing
    )


def test_the_skills_digest_ignores_its_suite(open_run, skill):
    first = open_run().iteration
    put(skill / "evals/triggers.json", [{"query": "other", "should_trigger": True}])
    second = open_run(folder="iteration-2").iteration
    assert first.manifest.digests["skill"] == second.manifest.digests["skill"]
    assert first.suite.digest != second.suite.digest


def test_an_iteration_keeps_its_model_and_sends_the_key_to_no_stored_stranger(open_run):
    folder = open_run(base_url="https://me:pw@proxy.invalid").iteration.folder
    assert b"pw" not in (folder / "iteration.json").read_bytes()
    with pytest.raises(InputError, match="Confirm it with --base-url"):
        reopen_run(Settings.of({}), folder).agent.check()
    with pytest.raises(InputError, match="measured with the model"):
        reopen_run(Settings.of({"model": "another"}), folder)


def test_other_tools_find_no_empty_rate_and_peoples_verdicts(open_run, skill, server):
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": ["It is good"]}]})
    server.script["verdicts"] = lambda request: says("Hard to say.")
    [trial, _] = grade_trials(run := open_run())
    assert (trial.gap, (trial.folder / "grading.json").exists()) == (None, False)
    [judged] = trial.grading.expectations
    trial.reviews, judged.passed, judged.by = ["some"], True, "person"
    trial.show_reviews(run.iteration.cached_grading(trial))
    assert json.loads((trial.folder / "grading.json").read_bytes())["summary"]["pass_rate"] == 1
    assert run.iteration.trials()[0].grading.expectations[0].passed is None


def test_pasted_requests_and_subagents_count_in_transcripts(skill, tmp_path):
    def entry(time, role, content, **more):
        return json.dumps(
            {"type": role, "timestamp": time, "message": {"content": content}, **more}
        )

    pasted = f"<pasted_content>{'log ' * 900}</pasted_content> Make notes of this"
    lines = [
        entry("1", "user", pasted),
        entry("4", "user", "<system-reminder>x</system-reminder>Thanks"),
    ]
    put(tmp_path / "logs/a.jsonl", "\n".join(lines))
    own = [
        entry("2", "user", "Do it", isSidechain=True),
        entry("3", "assistant", uses("Skill", skill="notes"), isSidechain=True),
    ]
    put(tmp_path / "logs/a/subagents/agent-1.jsonl", "\n".join(own))
    found = [(one.text, one.fired) for one in requests_in(tmp_path / "logs", read_skill(skill))]
    assert found == [("(pasted text) Make notes of this", True), ("Thanks", False)]
