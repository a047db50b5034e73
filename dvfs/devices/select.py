"""Which of the node's GPUs the application uses."""

import os
from collections.abc import Mapping, Sequence

from dvfs.devices.base import AMD, NVIDIA, Gpu, GpuInfo, NoGpuError, pci_numbers
from dvfs.errors import DvfsError

CUDA, HIP, ROCR = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR"))


def all_gpus() -> Sequence[Gpu]:
    """NVIDIA's and then AMD's. One vendor's broken driver does not hide the other's GPUs."""
    from dvfs.devices import amd, nvidia

    gpus: list[Gpu] = []
    faults: list[DvfsError] = []
    for vendor in (nvidia, amd):
        try:
            gpus += vendor.find_gpus()
        except DvfsError as error:
            faults.append(error)
    if not gpus:
        raise faults[0] if faults else NoGpuError("No GPU found: no NVIDIA or AMD driver has one.")
    return gpus


def visible_gpus(wanted: str | None = None) -> list[Gpu]:
    """The GPUs that the application is shown, in its order; or those that `wanted` lists."""
    gpus = all_gpus()
    if wanted and wanted != "all":
        return list(dict.fromkeys(_named(gpus, name.strip()) for name in wanted.split(",")))
    return shown_by(gpus, os.environ)


def _named(gpus: Sequence[Gpu], name: str) -> Gpu:
    if found := find_gpu(gpus, "GPU-" + name[4:] if name.lower().startswith("gpu-") else name):
        return found
    listed = ", ".join(f"{index} ({gpu.info.uuid})" for index, gpu in enumerate(gpus))
    if name.lower().startswith(("cuda:", "hip:")):
        raise DvfsError(
            f"{name} counts the GPUs that a process sees, and --device those of the node. "
            f"Which is meant: {listed}? Without --device, dvfs follows the application."
        )
    raise DvfsError(
        f"There is no GPU {name!r}. Choose one of {listed}, or several with commas between; "
        "or all, cpu or sim:a100."
    )


def _of_one_vendor(gpus: Sequence[Gpu], env: Mapping[str, str]) -> tuple[list[Gpu], list[str]]:
    """The GPUs that an application can use, and the variables that filter them, in turn.

    Beside NVIDIA's, an AMD GPU is mostly the processor's own, so it has to be asked for.
    """
    nvidia, amd = ([gpu for gpu in gpus if gpu.info.vendor == name] for name in (NVIDIA, AMD))
    asks_for_amd = env.get(HIP) or (env.get(ROCR) and not env.get(CUDA))
    if amd and (asks_for_amd or not nvidia):
        return amd, [name for name in (ROCR, HIP if HIP in env else CUDA) if name in env]
    return nvidia, [CUDA] if CUDA in env else []


def shown_by(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """To a process with this environment."""
    visible, variables = _of_one_vendor(gpus, env)
    for variable in variables:
        offered, visible = visible, []
        for entry in env[variable].split(","):
            if entry.strip().startswith("MIG-"):
                raise DvfsError(
                    f"{variable} names a MIG instance, which has no clocks or energy counter "
                    "of its own. Ask for a whole GPU."
                )
            found = find_gpu(offered, entry.strip())
            if found is None:  # everything from the first invalid entry on is ignored
                break
            visible.append(found)
        if not visible:
            raise NoGpuError(f"No GPU is visible: {variable}={env[variable]!r} hides them all.")
    return visible


def order_is_known(gpus: Sequence[Gpu], env: Mapping[str, str] = os.environ) -> bool:
    """CUDA numbers unlike cards fastest first, and NVML cannot say which that is. HIP follows the
    kernel's order, which an old amdsmi does not tell."""
    gpus, variables = _of_one_vendor(gpus, env)
    if len(gpus) < 2 or (variables and env[variables[0]].startswith("GPU-")):
        return True
    if gpus[0].info.vendor == AMD:
        return all(gpu.info.runtime_rank is not None for gpu in gpus)
    return env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({g.info.name for g in gpus}) == 1


def unknown_order_error(gpu: GpuInfo) -> DvfsError:
    if gpu.vendor == AMD:
        return DvfsError(
            "This version of ROCm does not tell how it numbers the GPUs, so it is not clear which "
            f"one the application uses. Put a UUID from `dvfs doctor` in {ROCR}."
        )
    return DvfsError(
        "This node has GPUs of several models, so it is not clear which one the application uses. "
        f"Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or put a UUID in {CUDA}."
    )


def find_gpu(gpus: Sequence[Gpu], name: str) -> Gpu | None:
    """By index, UUID, unique UUID prefix or PCI address."""
    if name.isdecimal():
        return gpus[int(name)] if int(name) < len(gpus) else None
    if name.startswith("GPU-"):
        matches = [gpu for gpu in gpus if _has_uuid(gpu, name.lower())]
    else:
        matches = [g for g in gpus if pci_numbers(g.info.pci_address) == pci_numbers(name) != ()]
    return matches[0] if len(matches) == 1 else None


def _has_uuid(gpu: Gpu, name: str) -> bool:
    """HIP takes the sixteen digits of AMD's as the bytes of a UUID, which PyTorch then prints."""
    uuid = gpu.info.uuid.lower()
    return uuid.startswith(name) or name[4:].replace("-", "") == uuid[4:].encode().hex()
