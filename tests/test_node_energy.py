"""The host's sensors and Slurm's clocks, through the commands."""

import json
from pathlib import Path

import pytest
from standin.node import read_summary, write_script
from standin.sysfs import Sysfs

import dvfs


def test_an_unreadable_sensor_is_not_measured(node, tmp_path):
    tree = Sysfs(tmp_path / "sys").rapl()
    for counter in tree.root.glob("class/powercap/*/energy_uj"):
        counter.unlink()
        counter.mkdir()  # which root cannot read either
    done = node.dvfs("measure --app APP --out out -- --steps 5")
    assert "CPU energy is not measured" in done.said and "Ask an administrator" in done.said
    assert read_summary()["job"]["energy_j"]["cpu"] is None
    assert "cpu_energy_j" not in dvfs.load("out").profile


def test_the_cpu_of_an_mi300a_is_not_added_twice(node, tmp_path):
    node.gpu.become_amd(model="MI300A")
    with Sysfs(tmp_path / "sys").rapl(dram=False):
        done = node.dvfs("measure --app APP --out out -- --steps 10")
    results = dvfs.load("out")
    assert results.job.parts_j["cpu"] is None and results.job.host_power_w() is None
    assert "not added again" in done.said


@pytest.mark.parametrize("source", ["rapl", "cray"])
def test_energy_is_broken_down_by_part_and_function(node, tmp_path, source):
    tree = Sysfs(tmp_path / "sys", gpu_j=lambda: node.gpu.joules)
    with tree.rapl(range_uj=20_000_000) if source == "rapl" else tree.rapl().cray():
        done = node.dvfs("measure --app APP --out out -- --steps 40")
    summary = read_summary()
    parts_w = {p: j and j / summary["time_s"] for p, j in summary["job"]["energy_j"].items()}
    assert (parts_w["cpu"], parts_w["memory"]) == pytest.approx((120, 30), rel=0.05)
    row = next(row for row in summary["functions"] if row["function"] == "compute")
    assert row["cpu_energy_j"] == pytest.approx(120 * row["time_s"], rel=0.25)
    compared = {
        (each["part"], each["other_sensor"]): each for each in summary["job"]["discrepancies"]
    }
    assert abs(compared["gpu", "driver's power"]["discrepancy"]) < 0.08
    if source == "rapl":
        assert parts_w["other"] is None and "not measured" in done.said
    else:
        assert parts_w["other"] == pytest.approx(50, abs=15)
        assert row["other_energy_j"] == pytest.approx(50 * row["time_s"], rel=0.4)
        assert abs(compared["gpu", "Cray counter"]["discrepancy"]) < 0.08
        assert abs(compared["cpu", "RAPL counter"]["discrepancy"]) < 0.05


def test_rapl_alone_measures_a_machine_with_no_gpu(node, tmp_path):
    node.with_gpus(0)
    script = write_script("""
        import time, dvfs
        with dvfs.region("long"):
            time.sleep(1.5)
    """)
    assert "--device cpu" in node.dvfs(f"measure --app {script} --out out", 1).said
    with Sysfs(tmp_path / "sys").rapl(range_uj=25_000_000):  # several wraps in the region
        node.dvfs(f"measure --app {script} --out out")
    summary = read_summary()
    assert summary["scope"] == "CPU + memory"
    assert summary["functions"][0]["energy_j"] == pytest.approx(150 * 1.5, rel=0.06)


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_plan_counts_the_host_on_a_whole_node_only(node, tmp_path, gpus):
    node.with_gpus(gpus)
    options = "--freqs 600:1500:450 --repeats 1 --out out -- --until out/policy.json"
    with Sysfs(tmp_path / "sys").rapl():
        done = node.dvfs(f"sweep --app APP {options}")
    assert dvfs.load("out").policy.host_power_w == pytest.approx(150 * (gpus == 1), rel=0.03)
    assert ("only part of a node" in done.said) == (gpus == 2)
    node.dvfs(f"plan out --scope {'gpu' if gpus == 1 else 'node'} --out other")
    assert dvfs.load("other").policy.host_power_w == pytest.approx(150 * (gpus == 2), rel=0.03)
    assert ("as measured" in read_summary("other")["scope"]) == (gpus == 2)


def test_clocks_that_slurm_sets(node):
    for mhz in (0, 1200, 900):
        node.gpu.set(core_lock_mhz=mhz)
        node.dvfs(f"measure --app APP {f'--at {mhz}' * bool(mhz)} --out at-{mhz} -- --steps 12")
    done = node.dvfs("plan at-0 at-1200 at-900 --objective energy --out out")
    srun_line = read_summary()["srun"]
    assert srun_line["option"] == "--gpu-freq=900" and "srun --gpu-freq=900" in done.said
    assert 0.1 < srun_line["energy_saving"] < 0.5 and not node.gpu.writes
    assert json.loads(Path("out/policy.json").read_text())["device"] == "Stand-in A"

    wrong = node.dvfs("measure --app APP --at 1.2GHz --out wrong -- --steps 6", 1)
    assert "ran at 900 MHz" in wrong.said and dvfs.load("wrong").profile["core_mhz"].isna().all()
    assert "ran at 900 MHz" in node.dvfs("plan at-0 wrong", 1).said
    node.dvfs("measure --app APP --at 900 --out fewer -- --steps 6")
    assert "did different work" in node.dvfs("plan at-0 fewer", 1).said


def test_the_report_sets_slurm_beside_ours(node, tmp_path):
    node.dvfs("measure --app APP --out out -- --steps 5", env={"SLURM_JOB_ID": "77"})
    start_s = round(dvfs.load("out").job.digests[0]["epoch_s"])
    sacct = tmp_path / "sacct"
    sacct.write_text(f"#!/bin/sh\necho '77|77|9000|{start_s - 20}|{start_s + 10}|1'\n")
    sacct.chmod(0o755)
    done = node.dvfs("report out", env={"PATH": f"{tmp_path}:{node.env['PATH']}"})
    assert "Slurm, job 77: 9.00 kJ" in done.said and "Before it" in done.said
