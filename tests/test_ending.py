"""What a run prints at its end fits on half a screen, and has what the reader needs."""

import textwrap
from pathlib import Path

import pytest

from evallib.cli import main
from evallib.commands.ending import ending
from evallib.measure.open_run import read_run
from evallib.settings import Settings

pytestmark = pytest.mark.usefixtures("no_notebooks")


def height(text):
    """Rows at 80 columns, where a Chinese character takes two."""
    lines = ("".join("##" if ord(c) > 0x2E7F else c for c in line) for line in text.splitlines())
    return sum(max(1, len(textwrap.wrap(line, 80))) for line in lines)


@pytest.mark.parametrize(
    ("flags", "status", "opening"),
    [
        ([], 0, "Do not ship it yet. It loaded for only 3 of the 4"),
        (["--only", "tasks"], 0, "Not sure yet. On the average case, 100%"),
        (["--max-calls", "9"], 3, "Not sure yet. The run is unfinished"),
    ],
)
def test_the_ending_is_short_and_whole(skill, hosted, capsys, flags, status, opening):
    assert main(["run", str(skill), *hosted, *flags]) == status
    text = capsys.readouterr().out
    assert text.strip().startswith(opening) and height(text) <= 11
    assert text.count("\nNext: ") == 1 and "…" not in text
    assert Path(text.splitlines()[-1].removeprefix("Report: ")).name == "report.html"
    assert ("Incomplete." in text) == (status == 3)


def test_long_words_of_any_script_are_cut_to_fit(cli, skill, hosted):
    summary = cli("run", skill, "--max-calls", 9, *hosted)[1]
    summary["decision"] |= {"why": "It fails. " + "And more. " * 60, "next": "改\n" * 400}
    summary |= {"edited": True, "report": "/deep" * 30 + "/report.html"}
    text = ending(read_run(Settings(), Path(summary["iteration"])), summary)
    assert height(text) <= 11
    for part in ("Not sure yet. It fails.", "Incomplete.", "Next: 改", "edited", summary["report"]):
        assert part in text
