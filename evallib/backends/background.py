"""A server on a thread, by which a client or a sandbox reaches evallib through a Unix socket."""

import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Self


class BackgroundServer(ThreadingTCPServer):
    """Serves during a `with` block. Only a sandbox needs one, so Windows never starts it."""

    block_on_close, daemon_threads = False, True
    if sys.platform != "win32":
        address_family = socket.AF_UNIX

    def __init__(self, handler: Callable[..., Any], unix_socket: Path) -> None:
        super().__init__(str(unix_socket), handler)  # type: ignore[arg-type]

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *fault: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *request: object) -> None:
        """Ignore the broken pipe that a client leaves when it ends."""
