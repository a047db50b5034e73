"""Each study with --quick: on the simulator, and on the stand-ins for a real node."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from messagelib.bucket_sort import BucketSort
from pytest import approx
from standin.node import APP, UNTOUCHED, wait_for, write_script
from standin.sysfs import Sysfs

import dvfs

ROOT = Path(__file__).parent.parent
MPIEXEC = Path(sys.executable).with_name("mpiexec")
REAL, SIMULATED, NOT_MEASURED = "real hardware", "simulated", "not measured"
ON_SIMULATOR = "--device sim:a100"


def study(name, words="", *more, node=None, status=0, out="out"):
    """Returns what it said."""
    command = [ROOT / "studies" / f"{name}.py", "--quick", "--out", out, *words.split(), *more]
    if node:
        return node.python(*command, env={"DVFS_READ_ONLY": "1"}).finish(status).said
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=180)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def table(name, out="out"):
    return pd.read_csv(Path(out, f"{name}.csv"))


def figure_labels():
    """The title of each figure on the page, which is its source."""
    page, decode = Path("out/study.html").read_text(), json.JSONDecoder().raw_decode
    body = page.partition("<h1>")[2]
    assert "src=" not in body
    labels = []
    for call in body.split("Plotly.newPlot(")[1:]:
        traces, end = decode(call, call.index("["))
        assert traces
        labels.append(decode(call, call.index("{", end))[0]["title"]["text"])
    return labels


def test_sph_on_the_simulator():
    study("sph_exa_energy", f"{ON_SIMULATOR} --sides 9 --rounds 2")
    assert figure_labels() == ["Simulated: SIMULATED A100"] * 6
    parts, functions = table("by_device"), table("by_function")
    gpu = parts[parts["part"] == "gpu"].set_index("case")["energy_j"]
    assert gpu.to_dict() == approx(functions.groupby("case")["energy_j"].sum().to_dict(), 1e-4)
    host = parts[parts["part"] != "gpu"]
    assert set(host["source"]) == {NOT_MEASURED} and host["energy_j"].isna().all()
    assert set(functions[functions["function"] == "Gravity"]["case"]) == {"evrard"}

    clocks = table("by_clock").set_index(["function", "core_mhz"])
    assert list(clocks.loc["(all)"].index) == [1005, 1140, 1275, 1410]
    assert clocks.loc[("MomentumEnergy", 1005), "time_ratio"] == approx(1410 / 1005, 0.04)
    assert clocks.loc[("DomainDecompAndSync", 1005), "time_ratio"] == approx(1, 0.04)
    # The study's own sum over the functions is the planner's.
    gains = table("policy_gain").set_index(["basis", "policy"])["edp_saving_pct"]
    least = clocks.loc["(all)", "edp_ratio"].min()
    assert gains["predicted", "one clock"] == approx(100 * (1 - least), abs=0.1)
    assert gains["verified", "per function"] == approx(gains["predicted", "per function"], abs=6)


def test_sph_on_a_read_only_gpu_measures_and_leaves_out_the_clocks(node):
    with Sysfs("sys", cpu_w=120, memory_w=30).rapl():
        said = study("sph_exa_energy", "--backend numpy --sides 9 --steps 20", node=node)
    assert "Clocks at side 9: not measured" in said and "DVFS_READ_ONLY" in said
    assert "the GPU was idle" in said
    assert [label.partition(":")[0] for label in figure_labels()] == ["Real hardware"] * 2
    parts = table("by_device").query("case == 'evrard'").set_index("part")
    assert list(parts["energy_pct"][:3]) == approx([25, 60, 15], abs=4)  # the GPU idles at 50 W
    assert list(parts["source"]) == [REAL, REAL, REAL, NOT_MEASURED]
    assert list(table("by_clock")["source"]) == [NOT_MEASURED]
    assert node.gpu.writes == 0


def test_a_real_gpu_is_not_measured_while_numpy_does_the_work(node):
    said = study("gpgpu_characterisation", node=node, status=1)
    assert "--backend cupy needs CuPy and a GPU" in said and not figure_labels()


def test_characterisation_on_the_simulator():
    said = study("gpgpu_characterisation", ON_SIMULATOR)
    assert "ECC: not measured" in said
    assert figure_labels() == ["Simulated: SIMULATED A100"] * 4
    kinds = table("by_kind")
    assert list(kinds[kinds["factor"] == "ECC"]["source"]) == [NOT_MEASURED]
    time = kinds.set_index(["factor", "level", "kind"])["time_ratio"].to_dict()
    assert time["core clock", "1005", "compute"] == approx(1410 / 1005, 0.03)
    assert time["core clock", "1005", "memory"] == approx(1, 0.03)
    assert time["memory clock", "1215", "compute"] == approx(1, 0.03)
    assert time["memory clock", "1215", "memory"] == approx(1593 / 1215, 0.03)
    default_s = table("default").set_index("region")["time_s"]
    ratio = table("ratios").set_index(["factor", "region"])["time_ratio"].to_dict()
    for factor, region, base in (
        ("implementation", "bfs.frontier.road", "bfs.topology.road"),
        ("input", "spmv.warp.scale-free", "spmv.warp.road"),
    ):
        assert ratio[factor, region] == approx(default_s[region] / default_s[base], 1e-4)


def test_characterisation_compares_runs_in_both_ecc_modes_and_sets_nothing(node):
    write_script(
        """
        import dvfs
        from standin.gpu import own_gpu
        for _ in range(2):
            with dvfs.region("triad.plain.random"):
                own_gpu().run("memory", 15 if own_gpu().ecc else 10)
        """,
        "suite.py",
    )
    for mode in (0, 1):
        node.gpu.set(ecc=mode, ecc_pending=mode)
        node.dvfs(f"measure --app suite.py --out ecc-{mode}")
    words = "--backend numpy --steps 2 --mem-freqs 800 --ecc-from ecc-1 ecc-0"
    said = study("gpgpu_characterisation", words, node=node)
    assert "The core clock: not measured" in said and "The memory clock: not measured" in said
    (row,) = table("ratios").query("factor == 'ECC'").itertuples()
    assert (row.kind, row.source) == ("memory", REAL)
    assert (row.time_ratio, row.energy_ratio, row.power_ratio) == approx((1.5, 1.5, 1), 0.12)
    assert node.gpu.writes == 0 and node.gpu.settings() == UNTOUCHED


def test_beyond_the_average_simulates_the_gpu_and_times_real_messages():
    study("beyond_the_average", ON_SIMULATOR)
    sources = [label.partition(":")[0] for label in figure_labels()]
    assert sources == ["Simulated"] * 3 + ["Real hardware"]
    use = table("utilisation")
    assert len(use) == 4 and set(use["source"]) == {SIMULATED}
    for columns in ("^(low|moderate|severe)_", "^bin_"):
        assert list(use.filter(regex=columns).sum(axis=1)) == approx([100] * 4, 1e-4)
    # A low average, with functions in it that use all of the bandwidth.
    assert use.query("resource == 'bandwidth'").eval("average_pct < 40 and severe_pct > 4").all()

    calls = dvfs.load("out/runs/cpu-turbulence-2").job.rank_functions
    computing = set(dvfs.load("out/runs/turbulence-1").profile["function"])
    sending_s = calls[~calls["function"].isin(computing)].groupby("rank")["time_s"].sum()
    share = (sending_s / calls.groupby("rank")["time_s"].sum()).mean()
    assert list(table("communication")["communication_pct"]) == approx([0, 100 * share], 1e-4)


def test_mpi_energy_counts_the_node_once_and_checks_each_mode():
    # MPICH ignores this variable, so only what is rendezvous anyway may be called that.
    words = "--set rendezvous MPIR_CVAR_NEMESIS_SHM_EAGER_MAX_SZ=1"
    with Sysfs("sys", cpu_w=120, memory_w=30, tick_s=0.005).rapl(sockets=1):
        said = study("mpi_energy", words)
    assert "rendezvous on 2 ranks, at 1024 bytes: not measured" in said
    assert [label.partition(":")[0] for label in figure_labels()] == ["Real hardware"] * 8
    rows = table("operations")
    (ignored,) = rows[rows["energy_source"] != REAL].itertuples()
    assert (ignored.mode, ignored.protocol, ignored.source) == ("rendezvous", "eager", NOT_MEASURED)
    assert np.isnan([ignored.time_s, ignored.energy_j]).all()

    rows = rows[rows["source"] == REAL]
    assert (rows["window_s"] >= 0.1).all()
    for column, watts in (("energy_j", 150), ("cpu_energy_j", 120), ("memory_energy_j", 30)):
        assert (rows[column] / rows["time_s"]).median() == approx(watts, 0.05)
    assert rows["other_energy_j"].isna().all()
    seen = rows.query("operation == 'PingPong' and bytes == 65536").set_index("mode")
    assert seen.loc[["polling", "eager"], "protocol"].tolist() == ["rendezvous", "eager"]
    assert seen.loc[["polling", "blocking"], "waits"].tolist() == ["polling", "blocking"]
    assert {"Sort", "Sort.Allreduce", "Sort.Alltoall", "Sort.Alltoallv"} <= set(rows["operation"])


def test_mpi_energy_adds_up_two_nodes_and_tells_the_operations_apart():
    """The launcher gives each rank a node of its own, by the names that Slurm and MPICH heed."""
    rank = 'export SLURMD_NODENAME=node$PMI_RANK MPI_LOCALNRANKS=1; exec "$@"'
    launcher = f"mpiexec -genv MPIR_CVAR_NOLOCAL 1 -n {{ranks}} sh -c '{rank}' sh"
    words = "--modes polling --operations Idle Wait --window-s 0.7 --launcher"
    log = Path("out/runs/polling-2.log")
    with Sysfs("sys", cpu_w=40, memory_w=10).rapl() as tree, ThreadPoolExecutor() as pool:
        running = pool.submit(study, "mpi_energy", words, launcher)
        wait_for(lambda: running.done() or (log.exists() and "Idle takes" in log.read_text()))
        tree.watts["cpu"] = 140
        running.result()
    rows = table("operations")
    assert list(rows["nodes"]) == [2, 2]
    assert list(rows["energy_j"] / rows["time_s"]) == approx([2 * 50, 2 * 150], 0.15)


def test_mpi_energy_without_sensors_gives_time_alone():
    said = study("mpi_energy", "--modes polling --operations Bcast --bytes 8")
    (row,) = table("operations").itertuples()
    assert (row.source, row.energy_source) == (REAL, NOT_MEASURED)
    assert row.time_s > 0 and np.isnan(row.energy_j) and "No energy sensor" in said


def test_every_operation_is_right_on_an_odd_number_of_ranks():
    words = ["--window-s", "0.001", "--bytes", "20", "--keys", "1000", "--json", "log.json"]
    subprocess.run(
        [MPIEXEC, "-n", "3", sys.executable, ROOT / "kernels/messages.py", *words], check=True
    )
    records = json.loads(Path("log.json").read_text())
    assert len({record["region"] for record in records}) == 6 + 3 + 6


class Alone:
    """A communicator of one rank."""

    rank, size = 0, 1
    Allreduce = Alltoall = staticmethod(lambda sent, received: np.copyto(received, sent))
    Alltoallv = staticmethod(lambda sent, received: np.copyto(received[0], sent[0]))
    allgather, allreduce = staticmethod(lambda value: [value]), staticmethod(lambda value: value)


@pytest.mark.parametrize("spoil", [np.flip, lambda keys: keys[1:], lambda keys: keys + 1])
def test_the_sort_rejects_a_wrong_result(spoil):
    sort = BucketSort(Alone(), keys=500, seed=0)
    sort.run()
    assert sort.is_right() and list(sort.sorted) == sorted(sort.keys)
    sort.sorted = spoil(sort.sorted)
    assert not sort.is_right()


def test_perun_finds_the_stand_ins_sensors_parts_and_cost(node):
    node.gpu.set(counter_rate=1.25)  # its counter runs fast
    tree = Sysfs("sys", cpu_w=120, memory_w=30, other_w=200, gpu_j=lambda: node.gpu.counter_j)
    with tree.rapl().cray():
        study("perun_sensors", "--rounds 2 --", sys.executable, APP, "--steps", "20", node=node)
    assert [label.partition(":")[0] for label in figure_labels()] == ["Real hardware"] * 3
    pairs = table("discrepancies").groupby("pair")["discrepancy_pct"].mean()
    assert pairs["gpu: driver's power against driver's counter"] == approx(-20, abs=5)
    assert pairs["cpu: RAPL counter against Cray counter"] == approx(0, abs=6)
    parts = table("parts").set_index("part")
    assert list(parts["power_w"][1:]) == approx([120, 30, 200], 0.15)
    assert parts["energy_pct"].sum() == approx(100, 1e-4)

    cost = table("overhead").set_index("quantity")
    time, energy = (cost.loc[f"{name} of the whole command"] for name in ("time", "energy"))
    # The stand-in draws its idle power while dvfs starts and analyses.
    assert energy["extra"] / time["extra"] == approx(350 + 50 * 1.25, 0.15)
    assert time["plain"] > 20 * 0.06 and set(cost["source"]) == {REAL}
    assert (cost["extra_error_pct"] > 0).all()
    assert node.gpu.writes == 0


def test_perun_without_sensors_gives_time_alone():
    study("perun_sensors", "--device cpu")
    assert list(table("overhead")["source"]) == [REAL, NOT_MEASURED] * 2
    assert set(table("parts")["source"]) == set(table("discrepancies")["source"]) == {NOT_MEASURED}
    assert len(figure_labels()) == 1


@pytest.mark.parametrize(
    ("name", "words", "status", "advice"),
    [
        ("mpi_energy", "--out .", 1, "nothing is overwritten"),
        ("mpi_energy", "--launcher no-such-launcher={ranks}", 1, "Name yours with --launcher"),
        ("gpgpu_characterisation", "--ecc-from nowhere", 2, "--ecc-from: "),
    ],
)
def test_bad_options_get_advice(name, words, status, advice):
    Path("earlier.csv").write_text("kept")
    assert advice in study(name, words, status=status)
    assert Path("earlier.csv").read_text() == "kept"
