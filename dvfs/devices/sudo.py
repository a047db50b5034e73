"""Control without root, through `sudo -n nvidia-smi` and a rule that allows nothing else."""

import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path

from dvfs.devices.base import NVIDIA, WRITE_NAMES, GpuInfo, UnsureWriteError, not_supported
from dvfs.errors import DvfsError

USUAL_PROGRAM = "/usr/bin/nvidia-smi"
# Anchored, since `*` would admit further arguments, and `-f` overwrites any file.
ARGUMENTS = "^-i GPU-[0-9a-f-]+ (-rgc|-rmc|-l[gm]c [0-9]+,[0-9]+|-pl [0-9]+)$"
CLOCK_OPTIONS = {"core_mhz": ("-lgc", "-rgc"), "mem_mhz": ("-lmc", "-rmc")}
DENIED_BY_SUDO, UNSUPPORTED = 1, 3
TIMEOUT_S = 20


def program() -> str:
    """Never a user's own file, which the rule would turn into a way to become root."""
    found = None if Path(USUAL_PROGRAM).exists() else shutil.which("nvidia-smi")
    if found and re.fullmatch(r"[\w/.+-]+", path := str(Path(found).resolve())):
        states = [each.stat() for each in (Path(path), *Path(path).parents)]
        if not any(state.st_uid or state.st_mode & 0o002 for state in states):
            return path
    return USUAL_PROGRAM


def sudoers_line() -> str:
    """For this user; for root, who needs none, the line for a group."""
    uid = os.geteuid()
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = ""
    who = name if re.fullmatch(r"[a-z_][\w.-]*", name, re.ASCII) else f"#{uid}"
    return f"{who if uid else '%dvfs'} ALL=(root) NOPASSWD: {program()} {ARGUMENTS}"


def _sudo(*words: str, stdin: int | None = None) -> tuple[int, str]:
    done = subprocess.run(
        ["sudo", "-n", *words],
        stdin=subprocess.DEVNULL if stdin is None else stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=TIMEOUT_S,
        start_new_session=True,  # away from the terminal, whose remembered password would run out
    )
    return done.returncode, " ".join(done.stdout.split())


def has_rule(info: GpuInfo) -> bool:
    """`sudo -l` only asks, and runs nothing."""
    try:
        return _sudo("-l", program(), "-i", info.uuid, "-rgc")[0] == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


class Sudo:
    def __init__(self, info: GpuInfo, lock: int | None) -> None:
        self.info, self.lock, self.program = info, lock, program()
        if info.vendor != NVIDIA:
            raise DvfsError(
                f"--control sudo runs nvidia-smi, which cannot set the {info.name}. "
                "Use --control zeusd, or run as root."
            )
        if not shutil.which("sudo"):
            raise DvfsError(
                "--control sudo needs the sudo program, which is not on the PATH. "
                "`dvfs doctor` lists the other ways."
            )

    def _options(self, axis: str, value: float | str | None) -> list[str]:
        if axis in CLOCK_OPTIONS:
            lock, unlock = CLOCK_OPTIONS[axis]
            return [unlock] if value is None else [lock, f"{int(value)},{int(value)}"]
        if axis != "power_limit_w":
            raise DvfsError(f"--control sudo cannot set the {WRITE_NAMES[axis]}. Run as root.")
        if not (limit_w := value or self.info.default_power_limit_w):
            raise not_supported(self.info, axis)
        if value and (found_w := self.info.power_limit_w) and round(found_w, 3) % 1:
            raise DvfsError(
                f"--control sudo sets whole watts, so it could not put back the limit of "
                f"{found_w:g} W. Leave out the power limit, or run as root."
            )
        return ["-pl", f"{float(limit_w):.0f}"]

    def write(self, axis: str, value: float | str | None) -> None:
        words = [self.program, "-i", self.info.uuid, *self._options(axis, value)]
        failed = f"`sudo nvidia-smi` failed to set the {WRITE_NAMES[axis]}"
        try:
            # If we are killed now, the child holds the lock, so nobody restores before it has set.
            status, said = _sudo(*words, stdin=self.lock)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UnsureWriteError(f"{failed}: {error}. Check that `nvidia-smi` works.") from None
        if status == UNSUPPORTED or "not supported" in said.lower():  # its status can still be 0
            raise not_supported(self.info, axis)
        if status == DENIED_BY_SUDO:
            raise DvfsError(
                f"No permission to set the {WRITE_NAMES[axis]} through sudo ({said}). "
                "`dvfs doctor` prints the sudoers line to send to an administrator."
            )
        if status:
            was_killed = not 0 < status < 128
            raise (UnsureWriteError if was_killed else DvfsError)(
                f"{failed}, with status {status}: {said} Check that `nvidia-smi` works."
            )
