"""Sum up one node's trace. Each node does that for itself, so that merging a job is quick."""

import json
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dvfs.attribution.evidence import usable_segments
from dvfs.attribution.host import HostEnergy
from dvfs.attribution.profile import profile_launch
from dvfs.attribution.recording import Recording
from dvfs.trace.folder import write_whole
from dvfs.trace.reader import NodeTrace, damaged, read_node
from dvfs.trace.writer import DIGEST

Digest = dict[str, Any]


class NodeRecord:
    """A node's part in one launch."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def trace(self) -> NodeTrace | None:
        return read_node(self.path)

    @cached_property
    def recordings(self) -> list[Recording]:
        return [Recording(launch) for launch in self.trace.launches()] if self.trace else []

    @cached_property
    def digest(self) -> Digest | None:
        """The stored one only saves time. None if the node never got as far as recording."""
        try:
            stored: Digest = json.loads((self.path / DIGEST).read_bytes())
            return stored
        except (FileNotFoundError, ValueError):
            pass
        except OSError as error:
            raise damaged(self.path, error) from None
        return _digest(self.trace, self.recordings) if self.trace and self.recordings else None

    def store_digest(self) -> None:
        write_whole(self.path / DIGEST, json.dumps(self.digest) + "\n")


def _digest(node: NodeTrace, recordings: list[Recording]) -> Digest:
    host, explores = HostEnergy(node, recordings), any(r.launch.noted("window") for r in recordings)
    from dvfs.results.notes import about_recording  # the package imports this module

    remarks = [remark for recording in recordings for remark in about_recording(recording)]
    return {
        **{
            k: node.start[k]
            for k in ("host", "epoch_s", "installed_gpus", "holds_all_cpus", "slurm")
        },
        "time_s": max(recording.duration_s for recording in recordings),
        "has_ended": node.end_s is not None,
        "faults": node.faults,
        "remarks": list(dict.fromkeys(remarks)),
        "patterns": sorted({note["pattern"] for note in node.noted("pattern")}),
        "size": node.size,
        "statuses": {str(note["joined"]): None for note in node.noted("joined")}
        | {str(note["left"]): note["status"] for note in node.noted("left")},
        "gpus": [_gpu(recording) for recording in recordings],
        "ranks": _ranks(node, recordings),
        "power_w": host.power_w(),
        "not_measured": host.not_measured(),
        "host_j": {} if explores or not node.sensors else host.by_function(),
        "discrepancies": list(host.discrepancies()),
    }


def _gpu(recording: Recording) -> dict[str, Any]:
    launch, timeline, meter = recording.launch, recording.timeline, recording.meter
    whole = profile_launch(recording, launch.record.trial.schedule)
    table = whole.table
    explored_s = np.zeros(len(timeline.names))
    if launch.windows:
        explored_s = timeline.total(timeline.lengths_s * usable_segments(recording))
    table["explored_s"] = table["function"].map(dict(zip(timeline.names, explored_s, strict=True)))
    start_s, end_s = np.reshape([(w.start_s, w.end_s) for w in launch.windows], (-1, 2)).T
    windows_j = meter.between(start_s, end_s) if meter else start_s * np.nan
    return {
        "number": launch.number,
        **{key: getattr(launch.gpu, key) for key in ("name", "uuid", "card", "includes_cpu")},
        "ranks": launch.ranks,
        "leads": any(window.leads for window in launch.windows),
        "energy_j": whole.energy_j,
        "functions": {name: _cells(column) for name, column in table.items()},
        "windows": [
            [window.trial.number, window.first, window.steps, joules]
            for window, joules in zip(launch.windows, windows_j.tolist(), strict=True)
        ],
    }


def _cells(column: Any) -> list[Any]:
    return list(column.to_numpy(object, na_value=None).tolist())


def _ranks(node: NodeTrace, recordings: list[Recording]) -> list[dict[str, Any]]:
    """Each rank's own clock: the time of its threads in each region, whoever shares its GPU."""
    ranks: dict[int, dict[str, Any]] = {}
    known = [*(rank for each in recordings for rank in each.launch.ranks), *node.ranks.values()]
    left_s = {note["left"]: node.seconds(note["at_ns"]) for note in node.noted("left")}
    cut_short = {node.ranks[note["lane"]] for note in node.noted("broke_off")}
    for rank in sorted(set(known)):
        lanes = [node.events(lane) for lane, owner in node.ranks.items() if owner == rank]
        seconds: Counter[str] = Counter()
        calls: Counter[str] = Counter()
        for lane in lanes:
            spent_s = np.bincount(lane.place[:-1], np.diff(lane.at_s), len(lane.paths)).tolist()
            entries = np.bincount(lane.place[lane.enters], minlength=len(lane.paths)).tolist()
            for path, time_s, count in list(zip(lane.paths, spent_s, entries, strict=True))[1:]:
                seconds[path[-1]] += time_s
                calls[path[-1]] += count
        last_s = [float(lane.at_s[-1]) for lane in lanes if len(lane.at_s)]
        ranks[rank] = {
            "rank": rank,
            "time_s": left_s.get(rank, max(last_s, default=None)),
            "was_cut_short": rank in cut_short,
            "functions": list(seconds),
            "seconds": list(seconds.values()),
            "calls": list(calls.values()),
        }
    return list(ranks.values())
