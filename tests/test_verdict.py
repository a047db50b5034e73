"""What `dvfs verify` concludes from its windows."""

import numpy as np
import pandas as pd
import pytest

from dvfs.policy import Policy
from dvfs.results.verdict import compare_arms, judge
from dvfs.settings import Setting


def measure(order, slowdown=0.0, saving=0.0, growth=0.0, noise=1e-4):
    """`order` has a p for each window of the policy, and a d for each of the default."""
    is_policy = np.array([arm == "p" for arm in order])
    jitter = np.random.default_rng(0).normal(0, noise, (2, len(order)))
    work = np.exp(growth * np.arange(len(order)) + jitter)
    windows = {
        "launch": 0,
        "steps": 5,
        "purpose": np.where(is_policy, "policy", "default"),
        "time_s": 0.03 * work[0] * (1 + slowdown * is_policy),
        "energy_j": 6.0 * work[1] * (1 - saving * is_policy),
    }
    return compare_arms(pd.DataFrame(windows), 0.0)["policy"]


@pytest.mark.parametrize("order", ["pd", "pdpd", "dpdpdp", "pddp", "pddpdppd", "pddpd"])
def test_the_order_of_the_arms_does_not_matter(order):
    found = measure(order, slowdown=0.05, saving=0.2)
    assert (found["slowdown"], found["energy_saving"]) == pytest.approx((0.05, 0.2), abs=0.002)


def test_growing_work_is_not_taken_for_an_effect():
    assert measure("pdpdpddp", growth=0.05)["slowdown"] == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize(
    ("truth", "verdict"),
    [
        ({"slowdown": 0.01, "saving": 0.1}, "confirmed"),
        ({"slowdown": 0.05, "saving": 0.1}, "failed"),
        ({"saving": -0.05}, "failed"),
        ({"saving": 0.001, "noise": 0.03}, "cannot tell yet"),
        ({"saving": np.nan}, "cannot tell yet"),
    ],
)
def test_verdicts(truth, verdict):
    policy = Policy({"f": Setting(900)}, objective="energy", max_slowdown=0.02)
    assert judge(measure("pddpdppd", **truth), policy)[0] == verdict
