"""Exclusive, journalled control of one GPU. Every hardware write goes through `Keeper._write`."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from dvfs.devices.base import (
    AMD,
    AXIS_NAMES,
    CLOCKS,
    MANUAL,
    SITE_LEVELS,
    Gpu,
    UnsureWriteError,
    Writer,
)
from dvfs.devices.control import DRIVER, Way, chosen_way, open_writer
from dvfs.errors import DvfsError
from dvfs.guardian.journal import Journal
from dvfs.guardian.state import open_private, state_folder
from dvfs.settings import AXES, DEFAULT, Setting


class GpuHeldError(DvfsError):
    """Another dvfs controls the GPU, and has taken over restoring it."""


def is_read_only() -> bool:
    return os.environ.get("DVFS_READ_ONLY", "") not in ("", "0")


def refuse_if_read_only() -> None:
    if is_read_only():
        raise DvfsError(
            "DVFS_READ_ONLY is set, which forbids every change to the GPU, and this needs one. "
            "Unset it, or use `dvfs measure`, which sets nothing."
        )


def is_held(uuid: str) -> bool:
    """Read from the kernel's list, because taking the lock would turn a starting run away."""
    try:
        inode = (state_folder() / f"{uuid}.lock").stat().st_ino
        return f":{inode} " in Path("/proc/locks").read_text()
    except OSError:
        return False


def _state_error(error: OSError) -> DvfsError:
    return DvfsError(
        f"Cannot write the journal in {state_folder()}: {error.strerror}. Without it a change "
        "could not be undone. Free some space there, or set DVFS_STATE_DIR to another folder."
    )


class Keeper:
    def __init__(self, gpu: Gpu, *, ignore_journal: bool = False) -> None:
        self.gpu, self.current, self.way = gpu, DEFAULT, chosen_way()
        self._writers: dict[Way, Writer] = {}
        name = gpu.info.uuid
        try:
            self._lock = open_private(f"{name}.lock", os.O_RDWR | os.O_CREAT)
        except OSError as error:
            raise _state_error(error) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise GpuHeldError(
                f"Another dvfs is already controlling this GPU ({name}). "
                "Wait for it to end, or choose another GPU."
            ) from None
        try:
            self.journal = Journal(name) if ignore_journal else Journal.read(name)
        except DvfsError:
            os.close(self._lock)
            raise
        # A killed run may have left its own limit in force, so the journal knows better.
        self._found_limit_w = self.journal.originals.get("power_limit_w", gpu.info.power_limit_w)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def _write(self, axis: str, value: float | str | None, way: Way) -> None:
        refuse_if_read_only()
        if way not in self._writers:
            self._writers[way] = open_writer(self.gpu, way, self._lock)
        writer = self._writers[way]
        writer.write(axis, value)

    def _save(self) -> None:
        try:
            self.journal.save()
        except OSError as error:
            raise _state_error(error) from None

    def apply(self, setting: Setting) -> None:
        wanted, now = setting._asdict(), self.current._asdict()
        # Unlocking comes first, since on AMD it unlocks the other clock too.
        for axis in sorted(AXES, key=lambda axis: wanted[axis] is not None):
            if wanted[axis] == now[axis]:
                continue
            if wanted[axis] is None:
                self._put_back(axis, self.way)
                if axis in CLOCKS and self.gpu.info.vendor == AMD:
                    now |= dict.fromkeys(CLOCKS)
            elif axis in self.journal.originals:
                self._write(axis, wanted[axis], self.way)
            else:
                self._change_first(axis, wanted[axis])
        self.current = setting

    def _change_first(self, axis: str, value: float) -> None:
        journal, level = self.journal, self.gpu.performance_level()
        if not journal.originals.keys() & CLOCKS:
            can_return = level in SITE_LEVELS and self.way.name == DRIVER
            journal.site_level = level if can_return else None
        journal.way = self.way
        journal.originals[axis] = self._found_limit_w if axis == "power_limit_w" else None
        try:
            self._save()
            self._write(axis, value, self.way)
        except DvfsError as error:
            got_halfway = level != MANUAL == self.gpu.performance_level()
            if not (got_halfway or isinstance(error, UnsureWriteError)):  # nothing to undo
                del journal.originals[axis]
                self._save()
            raise

    def _put_back(self, axis: str, way: Way) -> None:
        self._write(axis, self.journal.originals[axis], way)
        if axis in CLOCKS and self.journal.site_level:
            self._write("level", self.journal.site_level, way)

    def _undo(self, axis: str) -> None:
        """The way that it was changed. If that is gone, the way that the user now names."""
        try:
            self._put_back(axis, self.journal.way)
        except DvfsError:
            if self.way == self.journal.way or not os.environ.get("DVFS_CONTROL"):
                raise
            self._put_back(axis, self.way)

    def restore(self) -> list[str]:
        """Undo what the journal lists, and nothing else. Returns what was undone."""
        undone, failure = [], None
        for axis in list(self.journal.originals):
            try:
                self._undo(axis)
            except DvfsError as error:  # the other axes still get their turn
                failure = error
                continue
            del self.journal.originals[axis]
            undone.append(AXIS_NAMES[axis])
        if undone:
            with suppress(OSError):  # a stale entry only makes the next run restore once more
                self.journal.save()
        if failure:
            raise DvfsError(f"The GPU is still changed. {failure} Then run `dvfs restore`.")
        self.current = DEFAULT
        return undone

    def reset(self) -> list[str]:
        """Put every axis to the vendor's default, whoever changed it."""
        axes = [axis for axis in AXES if self.gpu.info.choices(axis)]
        for axis in axes:
            self._write(axis, None, self.way)
        self.journal.originals.clear()
        self._save()
        return [AXIS_NAMES[axis] for axis in axes]

    def set_pending_ecc(self, enabled: bool, original: bool) -> None:
        """This outlives the run on purpose. The journal keeps the first mode until it is back."""
        before = self.journal.original_ecc
        self.journal.original_ecc = original if before is None else before
        self._save()
        try:
            self._write("ecc", enabled, Way(DRIVER))
        except DvfsError:
            self.journal.original_ecc = before
            raise
        else:
            if enabled == self.journal.original_ecc:
                self.journal.original_ecc = None
        finally:
            self._save()


def recover(gpu: Gpu, patience_s: float = 0) -> None:
    """Restore from the journal, for whoever outlives the guardian.

    A lock that is still held after `patience_s` is another dvfs's, which restores in our place.
    """
    deadline_s = time.monotonic() + patience_s
    while Journal.read(gpu.info.uuid).originals:
        with suppress(GpuHeldError), Keeper(gpu) as keeper:
            keeper.restore()
            return
        if time.monotonic() >= deadline_s:
            return
        time.sleep(0.01)
