"""As much of amdsmi as dvfs uses, with the real one's signatures, on the stand-in's GPUs.

It shadows any real amdsmi, and has no GPU until `Gpu.become_amd`. The `rocm` knob decides which
calls, keys and units there are.
"""

import os
import random
import time
from enum import IntEnum

from standin.gpu import AMD_MODELS, Gpu, attach

INVALID, NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED = 1, 2, 10, 34
LOW_MHZ, TOP_MHZ = {"core": 300, "mem": 800}, {"core": 1500, "mem": 1600}
SLEEP_MHZ, RESOLUTION_UJ, SETTER_S = 95, 15.3, 0.001

try:
    _driver = attach("libnvidia-ml.so.1", os.environ["STANDIN_STATE"])
except OSError:
    print("Unable to find libamd_smi.so library")
    raise KeyError("libamd_smi.so") from None
_rocm = Gpu(_driver, 0).rocm

AmdSmiClkType = IntEnum("AmdSmiClkType", {"SYS": 0, "GFX": 0, "MEM": 4})
AmdSmiTemperatureType = IntEnum("AmdSmiTemperatureType", {"EDGE": 0, "HOTSPOT": 1})
AmdSmiTemperatureMetric = IntEnum("AmdSmiTemperatureMetric", {"CURRENT": 0})
AmdSmiDevPerfLevel = IntEnum(
    "AmdSmiDevPerfLevel",
    "AUTO LOW HIGH MANUAL STABLE_STD STABLE_PEAK STABLE_MIN_MCLK STABLE_MIN_SCLK DETERMINISM",
    start=0,
)
_DOMAINS = {AmdSmiClkType.GFX: "core", AmdSmiClkType.MEM: "mem", "sclk": "core", "mclk": "mem"}


class AmdSmiException(Exception):
    pass


class AmdSmiLibraryException(AmdSmiException):
    def get_error_code(self):
        return self.args[0]

    def __str__(self):
        return f"Error code:\n\t{self.args[0]} | stand-in error"


def _require(condition, code):
    if not condition:
        raise AmdSmiLibraryException(code)


def _model(gpu):
    return AMD_MODELS[int(gpu.amd_model)]


def _dies(gpu):
    """Those that this GPU reports for."""
    if _model(gpu) != "MI250X":
        return [gpu]
    return [] if gpu.index % 2 else [gpu, Gpu(_driver, gpu.index + 1)]


def amdsmi_init(flag=2):
    _require(_rocm and not Gpu(_driver, 0).no_driver, DRIVER_NOT_LOADED)


def amdsmi_get_processor_handles():
    gpus = (Gpu(_driver, index) for index in range(_driver.standin_gpus()))
    return [gpu for gpu in gpus if not gpu.hidden]


def amdsmi_get_gpu_device_bdf(processor_handle):
    return f"0000:{7 + processor_handle.index:02x}:00.0"


def amdsmi_get_gpu_asic_info(processor_handle):
    model = _model(processor_handle)
    device_id = {"MI210": 0x740F, "MI250X": 0x7408, "MI300A": 0x74A0}[model]
    return {
        "market_name": f"Stand-in {model}" if _rocm >= 630 else "Stand-in Instinct",
        "device_id": hex(device_id) if _rocm >= 630 else device_id,
        "asic_serial": "0x" + processor_handle.uuid[4:].upper(),
    }


def amdsmi_get_gpu_driver_info(processor_handle):
    return {"driver_name": "amdgpu", "driver_version": "stand-in", "driver_date": "N/A"}


def amdsmi_get_gpu_compute_partition(processor_handle):
    _require(processor_handle.mig or _model(processor_handle) == "MI300A", NOT_SUPPORTED)
    return "CPX" if processor_handle.mig else "SPX"


def amdsmi_get_gpu_ecc_enabled(processor_handle):
    _require(processor_handle.ecc >= 0, NOT_SUPPORTED)
    return 0b110 | int(processor_handle.ecc)


def amdsmi_get_energy_count(processor_handle):
    _require(not processor_handle.no_counter, NOT_SUPPORTED)
    count = int(sum(die.counter_j for die in _dies(processor_handle)) * 1e6 / RESOLUTION_UJ)
    key = "energy_accumulator" if _rocm >= 630 else "power"
    return {key: count, "counter_resolution": RESOLUTION_UJ, "timestamp": time.monotonic_ns()}


