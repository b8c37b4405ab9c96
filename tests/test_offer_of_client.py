"""The real client is offered when it is signed in, to a real process at a pseudo-terminal."""

import json
import subprocess
import sys

import pytest

from tests.claude_home import STORED, nothing_outside, sign_in  # noqa: F401
from tests.person import Person


@pytest.mark.slow
def test_a_stored_login_is_offered_and_spent_only_once_it_is_picked(
    skill, server, tmp_path_factory, monkeypatch
):
    home = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    flags = ["--only", "triggers", "--quick", "--yes", "--json"]

    def run(keyboard):
        command = [sys.executable, "-m", "evallib", "run", skill, *flags]
        done = subprocess.run(command, stdin=keyboard, capture_output=True, encoding="utf-8")
        return done.returncode, json.loads(done.stdout)

    status, document = run(subprocess.DEVNULL)
    assert status == 2 and "found no signed-in client" in document["error"]["message"]
    sign_in(home / ".claude")
    status, document = run(subprocess.DEVNULL)
    assert status == 2 and "--backend claude-code: " in document["error"]["message"]
    assert not server.requests

    with Person({"Who should answer?": ""}) as person:
        summary = run(person.terminal)[1]
    assert "1. claude-code" in person.screen and "subscription" in person.screen
    assert (summary["backend"], summary["complete"]) == ("claude-code", True)
    assert STORED in server.of("probe")[0].headers["authorization"]
