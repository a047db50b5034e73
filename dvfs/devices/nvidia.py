"""NVIDIA GPUs, through NVML."""

import time
from collections.abc import Callable
from typing import Any

import pynvml

from dvfs.devices.base import WRITE_NAMES, Channel, GpuInfo, no_permission, not_supported
from dvfs.devices.nvidia_gpm import Gpm
from dvfs.errors import DvfsError

NOT_SUPPORTED, NO_PERMISSION, LIBRARY_NOT_FOUND, FUNCTION_NOT_FOUND = 3, 4, 12, 13
POWER_INSTANT, MEMORY_SWITCH_TYPE = 186, 298  # field ids
CHIP, MODULE = 0, 1  # scopes of a field
RUNTIME_SWITCH = 2
HOPPER = 9  # from this architecture on, a memory lock can need a driver reload
THROTTLE_BITS = 0x4 | 0x8 | 0x20 | 0x40 | 0x80  # power cap, slowdown, thermal twice, power brake
FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by valueType
SETTLE_S = 3.0  # a GPU that has just been busy takes a moment to drop to its idle clock


def find_gpus() -> list["NvidiaGpu"]:
    """Every GPU on the node, in NVML's order. None without a driver."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if error.value == LIBRARY_NOT_FOUND:
            return []
        raise DvfsError(
            f"The NVIDIA driver is not usable: {error}. "
            "Check that `nvidia-smi` works here; if not, the driver has to be loaded or repaired."
        ) from None
    # A job's cgroup can deny some of the node's GPUs.
    handles = (_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count))
    return [NvidiaGpu(handle) for handle in handles if handle is not None]


def _ask(call: Callable[..., Any], *args: Any) -> Any:
    """Older drivers and smaller cards lack many calls, and then the answer is None."""
    try:
        return call(*args)
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


class NvidiaGpu:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.info = self._describe()
        # The plain call gives a one-second average on most cards since Ampere.
        scopes = (MODULE, CHIP) if self.info.includes_cpu else (CHIP, MODULE)  # as the counter
        self._power_scope = next((s for s in scopes if self._field(POWER_INSTANT, s)), None)
        self._gpm = Gpm(handle)

    def _get(self, name: str, *args: Any) -> Any:
        call = getattr(pynvml, f"nvmlDeviceGet{name}", None)
        return _ask(call, self.handle, *args) if call else None

    def _field(self, field: int, scope: int = CHIP) -> float | None:
        values = self._get("FieldValues", [(field, scope)])
        if values is None or values[0].nvmlReturn:
            return None
        return float(getattr(values[0].value, FIELD_MEMBERS[values[0].valueType]))

    def _describe(self) -> GpuInfo:
        memory = sorted(set(self._get("SupportedMemoryClocks") or ()))
        core = self._get("SupportedGraphicsClocks", memory[-1]) if memory else None
        switch_type = self._field(MEMORY_SWITCH_TYPE)
        if switch_type is None:  # the lock exists from Ampere, which is architecture 7
            mem_switches = 7 <= (self._get("Architecture") or 0) < HOPPER
        else:
            mem_switches = switch_type == RUNTIME_SWITCH
        ecc, ecc_pending = map(bool, modes) if (modes := self._get("EccMode")) else (None, None)
        pci = self._get("PciInfo")
        power_range_mw = self._get("PowerManagementLimitConstraints") or ()
        name, minor = self._get("Name") or "unknown NVIDIA GPU", self._get("MinorNumber")
        return GpuInfo(
            name=name,
            uuid=self._get("UUID") or "GPU-unknown",
            pci_address=pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
            driver=_ask(pynvml.nvmlSystemGetDriverVersion),
            core_mhz=tuple(sorted(set(core or ()))),
            mem_mhz=tuple(memory),
            mem_switches=mem_switches and len(memory) > 1,
            power_range_w=tuple(limit / 1e3 for limit in power_range_mw),
            power_limit_w=_scaled(self._get("PowerManagementLimit"), 1e-3),
            ecc=ecc,
            ecc_pending=ecc_pending,
            partitioned=bool((self._get("MigMode") or [0])[0]),
            includes_cpu="GH200" in name,
            default_power_limit_w=_scaled(self._get("PowerManagementDefaultLimit"), 1e-3),
            device_file=None if minor is None else f"nvidia{minor}",
        )

    def read(self, channel: Channel) -> float | None:
        match channel:
            case Channel.ENERGY_J:
                return _scaled(self._get("TotalEnergyConsumption"), 1e-3)
            case Channel.POWER_W if self._power_scope is not None:
                return _scaled(self._field(POWER_INSTANT, self._power_scope), 1e-3)
            case Channel.POWER_W:
                return _scaled(self._get("PowerUsage"), 1e-3)
            case Channel.CORE_MHZ:
                return _scaled(self._get("ClockInfo", pynvml.NVML_CLOCK_SM), 1)
            case Channel.MEM_MHZ:
                return _scaled(self._get("ClockInfo", pynvml.NVML_CLOCK_MEM), 1)
            case Channel.TEMPERATURE_C:
                return _scaled(self._get("Temperature", pynvml.NVML_TEMPERATURE_GPU), 1)
            case Channel.THROTTLED:
                bits = self._get("CurrentClocksEventReasons")
                bits = self._get("CurrentClocksThrottleReasons") if bits is None else bits
                return None if bits is None else float(bool(bits & THROTTLE_BITS))
            case Channel.FLOP_SHARE | Channel.BANDWIDTH_SHARE:
                return self._gpm.read(channel)
        return None

    def compute_pids(self) -> list[int]:
        return [process.pid for process in self._get("ComputeRunningProcesses") or ()]

    def foreign_lock_mhz(self) -> int | None:
        """NVML cannot be asked for a lock. But left alone, a GPU rests near the bottom of its
        range, at its top, or at its default application clock. Anything else is held there."""
        clocks = self.info.core_mhz
        if (
            not clocks
            or self._get("ComputeRunningProcesses") != []
            or self._get("GraphicsRunningProcesses")
        ):
            return None
        usual = (clocks[-1], self._get("DefaultApplicationsClock", pynvml.NVML_CLOCK_SM))
        resting = self.read(Channel.CORE_MHZ)
        if resting is None or resting in usual or resting <= clocks[0] + 0.25 * clocks[-1]:
            return None
        deadline = time.monotonic() + SETTLE_S
        while time.monotonic() < deadline:
            time.sleep(0.05)
            if self.read(Channel.CORE_MHZ) != resting or self.read(Channel.THROTTLED):
                return None
        return int(resting)

    def performance_level(self) -> None:
        return None

    def write(self, axis: str, value: float | str | None) -> None:
        handle = self.handle
        try:
            match axis, value:
                case "core_mhz", None:
                    pynvml.nvmlDeviceResetGpuLockedClocks(handle)
                case "mem_mhz", None:
                    pynvml.nvmlDeviceResetMemoryLockedClocks(handle)
                case "core_mhz", mhz if mhz:
                    pynvml.nvmlDeviceSetGpuLockedClocks(handle, int(mhz), int(mhz))
                case "mem_mhz", mhz if mhz:
                    pynvml.nvmlDeviceSetMemoryLockedClocks(handle, int(mhz), int(mhz))
                case "power_limit_w", _:
                    default_mw = self._get("PowerManagementDefaultLimit")
                    limit_mw = default_mw if value is None else round(float(value) * 1e3)
                    pynvml.nvmlDeviceSetPowerManagementLimit(handle, limit_mw)
                case "ecc", _:
                    pynvml.nvmlDeviceSetEccMode(handle, int(bool(value)))
        except pynvml.NVMLError as error:
            if error.value == NO_PERMISSION:
                raise no_permission(self.info, axis) from None
            if error.value in (NOT_SUPPORTED, FUNCTION_NOT_FOUND):
                raise not_supported(self.info, axis) from None
            raise DvfsError(
                f"The driver failed to set the {WRITE_NAMES[axis]}: {error}. "
                "Check the GPU with `nvidia-smi`."
            ) from None
