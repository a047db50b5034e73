"""Sensors that are one number in one file."""

import os
import re
from pathlib import Path

from dvfs import privilege
from dvfs.devices.host.base import Host, SensorInfo
from dvfs.errors import DvfsError

LINE = re.compile(r"\s*([0-9]{1,20})(\s.*)?", re.DOTALL)  # a unit and a timestamp may follow

_lent: dict[Path, int] = {}  # under sudo: the sensors that root has opened for us


def parse_number(line: str) -> int | None:
    match = LINE.fullmatch(line)
    return int(match[1]) if match else None


def open_sensor(path: Path) -> int:
    """Never through a last link, so root opens no file but by the name of a sensor."""
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _open(path: Path) -> int:
    if path not in _lent:
        try:
            return open_sensor(path)
        except PermissionError as refusal:
            if not privilege.warden:
                raise
            try:
                _lent[path] = privilege.Request(sensor=str(path)).answer()[0]
            except DvfsError:
                raise refusal from None
    return os.dup(_lent[path])


def _read(path: Path) -> str:
    # Several times quicker than Path.read_text, and the agent does it all day.
    file = _open(path)
    try:
        return os.pread(file, 256, 0).decode(errors="replace").strip()
    finally:
        os.close(file)


def read_text(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return _read(path)
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    return parse_number(read_text(path))


class FileSensor:
    def __init__(self, info: SensorInfo, path: Path, unit: float) -> None:
        self.info, self.path, self.unit = info, path, unit

    def read(self) -> float | None:
        number = read_number(self.path)
        return None if number is None else number * self.unit

    def join(self, host: Host, remedy: str) -> None:
        """Add this sensor to the host, or else the reason why its part is not measured."""
        try:
            if parse_number(_read(self.path)) is not None:
                host.sensors.append(self)
                return
            reason = f"{self.path} holds no reading. Ask an administrator to check its driver."
        except PermissionError:
            reason = f"No permission to read {self.path}. {remedy}"
        except OSError as error:
            reason = (
                f"{self.path} cannot be read: {error.strerror}. "
                "Ask an administrator to check its driver."
            )
        if self.info.counts:
            host.unreadable.setdefault(self.info.part, reason)
