"""AMD's energy counters. Some stall or run at the wrong rate, so each has to prove itself first."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from dvfs.devices.amd_library import Smi

WINDOW_S, POLL_S = 0.1, 0.002
TRIES = 3  # a load that changes can spoil one window, since the power reading may be an average
TOLERANCE, ROUNDING_W = 0.08, 1.0


def number(fields: dict[str, Any] | None, *keys: str) -> float | None:
    """The first that has a reading. For none, amdsmi gives "N/A", zero or all bits set."""
    for key in keys:
        value = (fields or {}).get(key)
        if isinstance(value, int | float) and value not in (0, 2**16 - 1, 2**32 - 1, 2**64 - 1):
            return float(value)
    return None


class Socket:
    """The sensors of one card."""

    def __init__(self, smi: Smi, handle: Any) -> None:
        self.smi, self.handle = smi, handle

    def power_w(self) -> float | None:
        fields = self.smi.ask("get_power_info", self.handle)
        return number(fields, "current_socket_power", "average_socket_power")

    def counter_j(self) -> float | None:
        fields = self.smi.ask("get_energy_count", self.handle)
        count = number(fields, "energy_accumulator", "power")  # the second through ROCm 6.2
        return count and count * fields["counter_resolution"] * 1e-6


class Counters:
    """All of a node's are checked in one window, when the first is read."""

    def __init__(self, sockets: Sequence[Socket]) -> None:
        self.sockets = sockets

    def energy_j(self, socket: Socket) -> float | None:
        return socket.counter_j() if socket in self.sound else None

    @cached_property
    def sound(self) -> set[Socket]:
        counting = {socket for socket in self.sockets if socket.counter_j()}
        doubtful = set(counting)
        for _ in range(TRIES):
            if doubtful:
                doubtful = {socket for socket, seen in _watch(doubtful).items() if not _agree(seen)}
        return counting - doubtful


Seen = list[tuple[float, float | None, float | None]]  # the time, the counter and the power


def _watch(sockets: set[Socket]) -> dict[Socket, Seen]:
    seen: dict[Socket, Seen] = {socket: [] for socket in sockets}
    end_s = time.monotonic() + WINDOW_S
    while True:
        is_last = time.monotonic() > end_s
        for socket, readings in seen.items():
            readings.append((time.monotonic(), socket.counter_j(), socket.power_w()))
        if is_last:
            return seen
        time.sleep(POLL_S)


def _agree(seen: Seen) -> bool:
    (start_s, first_j, _), (end_s, last_j, _) = seen[0], seen[-1]
    if first_j is None or last_j is None or last_j <= first_j:
        return False
    powers_w = [power_w for _, _, power_w in seen if power_w]
    if not powers_w:  # it moves, and there is nothing to hold it against
        return True
    power_w = sum(powers_w) / len(powers_w)
    return abs((last_j - first_j) / (end_s - start_s) - power_w) <= TOLERANCE * power_w + ROUNDING_W
