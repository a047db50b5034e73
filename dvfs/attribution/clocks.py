"""Which setting was really in force when, and what the GPU made of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dvfs.devices.base import Channel
from dvfs.settings import DEFAULT, Setting, SwitchTiming
from dvfs.trace.reader import Array, Launch


@dataclass(frozen=True)
class InForce:
    edges_s: Array  # each setting holds from its edge until the next
    settings: list[Setting]
    setters_s: Array
    lags_s: Array  # of the switches that showed in a clock reading


def settings_in_force(launch: Launch) -> InForce:
    request_s, done_s, settings = launch.switches()
    landings = launch.readings(Channel.LANDED)
    known = landings.value < len(settings)
    seen = landings.value[known].astype(int)
    seen_s = (landings.before_s + landings.at_s)[known] / 2
    lags_s = np.maximum(seen_s - done_s[seen], 0)
    effective_s = done_s + (np.median(lags_s) if len(lags_s) else 0.0)
    # A request that is followed by another before it lands never takes effect.
    lands = effective_s <= np.append(done_s[1:], np.inf)
    effective_s[seen], lands[seen] = seen_s, True
    axes = [new.axes_changed(old) for old, new in zip([DEFAULT, *settings], settings, strict=False)]
    return InForce(
        np.maximum.accumulate(np.concatenate([[0.0], effective_s[lands]])),
        [DEFAULT, *(settings[index] for index in np.flatnonzero(lands))],
        (done_s - request_s) / np.maximum(axes, 1),
        lags_s,
    )


def switch_timing(records: list[InForce]) -> SwitchTiming:
    setters_s = np.concatenate([record.setters_s for record in records])
    lags_s = np.concatenate([record.lags_s for record in records])
    return SwitchTiming(
        *(
            round(float(np.median(times)), 5) if len(times) else None
            for times in (setters_s, lags_s)
        )
    )


def reading_at(launch: Launch, channel: Channel, times_s: Array) -> Array:
    """NaN where the device does not say."""
    before_s, at_s, values = launch.readings(channel)
    if not len(values):
        return np.full(len(times_s), np.nan)
    return values[np.searchsorted((before_s + at_s)[1:] / 2, times_s)]


def conditions(launch: Launch, cell: Array, middle_s: Array, lengths_s: Array) -> pd.DataFrame:
    """Seconds spent by each cell in each combination of achieved clocks and throttling."""
    pieces = pd.DataFrame(
        {
            "cell": cell,
            "achieved_core_mhz": reading_at(launch, Channel.CORE_MHZ, middle_s),
            "achieved_mem_mhz": reading_at(launch, Channel.MEM_MHZ, middle_s),
            "throttled": reading_at(launch, Channel.THROTTLED, middle_s),
            "seconds": lengths_s,
        }
    )
    return pieces.groupby(list(pieces.columns[:-1]), dropna=False, as_index=False).sum()


def usual_conditions(spent: pd.DataFrame) -> pd.DataFrame:
    """For each cell: the clocks that it saw longest, and whether it was often throttled."""
    usual = {}
    for clock in ("achieved_core_mhz", "achieved_mem_mhz"):
        seconds = spent.groupby(["cell", clock], dropna=False)["seconds"].sum().reset_index()
        usual[clock] = seconds.sort_values("seconds").groupby("cell")[clock].last().astype("Int64")
    throttled_s = (spent["throttled"] * spent["seconds"]).groupby(spent["cell"]).sum(min_count=1)
    share = (throttled_s / spent.groupby("cell")["seconds"].sum()).astype("Float64")
    return pd.DataFrame(usual | {"throttled": share > 0.25})
