"""Seeded result folders of any size, written as the agent would, with their true totals."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from dvfs.agent.job import MEASURING
from dvfs.cluster.digest import NodeRecord
from dvfs.devices.base import Channel, GpuInfo
from dvfs.devices.host.base import SensorInfo
from dvfs.runtime.layout import BYTES, ENTER, EXIT, FLOPS, PLACE_SHIFT, VERSION, WAITED
from dvfs.settings import Trial
from dvfs.trace.folder import ResultFolder, Run
from dvfs.trace.reader import EVENT_TYPE, SAMPLE_TYPE, Array
from dvfs.trace.writer import DIGEST, SAMPLES, TraceWriter, events_file, gpu_folder, new_node_folder

GAP_SHARE, IDLE_W, CPU_W, NODE_REST_W = 0.02, 60.0, 140.0, 350.0
POLL_S, HOST_STEP_S = 0.004, 0.04
KINDS_OF_NODE = 3


@dataclass(frozen=True)
class Shape:
    """Of one node's trace."""

    calls: int = 2000  # of each rank
    functions: int = 20
    duration_s: float = 20.0
    step_s: float = 0.1  # of the energy counter
    declares: bool = False
    gpus: int = 1
    ranks_per_gpu: int = 1
    dies_per_card: int = 1
    host_sensors: bool = False
    seed: int = 0

    @property
    def ranks(self) -> int:
        return self.gpus * self.ranks_per_gpu


def new_launch(out: Path) -> Path:
    folder = ResultFolder.create(out, Run("measure", ["synthetic"]))
    launch = folder.new_launch({}, Trial(MEASURING, "measure"))
    folder.end_launch(0)
    return launch


def _calls(shape: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
    """The times of each entry and exit, and each call's function."""
    function = np.arange(shape.calls) % shape.functions
    sizes = np.random.default_rng(shape.functions).lognormal(0, 0.8, shape.functions)
    call_s = sizes[function] * rng.lognormal(0, 0.05, shape.calls)
    at_s = np.cumsum(np.column_stack([GAP_SHARE * call_s, call_s]))
    return at_s * (0.999 * shape.duration_s / at_s[-1]), function


def _events(at_s: Array, function: Array, declares: bool) -> Array:
    events = np.empty((len(function), 4 if declares else 2), EVENT_TYPE)
    events["at_ns"][:, -2:] = at_s.reshape(-1, 2) * 1e9
    events["code"][:, -2] = (function + 1) << PLACE_SHIFT | WAITED | ENTER
    events["code"][:, -1] = WAITED | EXIT
    if declares:
        events["at_ns"][:, :2] = np.outer(1 + function % 7, [1e8, 1e7]).view(np.int64)
        events["code"][:, :2] = FLOPS, BYTES
    return events


def _counter(channel: int, step_s: float, edges_s: Array, joules: Array) -> Array:
    """The readings of a counter that follows the given line."""
    steps_s = np.arange(0, edges_s[-1], step_s)
    samples = np.empty(len(steps_s), SAMPLE_TYPE)
    late_s = POLL_S / 2 if step_s > POLL_S else 0.0
    samples["at"], samples["before"] = (steps_s + late_s) * 1e9, (steps_s + late_s - POLL_S) * 1e9
    samples["channel"], samples["value"] = channel, np.interp(steps_s, edges_s, joules)
    return samples


def write_node(launch: Path, host: str, shape: Shape, first_rank: int = 0) -> tuple[Path, float]:
    """Returns the node's folder, and the joules that its cards took."""
    rng, path = np.random.default_rng(shape.seed), new_node_folder(launch, host)
    function_w = np.random.default_rng(shape.functions).uniform(120, 380, shape.functions)
    node, end_s = TraceWriter(path), shape.duration_s + 2 * shape.step_s
    sensors = [SensorInfo("rapl", "rapl", "cpu", True), SensorInfo("cray", "cray", "node", True)]
    node.note(
        host=host,
        begin_ns=0,
        epoch_s=0,
        installed_gpus=shape.gpus,
        holds_all_cpus=True,
        sensors=[asdict(each) for each in sensors if shape.host_sensors],
        unreadable={},
        slurm=[None, None],
    )
    cards_j, ticks_s = 0.0, np.arange(0, end_s, HOST_STEP_S)
    node_j = (CPU_W + NODE_REST_W) * ticks_s
    for lane in range(shape.ranks):
        number, rank = lane // shape.ranks_per_gpu, first_rank + lane
        at_s, function = _calls(shape, rng)
        _events(at_s, function, shape.declares).tofile(path / events_file(lane))
        node.note(lane=lane, version=VERSION, pid=lane, env={"PMI_RANK": str(rank)})
        node.note(lane=lane, on=[number])
        for index in range(shape.functions):
            node.note(lane=lane, place=index + 1, parent=0, name=f"f{index}")
        if lane % shape.ranks_per_gpu:
            continue
        if number % shape.dies_per_card == 0:  # its first rank decides what a card draws
            edges_s = np.concatenate([[0], at_s, [end_s]])
            power_w = np.full(len(edges_s) - 1, IDLE_W)
            power_w[1::2] = function_w[function]
            joules = np.append(0, np.cumsum(power_w * np.diff(edges_s)))
            cards_j += float(np.interp(shape.duration_s, edges_s, joules))
            node_j += np.interp(ticks_s, edges_s, joules)
            card = f"card-{rank}" if shape.dies_per_card > 1 else None
        gpu = TraceWriter(gpu_folder(path, number))
        info = GpuInfo("Synthetic GPU", f"GPU-{rank}", card=card)
        ranks = [*range(rank, rank + shape.ranks_per_gpu)]
        gpu.note(device=asdict(info), ranks=ranks, was_busy=False)
        gpu.flush()
        readings = _counter(Channel.ENERGY_J, shape.step_s, edges_s, joules)
        readings.tofile(gpu_folder(path, number) / SAMPLES)
    if shape.host_sensors:
        lines_j = enumerate((CPU_W * ticks_s, node_j))
        samples = [_counter(channel, HOST_STEP_S, ticks_s, line) for channel, line in lines_j]
        np.concatenate(samples).tofile(path / SAMPLES)
    node.note(end_ns=round(shape.duration_s * 1e9))
    node.flush()
    return path, cards_j


def write_job(out: Path, nodes: int, shape: Shape, traces_per_host: int = 1) -> float:
    """With every node's digest stored, as its agent leaves it. Returns the cards' joules.

    The nodes are of a few kinds, so that each kind is digested once."""
    launch, total_j = new_launch(out), 0.0
    kinds: dict[int, str] = {}
    for index in range(nodes):
        kind, host = index % KINDS_OF_NODE, f"node{index // traces_per_host:04}"
        own = replace(shape, seed=shape.seed + kind)
        path, cards_j = write_node(launch, host, own, index * shape.ranks)
        total_j += cards_j
        if kind not in kinds:
            kinds[kind] = json.dumps(NodeRecord(path).digest)
        digest, shift = json.loads(kinds[kind]) | {"host": host}, (index - kind) * shape.ranks
        for gpu in digest["gpus"]:
            gpu["ranks"] = [rank + shift for rank in gpu["ranks"]]
            gpu["uuid"] = f"GPU-{gpu['ranks'][0]}"
            gpu["card"] = gpu["card"] and f"card-{int(gpu['card'].partition('-')[2]) + shift}"
        for each in digest["ranks"]:
            each["rank"] += shift
        (path / DIGEST).write_text(json.dumps(digest))
    return total_j
