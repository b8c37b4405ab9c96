"""A program that kills the clients of an evallib that has itself been killed.

A client whose hooks are no longer answered goes on asking its model. This reads a line for each
client that starts (`+PID`) or ends (`-PID`), until evallib's end closes the pipe.
"""

import os
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    running = set()
    for line in sys.stdin:
        if line.startswith("+"):
            running.add(int(line[1:]))
        else:
            running.discard(int(line[1:]))
    for pid in running:
        with suppress(OSError):
            os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
