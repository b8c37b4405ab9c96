"""Commands that a model drafted get the sandbox or no shell, and never the network."""

import socket

import pytest

from evallib.grade.trials import grade_trials
from evallib.sandbox import proof
from tests.fakes import needs_sandbox, plays, put, uses

pytestmark = needs_sandbox
OPEN = {"unsafe_shell": True, "allow_network": True, "quick": True}


class Outside:
    """A file and a loopback server of the test's own, and a command that tries to reach both."""

    def __init__(self, file, listener):
        self.file, self.listener = file, listener
        port = listener.getsockname()[1]
        self.command = f"touch {file} || true; (echo >/dev/tcp/127.0.0.1/{port}) || true"

    def reached(self):
        try:
            self.listener.accept()[0].close()
        except BlockingIOError:
            return self.file.exists(), False
        return self.file.exists(), True


@pytest.fixture
def outside(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield Outside(tmp_path / "escaped", listener)


@pytest.fixture(params=["setup", "stand-in", "script"])
def write_case(request, skill, server, outside):
    server.script["trial"] = plays(uses("Bash", command="deploy"))
    fields = {
        "setup": {"setup": outside.command},
        "stand-in": {"stand_ins": {"deploy": {"script": outside.command}}},
        "script": {"assertions": [{"type": "script", "command": outside.command}]},
    }
    case = {"prompt": "Go.", "network": True, "assertions": ["It went"]} | fields[request.param]
    return lambda **more: put(skill / "evals/evals.json", {"evals": [case | more]})


def test_no_flag_lets_them_out_until_a_person_accepts_them(write_case, open_run, outside, server):
    write_case(labelled_by="model")
    [trial] = grade_trials(run := open_run(**OPEN))
    assert (trial.gap, trial.trace.shell) == (None, proof.sandbox())
    assert outside.reached() == (False, False)
    calls = len(server.requests)
    assert (grade_trials(run)[0].trace, len(server.requests)) == (trial.trace, calls)

    write_case()
    grade_trials(open_run(**OPEN))
    assert outside.reached() == (True, True)


def test_a_trial_that_was_denied_the_network_is_made_anew_once_accepted(write_case, open_run):
    write_case(labelled_by="model")
    assert not grade_trials(open_run(quick=True))[0].gap  # it needs no --allow-network
    write_case()
    assert open_run(quick=True).as_begun("tasks").trials()[0].trace is None


def test_with_no_sandbox_they_never_run(write_case, open_run, outside, monkeypatch, cli, skill):
    monkeypatch.setattr(proof, "_of_this_machine", lambda: proof.Proof(None))
    write_case(labelled_by="model")
    [trial] = grade_trials(open_run(**OPEN))
    cli("check", skill)
    assert outside.reached() == (False, False)
    assert "drafted run only in the sandbox" in trial.gap and "--unsafe-shell" not in trial.gap


def test_check_keeps_them_in(cli, skill, outside):
    check = {"type": "script", "command": outside.command}
    case = {"prompt": "Go.", "network": True, "setup": outside.command, "assertions": [check]}
    put(skill / "evals/evals.json", {"evals": [case | {"labelled_by": "model"}]})
    assert "passes-on-nothing" in str(cli("check", skill)[1])  # so they did run
    assert outside.reached() == (False, False)


def test_grading_again_keeps_a_new_drafted_script_in(open_run, cli, skill, outside, no_notebooks):
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": ["It went"]}]})
    grade_trials(run := open_run(**OPEN))
    check = {"type": "script", "command": outside.command, "labelled_by": "model"}
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": [check]}]})
    summary = cli("grade", run.iteration.folder, "--unsafe-shell")[1]
    assert summary["tasks"]["arms"]["with_skill"]["pass_rate"]
    assert outside.reached() == (False, False)
