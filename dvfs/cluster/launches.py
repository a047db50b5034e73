"""One launch on all of its nodes: what it adds up to, and the GPU that stands for it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from dvfs.attribution.parts import PART_NAMES
from dvfs.attribution.recording import Recording
from dvfs.cluster.digest import NodeRecord
from dvfs.cluster.merge import Merged
from dvfs.cluster.pacing import busiest, peers_of
from dvfs.devices.base import GpuInfo
from dvfs.goal import Goal
from dvfs.trace.folder import ResultFolder
from dvfs.trace.reader import Window, damaged
from dvfs.trace.writer import DIGEST, node_folders


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would walk all the digests again and again as they pile up, and they hold no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class JobLaunch:
    def __init__(self, path: Path, only_node: str | None = None) -> None:
        """While a job runs, the lead looks at its own node alone."""
        self.path = path
        folders = [each for each in node_folders(path) if only_node in (None, each.name)]
        records = [NodeRecord(folder) for folder in folders]
        with _collector_paused():
            self.nodes = [
                node
                for node in records
                if (node.digest if (node.path / DIGEST).exists() else node.recordings)
            ]

    @cached_property
    def merged(self) -> Merged:
        return Merged([node.digest for node in self.nodes if node.digest])

    @property
    def is_one_gpu(self) -> bool:
        return len(self.nodes) == 1 and len(self.nodes[0].recordings) == 1

    @cached_property
    def recording(self) -> Recording:
        if self.is_one_gpu:
            return self.nodes[0].recordings[0]
        row = busiest(self.merged)
        digest, gpu = self.merged.gpu_digests[row]
        node = next(node for node in self.nodes if node.digest is digest)
        found = next(
            (each for each in node.recordings if each.launch.number == gpu["number"]), None
        )
        if found is None:
            raise damaged(node.path, "a GPU's record is missing")
        return replace(found, peers=peers_of(self.merged, row))

    def trials_measured(self) -> list[Window]:
        """The lead GPU's windows, by which the agent counts a trial as done."""
        if self.is_one_gpu or not self.recording.launch.repeats:
            return self.recording.launch.windows
        for node in self.nodes:
            if node.digest and any(gpu["leads"] for gpu in node.digest["gpus"]):
                led = (w for each in node.recordings for w in each.launch.windows if w.leads)
                return sorted(led, key=lambda window: window.start_s)
        return []

    @property
    def has_host_sensors(self) -> bool:
        trace = self.nodes[0].trace
        return bool(trace and trace.sensors)


def read_launches(
    folder: ResultFolder, only_node: str | None = None, without: Path | None = None
) -> list[JobLaunch]:
    """Those that got as far as starting. `only_node` is about the last."""
    paths = [path for path in folder.launches() if path != without]
    launches = (JobLaunch(path, only_node if path == paths[-1] else None) for path in paths)
    return [launch for launch in launches if launch.nodes]


def first_gpu(folder: ResultFolder) -> GpuInfo | None:
    """Without reading every node's trace."""
    nodes = (NodeRecord(node) for path in folder.launches() for node in node_folders(path))
    return next((each.launch.gpu for node in nodes for each in node.recordings), None)


def with_host(goal: Goal, launches: list[JobLaunch]) -> Goal:
    """The host draws power while a slowed GPU works. That is the job's if it holds whole nodes."""
    if goal.counts == "gpu" or goal.host_power_w or not launches:
        return goal
    if not launches[-1].has_host_sensors:
        return goal
    merged = max(
        (each.merged for each in launches if each.has_host_sensors), key=lambda m: m.time_s
    )
    power_w = merged.host_power_w()
    if power_w is None or not (goal.counts == "node" or merged.nodes["is_whole"].all()):
        return goal
    parts = " + ".join(PART_NAMES[part] for part in merged.host_parts)
    return replace(goal, host_power_w=round(power_w, 1), host_parts=parts)
