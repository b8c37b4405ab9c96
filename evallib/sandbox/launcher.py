"""The first process of a sandbox, which starts and signals all the others. `Shell` runs its text.

Its standard input is a socket. Each order comes there as a socket of its own, with the standard
input, output and error of the program to start, and a byte goes back as a receipt. The order's
socket brings a line of JSON, and takes back the exit status. When the other side stops writing to
it, the program is killed.

In bubblewrap this is process 1, which no command can kill, and -1 means all the others. In Seatbelt
the others are those that it is allowed to signal.
"""

import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress

assert sys.platform != "win32"

MOST_PROCESSES = 100_000  # that macOS can have
MOST_ROUNDS = 20
running: dict[int, socket.socket] = {}  # the socket of each program's order, by process id
started: list[int] = []  # every process group, since a program may leave others behind


def send_signal(number: int, groups: list[int]) -> None:
    for group in groups:
        with suppress(OSError):
            os.kill(-group, number)


def signal_everything(number: int) -> None:
    send_signal(number, [1] if sys.argv[1] == "bubblewrap" else started)
    if is_walled_in:
        signal_strays(number)


def signal_strays(number: int) -> None:
    """Reach the processes that have left their group, and any that they start meanwhile."""
    tried = {0, os.getpid()}
    for _ in range(MOST_ROUNDS):
        untried = all_processes() - tried
        if not [process for process in untried if was_sent(number, process)]:
            return
        tried |= untried


def all_processes() -> set[int]:
    import ctypes

    found = (ctypes.c_int * MOST_PROCESSES)()
    count = ctypes.CDLL(None).proc_listallpids(found, ctypes.sizeof(found))
    return set(found[: max(count, 0)])


def was_sent(number: int, process: int) -> bool:
    try:
        os.kill(process, number)
    except OSError:
        return False
    return True


def seatbelt_guards_others() -> bool:
    """Say whether signals stay inside. It asks leave to signal evallib, and sends nothing."""
    parent = os.getppid()
    if sys.argv[1] != "seatbelt" or parent == 1:  # an orphan's parent is refused in any case
        return False
    try:
        os.kill(parent, 0)
    except OSError as fault:
        return isinstance(fault, PermissionError)
    return False


def answer(channel: socket.socket, status: int) -> None:
    with channel, suppress(OSError):
        channel.sendall(b"%d\n" % status)


def obey(channel: socket.socket, streams: list[int]) -> None:
    with channel.makefile("rb") as lines:
        order = json.loads(lines.readline())
    if "signal" in order:
        signal_everything(signal.Signals[order["signal"]])
        return answer(channel, 0)
    try:
        process = os.posix_spawnp(
            order["program"][0],
            order["program"],
            order["variables"],
            file_actions=[(os.POSIX_SPAWN_DUP2, one, at) for at, one in enumerate(streams)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except (OSError, ValueError) as fault:
        os.write(streams[2], f"{fault}\n".encode(errors="replace"))
        return answer(channel, 126)
    running[process] = channel
    return started.append(process)


def report_ended() -> None:
    """Answer for each program that has ended, and clear away the orphans that have."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if channel := running.pop(ended[0], None):
                status = os.waitstatus_to_exitcode(ended[1])
                answer(channel, status if status >= 0 else 128 - status)


def serve() -> None:
    orders, (woken, waker) = socket.socket(fileno=0), os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print("ready", flush=True)
    while True:
        processes = {channel.fileno(): process for process, channel in running.items()}
        ready, _, _ = select.select([orders.fileno(), woken, *processes], [], [])
        send_signal(signal.SIGKILL, [processes[file] for file in ready if file in processes])
        if woken in ready:
            os.read(woken, 4096)
        report_ended()
        if orders.fileno() in ready:
            _, files, _, _ = socket.recv_fds(orders, 1, 4)
            if not files:
                return
            orders.send(b".")
            for file in files:
                os.set_inheritable(file, False)
            obey(socket.socket(fileno=files[0]), files[1:])
            for file in files[1:]:
                os.close(file)


if __name__ == "__main__":
    is_walled_in = seatbelt_guards_others()
    try:
        serve()
    finally:
        signal_everything(signal.SIGKILL)
