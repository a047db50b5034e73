"""Under `sudo dvfs`, become the invoking user, and keep a line to the warden, which stays root.

So every path that the user names is opened with the user's own rights. Standard library only.
"""

import json
import os
import pwd
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from dvfs.errors import DvfsError
from dvfs.link import Link, Message, spawn

ROOTS_OWN = ("doctor", "restore")  # they read root's journal, and take no path
WARDENLESS = ("plan", "report", "include")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MAX_MESSAGE_BYTES = 1 << 14
WARDEN_IS_GONE = (
    "The process of dvfs that stays root was ended from outside. "
    "Run `sudo dvfs restore` to be sure that the GPU is at its default."
)

warden: socket.socket | None = None  # of a command that has left root, and of its agent


def leave_root(words: Sequence[str]) -> None:
    """Call it first, with dvfs's command line. Without sudo it does nothing."""
    global warden
    uid, gid = (os.environ.get(name, "") for name in ("SUDO_UID", "SUDO_GID"))
    options = list(takewhile("--".__ne__, words))
    command = options[0] if options else ""
    if os.geteuid() or uid in ("", "0"):
        return
    # Without secure_path, sudo keeps the user's PATH, and root must run nothing from there.
    users_path, os.environ["PATH"] = os.environ.get("PATH", os.defpath), SYSTEM_PATH
    if command in ROOTS_OWN:
        return
    if not all(each.isdecimal() and int(each) < 2**32 - 1 for each in (uid, gid)):
        raise DvfsError(f"SUDO_UID and SUDO_GID are {uid!r} and {gid!r}, which name no user.")
    if command not in WARDENLESS:
        warden, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            _, link = spawn("dvfs.guardian.warden", theirs)
        link.send(ecc=any(word.partition("=")[0] in ("--ecc", "--resume") for word in options))
        link.close()
    _become(int(uid), int(gid))
    os.environ["PATH"] = users_path
    for path in (sys.executable, os.__file__, __file__):
        if not os.access(path, os.R_OK):
            raise DvfsError(
                f"Under sudo, dvfs runs as the invoking user, who cannot read {path}. Install it "
                "where they can, or stay root with `sudo env -u SUDO_UID dvfs ...`."
            )


def _become(uid: int, gid: int) -> None:
    env = os.environ
    try:
        account = pwd.getpwuid(uid)
        name, home, shell = account.pw_name, account.pw_dir, account.pw_shell or "/bin/sh"
        groups = os.getgrouplist(name, account.pw_gid)
    except KeyError:  # as in a container
        name, home, shell = env.get("SUDO_USER", str(uid)), env.get("SUDO_HOME", "/"), "/bin/sh"
        groups = []
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    for variable in [each for each in env if each.startswith("SUDO_")] + ["MAIL", "USERNAME"]:
        env.pop(variable, None)
    env.update(HOME=home, USER=name, LOGNAME=name, SHELL=shell)


def send(connection: socket.socket, message: Message, files: Sequence[int] = ()) -> None:
    """A peer that has gone is noticed by `receive`."""
    with suppress(OSError):
        socket.send_fds(connection, [json.dumps(message).encode()], files)


def receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    """One packet and the descriptors in it. Empty once the peer has gone."""
    try:
        data, files, _, _ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 2)
    except ConnectionError:
        return b"", []
    for file in files:
        os.set_inheritable(file, False)
    return data, files


def hand_down(link: socket.socket) -> bool:
    """To an agent, through a link that is still unused. The application never gets it."""
    if warden:
        send(link, {}, [warden.fileno()])
    return warden is not None


def take_over(link: Link) -> None:
    global warden
    warden = socket.socket(fileno=receive(link.connection)[1][0])


class Request:
    """Each has a socket of its own for the answers, since several processes share the line."""

    def __init__(self, *files: int, **request: Any) -> None:
        assert warden
        self.answers, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            send(warden, request, [theirs.fileno(), *files])

    def answer(self, is_last: bool = True) -> list[int]:
        """The descriptors that come with it."""
        data, files = receive(self.answers)
        fault = json.loads(data).get("error") if data else WARDEN_IS_GONE
        if is_last or fault:
            self.answers.close()
        if fault:
            raise DvfsError(fault)
        return files
