"""The system calls that a shell needs and Windows lacks. Nothing there gets as far as them."""

import sys

__all__ = ["PollSelector", "kill_group", "pread", "recv_fds", "send_fds"]

if sys.platform == "win32":
    from collections.abc import Callable
    from typing import Any

    def _absent(*_: object) -> Any:
        raise NotImplementedError("Windows has no sandbox")

    PollSelector = kill_group = recv_fds = send_fds = _absent
    pread: Callable[[int, int, int], bytes] = _absent
else:
    import os
    import signal
    from os import pread
    from selectors import PollSelector
    from socket import recv_fds, send_fds

    def kill_group(leader: int) -> None:
        os.killpg(leader, signal.SIGKILL)
