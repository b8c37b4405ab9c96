"""Who answers: the backends, their tool loop and its tools."""

import inspect
import os
import re
import shutil
import sys
from importlib import import_module

from evallib.backends.base import Backend
from evallib.backends.claude import Claude
from evallib.backends.claude_code import ClaudeCode
from evallib.backends.hosts.codex import Codex
from evallib.backends.hosts.opencode import OpenCode
from evallib.backends.local.backend import Local
from evallib.backends.openai_chat import OpenAI
from evallib.errors import InputError
from evallib.store.records import Event, Probe, Reply, Traits, Usage

__all__ = ["Backend", "Event", "Probe", "Reply", "Traits", "Usage"]

BUILT_IN: dict[str, type[Backend]] = {
    "local": Local,
    "anthropic": Claude,
    "claude-code": ClaudeCode,
    "openai": OpenAI,
    "codex": Codex,
    "opencode": OpenCode,
}


def backends_at_hand() -> list[str]:
    """The flags for those that this machine seems ready for. No server is asked."""
    has_openai = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
    ready = {
        "anthropic": os.environ.get("ANTHROPIC_API_KEY"),
        "claude-code": os.environ.get("CLAUDE_CODE_OAUTH_TOKEN") or shutil.which("claude"),
        "codex": has_openai and shutil.which("codex"),
        "opencode": has_openai and shutil.which("opencode"),
        "openai": has_openai or shutil.which("ollama"),
    }
    return [f"--backend {name}" for name, is_ready in ready.items() if is_ready]


def backend_named(name: str) -> type[Backend]:
    """One of ours, or the class that `package.module:name` means."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise InputError(
            f"There is no backend {name!r}. "
            f"Use {', '.join(BUILT_IN)}, or package.module:name for one of your own."
        )
    module, _, attribute = name.partition(":")
    if (home := os.environ.get("EVALLIB_HOME", os.getcwd())) not in sys.path:
        sys.path.append(home)
    try:
        found = getattr(import_module(module), attribute)
    except Exception as fault:  # a user's module can fail in any way
        raise InputError(
            f"The backend {name} cannot be loaded ({type(fault).__name__}: {fault}). "
            "Its module must be installed, or lie in the current folder."
        ) from None
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise InputError(f"{name} is no backend. Make it a subclass of evallib.backends.Backend.")
    if inspect.isabstract(found):
        lacking = " and ".join(sorted(found.__abstractmethods__))
        raise InputError(f"The backend {name} is not finished. Give it {lacking}.")
    return found
