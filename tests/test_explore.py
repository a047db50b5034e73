"""`sweep`, `tune` and `verify`, through the real pynvml."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from standin.node import UNTOUCHED, read_summary, wait_for, windows_in, write_policy

import dvfs

SWEEP = "sweep --app APP --out out"
TO_THE_END = "-- --until out/summary.json"  # which is written as soon as exploring is done


def profile():
    return pd.read_csv("out/profile.csv")


def policy():
    return json.loads(Path("out/policy.json").read_text())


def crash_after(node, command, windows):
    wait_for(lambda: windows_in() >= windows)
    os.kill(node.pids()["app"], signal.SIGKILL)
    assert "--resume out" in command.finish(137).said
    assert node.gpu.settings() == UNTOUCHED
    assert read_summary()["conditions"]["launches"] == 1  # never again after a failure
    return windows_in()


def test_a_sweep_survives_a_crash(node):
    command = node.start(f"{SWEEP} --freqs 600:1500:300 --repeats 3 {TO_THE_END} --work 2")
    crash_after(node, command, 3)
    assert len(profile())
    assert "cannot change --seed" in node.dvfs("sweep --resume out --seed 5", 1).said

    node.dvfs("sweep --resume out")
    assert windows_in() == 3 * 5 + 1  # nothing was measured twice
    rows = profile().set_index(["function", "core_mhz"])
    assert rows.loc[("compute", 600), "time_s"] > 1.5 * rows.loc[("compute", 1500), "time_s"]
    assert rows.loc[("memory", 600), "energy_j"] < 0.8 * rows.loc[("memory", 1500), "energy_j"]
    assert rows.loc[("compute", 600), "achieved_core_mhz"] == 600
    chosen = {name: axes["core_mhz"] or 1500 for name, axes in policy()["functions"].items()}
    assert chosen["memory"] <= chosen["compute"] and chosen["memory"] < 1500
    assert (policy()["device"], policy()["ecc"]) == ("Stand-in A", True)
    assert node.gpu.settings() == UNTOUCHED


def test_a_sweep_relaunches_a_short_application_up_to_a_limit(node):
    said = node.dvfs(f"{SWEEP} --freqs 600:1400 --max-launches 2 -- --steps 20").said
    assert "Launching it again (2 of at most 2)" in said and "--resume out" in said
    assert node.gpu.kernels == 2 * 20 * 2


def test_an_application_with_no_regions_takes_a_launch_for_each_setting(node):
    words = "--no-regions --functions memory --steps 12"
    assert "@dvfs.region" in node.dvfs(f"{SWEEP} --freqs 600 --repeats 1 -- {words}").said
    assert read_summary()["conditions"]["launches"] == 4
    assert list(policy()["functions"]) == ["(no region)"]
    assert node.gpu.truth("memory").mean_mhz < 1300


def test_memory_clocks_and_power_limits_are_axes(node):
    node.gpu.set(mem_switches=1, limit_w=350)
    axes = "--freqs 1500 --mem-freqs 800,1600 --power-limits 220,350"
    done = node.dvfs(f"{SWEEP} {axes} --repeats 1 {TO_THE_END}")
    rows = profile().set_index(["function", "mem_mhz", "power_limit_w"])
    assert rows.loc[("memory", 800, 350), "achieved_mem_mhz"] == 800
    assert rows.loc[("memory", 800, 350), "time_s"] > rows.loc[("memory", 1600, 350), "time_s"]
    held_down = rows.loc[("compute", 1600, 220)]
    assert held_down["throttled"] and held_down["achieved_core_mhz"] < 1500
    assert not rows.loc[("compute", 1600, 350), "throttled"] and "held the clock down" in done.said
    assert node.gpu.lowest_limit_w == 220 and node.gpu.settings() == (0, 0, 350, 1)


def test_the_baseline_is_the_application_without_drains(node):
    words = "--cupy 0 --host-ms 25"  # which overlaps with the GPU's work, unless it is drained
    node.dvfs(f"{SWEEP} --freqs 900,1200 --repeats 4 {TO_THE_END} {words}")
    results = dvfs.load("out")
    steps_s = results.windows.groupby("purpose")["time_s"].median()
    assert steps_s["baseline"] < 0.85 * steps_s["default"]
    steps = results.profile["calls"][results.profile["function"] == "compute"].max()
    assert read_summary()["default"]["time_s"] / steps < 0.9 * steps_s["default"]
    assert "without those waits" in " ".join(read_summary()["notes"])


def test_each_value_of_a_param_gets_a_launch(node):
    node.dvfs(f"{SWEEP} --freqs 900 --repeats 1 --param functions=compute,memory {TO_THE_END}")
    variants = read_summary()["variants"]
    assert [each["params"]["functions"] for each in variants] == ["compute", "memory"]
    assert [policy()["params"]] == [each["params"] for each in variants if each["chosen"]]

    other = "memory" if policy()["params"]["functions"] == "compute" else "compute"
    kernels, calls = node.gpu.kernels, node.gpu.truth(other).calls
    node.dvfs("run --app APP --policy out -- --steps 2")
    assert (node.gpu.kernels, node.gpu.truth(other).calls) == (kernels + 2, calls)


def test_a_tuning_resumes_after_a_crash_and_stops_at_its_budget(node):
    command = node.start("tune --app APP --freqs 600:1500 --out out")
    before = crash_after(node, command, 5)
    assert len(dvfs.load("out").study.trials) >= 5

    command = node.start("tune --resume out --budget 1s")
    wait_for(lambda: "The budget is spent" in command.said)
    assert Path("out/policy.json").exists()
    wait_for(lambda: node.gpu.core_lock_mhz)  # the rest of the launch runs under the policy
    Path("stop").touch()
    command.finish()
    assert before < windows_in() < before + 12
    assert len(dvfs.load("out").study.trials) > before - 1
    assert node.gpu.settings() == UNTOUCHED


@pytest.mark.parametrize(
    ("function", "rounds", "verdict", "status"),
    [
        ("memory", 6, "confirmed", 0),
        ("compute", 6, "failed", 1),
        ("memory", 1, "cannot tell yet", 0),
    ],
)
def test_verify(node, function, rounds, verdict, status):
    limit = {"memory": None, "compute": 0.02}[function]
    write_policy({function: 500}, objective="energy", max_slowdown=limit)
    line = f"verify --app APP --policy policy.json --out out --rounds {rounds}"
    node.dvfs(f"{line} {TO_THE_END} --functions {function}", status)
    assert read_summary()["verdict"] == verdict
    assert read_summary()["measured"]["policy"]["slowdown"] > -0.5
    assert node.gpu.settings() == UNTOUCHED


def answering(node, line, answer):
    command = node.start(line, stdin=subprocess.PIPE)
    with command.stdin:
        command.stdin.write(answer)
    return command.finish()


def test_an_ecc_campaign(node):
    gpu = node.gpu
    done = answering(node, f"{SWEEP} --freqs 900 --repeats 1 --ecc on,off {TO_THE_END}", "n\n")
    assert "Set ECC off" in done.said and "ECC is unchanged" in done.said
    assert gpu.settings() == UNTOUCHED

    kernels = gpu.kernels
    done = answering(node, "sweep --resume out", "y\n")
    assert "Reboot this node" in done.said and "--resume" in done.said
    assert (gpu.ecc, gpu.ecc_pending, gpu.kernels) == (1, 0, kernels)
    text = node.dvfs("doctor").out
    assert "off is PENDING" in text and "ECC campaign" in text
    assert "already waiting" in node.dvfs("sweep --app APP --ecc on,off", 1).said

    assert "restored the ECC mode" in node.dvfs("restore").said
    assert gpu.settings() == UNTOUCHED
    node.dvfs("sweep --resume out --yes")
    assert gpu.ecc_pending == 0

    gpu.reboot()
    lost = {"DVFS_STATE_DIR": "another-state"}  # as on a node without a disk
    assert "ECC is set back to on" in node.dvfs("sweep --resume out", env=lost).said
    assert (gpu.ecc, gpu.ecc_pending) == (0, 1) and not list(Path("another-state").glob("*.json"))
    assert {row["function"] for row in read_summary()["ecc_cost"]} == {"compute", "memory"}
    assert policy()["ecc"] is True


def test_ecc_is_refused_where_it_cannot_be_set_safely(node):
    node.with_gpus(2)
    assert "Several GPUs" in node.refuses(f"{SWEEP} --ecc on,off --yes")
    node.with_gpus(1)[0].set(ecc=-1)
    assert "no ECC mode" in node.refuses(f"{SWEEP} --ecc on,off --yes")
    assert not node.gpu.writes
