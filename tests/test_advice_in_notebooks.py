"""What a notebook tells its reader to do can be done there."""

import pytest

from evallib.settings import in_readers_terms
from tests.fakes import replace
from tests.improve.test_body import SIGN
from tests.improve.test_edits import SIGNING, proposes
from tests.live import CellFailed, live


@pytest.mark.parametrize(
    ("for_a_command", "for_a_notebook"),
    [
        ("Add --install, or --max-cost.", "Add `install = True`, or `max_cost`."),
        ("Try `--backend claude-code`.", 'Try `backend = "claude-code"`.'),
        ("Use `--resume --arm skill_listed`.", 'Use `arm = "skill_listed"`.'),
        ("Carry on with --resume.", "Carry on with Run All Cells."),
        ("Run `evallib grow x --accept`.", None),
        ("Start the server with --jinja, in runs/notes--model.", None),
    ],
)
def test_our_flags_become_parameters(for_a_command, for_a_notebook, monkeypatch):
    assert in_readers_terms(for_a_command) == for_a_command
    monkeypatch.setattr("evallib.settings.is_interactive_notebook", lambda: True)
    assert in_readers_terms(for_a_command) == (for_a_notebook or for_a_command)


@pytest.mark.slow
def test_a_refusal_names_a_parameter_and_setting_it_works(skill, server):
    given = {"skill": skill, "backend": "anthropic", "base_url": server.url, "trials": 4}
    with live("04", **given) as notebook:
        with pytest.raises(CellFailed, match=r"InputError: .* set a cap with `max_cost`"):
            notebook.run()
        assert "add `until_sure = True` in 04_grading" in notebook.printed
        assert not server.requests
        notebook.set(max_cost=100)
        notebook.run()
    with live("06", skill=skill) as notebook:
        notebook.run()
        assert "04_grading" not in notebook.printed + notebook.in_red  # it is not run again


@pytest.mark.slow
def test_a_try_that_hit_its_cap_carries_on_once_that_is_raised(cli, skill, server):
    replace(skill / "SKILL.md", SIGNING, "")
    backend = ["--backend", "anthropic", "--base-url", server.url]
    first = cli("run", skill, "--only", "tasks", *backend)[1]["iteration"]
    proposes(server, SIGN)
    cli("propose", first)
    with live("06", iteration=first, max_calls=2) as notebook:
        notebook.execute("import evallib.view.proposals as picker\nforms = []")
        notebook.execute("picker.display = forms.append")
        notebook.run()
        notebook.execute(press := "forms[0].children[1].children[0].click()")
        assert "Try edit 1 again" in notebook.value("forms[0].children[-1].value")
        notebook.set(max_calls=100)
        notebook.run(*notebook.tagged("parameters"))
        notebook.execute(press)
        assert "tried: " in notebook.value("forms[0].children[0].value")
        assert "until_sure" not in notebook.printed  # which a try does not take
