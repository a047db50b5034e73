"""What one range costs a C program, both ends together, with no GPU to wait for.

The program runs under `dvfs measure` on the simulator, so a real agent reads its ring. It needs
gcc, and for NVTX the headers of the `nvidia-nvtx` package.
"""

import json
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".c")
NVTX_INCLUDE = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")
DVFS = (sys.executable, "-m", "dvfs")
RANGES = {
    "nvtxRangePushA, nvtxRangePop": "nvtxRangePushA(name), nvtxRangePop()",
    "nvtxRangeStartA, nvtxRangeEnd": "nvtxRangeEnd(nvtxRangeStartA(name))",
    "dvfs_begin, dvfs_end": "dvfs_begin(name), dvfs_end()",
    "dvfs_lap": "dvfs_lap(name)",
}


@dataclass(frozen=True)
class RangeCost:
    best_ns: float
    median_ns: float
    inert_ns: float  # the median without dvfs


def _output(*words: str | Path) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()


def _cost(calls: str, include: str, folder: Path) -> RangeCost:
    program, out = folder / "ranges", folder / "out"
    nvtx = ["-DWITH_NVTX", f"-I{NVTX_INCLUDE}"] if "nvtx" in calls else []
    _output("gcc", "-O2", f"-I{include}", *nvtx, f"-DRANGE={calls}", "-o", program, SOURCE, "-ldl")
    measured = _output(*DVFS, "measure", "--device", "sim:a100", "--app", program, "--out", out)
    summary = json.loads((out / "summary.json").read_text())
    if len(summary["functions"]) < 4 or any("dropped" in note for note in summary["notes"]):
        raise RuntimeError(f"Not every range was recorded: {summary['notes']}")
    best_ns, median_ns = map(float, measured.split())
    return RangeCost(best_ns, median_ns, float(_output(program).split()[1]))


def range_costs() -> dict[str, RangeCost]:
    """For each way to mark a range."""
    include, costs = _output(*DVFS, "include"), {}
    for name, calls in RANGES.items():
        with tempfile.TemporaryDirectory() as folder:
            costs[name] = _cost(calls, include, Path(folder))
    return costs


def main() -> None:
    print(f"{'ns for one range':32}{'best':>8}{'median':>8}{'inert':>8}")
    for name, cost in range_costs().items():
        print(f"{name:32}{cost.best_ns:8.0f}{cost.median_ns:8.0f}{cost.inert_ns:8.1f}")


if __name__ == "__main__":
    main()
