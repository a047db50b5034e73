"""Where the ranks of one node find their agent: a socket in a folder of the user's own."""

import fcntl
import itertools
import os
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dvfs.errors import DvfsError
from dvfs.link import Link

SHARED_MEMORY = Path("/dev/shm")
PATIENCE_S = 60.0  # for another rank to start the agent


def private_folder(parent: Path = SHARED_MEMORY) -> Path:
    """Every rank has to come to the same name, so it can be guessed. One that somebody else has
    taken is passed over."""
    for number in itertools.count():
        path = parent / f"dvfs.{os.geteuid()}.{number}"
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
        found = path.lstat()
        if found.st_uid == os.geteuid() and found.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700:
            break
    return path


@contextmanager
def turn_at(door: Path) -> Iterator[None]:
    """One rank at a time looks for the agent, and starts it if there is none."""
    folder = os.open(door.parent, os.O_RDONLY)
    deadline_s = time.monotonic() + PATIENCE_S
    try:
        while not _try_lock(folder):
            if time.monotonic() > deadline_s:
                raise DvfsError("Another rank on this node is stuck as it starts the dvfs agent.")
            time.sleep(0.005)
        yield
    finally:
        os.close(folder)


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def knock(door: Path) -> Link | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(door))
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return Link(connection)
