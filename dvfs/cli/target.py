"""Find the application and the device that a command is about."""

from dataclasses import dataclass

from dvfs.cli.application import find_app
from dvfs.devices.base import GpuInfo, NoGpuError
from dvfs.devices.select import visible_gpus
from dvfs.errors import DvfsError, say
from dvfs.guardian.client import refuse_if_uncontrollable
from dvfs.simulator.card import Card

# The bundled workloads run at a size that a CPU manages, where a GPU would take microseconds.
BUNDLED_SCALE = 120_000


@dataclass(frozen=True)
class Target:
    words: list[str]  # what to execute
    device: str | None
    gpu: GpuInfo


def find_target(words: list[str], device: str | None, controls: bool) -> Target:
    command, is_bundled = find_app(words[0])
    words = [*command, *words[1:]]
    if not (device or "").startswith("sim"):
        try:
            gpu, *others = visible_gpus(device)
        except NoGpuError as error:
            if not is_bundled or device:
                raise DvfsError(
                    f"{error} To try dvfs on a simulated one, add --device sim:a100."
                ) from None
            say("No GPU found, so this runs on a SIMULATED A100.")
            device = "sim:a100"
        else:
            if controls:
                refuse_if_uncontrollable(gpu)
            elif not others and gpu.compute_pids():
                say("The GPU is busy with another job, whose energy will be counted too.")
            return Target(words, device, gpu.info)
    assert device is not None
    if is_bundled and "scale=" not in device:
        say(f"The simulator takes this small problem as {BUNDLED_SCALE:,} times its size.")
        device += f",scale={BUNDLED_SCALE}"
    return Target(words, device, Card.from_spec(device).info())
