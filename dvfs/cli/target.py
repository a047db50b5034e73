"""Find the application and the device that a command is about."""

from dataclasses import dataclass

from dvfs.agent.node import named_gpus
from dvfs.cli.application import find_app
from dvfs.cluster.placement import say_once
from dvfs.devices.absent import NO_GPU, NoGpu
from dvfs.devices.base import GpuInfo, NoGpuError
from dvfs.devices.host import find_host
from dvfs.errors import DvfsError
from dvfs.guardian.client import refuse_if_uncontrollable
from dvfs.simulator.card import Card

# The bundled workloads run at a size that a CPU manages, where a GPU would take microseconds.
BUNDLED_SCALE = 120_000


@dataclass(frozen=True)
class Target:
    words: list[str]  # what to execute
    device: str | None
    gpu: GpuInfo
    directory: str | None = None  # to run in, if not here


def find_target(words: list[str], device: str | None, controls: bool) -> Target:
    command, is_bundled = find_app(words[0])
    words = [*command, *words[1:]]
    if not (device or "").startswith("sim"):
        try:
            gpu = named_gpus(device)[0]
        except NoGpuError as error:
            host = find_host()
            if not (device or is_bundled or controls) and host.sensors:
                return Target(words, NO_GPU, NoGpu().info)
            if not is_bundled or device:
                remedies = list(dict.fromkeys(host.unreadable.values())) * (not controls)
                alone = " --device cpu measures without one." * (not controls)
                raise DvfsError(
                    " ".join([str(error), *remedies])
                    + f"{alone} To try dvfs on a simulated one, add --device sim:a100."
                ) from None
            say_once("No GPU found, so this runs on a SIMULATED A100.")
            device = "sim:a100"
        else:
            if controls and device == NO_GPU:
                raise DvfsError("dvfs sets the clocks of GPUs only. Leave out --device cpu.")
            if controls:
                refuse_if_uncontrollable(gpu)
            return Target(words, device, gpu.info)
    assert device is not None
    if is_bundled and "scale=" not in device:
        say_once(f"The simulator takes this small problem as {BUNDLED_SCALE:,} times its size.")
        device += f",scale={BUNDLED_SCALE}"
    return Target(words, device, Card.from_spec(device).info())
