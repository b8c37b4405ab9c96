"""Lets a client in the sandbox, which has no network, reach a Unix socket that evallib serves.

`bridge.py SOCKET` connects its standard input and output to it. `bridge.py SOCKET port` prints a
port on loopback, and goes on in the background to connect whatever comes there.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

assert sys.platform != "win32"


def pump(source: int, target: int, ending: socket.socket | None) -> None:
    with suppress(OSError):
        while chunk := os.read(source, 65_536):
            while chunk:
                chunk = chunk[os.write(target, chunk) :]
        if ending:
            ending.shutdown(socket.SHUT_WR)


def connect(reading: int, writing: int, near: socket.socket | None = None) -> None:
    with socket.socket(socket.AF_UNIX) as far:
        far.connect(sys.argv[1])
        threading.Thread(target=pump, args=(reading, far.fileno(), far), daemon=True).start()
        pump(far.fileno(), writing, near)


def listen() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    if os.fork():
        return
    while True:
        near, _ = listener.accept()
        threading.Thread(target=connect, args=(near.fileno(), near.fileno(), near)).start()


if __name__ == "__main__":
    if sys.argv[2:]:
        listen()
    else:
        connect(0, 1)
