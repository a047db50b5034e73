"""The host's energy, by part and by function; and where two sensors disagree."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from dvfs.attribution.meter import Meter, meters_from_power
from dvfs.attribution.parts import SOURCE_NAMES
from dvfs.attribution.profile import function_powers
from dvfs.attribution.recording import Recording
from dvfs.devices.base import Channel
from dvfs.devices.host.base import SensorInfo
from dvfs.trace.reader import Array, NodeTrace, Readings

MAX_INTERVALS = 50_000
MIN_COVERAGE = 0.5


def host_meter(readings: Readings, is_counter: bool, duration_s: float) -> Meter | None:
    before_s, at_s, values = readings
    if not len(values):
        return None
    # A sensor that has moved at nearly every read is as fresh as the read. Otherwise it stepped
    # some time between two reads.
    moves_always = len(values) < 3 or np.mean(before_s[1:] <= at_s[:-1] + 1e-6) > 0.9
    times_s = at_s if moves_always else np.append(at_s[0], (before_s + at_s)[1:] / 2)
    if is_counter:
        first = 0 if moves_always else 1  # the first value may be a step old
        times_s, energy_j = times_s[first:], np.diff(values[first:])
    else:
        times_s = np.append(times_s, max(duration_s, times_s[-1]))
        energy_j = values * np.diff(times_s)
    good = (energy_j > 0) & (np.diff(times_s) > 0)  # a step down is a reset, or a wrap unknown
    start_s, end_s, energy_j = times_s[:-1][good], times_s[1:][good], energy_j[good]
    coverage = float((end_s - start_s).sum() / duration_s) if duration_s else 0.0
    if coverage < MIN_COVERAGE:
        return None
    keep = slice(None, None, len(energy_j) // MAX_INTERVALS + 1)
    source, step_s = "counter" if is_counter else "power readings", np.median(end_s - start_s)
    return Meter(source, float(step_s), start_s[keep], end_s[keep], energy_j[keep], coverage)


class HostEnergy:
    """Of one node, laid over the timeline of its first GPU."""

    def __init__(self, node: NodeTrace, recordings: list[Recording]) -> None:
        self.node, self.recordings = node, recordings
        self.timeline, self.duration_s = recordings[0].timeline, recordings[0].duration_s
        self.meters: list[tuple[SensorInfo, Meter | None]] = [
            (info, host_meter(node.readings(channel), info.is_counter, self.duration_s))
            for channel, info in enumerate(node.sensors)
        ]

    @cached_property
    def _counted(self) -> dict[str, list[Meter]]:
        """A part with one silent sensor is unknown as a whole."""
        parts: defaultdict[str, list[Any]] = defaultdict(list)
        for info, meter in self.meters:
            if info.counts:
                parts[info.part].append(meter)
        return {part: meters for part, meters in parts.items() if all(meters)}

    def power_w(self) -> dict[str, float]:
        return {part: sum(m.mean_w for m in meters) for part, meters in self._counted.items()}

    def not_measured(self) -> dict[str, str]:
        silent = {
            str(info.part): f"{info.name} did not move for long enough. Run for longer."
            for info, meter in self.meters
            if info.counts and meter is None
        }
        return {**silent, **self.node.start["unreadable"]}

    def _joules(self, meter: Meter) -> Array:
        """Of each function. One that the sensor never saw gets the mean power."""
        spent_s = self.timeline.total(self.timeline.lengths_s)
        power_w = function_powers(self.timeline, meter).power_w
        return np.asarray(np.where(np.isnan(power_w), meter.mean_w, power_w) * spent_s)

    def by_function(self) -> dict[str, dict[str, float]]:
        """Joules of each part. "rest" is the node without this trace's GPUs."""
        parts: dict[str, Any] = {p: sum(map(self._joules, ms)) for p, ms in self._counted.items()}
        cards = {r.launch.gpu.card or r.launch.gpu.uuid: r for r in self.recordings if r.has_gpu}
        meters = [recording.meter for recording in cards.values() if recording.meter]
        if "node" in parts and len(meters) == len(cards):
            parts["rest"] = parts["node"] - sum(map(self._joules, meters))
        names = self.timeline.names
        return {p: dict(zip(names, np.asarray(j).tolist(), strict=True)) for p, j in parts.items()}

    def discrepancies(self) -> Iterator[dict[str, Any]]:
        """Mean powers, since no two sensors cover quite the same span."""
        views: defaultdict[str, defaultdict[str, list[Any]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for info, meter in sorted(self.meters, key=lambda each: not each[0].counts):
            label = f"{SOURCE_NAMES[info.source]} {'counter' if info.is_counter else 'power'}"
            views[info.part][label].append((info.counts, meter))
        cards = {r.launch.gpu.card or r.launch.gpu.uuid: r for r in self.recordings if r.has_gpu}
        by_driver = _gpu_views(list(cards.values()))
        if len(self.recordings) < self.node.start["installed_gpus"]:
            views.pop("gpu", None)  # which of the node's cards is which is not known
        for part in ("gpu", "cpu", "memory", "node"):
            powers_w = dict(by_driver) if part == "gpu" else {}
            for label, sensors in views[part].items():
                meters = [meter for counts, meter in sensors if counts == sensors[0][0]]
                if all(meters):
                    powers_w[label] = sum(meter.mean_w for meter in meters)
            for label in list(powers_w)[1:]:
                first = next(iter(powers_w))
                yield {
                    "part": part,
                    "sensor": first,
                    "other_sensor": label,
                    "energy_j": powers_w[first] * self.duration_s,
                    "other_energy_j": powers_w[label] * self.duration_s,
                }


def _gpu_views(recordings: list[Recording]) -> dict[str, float]:
    counters = [r.meter for r in recordings if r.meter and r.meter.source == "counter"]
    readings = [
        meter
        for r in recordings
        for meter in meters_from_power(r.launch.readings(Channel.POWER_W), r.duration_s)[-1:]
    ]
    views = {"driver's counter": counters, "driver's power": readings}
    return {
        label: sum(meter.mean_w for meter in meters)
        for label, meters in views.items()
        if meters and len(meters) == len(recordings)
    }
