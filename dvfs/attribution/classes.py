"""What limits each function, from how its time responds to the clocks."""

from typing import NamedTuple

import numpy as np

from dvfs.attribution.curves import Curves
from dvfs.attribution.profile import Z95
from dvfs.trace.reader import Array

COMPUTE, MEMORY, NEITHER, UNKNOWN = "compute-bound", "memory-bound", "neither", "unknown"
NOT_COMPUTE, NOT_MEMORY = "not compute-bound", "not memory-bound"
BOUND = 0.5  # a function is bound by a clock that sets more than half of its time
# Far below the top, the cores cannot keep the memory busy and everything follows their clock.
LOWER_TO, AT_LEAST = 0.7, 0.95  # of the highest clock
BUSY_MEMORY, IDLE_MEMORY = 0.6, 0.4  # shares of the peak bandwidth


class Response(NamedTuple):
    """d log(time) / d log(1 / clock): 1 is in step with the clock, and 0 is not at all."""

    slope: float
    error: float | None  # half of a 95% interval. None for a table that is taken as exact

    @property
    def follows(self) -> bool | None:
        """None if the interval allows either."""
        return None if abs(self.slope - BOUND) <= (self.error or 0) else self.slope > BOUND


def clocks_along(curves: Curves, axis: str, top_mhz: float | None) -> Array:
    """Each setting's clock, or NaN if it differs from the baseline on another axis."""
    base = curves.settings[curves.baseline]._replace(**{axis: None})
    clocks = [
        (getattr(setting, axis) or top_mhz) if setting._replace(**{axis: None}) == base else None
        for setting in curves.settings
    ]
    return np.array(clocks, float)


def response(curves: Curves, function: int, clocks_mhz: Array) -> Response | None:
    """From the highest clock down by about 30%. None if that clock was not varied."""
    usable = np.flatnonzero(np.isfinite(clocks_mhz) & (curves.time_s[function] > 0))
    if not len(usable):
        return None
    highest = usable[clocks_mhz[usable] == clocks_mhz[usable].max()]
    high = curves.baseline if curves.baseline in highest else highest[0]
    lower = usable[clocks_mhz[usable] <= AT_LEAST * clocks_mhz[high]]
    if not len(lower):
        return None
    low = lower[np.argmin(abs(np.log(clocks_mhz[lower] / (LOWER_TO * clocks_mhz[high]))))]

    def slope(time_s: Array) -> Array:
        slower = time_s[..., function, low] / time_s[..., function, high]
        return np.asarray(np.log(slower) / np.log(clocks_mhz[high] / clocks_mhz[low]))

    draws_s = curves.time_draws_s
    error = None if draws_s is None else Z95 * float(slope(draws_s).std())
    return Response(float(slope(curves.time_s)), error)


def classify(core: Response | None, memory: Response | None, bandwidth: float | None) -> str:
    """`bandwidth` is the mean share of the peak. Without it or a second memory clock, a function
    that waits for memory looks like one that waits for the host, the network or a launch."""
    on_core, on_memory = core and core.follows, memory and memory.follows
    if core and memory and on_core and on_memory:
        gap = core.slope - memory.slope
        if abs(gap) <= (core.error or 0) + (memory.error or 0):
            return UNKNOWN
        return COMPUTE if gap > 0 else MEMORY
    if on_core or on_memory:
        return COMPUTE if on_core else MEMORY
    if on_core is None:
        return UNKNOWN if on_memory is None else NOT_MEMORY
    if on_memory is not None or (bandwidth is not None and bandwidth < IDLE_MEMORY):
        return NEITHER
    return MEMORY if bandwidth is not None and bandwidth >= BUSY_MEMORY else NOT_COMPUTE
