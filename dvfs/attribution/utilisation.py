"""How hard the GPU's arithmetic and memory were used, moment by moment."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dvfs.attribution.evidence import usable_segments
from dvfs.attribution.recording import BLOCK, Recording
from dvfs.attribution.timeline import cut
from dvfs.devices.base import Channel
from dvfs.settings import DEFAULT
from dvfs.trace.reader import Array, Declared, Events

RESOURCES = {"flops": Channel.FLOP_SHARE, "bandwidth": Channel.BANDWIDTH_SHARE}
BINS = 5
PURE = 0.9  # of a reading that one function must fill, for the reading to be that function's
READING_S = 0.12  # the usual interval, for a trace that does not show it


class Calls(NamedTuple):
    """Those of one thread that can declare work. NaN is not known."""

    place: Array
    start_s: Array
    time_s: Array  # with the regions inside it that declare nothing
    rates: Array  # resources × calls, per second
    of_event: Array  # the call in progress after each event, or -1


class Spans(NamedTuple):
    """Stretches of time, each with a rate or a share."""

    function: Array  # -1 for a reading that mixes several
    seconds: Array
    value: Array


def declaring_calls(events: Events, declared: Declared) -> Calls:
    place, at_s, paths = events.place, events.at_s, events.paths
    # The innermost place, at or around each one, that ever declares work.
    declares = {paths[index]: index for index in np.flatnonzero(np.bincount(declared.place))}
    around = ((path[:end] for end in range(len(path), 0, -1)) for path in paths)
    owners = [next((declares[p] for p in outward if p in declares), 0) for outward in around]
    owner = np.array(owners, np.min_scalar_type(len(paths)))[place]  # small integers sort fastest
    depth = np.array([len(path) for path in paths], np.int16)[place]
    # Recursion comes back to a place that is open. That is part of the outer call.
    starts = events.enters & (owner == place) & (np.diff(depth, prepend=np.int16(0)) > 0)

    order = np.argsort(owner, kind="stable")
    first = order[starts[order]]  # the event that starts each call
    of_event = np.empty(len(place), np.int64)
    of_event[order] = np.cumsum(starts[order]) - 1
    del order
    of_event[np.append(owner[first], 0)[of_event] != owner] = -1  # began before the trace did
    of_event[owner == 0] = -1
    count = len(first) + 1  # the last gathers what belongs to no call

    def per_call(call: Array, values: Array) -> Array:
        return np.roll(np.bincount(call + 1, values, count), -1)

    time_s = per_call(of_event[:-1], np.diff(at_s)).astype(float)
    # Unless the GPU was waited for, the thread's clock says nothing of the GPU's work.
    unsure = np.flatnonzero(~events.waited & (np.diff(of_event, prepend=-1) != 0))
    time_s[np.concatenate([of_event[unsure], of_event[unsure[unsure > 0] - 1], of_event[-1:]])] = 0
    time_s[time_s <= 0] = np.nan

    entries = np.flatnonzero(events.enters)
    entry = entries[np.searchsorted(at_s[entries], declared.at_s, "right") - 1]
    call = np.where(place[entry] == declared.place, of_event[entry], -1)
    rates = np.full((len(RESOURCES), count), np.nan)
    for rate, amounts in zip(rates, (declared.flops, declared.bytes), strict=True):
        valid = np.isfinite(amounts) & (amounts >= 0)
        told = call[valid]
        rate[told] = (per_call(told, amounts[valid]) / time_s)[told]
    return Calls(place[first], at_s[first], time_s[:-1], rates[:, :-1], of_event)


def threads(recording: Recording) -> Iterator[tuple[Events, Calls | None]]:
    """None for a thread that declares nothing. No threads at all if none does."""
    declared = {id(each.paths): each for each in recording.launch.declared()}
    for events in recording.launch.events() if declared else ():
        own = declared.pop(id(events.paths), None)
        yield events, own and declaring_calls(events, own)


def declared_rates(recording: Recording) -> tuple[Array, Array] | None:
    """For each segment of the timeline: whose time it is, and resources × segments of rates.
    Threads add up. A rate is known only if every thread that is in a region declares it."""
    timeline, total, function = recording.timeline, None, None
    numbers = {name: number for number, name in enumerate(timeline.names)}
    is_joint = np.array([name in timeline.joints for name in timeline.names])
    for events, calls in threads(recording):
        if total is None or function is None:
            function = timeline.function.copy()
            total = np.zeros((len(RESOURCES), len(function)))
            total[:, function == 0] = np.nan
        of_place = np.array([numbers.get(path[-1], 0) if path else 0 for path in events.paths])
        for first in range(0, len(function), BLOCK):  # so that nothing else as long is held
            starts_s = timeline.edges_s[:-1][first : first + BLOCK]
            low, high = np.searchsorted(events.at_s, starts_s[[0, -1]], "right")
            event = low + np.searchsorted(events.at_s[low:high], starts_s, "right") - 1
            inside = np.flatnonzero((event >= 0) & (events.place[event] > 0))
            event, inside = event[inside], first + inside
            if calls is None:
                total[:, inside] = np.nan
                continue
            call = calls.of_event[event]
            total[:, inside[call < 0]] = np.nan
            call, inside = call[call >= 0], inside[call >= 0]
            for summed, rates in zip(total, calls.rates, strict=True):
                summed[inside] += rates[call]
            own = ~is_joint[function[inside]]
            function[inside[own]] = of_place[calls.place[call[own]]]
    return None if total is None or function is None else (function, total)


def counter_shares(recording: Recording, channel: Channel, counted: Array) -> Spans | None:
    """From the GPU's own counters, over the segments of the timeline that are `counted`."""
    before_s, at_s, values = recording.launch.readings(channel)
    if not len(values):
        return None
    # A value covers the time since the read before it, and every later read until it changes.
    # The first has no read before it. Cut each run back into readings.
    end_s = max(recording.launch.end_s or 0, at_s[-1])
    runs_s = np.maximum.accumulate(np.concatenate([at_s[:1], before_s[1:], [end_s]]))
    step_s = max(np.median((at_s - before_s)[1:]), 0.01) if len(values) > 1 else READING_S
    reads = np.round(np.diff(runs_s) / step_s).astype(int).clip(1)
    edges_s = np.interp(np.arange(reads.sum() + 1), np.append(0, np.cumsum(reads)), runs_s)
    values = np.repeat(values, reads)

    timeline = recording.timeline
    lengths_s, (segment, reading) = cut(timeline.edges_s, edges_s)
    kept = counted[segment] & (reading >= 0) & (reading < len(values))
    names = len(timeline.names)
    pairs, pair = np.unique(
        reading[kept] * names + timeline.function[segment[kept]], return_inverse=True
    )
    seconds, (reading, function) = np.bincount(pair, lengths_s[kept]), np.divmod(pairs, names)
    enough_s = PURE * np.diff(edges_s)[reading]
    usable = np.bincount(reading, seconds)[reading] >= enough_s
    function = np.where(seconds >= enough_s, function, -1)
    return Spans(function[usable], seconds[usable], values[reading[usable]])


