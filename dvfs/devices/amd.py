"""AMD GPUs, through amdsmi."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import Any

from dvfs.devices.amd_energy import Socket, number
from dvfs.devices.amd_library import NO_PERMISSION, NOT_SUPPORTED, Smi, load
from dvfs.devices.base import (
    AMD,
    AUTO,
    LOCKED_LEVELS,
    WRITE_NAMES,
    Channel,
    GpuInfo,
    no_permission,
    not_supported,
    pci_numbers,
)
from dvfs.errors import DvfsError

# By name or PCI device id, since some drivers give no usable name.
TWO_DIES, WITH_CPU = re.compile("MI250|0x740[8c]"), re.compile("MI300A|0x74a0")
MAX_BUSES_APART = 8  # the dies of one card
PARTITIONS = ("DPX", "TPX", "QPX", "CPX")
MEMORY_BLOCK = 1  # among the blocks with ECC
CORE_STEP_MHZ = 25
WATCHER_BYTES = 2**23  # a process that has less on the GPU only watches it, as dvfs does
LIMIT_NAMES = {"core_mhz": "sclk", "mem_mhz": "mclk"}


def find_gpus() -> list["AmdGpu"]:
    """Every GPU on the node, in HIP's order where the driver tells it. None without a driver."""
    if (smi := load()) is None:
        return []
    gpus = [AmdGpu(smi, handle) for handle in smi.ask("get_processor_handles") or ()]
    gpus.sort(key=lambda gpu: pci_numbers(gpu.info.pci_address))
    uses = Counter(gpu.info.uuid for gpu in gpus)
    for gpu in gpus:
        if uses[gpu.info.uuid] > 1:
            gpu.info = replace(gpu.info, uuid=_uuid_from(gpu.info.pci_address))
    _pair_dies([gpu for gpu in gpus if gpu.has_two_dies])
    return sorted(gpus, key=lambda gpu: gpu.info.runtime_rank or 0)


def _uuid_from(pci_address: str | None) -> str:
    return "GPU-" + re.sub(r"\W", "-", pci_address or "unknown")


def _pair_dies(dies: list["AmdGpu"]) -> None:
    """The first die of a card reports for both. A job's cgroup can hide either, so being odd
    proves nothing: a second die is one that reports nothing, just after one that does."""
    reports = {die: bool(die.socket.counter_j() or die.socket.power_w()) for die in dies}
    for die in dies:
        die.info = replace(die.info, card=die.info.uuid)
    for first, second in pairwise(dies):
        here, there = (pci_numbers(die.info.pci_address) for die in (first, second))
        is_near = here and here[:1] == there[:1] and there[1] - here[1] < MAX_BUSES_APART
        if reports[first] and not reports[second] and is_near:
            second.socket, second.info = first.socket, replace(second.info, card=first.info.uuid)


def _cap_w(caps: dict[str, Any] | None, key: str) -> float | None:
    """Microwatts, but watts before ROCm 6.1.2."""
    value = number(caps, key)
    return value / 1e6 if value and value > 1e5 else value


