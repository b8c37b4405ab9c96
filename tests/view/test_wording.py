"""Findings are codes, and their sentences stand in one file."""

import re
import string

from evallib.bundled import NOTEBOOKS
from evallib.view import wording
from tests.fakes import put

PACKAGE = NOTEBOOKS.parent / "evallib"


def test_every_code_that_is_written_out_has_a_sentence():
    files = [*PACKAGE.rglob("*.py"), *NOTEBOOKS.glob("*.ipynb")]
    source = "\n".join(file.read_text(encoding="utf-8") for file in files).replace('\\"', '"')
    codes = set(re.findall(r'Finding\(\s*"([\w.-]+)"', source))
    codes |= {f"advice.{code}" for code in re.findall(r'_advice\(\s*"\w+",\s*"([\w-]+)"', source)}
    assert len(codes) > 100
    assert codes <= wording.sentences().keys()
    assert all(
        list(string.Formatter().parse(text)) for text in filter(None, wording.sentences().values())
    )


def test_rewording_every_sentence_changes_no_result(cli, skill, hosted, no_notebooks, monkeypatch):
    def results():
        summary = cli("analyze", iteration)[1]
        advice = [(one["code"], one["evidence"]) for one in summary["recommendations"]]
        tones = [answer["tone"] for answer in summary["answers"]]
        return summary["score"], advice, tones, cli("gate", iteration)[1]["verdict"]

    put(skill / "evals/eval-rubric.yaml", {"forbidden": [{"tool": "Write"}]})
    iteration = cli("run", skill, *hosted)[1]["iteration"]
    usual, blank = results(), dict.fromkeys(wording.sentences(), "Something.")
    monkeypatch.setattr(wording, "sentences", lambda: blank)
    assert results() == usual
    assert usual[1][0] == ("advice.forbidden", "trial-1-with-skill-1-step-3")
