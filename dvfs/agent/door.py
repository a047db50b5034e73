"""The user's own folder in shared memory: its sessions, and the sockets at which the ranks of one
node find their agent."""

import fcntl
import itertools
import os
import shutil
import socket
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dvfs.errors import DvfsError
from dvfs.link import Link

SHARED_MEMORY = Path("/dev/shm")
SESSION_PREFIX = "session-"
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


def new_session() -> tuple[str, int]:
    """And a hold on it. It lies in the private folder, because an application can outlive its
    session, and nobody else may then make one of that name."""
    parent = private_folder()
    for path in parent.glob(f"{SESSION_PREFIX}*"):
        _remove_if_dead(path)
    while True:
        session = tempfile.mkdtemp(prefix=SESSION_PREFIX, dir=parent)
        if (held := hold_session(session)) is not None:
            return session, held


def hold_session(session: str) -> int | None:
    """It lives until this descriptor is closed. None if it has been removed already."""
    with suppress(FileNotFoundError):
        folder = os.open(session, os.O_RDONLY)
        fcntl.flock(folder, fcntl.LOCK_SH)
        if Path(session).exists():
            return folder
        os.close(folder)
    return None


def _remove_if_dead(session: Path) -> None:
    with suppress(FileNotFoundError):
        folder = os.open(session, os.O_RDONLY)
        if _try_lock(folder):
            shutil.rmtree(session, ignore_errors=True)
        os.close(folder)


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
