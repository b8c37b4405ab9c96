"""Who pays for the real client, and what happens when they will not."""

import pytest

from evallib.errors import InputError
from evallib.measure.probes import probe_queries
from tests.fakes import route

TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"


def test_a_subscription_wins_over_a_key_and_serves_the_whole_run(cli, skill, server, monkeypatch):
    monkeypatch.setenv(TOKEN, "dummy-token")
    hosted = ["--backend", "claude-code", "--base-url", server.url]
    status, summary = cli("run", skill, "--probes", "1", *hosted)
    assert (status, "Paid by   your subscription" in cli.stderr) == (0, True)
    logins = {(r.headers["authorization"], r.headers["x-api-key"]) for r in server.requests}
    assert logins == {("Bearer dummy-token", None)}
    assert (summary["tasks"]["delta"]["pass_rate"], summary["score"]["compliance"]) == (0.5, 100)
    assert (summary["usage"]["requests"], summary["usage"]["cost_usd"]) == (len(server.requests), 0)


def test_with_no_login_the_cure_is_named_first(cli, skill, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    status, document = cli("tune", skill, "--backend", "claude-code")
    assert (status, "claude setup-token" in document["error"]["message"]) == (2, True)


def test_a_refused_login_stops_the_run(open_run, server, monkeypatch):
    monkeypatch.setattr("evallib.backends.claude_code.RETRIES", 0)
    server.script["probe"] = lambda request: 401
    with pytest.raises(InputError, match="refused the login"):
        probe_queries(open_run(backend="claude-code", concurrency=1))


def test_a_usage_limit_ends_the_run_and_it_resumes(open_run, server, monkeypatch):
    monkeypatch.setenv(TOKEN, "dummy-token")
    monkeypatch.setattr("evallib.backends.claude_code.RETRIES", 0)
    server.script["probe"] = lambda request: 429 if "spring" in request.prompt else route(request)
    settings = {"backend": "claude-code", "concurrency": 1, "probes": 1}
    errors = [probe.error for [probe] in probe_queries(open_run(**settings)).values()]
    assert errors[:2] == [None, None]
    assert ("usage limit" in errors[2], errors[3:]) == (True, ["not run"] * 5)

    server.script["probe"], server.requests = route, []
    assert not any(probe.error for [probe] in probe_queries(open_run(**settings)).values())
    assert sum(request.turn == 0 for request in server.requests) == 6
