"""What planning, tuning and reporting cost, and how near the plan is to the optimum."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from applications import CLOCKS, random_case

from dvfs.goal import Goal
from dvfs.results.choice import Choice
from dvfs.trace.folder import Run
from dvfs.trace.reader import Array
from speedlib.bench import DVFS, Bench, Row

SWITCH_S, CALLS = 0.002, 100
MAX_PRICES, TIGHT = 64, 1e-5


def random_curves(functions: int, settings: int, seed: int) -> tuple[pd.DataFrame, Array, Array]:
    """A table, and its times and energies as functions × settings. The last is the fastest."""
    rng, clocks_mhz = np.random.default_rng(seed), np.linspace(600, 1800, settings).round()
    clock = clocks_mhz / clocks_mhz[-1]
    bound, busy_w = rng.uniform(0.2, 1.2, (functions, 1)), rng.uniform(100, 300, (functions, 1))
    time_s = rng.lognormal(-3, 0.8, (functions, 1)) * (1 + (bound / clock) ** 4) ** 0.25
    energy_j = time_s * (80 + busy_w * clock * np.maximum(clock, 0.7) ** 2)
    table = pd.DataFrame(
        {
            "function": np.repeat([f"f{number}" for number in range(functions)], settings),
            "core_mhz": np.tile(clocks_mhz.astype(int), functions),
            "mem_mhz": np.nan,
            "power_limit_w": np.nan,
            "time_s": time_s.ravel(),
            "energy_j": energy_j.ravel(),
            "calls": CALLS,
        }
    )
    return table, time_s, energy_j


def _cheapest_ring(costs: Array, switch: float) -> float:
    """Exact, by dynamic programming from each setting of the first function."""
    same = np.eye(costs.shape[1], dtype=bool)
    best = np.where(same, costs[0], np.inf)
    for row in costs[1:]:
        best = np.minimum(best, best.min(axis=1, keepdims=True) + switch) + row
    return float((best + switch * ~same).min())


def least_edp(time_s: Array, energy_j: Array, switch_s: float) -> float:
    """A lower bound on the EDP of one turn through the functions, without the planner's code.

    Every schedule lies above each line energy + price × time = least. Along a line, EDP is least
    at an end, so the least EDP at a corner of those lines bounds every schedule's."""
    mean_w = energy_j[:, -1].sum() / time_s[:, -1].sum()

    def least(price_w: float) -> float:
        return _cheapest_ring(energy_j + price_w * time_s, switch_s * (mean_w + price_w))

    lines = {price_w: least(price_w) for price_w in mean_w * np.array([1e-6, 1, 1e6])}
    while True:
        prices_w, sums_j = np.array(sorted(lines.items())).T
        corners_s = np.diff(sums_j) / np.diff(prices_w)
        edps = corners_s * (sums_j[1:] - prices_w[1:] * corners_s)
        low, high = prices_w[edps.argmin() :][:2]
        if len(lines) >= MAX_PRICES or high / low < 1 + TIGHT:
            return float(edps.min())
        lines[(low * high) ** 0.5] = least((low * high) ** 0.5)


def planner(bench: Bench) -> Iterator[Row]:
    size = bench.size(200, 8)
    table, time_s, energy_j = random_curves(size, size, bench.seed)
    started_s = time.monotonic()
    best = Choice.from_table(table, Run("plan", [], switch_s=SWITCH_S, raw=True)).plan.best
    spent_s = time.monotonic() - started_s
    gap = best.time_s * best.energy_j / CALLS**2 / least_edp(time_s, energy_j, SWITCH_S) - 1
    what = f"Planning {size} functions × {size} settings, with switch costs"
    yield Row(what, "under 5 s", f"{spent_s:.2f} s", is_met=spent_s < 5)
    what = "Its EDP above a lower bound on the optimum"
    yield Row(what, "within 0.1%", f"{gap:.4%}", is_met=gap < 0.001)


def commands(bench: Bench) -> Iterator[Row]:
    for functions, settings in [(8, 12), (200, 200)][: bench.size(2, 1)]:
        path, (table, _, _) = bench.new_path(".csv"), random_curves(functions, settings, bench.seed)
        noise = np.random.default_rng(bench.seed).lognormal(0, 0.005, (len(table), 2))
        table[["time_s", "energy_j"]] *= noise
        table.to_csv(path, index=False)
        done = bench.run(*DVFS, "plan", path, "--switch-ms", SWITCH_S * 1e3)
        what = f"`dvfs plan` of a noisy table of {functions} × {settings}, with its report"
        yield Row(what, "", f"{done.wall_s:.1f} s")
    if bench.quick:
        return
    out, rehearsal = bench.new_path(), random_case(bench.seed).rehearsal()
    started_s = time.process_time()
    rehearsal.explore(out, CLOCKS, Goal()).save()
    spent_s = time.process_time() - started_s
    yield Row("Tuning 60 simulated steps, from Python", "", f"{spent_s:.1f} s of CPU")
    for command in ("plan", "report"):
        done = bench.run(*DVFS, command, out)
        yield Row(f"`dvfs {command}` of that tuning", "", f"{done.wall_s:.1f} s")
