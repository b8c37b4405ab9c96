"""The `codex` and `opencode` backends: real clients that run wholly inside the sandbox."""
