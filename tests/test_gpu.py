"""On a real GPU, strictly read-only. The stand-in runs the same tests wherever it can."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from standin.node import write_script

import dvfs
from dvfs.devices.base import Channel

SPH = Path(__file__).parent.parent / "kernels/sph.py"
STAGES = {
    *("DomainDecompAndSync", "FindNeighbors", "Density", "EquationOfState"),
    *("IADVelocityDivCurl", "MomentumEnergy", "Timestep", "UpdateQuantities"),
}
# Neither region waits for its own work. The first call of each kernel compiles it.
WORKLOAD = """
    import sys, time
    import cupy, dvfs

    a = cupy.ones((8192, 8192), cupy.float32)
    a @ a, a + a
    cupy.cuda.Device().synchronize()
    start_s = time.perf_counter()
    a @ a
    cupy.cuda.Device().synchronize()
    print(time.perf_counter() - start_s)

    while time.perf_counter() < start_s + float(sys.argv[1]):
        with dvfs.region("multiply"):
            a @ a
        with dvfs.region("nothing"):
            pass
        with dvfs.region("add"):
            for _ in range(20):
                a + a
"""


def run_dvfs(env, *words):
    assert env["DVFS_READ_ONLY"] == "1"
    command = [sys.executable, "-m", "dvfs", *map(str, words)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.gpu), "stand-in"])
def env(request):
    if request.param == "real":
        return dict(os.environ)
    return request.getfixturevalue("node").env | {"DVFS_READ_ONLY": "1"}


def measure(env, app, *arguments):
    if "STANDIN_STATE" not in env:
        pytest.importorskip("cupy")
    return run_dvfs(env, "measure", "--app", app, "--out", "out", "--", *arguments)


def assert_adds_up_to_the_counter():
    launch = dvfs.load("out").recordings[0].launch
    counter_j = launch.readings(Channel.ENERGY_J).value
    profile = dvfs.load("out").profile
    total_j = (profile["energy_j"] * profile["calls"]).sum()
    assert total_j == pytest.approx(counter_j[-1] - counter_j[0], rel=0.02)


def test_doctor(env):
    text = " ".join(run_dvfs(env, "doctor").split())
    assert "(GPU-" in text and "the counter steps every" in text
    assert "forbidden by DVFS_READ_ONLY" in text


def test_asynchronous_work_is_charged_to_its_region_and_adds_up(env):
    seconds = 2 if "STANDIN_STATE" in env else 15
    alone_s = float(measure(env, write_script(WORKLOAD), seconds))
    time_s = dvfs.load("out").profile.set_index("function")["time_s"]
    assert 0.5 * alone_s < time_s["multiply"] < 2 * alone_s
    assert time_s["nothing"] < 0.2 * time_s["multiply"]
    assert_adds_up_to_the_counter()


@pytest.mark.gpu
def test_measure_the_sph_workload():
    measure(dict(os.environ), SPH, "--backend", "cupy", "--side", 64, "--steps", 100)
    results = dvfs.load("out")
    profile = results.profile.set_index("function")
    assert results.summary["source"] == "measured" and set(profile.index) >= STAGES
    assert (profile.loc[list(STAGES), ["time_s", "energy_j"]] > 0).all(axis=None)
    assert_adds_up_to_the_counter()
