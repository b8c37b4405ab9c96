"""The program that Claude Code starts in place of each shell command, as its shell prefix.

It runs nothing. It hands the command and its own three streams to the `CommandServer` at a socket,
and ends with the status that comes back.
"""

import json
import os
import re
import socket
import sys

# All that passes from the client's variables, among which may be its key or its login.
PASSED_ON = re.compile(
    r"CLAUDE_(PLUGIN_(ROOT|DATA|OPTION_\w+)|PROJECT_DIR|EFFORT|CODE_SESSION_ID|ENV_FILE)"
    r"|CLAUDECODE|GIT_EDITOR"
)

if __name__ == "__main__" and sys.platform != "win32":
    address, command = sys.argv[1:]
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        variables = {name: os.environ[name] for name in os.environ if PASSED_ON.fullmatch(name)}
        asked = {"command": command, "folder": os.environ.get("PWD"), "variables": variables}
        server.sendall(f"{json.dumps(asked)}\n".encode())
        sys.exit(int(server.recv(16) or 1))