def amdsmi_get_power_info(processor_handle):
    readings = {"current_socket_power": "N/A", "average_socket_power": "N/A"}
    if not processor_handle.no_power:
        dies, ripple_w = _dies(processor_handle), random.Random(time.monotonic_ns() // 10**6)
        key = "current" if _model(processor_handle) == "MI300A" else "average"
        watts = sum(die.reading_w + ripple_w.uniform(-1, 1) for die in dies)
        readings[f"{key}_socket_power"] = round(watts)
    return readings


def amdsmi_get_power_cap_info(processor_handle):
    unit = (1_000_000 if _rocm >= 612 else 1) * bool(_dies(processor_handle))
    caps_w = {"": processor_handle.limit_w, "default_": 400, "min_": 100, "max_": 400}
    return {f"{kind}power_cap": round(watts * unit) for kind, watts in caps_w.items()}


def amdsmi_get_clk_freq(processor_handle, clk_type):
    domain = _DOMAINS[clk_type]
    listed = {LOW_MHZ[domain], getattr(processor_handle, f"now_{domain}_mhz"), TOP_MHZ[domain]}
    if domain == "core" and _model(processor_handle) == "MI300A":
        listed.add(SLEEP_MHZ)
    listed_hz = [int(mhz * 1e6) for mhz in sorted(listed)]
    return {"num_supported": len(listed), "current": 1, "frequency": listed_hz}


def amdsmi_get_clock_info(processor_handle, clock_type):
    domain = _DOMAINS[clock_type]
    now_mhz = int(getattr(processor_handle, f"now_{domain}_mhz"))
    return {"clk": now_mhz, "min_clk": LOW_MHZ[domain], "max_clk": TOP_MHZ[domain]}


def amdsmi_get_temp_metric(processor_handle, sensor_type, metric):
    _require(sensor_type == AmdSmiTemperatureType.HOTSPOT, NOT_SUPPORTED)
    return 50


def amdsmi_get_gpu_metrics_info(processor_handle):
    return {"throttle_status": bool(processor_handle.throttled)}


def amdsmi_get_gpu_process_list(processor_handle):
    """The caller is among them, since it has the GPU's device file open."""
    gpu = processor_handle
    pids = [gpu.last_pid if each else gpu.first_pid for each in range(int(gpu.processes))]
    return [
        {"name": "python", "pid": int(pid), "mem": size, "memory_usage": {"vram_mem": size}}
        for pid, size in [(os.getpid(), 12288), *((pid, 2**30) for pid in pids)]
    ]


def amdsmi_get_gpu_perf_level(processor_handle):
    return f"AMDSMI_DEV_PERF_LEVEL_{AmdSmiDevPerfLevel(int(processor_handle.level)).name}"


def _begin_write(gpu):
    """Every attempt counts. `fail_write` is the number of one that the driver fails."""
    time.sleep(SETTER_S)
    gpu.request("writes", gpu.writes + 1)
    _require(not gpu.no_permission, NO_PERMISSION)
    _require(gpu.writes != gpu.fail_write, INVALID)


def amdsmi_set_gpu_perf_level(processor_handle, perf_level):
    _begin_write(processor_handle)
    processor_handle.request("level", perf_level)
    if perf_level == AmdSmiDevPerfLevel.AUTO:  # the only level that clears the limits
        for knob in ("core_lock_mhz", "mem_lock_mhz", "core_floor_mhz", "mem_floor_mhz"):
            processor_handle.request(knob, 0)


def amdsmi_set_power_cap(processor_handle, sensor_ind, cap):
    _begin_write(processor_handle)
    _require(_dies(processor_handle), NOT_SUPPORTED)
    _require(sensor_ind == 0 and isinstance(cap, int) and 100e6 <= cap <= 400e6, INVALID)
    processor_handle.request("limit_w", cap / 1e6)


def _limit(gpu, domain, low_mhz, high_mhz):
    _begin_write(gpu)
    gpu.request("level", AmdSmiDevPerfLevel.MANUAL)
    low_mhz = low_mhz or getattr(gpu, f"{domain}_floor_mhz") or LOW_MHZ[domain]
    high_mhz = high_mhz or getattr(gpu, f"{domain}_lock_mhz") or TOP_MHZ[domain]
    _require(LOW_MHZ[domain] <= low_mhz <= high_mhz <= TOP_MHZ[domain], INVALID)
    gpu.request(f"{domain}_floor_mhz", low_mhz)
    gpu.request(f"{domain}_lock_mhz", high_mhz)


if _rocm < 1000:

    def amdsmi_set_gpu_clk_range(processor_handle, min_clk_value, max_clk_value, clk_type):
        _limit(processor_handle, _DOMAINS[clk_type], min_clk_value, max_clk_value)


if _rocm >= 630:

    def amdsmi_set_gpu_clk_limit(processor_handle, clk_type, limit_type, value):
        ends = {"min": (value, None), "max": (None, value)}[limit_type]
        _limit(processor_handle, _DOMAINS[clk_type], *ends)

    def amdsmi_get_gpu_kfd_info(processor_handle):
        return {"kfd_id": 1, "node_id": 2 + int(processor_handle.hip_rank)}


if _rocm >= 640:

    def amdsmi_get_gpu_enumeration_info(processor_handle):
        return {"drm_render": 128 + processor_handle.index, "hip_uuid": processor_handle.uuid}