def at_default(recording: Recording) -> tuple[Array, Array]:
    """Of a launch with trials: the segments that ran at the default, as the peaks did, and the
    seconds that each segment stands for."""
    timeline, in_force = recording.timeline, recording.in_force
    windows = [each.trial.schedule.settings() == {DEFAULT} for each in recording.launch.windows]
    wanted = np.array([*windows, False])[recording.window_of_segment] & timeline.exact
    unlocked = np.array([setting == DEFAULT for setting in in_force.settings])
    switch = np.searchsorted(in_force.edges_s, timeline.edges_s[:-1], "right") - 1
    counted = wanted & usable_segments(recording) & unlocked[switch]
    # A window's first calls begin at the setting before it, and are always of the same functions.
    # Their other calls stand in for them. If there are none, the time stays, as unknown.
    function, seen = timeline.function, timeline.total(counted)
    weight = (timeline.total(wanted) / seen.clip(1))[function]
    return counted, timeline.lengths_s * np.where(seen[function] > 0, weight * counted, wanted)


def bin_of(share: Array) -> Array:
    """Fifths. Exactly 40% is not low and exactly 80% is not severe. Over 100% is in the last."""
    return np.asarray(sum(share >= edge for edge in (0.2, 0.4, 0.6)) + (share > 0.8))
