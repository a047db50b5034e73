"""What it costs to analyse long traces and large jobs."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from speedlib.bench import APPS, DVFS, PYTHON, Bench, Row
from speedlib.traces import Shape, new_launch, write_job, write_node

Cost = dict[str, float]
ABOUT_TEN, REPEATED_S = 12, 4
LEAST_MB = 5  # less than this hides under the peak that the imports reached


def _summary(bench: Bench, out: Path, true_j: float) -> Cost:
    """The best of three, where it is short enough for noise to matter."""
    costs: list[Cost] = []
    while len(costs) < bench.size(3, 1) and sum(each["s"] for each in costs) < REPEATED_S:
        costs.append(bench.run(*PYTHON, APPS / "summary.py", out).figures)
    cost = min(costs, key=lambda each: each["s"])
    if not math.isclose(cost["energy_j"], true_j, rel_tol=0.01):
        raise RuntimeError(f"The summary says {cost['energy_j']} J, and the truth is {true_j} J.")
    return cost


def _of_trace(bench: Bench, shape: Shape) -> Cost:
    out = bench.new_path()
    _, true_j = write_node(new_launch(out), "node", replace(shape, seed=bench.seed))
    cost = _summary(bench, out, true_j)
    shutil.rmtree(out)
    return cost


def _shown(cost: Cost) -> str:
    return f"{cost['s']:.2f} s, {cost['mb']:,.0f} MB"


def _growth(what: str, small: Cost, large: Cost) -> Row:
    time, memory = large["s"] / small["s"], large["added_mb"] / max(small["added_mb"], LEAST_MB)
    figure = f"{time:.1f}× the time ({large['s']:.2f} s), {memory:.1f}× the memory"
    return Row(what, "about 10×", figure, is_met=max(time, memory) < ABOUT_TEN)


def long_traces(bench: Bench) -> Iterator[Row]:
    calls, hour_s = bench.size(10_000_000, 1000), bench.size(3600, 10)
    cost = _of_trace(bench, Shape(calls, duration_s=hour_s, declares=True))
    what = f"Summary of {calls:,} calls that declare their work"
    yield Row(what, "under 20 s", _shown(cost), is_met=cost["s"] < 20)
    if not bench.quick:
        cost = _of_trace(bench, Shape(calls // 10, duration_s=4 * hour_s, step_s=0.004))
        yield Row("Summary of 4 hours of a counter that steps every 4 ms", "", _shown(cost))
        cost = _of_trace(bench, Shape(calls // 10, duration_s=hour_s, gpus=8, host_sensors=True))
        yield Row("Summary of 8 GPUs and the host: 1 hour, 1,000,000 calls each", "", _shown(cost))


def scaling(bench: Bench) -> Iterator[Row]:
    calls, names = bench.size(500_000, 200), bench.size(10_000, 10)
    shapes = {
        f"{calls:,} calls": [Shape(n * calls, duration_s=n * 20) for n in (1, 10)],
        f"{names:,} functions": [Shape(3 * n * names, n * names, declares=True) for n in (1, 10)],
    }
    for what, pair in list(shapes.items())[: bench.size(2, 1)]:
        small, large = (_of_trace(bench, shape) for shape in pair)
        yield _growth(f"Summary of ten times {what}", small, large)


def ranks(bench: Bench) -> Iterator[Row]:
    nodes = bench.size(512, 10)
    shape = Shape(400, 40, 5.0, gpus=bench.size(8, 1), host_sensors=True, seed=bench.seed)
    costs = []
    for count in (nodes // 10, nodes):
        out = bench.new_path()
        costs.append(_summary(bench, out, write_job(out, count, shape)))
    (small, large), what = costs, f"{nodes * shape.ranks:,} ranks of {shape.functions} functions"
    is_met = large["s"] < 30 and large["mb"] < 2000
    yield Row(f"Merging {what}", "under 30 s and 2 GB", _shown(large), is_met=is_met)
    yield _growth(f"Merging ten times {nodes // 10 * shape.ranks} ranks", small, large)
    report_s = bench.run(*DVFS, "report", out).wall_s
    yield Row(f"`dvfs report` of {what}", "under 30 s", f"{report_s:.1f} s", is_met=report_s < 30)
