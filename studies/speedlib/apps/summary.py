"""Prints what `dvfs.load(FOLDER).summary` costs, beyond the imports: summary.py FOLDER"""

import json
import sys
import time
from pathlib import Path

import dvfs
import dvfs.results.summary


def peak_mb() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


if __name__ == "__main__":
    before_mb, before_s = peak_mb(), time.monotonic()
    energy_j = dvfs.load(sys.argv[1]).summary["energy_j"]
    costs = {"s": time.monotonic() - before_s, "mb": peak_mb(), "added_mb": peak_mb() - before_mb}
    print(json.dumps(costs | {"energy_j": energy_j}))
