import itertools
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import dvfs

STUDIES = Path(__file__).parent.parent / "studies"


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    return lambda name: import_module(f"speedlib.{name}")


def test_the_quick_benchmark_prints_a_table_of_the_parts_asked_for():
    parts = ["regions", "agent", "calls", "analysis", "planner"]
    words = [sys.executable, STUDIES / "speed.py", "--quick", *parts]
    output = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = [line.split("|")[1:-1] for line in output.splitlines()[4:]]
    assert len(rows) == 11
    assert all(len(row) == 6 and row[2].strip() for row in rows)
    assert "--set-clocks" in rows[3][2]


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_is_the_least_edp_of_all_schedules(part, seed):
    planning, switch_s = part("planning"), 0.002
    _, time_s, energy_j = planning.random_curves(5, 6, seed)
    schedules = np.array(list(itertools.product(range(6), repeat=5)))
    stalls_s = switch_s * (schedules != np.roll(schedules, 1, axis=1)).sum(axis=1)
    mean_w = energy_j[:, -1].sum() / time_s[:, -1].sum()
    seconds, joules = (each[np.arange(5), schedules].sum(axis=1) for each in (time_s, energy_j))
    least = ((seconds + stalls_s) * (joules + stalls_s * mean_w)).min()
    assert least * (1 - 1e-4) <= planning.least_edp(time_s, energy_j, switch_s) <= least * 1.000001


@pytest.mark.parametrize(
    ("ranks_per_gpu", "dies_per_card", "traces_per_host"), [(3, 1, 1), (1, 2, 1), (2, 2, 2)]
)
def test_many_ranks_add_up(part, tmp_path, ranks_per_gpu, dies_per_card, traces_per_host):
    traces, count, duration_s = part("traces"), 40, 10.0
    sharing = {"ranks_per_gpu": ranks_per_gpu, "dies_per_card": dies_per_card}
    shape = traces.Shape(60, 3, duration_s, gpus=2, host_sensors=True, **sharing)
    true_j = traces.write_job(tmp_path / "out", count, shape, traces_per_host)
    results, hosts = dvfs.load(tmp_path / "out"), count // traces_per_host
    job = results.summary["job"]
    assert job["rank_count"] == count * shape.ranks
    assert (job["gpu_count"], job["node_count"]) == (2 * count, hosts)
    assert job["energy_j"]["gpu"] == pytest.approx(true_j, rel=0.005)
    assert job["energy_j"]["cpu"] == pytest.approx(hosts * traces.CPU_W * duration_s, rel=0.005)
    assert results.job.ranks["gpu_j"].sum() == pytest.approx(true_j, rel=0.005)
    assert results.profile["calls"] @ results.profile["energy_j"] == pytest.approx(
        true_j, rel=0.005
    )
    assert results.job.rank_functions["calls"].sum() == count * shape.ranks * shape.calls
