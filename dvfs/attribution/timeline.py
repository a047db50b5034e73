"""What ran when: one line of exclusive segments for the GPU."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dvfs.devices.base import Channel
from dvfs.settings import NO_REGION, OTHER
from dvfs.trace.reader import Array, Events, Launch, RegionPath

MAX_JOINTS = 200


@dataclass(frozen=True)
class Timeline:
    names: list[str]  # the first is NO_REGION
    edges_s: Array  # one more than there are segments
    function: Array  # of each segment, as an index into `names`
    exact: Array  # the GPU was waited for at both ends
    calls: Array  # of each function; for gaps and joint segments, their number
    joints: dict[str, tuple[str, ...]]  # the members of each set of concurrent regions
    path_s: dict[RegionPath, float]  # each thread's time, by region and enclosing regions

    @cached_property
    def lengths_s(self) -> Array:
        return np.diff(self.edges_s)

    @cached_property
    def first_segments(self) -> Array:
        """Of each function that has any."""
        count = len(self.function)
        first = np.full(len(self.names), count)
        np.minimum.at(first, self.function, np.arange(count))
        return np.asarray(first[first < count])

    def total(self, weights: Array | None = None) -> Array:
        """A sum over segments, for each function."""
        return np.bincount(self.function, weights, len(self.names))


def cut(*partitions: Array) -> tuple[Array, list[Array]]:
    """Lay several partitions of time over the first. Returns the length of every piece, and the
    part of each partition that it lies in: -1 before its first edge."""
    whole = partitions[0]
    edges = np.sort(np.concatenate(partitions).clip(whole[0], whole[-1]), kind="stable")
    lengths = np.diff(edges)
    starts = edges[:-1][lengths > 0]
    return lengths[lengths > 0], [np.searchsorted(part, starts, "right") - 1 for part in partitions]


def build_timeline(launch: Launch) -> Timeline:
    lanes = launch.events()
    numbers = {NO_REGION: 0}
    functions = []
    for lane in lanes:
        leaves = (path[-1] if path else NO_REGION for path in lane.paths)
        of_place = np.array([numbers.setdefault(leaf, len(numbers)) for leaf in leaves])
        functions.append(of_place[lane.place])
    entered = [function[lane.enters] for lane, function in zip(lanes, functions, strict=True)]
    regions = len(numbers)
    joints: dict[str, tuple[str, ...]] = {}
    if len(lanes) > 1:
        at_s, function, waited = _merge(lanes, functions, numbers, joints)
    elif lanes:
        at_s, function, waited = lanes[0].at_s, functions[0], lanes[0].waited
    else:
        at_s, function, waited = np.empty(0), np.empty(0, int), np.empty(0, bool)

    seen_s = (launch.readings(channel).at_s for channel in (Channel.ENERGY_J, Channel.POWER_W))
    end_s = launch.end_s or max(times.max(initial=0) for times in seen_s)
    end_s = max(end_s, at_s.max(initial=0))
    function = np.concatenate([[0], function])
    waited = np.concatenate([[True], waited, [launch.end_s is not None and function[-1] == 0]])
    calls = np.bincount(function, minlength=len(numbers))
    if lanes:
        calls[1:regions] = np.bincount(np.concatenate(entered), minlength=regions)[1:]
    edges_s = np.concatenate([[0.0], at_s, [end_s]])
    exact = waited[:-1] & waited[1:]
    return Timeline(list(numbers), edges_s, function, exact, calls, joints, _by_path(lanes))


def _by_path(lanes: list[Events]) -> dict[RegionPath, float]:
    spent_s: Counter[RegionPath] = Counter()
    for lane in lanes:
        totals_s = np.bincount(lane.place[:-1], np.diff(lane.at_s), len(lane.paths))
        spent_s.update(dict(zip(lane.paths[1:], totals_s[1:].tolist(), strict=True)))
    return dict(spent_s)


def _merge(
    lanes: list[Events],
    functions: list[Array],
    numbers: dict[str, int],
    joints: dict[str, tuple[str, ...]],
) -> tuple[Array, Array, Array]:
    """Interleave threads. Adds each set of concurrent regions to `numbers` and `joints`."""
    at_s = np.concatenate([lane.at_s for lane in lanes])
    order = np.argsort(at_s, kind="stable")
    at_s, names = at_s[order], list(numbers)

    def summed_over_lanes(value_of_function: Array) -> Array:
        changes = [np.diff(value_of_function[function], prepend=0) for function in functions]
        return np.cumsum(np.concatenate(changes)[order])

    indices = np.arange(len(names))
    function = summed_over_lanes(indices)  # right wherever one thread at most is in a region
    shared = np.flatnonzero(summed_over_lanes(np.sign(indices)) > 1)
    # A sum of random keys tells the sets apart, without building one for each event.
    keys = np.random.default_rng(0).integers(1 << 48, size=len(names)) * np.sign(indices)
    _, which = np.unique(summed_over_lanes(keys)[shared], return_inverse=True)
    lengths_s = np.diff(at_s, append=at_s[-1])[shared]
    spent_s = np.bincount(which, lengths_s)
    joint_number = np.zeros(len(spent_s), int)
    for rank, joint in enumerate(np.argsort(-spent_s)):
        if rank == MAX_JOINTS:
            joint_number[joint_number == 0] = numbers.setdefault(OTHER, len(numbers))
            break
        moment_s = at_s[shared[np.argmax((which == joint) * (1 + lengths_s))]]
        latest = (np.searchsorted(lane.at_s, moment_s, "right") - 1 for lane in lanes)
        inside = {f[event] for f, event in zip(functions, latest, strict=True) if event >= 0}
        members = tuple(sorted(names[index] for index in inside - {0}))
        name = " + ".join(members) or NO_REGION
        if len(members) > 1:
            joints[name] = members
        joint_number[joint] = numbers.setdefault(name, len(numbers))
    function[shared] = joint_number[which]
    return at_s, function, np.concatenate([lane.waited for lane in lanes])[order]
