"""AMD's energy counters. Some stall or run at the wrong rate, so each has to prove itself first."""

import threading
import time
from typing import Any

from dvfs.devices.amd_library import Smi

WINDOW_S, POLL_S = 0.1, 0.001
TRIES = 4  # a load that changes can spoil one window, since the power reading may be an average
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
        self.energy_j = CheckedCounter(self).energy_j

    def power_w(self) -> float | None:
        fields = self.smi.ask("get_power_info", self.handle)
        return number(fields, "current_socket_power", "average_socket_power")

    def counter_j(self) -> float | None:
        fields = self.smi.ask("get_energy_count", self.handle)
        count = number(fields, "energy_accumulator", "power")  # the second through ROCm 6.2
        return count and count * fields["counter_resolution"] * 1e-6


class CheckedCounter:
    """For its first tenth of a second a thread holds it against integrated power, which stands in
    for it meanwhile. So the check delays nothing, and no joule of a bad counter is ever given."""

    def __init__(self, socket: Socket) -> None:
        self.socket = socket
        self._started = False
        self._integral_j: float | None = None  # while the check is under way
        self._offset_j: float | None = None  # once it has passed

    def energy_j(self) -> float | None:
        if not self._started:
            self._start()
        if (integral_j := self._integral_j) is not None:
            return integral_j
        counter_j = None if self._offset_j is None else self.socket.counter_j()
        return counter_j and counter_j + (self._offset_j or 0.0)

    def _start(self) -> None:
        self._started = True
        if (counter_j := self.socket.counter_j()) is None:
            return
        if (power_w := self.socket.power_w()) is None:  # there is nothing to hold it against
            self._offset_j = 0.0
            return
        self._integral_j = counter_j
        first = (counter_j, power_w)
        threading.Thread(target=self._check, args=first, name="counter check", daemon=True).start()

    def _check(self, counter_j: float, power_w: float) -> None:
        integral_j, now_s = counter_j, time.monotonic()
        try:
            for _ in range(TRIES):
                start_s, start_j, start_counter_j = now_s, integral_j, counter_j
                while now_s < start_s + WINDOW_S:
                    time.sleep(POLL_S)
                    before_s, before_w = now_s, power_w
                    power_w, now_s = self.socket.power_w() or power_w, time.monotonic()
                    integral_j += (now_s - before_s) * (before_w + power_w) / 2
                    self._integral_j = integral_j
                counter_j = self.socket.counter_j() or start_counter_j
                expected_j = integral_j - start_j
                allowed_j = TOLERANCE * expected_j + ROUNDING_W * (now_s - start_s)
                if abs(counter_j - start_counter_j - expected_j) <= allowed_j:
                    self._offset_j = integral_j - counter_j
                    return
        finally:
            self._integral_j = None
