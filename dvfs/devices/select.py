"""Which of the node's GPUs the application uses."""

import os
import re
from collections.abc import Mapping, Sequence

from dvfs.devices.base import Gpu, NoGpuError
from dvfs.errors import DvfsError


def all_gpus() -> Sequence[Gpu]:
    from dvfs.devices import nvidia

    return nvidia.find_gpus()


def visible_gpus(wanted: str | None = None) -> list[Gpu]:
    """The GPUs that CUDA shows to the application, in its order; or the one that `wanted` names."""
    gpus = all_gpus()
    if not gpus:
        raise NoGpuError("No GPU found: the NVIDIA driver reports none.")
    if wanted:
        found = find_gpu(gpus, wanted)
        if found is None:
            listed = ", ".join(f"{index} ({gpu.info.uuid})" for index, gpu in enumerate(gpus))
            raise DvfsError(f"There is no GPU {wanted!r}. Choose one of {listed}, or sim:a100.")
        return [found]
    return shown_by(gpus, os.environ)


def shown_by(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """To a process with this environment."""
    variable = env.get("CUDA_VISIBLE_DEVICES")
    if variable is None:
        return list(gpus)
    visible = []
    for entry in variable.split(","):
        if entry.strip().startswith("MIG-"):
            raise DvfsError(
                "CUDA_VISIBLE_DEVICES names a MIG instance, which has no clocks or energy counter "
                "of its own. Ask for a whole GPU."
            )
        found = find_gpu(gpus, entry.strip())
        if found is None:  # CUDA ignores everything from the first invalid entry on
            break
        visible.append(found)
    if not visible:
        raise NoGpuError(f"No GPU is visible: CUDA_VISIBLE_DEVICES={variable!r} hides them all.")
    return visible


def order_is_known(gpus: Sequence[Gpu], env: Mapping[str, str] = os.environ) -> bool:
    """CUDA numbers unlike cards fastest first, and NVML cannot say which that is."""
    by_uuid = env.get("CUDA_VISIBLE_DEVICES", "").startswith("GPU-")
    by_bus = env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    return by_uuid or by_bus or len({gpu.info.name for gpu in gpus}) == 1


def find_gpu(gpus: Sequence[Gpu], name: str) -> Gpu | None:
    """By index, UUID, unique UUID prefix or PCI address."""
    if name.isdecimal():
        return gpus[int(name)] if int(name) < len(gpus) else None
    if name.startswith("GPU-"):
        matches = [gpu for gpu in gpus if gpu.info.uuid.lower().startswith(name.lower())]
    else:
        matches = [gpu for gpu in gpus if _pci(gpu.info.pci_address or "") == _pci(name) != ()]
    return matches[0] if len(matches) == 1 else None


def _pci(address: str) -> tuple[int, ...]:
    """As numbers, since the domain is printed with four digits or with eight."""
    parts = re.fullmatch(r"([0-9a-f]+):([0-9a-f]+):([0-9a-f]+)\.\d", address.lower())
    return tuple(int(part, 16) for part in parts.groups()) if parts else ()
