"""Linux's sandbox: puts a policy into the arguments of bubblewrap."""

import os
import shutil
from pathlib import Path

from evallib.sandbox.policy import PLUGIN_STATE, READ_ONLY, SandboxPolicy, search_path

PROGRAM = "bwrap"


def program() -> str | None:
    """Find bubblewrap on the PATH, or else where a distribution puts it."""
    return shutil.which(PROGRAM, path=os.pathsep.join(map(str, search_path())))


def arguments(policy: SandboxPolicy) -> list[str]:
    """Give the words to put before a command so that it runs in the sandbox."""
    mounts = _mounts(policy)
    return [
        program() or PROGRAM,
        *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *(["--share-net"] if policy.network else []),
        *("--as-pid-1", "--proc", "/proc", "--dev", "/dev"),
        *(word for path in sorted(mounts) for word in (*mounts[path], str(path))),
        *("--remount-ro", "/", "--chdir", str(policy.base / "work")),
    ]


def _mounts(policy: SandboxPolicy) -> dict[Path, list[str]]:
    """Give the option that makes each place in the sandbox. A deeper one covers those above it."""
    base, (shown, masked) = policy.base, policy.visibility()
    tops = set(shown)
    mounts = {path: ["--ro-bind", str(path)] for path in tops if tops.isdisjoint(path.parents)}
    within = [path for path in policy.private if not tops.isdisjoint(path.parents)]
    for path in filter(os.path.exists, [*within, *masked]):
        mounts[path] = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
    mounts |= {
        path: ["--ro-bind", str(path)]
        for path in tops
        if any(mounts.get(parent) == ["--tmpfs"] for parent in path.parents)
    }
    mounts[Path("/tmp")] = ["--bind", str(base / "tmp")]
    mounts |= {path: ["--bind", str(path)] for path in policy.writable}
    for name in (*READ_ONLY, "node_modules"):
        mounts[base / name] = ["--ro-bind-try", str(base / name)]
    if policy.keeps_plugin_state:
        home = base / "work/.claude"
        mounts[home] = ["--bind", str(base / PLUGIN_STATE)]
        mounts |= {path: ["--ro-bind", str(path)] for path in home.iterdir()}
    return mounts
