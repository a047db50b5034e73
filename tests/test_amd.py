"""The commands on AMD GPUs, whose sensors move faster than they are read."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from standin.node import UNTOUCHED, read_summary, write_policy

from dvfs.attribution.meter import meters
from dvfs.devices.base import Channel
from dvfs.trace.reader import Readings

RUN = "run --app APP --policy policy.json --out out"


@pytest.fixture
def gpu(node):
    node.gpu.become_amd()
    write_policy({"compute": 900})
    return node.gpu


@pytest.mark.parametrize(("rate", "source"), [(1, "counter"), (0.5, "power readings")])
def test_measure(node, gpu, rate, source):
    gpu.set(counter_rate=rate)
    node.dvfs("measure --app APP --out out -- --steps 25")
    profile = pd.read_csv("out/profile.csv").set_index("function")
    for name in ("compute", "memory"):
        truth = gpu.truth(name)
        assert profile.loc[name, "energy_j"] == pytest.approx(truth.energy_j / truth.calls, rel=0.2)
    assert read_summary()["conditions"]["energy_from"] == source and not gpu.writes


def test_sweep_and_run(node, gpu):
    node.dvfs("sweep --app APP --out swept --freqs 625,1500 -- --until swept/summary.json --work 2")
    rows = pd.read_csv("swept/profile.csv").set_index(["function", "core_mhz"])
    assert rows.loc[("compute", 625), "achieved_core_mhz"] == 625
    assert rows.loc[("memory", 625), "energy_j"] < 0.8 * rows.loc[("memory", 1500), "energy_j"]
    assert json.loads(Path("swept/policy.json").read_text())["device"] == "Stand-in MI210"
    before = gpu.truth("compute")
    node.dvfs(f"{RUN} -- --steps 3 --work 4 --functions compute")
    after = gpu.truth("compute")
    assert (after.mhz_s - before.mhz_s) / (after.time_s - before.time_s) < 1100
    assert (gpu.settings(), gpu.level) == (UNTOUCHED, 0)


@pytest.mark.parametrize(
    ("line", "knobs", "said"),
    [
        ("sweep --app APP --out out --ecc on,off --yes", {}, "library cannot change that"),
        (RUN, {"level": 8}, "performance level of the Stand-in MI210"),
        (RUN, {"mig": 1}, "is partitioned, and"),
        (f"{RUN} --control sudo", {}, "Use --control zeusd"),
    ],
    ids=["ecc", "determinism", "partitioned", "sudo"],
)
def test_refusals(node, gpu, line, knobs, said):
    gpu.set(**knobs)
    assert said in node.refuses(line) and not gpu.writes


class Polled:
    """A launch whose counter is read every 4 ms or so, and is stuck from 1.0 to 1.2 s."""

    at_s = np.cumsum(np.random.default_rng(0).uniform(0.004, 0.006, 400))

    @staticmethod
    def true_j(at_s):
        return 200 * at_s + np.sin(100 * at_s)

    def readings(self, channel):
        assert channel is Channel.ENERGY_J
        moved = np.flatnonzero((self.at_s < 1) | (self.at_s > 1.2))[1:]
        at_s = self.at_s[moved]
        counted_j = self.true_j(at_s - 0.0005) - 30 * (at_s > 1)
        return Readings(self.at_s[moved - 1] - 1e-5, at_s, counted_j)


def test_a_value_is_of_the_time_of_its_read_and_a_stall_is_a_hole():
    (meter,) = meters(Polled(), 2.0)
    true_j = Polled.true_j(meter.end_s) - Polled.true_j(meter.start_s)
    assert meter.energy_j == pytest.approx(true_j)
    assert meter.coverage == pytest.approx(0.9, abs=0.02)
