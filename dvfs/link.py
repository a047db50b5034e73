"""JSON messages between the owner of a run, its agent and the guardian."""

import fcntl
import json
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

Message = dict[str, Any]
ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.is_open = True
        self._received = b""
        self._sending = threading.Lock()

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, **message: Any) -> None:
        """A peer that has gone is noticed by `receive`."""
        with self._sending, suppress(OSError):
            self.connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self, timeout_s: float | None = None) -> Message | None:
        """None after the timeout, or once the peer has gone, which clears `is_open`."""
        while b"\n" not in self._received:
            if not self.is_open or not readable([self], timeout_s):
                return None
            data = b""
            with suppress(ConnectionError):
                data = self.connection.recv(1 << 16)
            self.is_open = bool(data)
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        message: Message = json.loads(line)
        return message

    def hang_up(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.is_open = False
        self.connection.close()


def readable(links: Sequence[Link], timeout_s: float | None) -> list[Link]:
    """With `poll`, since an application can hold more descriptors than `select` accepts."""
    poll = select.poll()
    for link in links:
        poll.register(link, select.POLLIN)
    ready = {number for number, _ in poll.poll(None if timeout_s is None else timeout_s * 1e3)}
    return [link for link in links if link.fileno() in ready]


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Never in the place of a standard stream, which is free where a daemon has closed it."""
    ends = []
    for end in socket.socketpair():
        with end:
            ends.append(socket.socket(fileno=fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3)))
    return ends[0], ends[1]


def spawn(module: str, lifeline: socket.socket) -> tuple[subprocess.Popen[bytes], Link]:
    """Start a helper outside our process group, where a signal to the job does not reach it."""
    ours, theirs = socket_pair()
    shared = (theirs.fileno(), lifeline.fileno())
    with theirs:
        process = subprocess.Popen(
            # -P: a file in the working folder must not shadow a module of a process run as root.
            [sys.executable, "-P", "-m", module, *map(str, shared)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=shared,
            start_new_session=True,
        )
    return process, Link(ours)


def inherited_links() -> tuple[Link, Link]:
    """In a process started by `spawn`: its parent, and the lifeline of the run's owner."""
    links = []
    for number in sys.argv[1:3]:
        with socket.socket(fileno=int(number)) as inherited:
            links.append(Link(inherited.dup()))  # to a number low enough for `select`
    return links[0], links[1]
