"""A program that ends the clients of an evallib that was killed, and deletes their logs.

A client whose hooks are no longer answered goes on asking its model. This reads a line of JSON for
each client that starts (its number and its logs) or ends (its number and null), until evallib's
end closes the pipe.
"""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    clients = dict(map(json.loads, sys.stdin))
    for pid, logs in clients.items():
        if logs:
            with suppress(OSError):
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            shutil.rmtree(logs, ignore_errors=True)
