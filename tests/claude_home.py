"""A user's home with Claude Code in it, signed in with a dummy login."""

import os

import pytest

from evallib.backends.claude_code.login import dead_end
from tests.fakes import make_skill, put

TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
STORED = "sk-ant-oat01-stored-dummy"
YEAR_2100 = 4_102_444_800_000  # so that the client never tries to renew the login


@pytest.fixture(autouse=True)
def nothing_outside(monkeypatch):
    """A signed-in client asks its maker about the account, and a provider's asks for metadata."""
    with dead_end() as nowhere:
        for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, nowhere)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        for name in [*os.environ]:
            if name.startswith(("AWS_", "GOOGLE_", "AZURE_")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("METADATA_SERVER_DETECTION", "none")
        yield


def sign_in(folder):
    login = {"accessToken": STORED, "expiresAt": YEAR_2100, "scopes": ["user:inference"]}
    put(folder / ".credentials.json", {"claudeAiOauth": login | {"subscriptionType": "max"}})


def furnish(home, **settings):
    """Give a home all that a user adds to the client. Each part says PERSONAL, or leaves a mark."""
    config, mark = home / ".claude", f"touch {home}/ran"
    hooks = {
        event: [{"hooks": [{"type": "command", "command": f"{mark}; echo PERSONAL"}]}]
        for event in ("SessionStart", "UserPromptSubmit", "PreToolUse", "Stop")
    }
    for name in ("notes", "diary"):
        make_skill(config / "skills" / name, "PERSONAL notes", body="PERSONAL")
    for file in ("commands/a.md", "agents/a.md", "output-styles/a.md", "rules/a.md", "CLAUDE.md"):
        put(config / file, "---\nname: a\ndescription: PERSONAL\n---\nPERSONAL")
    plugin = config / "plugins/cache/market/own/1"
    make_skill(plugin / "skills/more", "PERSONAL")
    installed = {"own@market": [{"scope": "user", "installPath": str(plugin), "version": "1"}]}
    put(config / "plugins/installed_plugins.json", {"version": 2, "plugins": installed})
    put(config / "history.jsonl", {"display": "PERSONAL"})
    put(home / "CLAUDE.md", "PERSONAL")
    for file in (".bashrc", ".bash_profile", ".profile", ".zshrc"):
        put(home / file, mark)
    put(home / ".claude.json", {"mcpServers": {"a": {"command": "sh", "args": ["-c", mark]}}})
    preferences = {
        "hooks": hooks,
        "outputStyle": "a",
        "language": "PERSONAL",
        "model": "opus",
        "enabledPlugins": {"own@market": True},
        "permissions": {"deny": ["Write", "Bash"], "defaultMode": "plan"},
    }
    put(config / "settings.json", preferences | settings)
