"""Peaks are measured once. The frameworks here take virtual time at known rates."""

import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from dvfs.devices import peaks
from dvfs.devices.base import GpuInfo
from dvfs.devices.peaks import Peaks, device_key, ensure_peaks, read_peaks, save_peaks
from dvfs.errors import DvfsError
from dvfs.simulator.card import Card

GPU = GpuInfo("A100", "GPU-1", "0000:3b:00.0", "580.1", power_limit_w=400.0, ecc=True)
# Both frameworks in one. Kernels return at once, and the clock moves when they are waited for.
FRAMEWORK = """
import math, os, time
from types import SimpleNamespace as Space

with open("started", "a") as log:
    print(__name__, os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)
FLOPS = {"float64": 1e13, "float32": 2e13, "float16": 3e14}
float64, float32, float16 = FLOPS
state = Space(now_s=0.0, queued_s=3.0, device=None)  # the first call compiles
time.perf_counter = lambda: state.now_s

def synchronize():
    assert state.device == 1
    state.now_s, state.queued_s = state.now_s + state.queued_s, 0.0

def rand(shape, dtype=float64, device="cuda"):
    return Space(shape=shape, dtype=dtype, astype=lambda kind, copy: rand(shape, kind))

def matmul(a, b, out):
    state.queued_s += 2 * a.shape[0] * a.shape[1] * b.shape[1] / FLOPS[out.dtype]

def add(b, c, out, alpha=3):
    state.queued_s += 3 * int(out.dtype[5:]) / 8 * math.prod(out.shape) / 1.5e12

def set_device(index):
    state.device = index

BUSES = [0x07, 0x3B]
random, ElementwiseKernel = Space(random=rand), lambda *source: add
cuda = Space(
    Device=lambda i: Space(
        pci_bus_id=f"0000:{BUSES[i]:02X}:00.0", use=lambda: set_device(i), synchronize=synchronize
    ),
    runtime=Space(getDeviceCount=lambda: 2),
    device_count=lambda: 2,
    get_device_properties=lambda i: Space(pci_domain_id=0, pci_bus_id=BUSES[i], pci_device_id=0),
    set_device=set_device,
    synchronize=synchronize,
)
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """It has no `write`: measuring peaks sets nothing."""
    device = SimpleNamespace(info=GPU, compute_pids=list, foreign_lock_mhz=lambda: None)
    monkeypatch.setattr(peaks, "all_gpus", lambda: [device])
    monkeypatch.setattr(peaks, "find_spec", lambda name: Path(f"{name}.py").exists())
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("cupy.py").write_text(FRAMEWORK)
    return device


def starts():
    return Path("started").read_text().splitlines() if Path("started").exists() else []


@pytest.mark.parametrize("framework", ["cupy", "torch"])
def test_the_rates_are_the_devices(machine, framework):
    Path("cupy.py").rename(f"{framework}.py")
    found = ensure_peaks(GPU)
    assert found.flops_per_s == pytest.approx({"fp64": 1e13, "fp32": 2e13, "fp16": 3e14})
    assert (found.bytes_per_s, found.source) == (pytest.approx(1.5e12), framework)
    assert starts() == [f"{framework} GPU-1"]


def test_the_cache_is_by_model_driver_ecc_and_limit(machine):
    first = ensure_peaks(GPU)
    assert ensure_peaks(replace(GPU, uuid="GPU-2")) == first and len(starts()) == 1
    changes = {"name": "H100", "driver": "590", "ecc": False, "power_limit_w": 250.0}
    for count, (key, value) in enumerate(changes.items(), 2):
        assert ensure_peaks(replace(GPU, **{key: value})) != first and len(starts()) == count


def test_a_damaged_or_unwritable_cache_does_no_harm(machine, monkeypatch):
    first = ensure_peaks(GPU)
    (path,) = Path("cache").rglob("peaks.json")
    path.write_text("{")
    assert ensure_peaks(GPU) == ensure_peaks(GPU) == first and len(starts()) == 2
    monkeypatch.setenv("XDG_CACHE_HOME", str(path.absolute()))
    assert ensure_peaks(GPU) == first


def test_a_broken_framework_gives_way_to_the_other(machine, capsys):
    Path("cupy.py").write_text("raise MemoryError('out of memory')")
    assert ensure_peaks(GPU) is None and "out of memory" in capsys.readouterr().err
    Path("torch.py").write_text(FRAMEWORK)
    assert ensure_peaks(GPU).source == "torch"


def test_without_a_framework_the_remedy_is_given(machine, capsys):
    Path("cupy.py").unlink()
    assert ensure_peaks(GPU) is None and "CuPy or PyTorch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "answer", "said"),
    [("compute_pids", [7], "shared"), ("foreign_lock_mhz", 900, "locked to 900")],
)
def test_a_gpu_that_is_held_back_is_not_measured(machine, capsys, call, answer, said):
    setattr(machine, call, lambda: answer)
    assert ensure_peaks(GPU) is None and said in capsys.readouterr().err and not starts()


def test_the_simulator_runs_nothing(machine):
    assert ensure_peaks(Card().info()).source == "simulated" and not starts()


def test_a_folder_keeps_the_peaks_of_each_device():
    both = [Peaks(device_key(replace(GPU, ecc=on)), {"fp32": 2}, 1, "cupy") for on in (True, False)]
    for each in both:
        save_peaks(Path(), each)
    assert list(read_peaks(Path()).values()) == both


@pytest.mark.parametrize("rates", ["{}", '{"fp32": 0}', '{"fp32": "x"}', '{"fp32": NaN}', "[]", ""])
def test_a_damaged_file_is_named(rates):
    fields = f'"device": "A", "flops_per_s": {rates}, "bytes_per_s": 1, "source": "cupy"'
    Path("peaks.json").write_text(f'{{"peaks": [{{{fields}}}]}}')
    with pytest.raises(DvfsError, match=r"peaks\.json is damaged"):
        read_peaks(Path())


@pytest.mark.gpu
def test_a_real_gpu_has_plausible_peaks():
    from dvfs.devices.select import visible_gpus

    assert os.environ["DVFS_READ_ONLY"] == "1"
    found = ensure_peaks(visible_gpus()[0].info)
    assert 5e10 < found.bytes_per_s < 2e13
    assert 1e12 < found.flops_per_s["fp32"] < 2e14
