import json
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import suite
from scipy.sparse.csgraph import dijkstra
from suitelib import PROGRAMS
from suitelib.graphs import road, scale_free

import dvfs

SMALL = ["--backend", "numpy", "--size", "0.05", "--steps", "2"]


def listed(capsys, *words):
    suite.main(["--list", *words])
    return json.loads(capsys.readouterr().out)


def test_the_list_has_three_programs_of_each_kind(capsys):
    rows = listed(capsys)
    kinds = Counter({row["program"]: row["kind"] for row in rows}.values())
    assert kinds == {"compute": 3, "memory": 3, "irregular": 3}
    assert len({row["region"] for row in rows}) == len(rows)


def test_choices_narrow_each_other(capsys):
    rows = listed(capsys, "--program", "bfs", "sssp", "--implementation=frontier", "--input=road")
    assert [row["region"] for row in rows] == ["bfs.frontier.road", "sssp.frontier.road"]


def test_each_step_runs_every_listed_region_with_its_work(capsys, monkeypatch):
    calls = []
    monkeypatch.setattr(
        dvfs, "region", lambda name, **work: nullcontext(calls.append((name, work)))
    )
    regions = [row["region"] for row in listed(capsys)]
    suite.main([*SMALL, "--repeats", "3"])
    assert capsys.readouterr().out.endswith("all results are right\n")
    assert [name for name, _ in calls] == regions * 2
    work = dict(calls)
    assert all(type(amount) is int for amounts in work.values() for amount in amounts.values())
    assert work["triad.plain.random"] == {"flops": 3 * 2 * 3277, "bytes": 3 * 24 * 3277}
    assert work["bfs.topology.road"]["bytes"] > 3 * work["bfs.frontier.road"]["bytes"]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("size", [1e-9, 0.05])
def test_the_check_rejects_a_wrong_result(name, size):
    kind = PROGRAMS[name]
    program = kind(np, kind.implementations[0], kind.inputs[0], size, seed=1)
    program.run()
    assert program.is_right()
    program.result.flat[program.sample[0]] += 1
    assert not program.is_right()


def test_a_wrong_result_fails_the_run(monkeypatch):
    monkeypatch.setattr(PROGRAMS["triad"], "run_numpy", lambda self: None)
    with pytest.raises(SystemExit, match=r"Wrong result from triad\.plain\.random\.$"):
        suite.main([*SMALL, "--kind", "memory"])


def test_roads_have_long_paths_and_scale_free_graphs_have_hubs():
    def shape(graph):
        degree = np.diff(graph.indptr)
        hops = dijkstra(graph, indices=degree.argmax(), unweighted=True)
        return degree.max(), hops[np.isfinite(hops)].max()

    random = np.random.default_rng(0)
    (road_degree, road_hops), (degree, hops) = (shape(f(4096, random)) for f in (road, scale_free))
    assert road_degree == 4 and road_hops > 64
    assert degree > 500 and hops < 8


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--program fft", "choose from"),
        ("--program gemm bfs --input road", "--program gemm fits none"),
        ("--size 0", "positive"),
        ("--size nan", "positive"),
        ("--repeats 0", "at least 1"),
    ],
)
def test_bad_options_get_advice(words, advice, capsys):
    with pytest.raises(SystemExit, match="2"):
        suite.main(words.split())
    assert advice in capsys.readouterr().err


def test_a_simulated_sweep_slows_compute_and_not_memory():
    words = "sweep --app suite.py --device sim:a100 --freqs 1005,1410 --out out -- "
    words += "--backend numpy --program gemm triad --implementation tiled plain"
    subprocess.run([sys.executable, "-m", "dvfs", *words.split()], check=True, capture_output=True)
    time_s = dvfs.load("out").profile.pivot_table("time_s", "function", "core_mhz")
    slowdown = time_s[1005] / time_s[1410]
    assert slowdown["gemm.tiled.random"] > 1.25 and slowdown["triad.plain.random"] < 1.1
