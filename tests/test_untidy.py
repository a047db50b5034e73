"""Real scripts on the simulator, where the process and the command matter."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import dvfs
from dvfs.devices.base import Channel

APP = """
import pathlib, sys, time, dvfs
size = float(sys.argv[-1])
if size == 2:
    sys.exit("too large")
if not pathlib.Path("cache").exists():
    pathlib.Path("cache").touch()
    with dvfs.region("compile", flops=2e14):
        pass
for _ in range(14):
    with dvfs.region("gemm", flops=3e12 * size):
        pass
    with dvfs.region("stream", bytes=6e11 * size):
        pass
time.sleep(0.8)
"""


def command(words):
    Path("app.py").write_text(APP)
    verb, *rest = words.split()
    start = [sys.executable, "-m", "dvfs", verb, "--app", "app.py", "--device", "sim:a100"]
    return subprocess.run([*start, *rest], capture_output=True, text=True)


def test_params_are_compared_warm_past_a_failure_and_under_one_limit():
    done = command(
        "tune --freqs 1005:1410:45 --max-slowdown 2% --param size=1,1.1,2,0.85 --out out"
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    results = dvfs.load("out")
    _, larger, failed, smaller = results.summary["variants"]
    assert larger["slowdown"] > 0.08 and failed["slowdown"] is None
    assert smaller["chosen"] and -0.1 < smaller["slowdown"] <= 0.02
    assert results.policy.params == {"size": "0.85"}


def test_unmarked_work_after_the_loop_goes_back_to_the_default():
    low = '{"core_mhz": 1005}'
    Path("p.json").write_text(f'{{"format": 1, "functions": {{"gemm": {low}, "stream": {low}}}}}')
    assert command("run --policy p.json --out out -- 1").returncode == 0
    recording = dvfs.load("out").recordings[0]
    _, at_s, clocks_mhz = recording.launch.readings(Channel.CORE_MHZ)
    loop_end_s = recording.timeline.edges_s[-2]
    seen_mhz = clocks_mhz[np.searchsorted(at_s, [loop_end_s - 0.1, loop_end_s + 0.5]) - 1]
    assert seen_mhz.tolist() == [1005, 1410]
