"""What a GPU sustains at its default clocks: measured once, cached, and kept with results."""

import hashlib
import json
import math
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

from dvfs.devices.base import GpuInfo
from dvfs.devices.select import all_gpus
from dvfs.errors import DvfsError, say
from dvfs.simulator.card import PEAK_BYTES_PER_S, PEAK_FLOPS
from dvfs.trace.folder import FORMAT, write_whole

PEAKS_FILE = "peaks.json"
FRAMEWORKS = ("cupy", "torch")
KERNEL_S = 1.0  # for each kernel: long enough for the power limit to act
TIMEOUT_S = 120.0


@dataclass(frozen=True)
class Peaks:
    device: str  # all that the peaks depend on
    flops_per_s: dict[str, float]  # of GEMM, by precision: "fp64", "fp32", "fp16"
    bytes_per_s: float  # of STREAM triad
    source: str  # "cupy", "torch" or "simulated"

    def __post_init__(self) -> None:
        rates = (*self.flops_per_s.values(), self.bytes_per_s)
        if not self.flops_per_s or not all(0 < rate < math.inf for rate in rates):
            raise ValueError("a rate is missing or not positive")


def device_key(gpu: GpuInfo) -> str:
    ecc = {True: "on", False: "off", None: "unknown"}[gpu.ecc]
    limit = f"{gpu.power_limit_w:g} W" if gpu.power_limit_w else "unknown"
    return f"{gpu.name}, driver {gpu.driver or 'unknown'}, ECC {ecc}, limit {limit}"


def simulated_peaks(gpu: GpuInfo) -> Peaks:
    return Peaks(device_key(gpu), {"fp64": PEAK_FLOPS}, PEAK_BYTES_PER_S, "simulated")


def read_peaks(folder: Path) -> dict[str, Peaks]:
    """By `device_key`."""
    path = folder / PEAKS_FILE
    try:
        found = (Peaks(**fields) for fields in json.loads(path.read_bytes())["peaks"])
        return {peaks.device: peaks for peaks in found}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DvfsError(f"{path} is damaged ({error}). Mend or delete it.") from None


def save_peaks(folder: Path, peaks: Peaks) -> None:
    """Those of other devices in the folder are kept."""
    known = read_peaks(folder) | {peaks.device: peaks}
    fields = {"format": FORMAT, "peaks": [asdict(each) for each in known.values()]}
    write_whole(folder / PEAKS_FILE, json.dumps(fields, indent=2) + "\n")


def ensure_peaks(gpu: GpuInfo) -> Peaks | None:
    """Call it when the application has ended and the clocks are restored. It runs kernels and
    sets nothing. Where it gives None, it has said why."""
    if gpu.simulated:
        return simulated_peaks(gpu)
    key = device_key(gpu)
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "dvfs/peaks" / hashlib.sha256(key.encode()).hexdigest()[:16]
    try:
        if peaks := read_peaks(cache).get(key):
            return peaks
    except DvfsError:
        with suppress(OSError):
            (cache / PEAKS_FILE).unlink()
    try:
        peaks = _measure(gpu)
    except DvfsError as error:
        say(f"The peaks of the {gpu.name} were not measured: {error}")
        return None
    with suppress(OSError, DvfsError):  # a compute node's home can be read-only
        cache.mkdir(parents=True, exist_ok=True)
        save_peaks(cache, peaks)
    return peaks


def _require_alone(gpu: GpuInfo) -> None:
    """A peak that was held down would be cached, and inflate every later share."""
    device = next((each for each in all_gpus() if each.info.uuid == gpu.uuid), None)
    if device is None:
        raise DvfsError("it is not in this machine.")
    if gpu.partitioned or device.compute_pids():
        raise DvfsError("it is shared. Measure once on a GPU that you have to yourself.")
    if locked_mhz := device.foreign_lock_mhz():
        raise DvfsError(f"it is locked to {locked_mhz} MHz. Measure once at its default clocks.")


def _measure(gpu: GpuInfo) -> Peaks:
    installed = [name for name in FRAMEWORKS if find_spec(name)]
    if not installed:
        raise DvfsError("that needs CuPy or PyTorch. Install one of them beside dvfs.")
    _require_alone(gpu)
    say(f"Measuring the peaks of the {gpu.name}, once. It takes some seconds.")
    env = os.environ | {"NVIDIA_TF32_OVERRIDE": "0", "CUPY_TF32": "0"}  # or FP32 is not FP32
    if gpu.uuid.startswith("GPU-"):  # NVIDIA's. Others are found by their PCI address
        env["CUDA_VISIBLE_DEVICES"] = gpu.uuid
    script, failures = Path(__file__).with_name("kernels.py"), []
    for framework in installed:
        command = [
            sys.executable,
            "-P",
            str(script),
            framework,
            gpu.pci_address or "",
            f"{KERNEL_S}",
        ]
        try:
            done = subprocess.run(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            failures.append(f"{framework} took over {TIMEOUT_S:g} s")
            continue
        if done.returncode == 0:
            rates = json.loads(done.stdout.splitlines()[-1])
            return Peaks(device_key(gpu), source=framework, **rates)
        last_line = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        failures.append(f"{framework} failed with {last_line[:200]!r}")
    raise DvfsError(f"{', and '.join(failures)}. Check that it works on this GPU.")
