"""One launch on one GPU, with what ran when, the settings in force and the metered energy."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dvfs.attribution.clocks import InForce, settings_in_force
from dvfs.attribution.meter import Meter, meters
from dvfs.attribution.regression import Equations, Term, indicator, regress
from dvfs.attribution.timeline import Timeline, build_timeline, cut
from dvfs.devices.absent import NO_GPU
from dvfs.trace.reader import Array, Launch

POWER_SPREAD = 0.5  # prior standard deviation of log power between functions
MAX_CELLS = 300
BLOCK = 1 << 15  # segments, or intervals of a meter


@dataclass(frozen=True)
class Peers:
    """The job's other GPUs, as they bear on this one's figures. Energies are means over all."""

    gpus: int
    ranks: int
    strays: int  # GPUs that took no part in the trials
    windows_j: dict[int, float]  # by trial number, for the windows that every GPU held in step
    # For each function: energy = scale × this GPU's energy + waiting_w × this GPU's time.
    scale: dict[str, float]
    waiting_w: dict[str, float]


@dataclass(frozen=True)
class Recording:
    launch: Launch
    peers: Peers | None = None

    @property
    def has_gpu(self) -> bool:
        return self.launch.gpu.uuid != NO_GPU

    @cached_property
    def timeline(self) -> Timeline:
        return build_timeline(self.launch)

    @cached_property
    def in_force(self) -> InForce:
        return settings_in_force(self.launch)

    @property
    def duration_s(self) -> float:
        return float(self.timeline.edges_s[-1])

    @cached_property
    def meter(self) -> Meter | None:
        found = meters(self.launch, self.duration_s) if self.duration_s else []
        return min(found, key=self._misfit) if len(found) > 1 else next(iter(found), None)

    def _misfit(self, meter: Meter) -> float:
        """The span that a power reading really covers is the one that explains it best."""
        timeline = self.timeline
        lengths_s, (segment, switch, part) = cut(
            timeline.edges_s, self.in_force.edges_s, meter.edges_s
        )
        _, setting = np.unique(list(map(str, self.in_force.settings)), return_inverse=True)
        pairs = timeline.function[segment] * (setting.max() + 1) + setting[switch]
        cell = largest(np.bincount(pairs, lengths_s), MAX_CELLS)[pairs]
        equations, _ = power_equations(meter, part, cell, lengths_s, cell.max() + 1)
        if not len(equations.amounts):
            return np.inf
        return regress(equations, *independent_powers(equations)).misfit

    @cached_property
    def window_of_segment(self) -> Array:
        """-1 for segments in no window, or in one that other GPUs were late for."""
        spans_s = [
            edge for window in self.launch.windows for edge in (window.start_s, window.end_s)
        ]
        edges_s = self.timeline.edges_s
        part = np.searchsorted(spans_s, (edges_s[:-1] + edges_s[1:]) / 2, "right") - 1
        numbers = [window.trial.number for window in self.launch.windows]
        counts = [self.peers is None or number in self.peers.windows_j for number in numbers]
        of_part = [each for n, does in enumerate(counts) for each in (n if does else -1, -1)]
        return np.asarray(np.array([*of_part, -1], np.int32)[part])


def largest(totals: Array, limit: int) -> Array:
    """Number the items from the largest down. All beyond the limit share the last number."""
    return np.minimum(np.argsort(np.argsort(-totals, kind="stable")), limit)


def power_equations(
    meter: Meter, part: Array, cell: Array, lengths_s: Array, cells: int
) -> tuple[Equations, Array]:
    """One for each of the meter's intervals that the given pieces fill; and which those are."""
    return _filled(meter, _seconds(part, cell, lengths_s, (len(meter.energy_j), cells)))


def segment_equations(meter: Meter, edges_s: Array, cell: Array, cells: int) -> Equations:
    """The same from whole segments. They are cut a block at a time, which stays in the cache."""
    meter_edges_s, count = meter.edges_s, len(meter.energy_j)
    by_segments = np.searchsorted(meter.start_s, edges_s[BLOCK::BLOCK])
    bounds = np.unique(np.concatenate([by_segments, np.arange(0, count, BLOCK), [count]]))
    blocks = []
    for first, end in itertools.pairwise(bounds):
        own_s = meter_edges_s[2 * first : 2 * end]
        low, high = np.searchsorted(edges_s, own_s[[0, -1]])
        low = max(low - 1, 0)
        lengths_s, (segment, part) = cut(edges_s[low : high + 1], own_s)
        blocks.append(_seconds(part, cell[low + segment], lengths_s, (end - first, cells)))
    return _filled(meter, sparse.vstack(blocks, format="csr"))[0]


def _seconds(
    part: Array, cell: Array, lengths_s: Array, shape: tuple[int, int]
) -> sparse.csr_array:
    """Intervals × cells."""
    inside = (part >= 0) & (part & 1 == 0)
    return sparse.csr_array((lengths_s[inside], (part[inside] >> 1, cell[inside])), shape=shape)


def _filled(meter: Meter, seconds: sparse.csr_array) -> tuple[Equations, Array]:
    kept = np.flatnonzero(seconds.sum(axis=1) > 0.999 * (meter.end_s - meter.start_s))
    return Equations(seconds[kept], meter.energy_j[kept], np.zeros(len(kept), int), True), kept


def independent_powers(equations: Equations) -> tuple[Array, list[Term]]:
    """A prior that knows only that a GPU's power stays within a few times its mean."""
    cells = equations.seconds.shape[1]
    mean_w = equations.amounts.sum() / equations.seconds.sum()
    own = Term(indicator(np.arange(cells), cells), POWER_SPREAD, learned=False)
    return np.full(cells, np.log(mean_w)), [own]