class AmdGpu:
    def __init__(self, smi: Smi, handle: Any) -> None:
        self.smi, self.handle = smi, handle
        kinds = smi.module.AmdSmiClkType
        self._domains = {"core_mhz": kinds.GFX, "mem_mhz": kinds.MEM}
        self.socket = Socket(smi, handle)
        asic = self._get("gpu_asic_info") or {}
        device_id = asic.get("device_id")
        device_id = hex(device_id) if isinstance(device_id, int) else device_id
        model = f"{asic.get('market_name')} {device_id}"
        self.has_two_dies = bool(TWO_DIES.search(model))
        self.info = self._describe(asic, includes_cpu=bool(WITH_CPU.search(model)))
        self._locks_mhz: dict[str, int] = {}
        self._tells_throttling = True

    def _get(self, name: str, *args: Any) -> Any:
        return self.smi.ask(f"get_{name}", self.handle, *args)

    def _describe(self, asic: dict[str, Any], includes_cpu: bool) -> GpuInfo:
        address, places = self._get("gpu_device_bdf"), self._get("gpu_enumeration_info") or {}
        # ROCR_VISIBLE_DEVICES knows a GPU by this number, and not by what amdsmi calls its UUID.
        serials = (str(places.get("hip_uuid")), str(asic.get("asic_serial")))
        found = (re.fullmatch("(?:gpu-|0x)?0*([1-9a-f][0-9a-f]*)", s.lower()) for s in serials)
        serial = next(filter(None, found), None)
        caps, memory = self._get("power_cap_info"), self._clocks_mhz("mem_mhz")
        low_w, top_w = _cap_w(caps, "min_power_cap"), _cap_w(caps, "max_power_cap")
        limit_w, ecc_blocks = _cap_w(caps, "power_cap"), self._get("gpu_ecc_enabled")
        ecc = None if ecc_blocks is None else bool(ecc_blocks & MEMORY_BLOCK)
        rank, render = number(self._get("gpu_kfd_info"), "node_id"), number(places, "drm_render")
        name = asic.get("market_name") or "N/A"
        return GpuInfo(
            name="unknown AMD GPU" if name == "N/A" else name,
            uuid=f"GPU-{serial[1]:0>16}" if serial else _uuid_from(address),
            pci_address=address,
            driver=(self._get("gpu_driver_info") or {}).get("driver_version"),
            core_mhz=self._core_clocks_mhz(),
            mem_mhz=memory,
            mem_switches=len(memory) > 1,
            power_range_w=(low_w or 1.0, top_w) if top_w and limit_w else (),
            power_limit_w=limit_w,
            ecc=ecc,
            ecc_pending=ecc,
            partitioned=self._get("gpu_compute_partition") in PARTITIONS,
            includes_cpu=includes_cpu,
            vendor=AMD,
            default_power_limit_w=_cap_w(caps, "default_power_cap"),
            runtime_rank=None if rank is None else int(rank),
            device_file=None if render is None else f"dri/renderD{render:.0f}",
        )

    def _clocks_mhz(self, axis: str) -> tuple[int, ...]:
        listed_hz = (self._get("clk_freq", self._domains[axis]) or {}).get("frequency", ())
        # The list can start with the clock of deep sleep, which cannot be set.
        low_mhz = number(self._get("clock_info", self._domains[axis]), "min_clk") or 1
        return tuple(sorted({mhz for hz in listed_hz if (mhz := round(hz / 1e6)) >= low_mhz}))

    def _core_clocks_mhz(self) -> tuple[int, ...]:
        """A core that takes any clock lists its two ends, and the present clock between them."""
        listed = self._clocks_mhz("core_mhz")
        if len(listed) not in (2, 3):
            return listed
        low, top = listed[0], listed[-1]
        return (low, *range(low - low % CORE_STEP_MHZ + CORE_STEP_MHZ, top, CORE_STEP_MHZ), top)

    def read(self, channel: Channel) -> float | None:
        match channel:
            case Channel.ENERGY_J:
                return self.socket.energy_j()
            case Channel.POWER_W:
                return self.socket.power_w()
            case Channel.CORE_MHZ | Channel.MEM_MHZ:
                clock = self._get("clock_info", self._domains[channel.name.lower()])
                return number(clock, "clk", "cur_clk")
            case Channel.TEMPERATURE_C:
                places = self.smi.module.AmdSmiTemperatureType
                now = self.smi.module.AmdSmiTemperatureMetric.CURRENT
                found = (self._get("temp_metric", at, now) for at in (places.HOTSPOT, places.EDGE))
                return next((float(celsius) for celsius in found if celsius), None)
            case Channel.THROTTLED if self._tells_throttling:  # the call is a slow one
                status = (self._get("gpu_metrics_info") or {}).get("throttle_status")
                self._tells_throttling = isinstance(status, int)
                return float(bool(status)) if self._tells_throttling else None
        return None

    def compute_pids(self) -> list[int]:
        pids = []
        for process in self._get("gpu_process_list") or ():
            if not isinstance(process, dict):  # early versions list handles
                process = self._get("gpu_process_info", process) or {}
            held_bytes = number(process.get("memory_usage"), "vram_mem") or number(process, "mem")
            is_hidden = process.get("name") == "N/A"  # another user's, whose memory is hidden too
            if is_hidden or (held_bytes or 0) > WATCHER_BYTES:
                pids.append(int(process["pid"]))
        return pids

    def performance_level(self) -> str | None:
        level = str(self._get("gpu_perf_level")).rpartition("PERF_LEVEL_")[2].lower()
        return None if level in ("none", "unknown") else level

    def foreign_lock_mhz(self) -> int | None:
        if self.performance_level() not in LOCKED_LEVELS:
            return None
        return int(self.read(Channel.CORE_MHZ) or self.info.top("core_mhz") or 0)

    def write(self, axis: str, value: float | str | None) -> None:
        try:
            match axis, value:
                case "core_mhz" | "mem_mhz", None:
                    self._set_level(AUTO)
                case "core_mhz" | "mem_mhz", mhz if mhz:
                    self._lock(axis, int(mhz))
                case "level", str(level):
                    self._set_level(level)
                case "power_limit_w", _ if limit_w := value or self.info.default_power_limit_w:
                    self.smi.call("set_power_cap", self.handle, 0, round(float(limit_w) * 1e6))
                case _:
                    raise not_supported(self.info, axis)
        except self.smi.module.AmdSmiException as error:
            code = getattr(error, "get_error_code", lambda: None)()
            if code == NO_PERMISSION:
                raise no_permission(self.info, axis) from None
            if code == NOT_SUPPORTED:
                raise not_supported(self.info, axis) from None
            raise DvfsError(
                f"The driver failed to set the {WRITE_NAMES[axis]}: "
                f"{' '.join(str(error).split())}. Check the GPU with `amd-smi`."
            ) from None

    def _set_level(self, level: str) -> None:
        levels = self.smi.module.AmdSmiDevPerfLevel
        self.smi.call("set_gpu_perf_level", self.handle, levels[level.upper()])
        self._locks_mhz.clear()

    def _lock(self, axis: str, mhz: int) -> None:
        if not self._locks_mhz and self.performance_level() in LOCKED_LEVELS:
            self._set_level(AUTO)  # somebody else's limits could contradict ours
        if self.smi.has("set_gpu_clk_limit"):  # from ROCm 6.3
            rises = mhz > self._locks_mhz.get(axis, mhz)  # the minimum may never pass the maximum
            for end in ("max", "min") if rises else ("min", "max"):
                self.smi.call("set_gpu_clk_limit", self.handle, LIMIT_NAMES[axis], end, mhz)
        else:
            self.smi.call("set_gpu_clk_range", self.handle, mhz, mhz, self._domains[axis])
        self._locks_mhz[axis] = mhz
