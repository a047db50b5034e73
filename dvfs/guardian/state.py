"""The folder of journals and locks, which no other user may read, feed, create or redirect."""

import errno
import grp
import os
import pwd
import stat
from pathlib import Path

from dvfs.errors import DvfsError

MAX_LINKS = 40


class UnsafeStateError(DvfsError):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(
            f"Cannot keep the journal in {state_folder()}: {path} {fault}, so another user could "
            "forge or hide it. Set DVFS_STATE_DIR to a folder that only you can write to."
        )


def state_folder() -> Path:
    if chosen := os.environ.get("DVFS_STATE_DIR"):
        return Path(chosen)
    # Not /run: a pending ECC change has to be remembered across the reboot that applies it.
    return Path("/var/lib/dvfs") if os.geteuid() == 0 else Path.home() / ".local/state/dvfs"


def safe_folder(create: bool = False) -> Path:
    """The state folder with its links resolved, checked at every step from the top down."""
    here, left, links = Path("/"), list(state_folder().absolute().parts[1:]), 0
    while left:
        step = Path(os.path.normpath(here / left.pop(0)))
        _check_on_the_way(here)
        if create and not os.path.lexists(step):
            step.mkdir(mode=0o700, exist_ok=True)
        _check_entry(step)
        if not step.is_symlink():
            here = step
        elif (links := links + 1) > MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        else:
            here, left = Path("/"), [*(here / step.readlink()).parts[1:], *left]
    _check_own(here, here.stat())
    return here


def _check_on_the_way(folder: Path) -> None:
    """Root trusts nobody. A user's folder may lie in a project's, which others own and share."""
    found = folder.stat()
    is_teams = found.st_mode & stat.S_IWGRP and found.st_gid
    is_open = found.st_mode & stat.S_IWOTH or (os.geteuid() == 0 and is_teams)
    if is_open and not found.st_mode & stat.S_ISVTX:
        raise UnsafeStateError(folder, "can be written by others")


def _check_entry(path: Path) -> None:
    found, parent_mode = path.lstat(), path.parent.stat().st_mode
    is_link_in_project = stat.S_ISLNK(found.st_mode) and parent_mode & stat.S_IWGRP
    is_suspect = os.geteuid() == 0 or parent_mode & stat.S_IWOTH or is_link_in_project
    if is_suspect and found.st_uid not in (0, os.geteuid()):
        raise UnsafeStateError(path, f"belongs to user {found.st_uid}")


def _check_own(path: Path, found: os.stat_result) -> None:
    if found.st_uid != os.geteuid():
        raise UnsafeStateError(path, f"belongs to user {found.st_uid}")
    if found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and _is_team(found.st_gid)):
        raise UnsafeStateError(path, "can be written by others")


def _is_team(gid: int) -> bool:
    """As opposed to the group of one that many systems give each user, with a umask to match."""
    try:
        group = grp.getgrgid(gid)
        return group.gr_name != pwd.getpwuid(os.geteuid()).pw_name or bool(group.gr_mem)
    except KeyError:
        return True


def open_private(name: str, flags: int) -> int:
    """A file of the state folder. Only O_CREAT makes that folder."""
    path = safe_folder(create=bool(flags & os.O_CREAT)) / name
    if path.is_symlink():
        raise UnsafeStateError(path, "is a link")
    file = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        _check_own(path, os.fstat(file))
    except DvfsError:
        os.close(file)
        raise
    return file
