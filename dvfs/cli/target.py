"""Find the application and the device that a command is about."""

import os
from dataclasses import dataclass

from dvfs.agent.node import gpus_of_rank, named_gpus
from dvfs.cli.application import find_app
from dvfs.cluster.placement import placement_in, say_once
from dvfs.devices.absent import NO_GPU, NoGpu
from dvfs.devices.base import GpuInfo, NoGpuError
from dvfs.devices.control import chosen_way
from dvfs.devices.host import find_host
from dvfs.errors import DvfsError
from dvfs.guardian.client import refuse_if_uncontrollable
from dvfs.guardian.keeper import refuse_if_read_only
from dvfs.search.launcher import run_alone
from dvfs.simulator.card import Card

# The bundled workloads run at a size that a CPU manages, where a GPU would take microseconds.
BUNDLED_SCALE = 120_000


@dataclass(frozen=True)
class Target:
    words: list[str]  # what to execute
    device: str | None
    gpu: GpuInfo
    directory: str | None = None  # to run in, if not here


def _with_remedies(error: DvfsError, controls: bool) -> DvfsError:
    if not isinstance(error, NoGpuError):
        return error
    alone = [*dict.fromkeys(find_host().unreadable.values()), "--device cpu measures without one."]
    simulated = "To try dvfs on a simulated one, add --device sim:a100."
    return DvfsError(" ".join([str(error), *([] if controls else alone), simulated]))


def find_target(words: list[str], device: str | None, controls: bool) -> Target:
    command, is_bundled = find_app(words[0])
    words = [*command, *words[1:]]
    if not (device or "").startswith("sim"):
        if controls and device == NO_GPU:
            raise DvfsError("dvfs sets the clocks of GPUs only. Leave out --device cpu.")
        is_rank = placement_in(os.environ) is not None
        try:
            gpu = (gpus_of_rank if is_rank else named_gpus)(device)[0]
        except DvfsError as error:
            has_none = isinstance(error, NoGpuError) and not device
            if not (has_none and is_bundled):
                if has_none and not controls and (is_rank or find_host().sensors):
                    return Target(words, NO_GPU, NoGpu().info)
                if is_rank:
                    run_alone(words, error)
                raise _with_remedies(error, controls) from None
            say_once("No GPU found, so this runs on a SIMULATED A100.")
            device = "sim:a100"
        else:
            if controls and is_rank:  # what differs between nodes is left to their agents
                refuse_if_read_only()
                chosen_way()
            elif controls:
                refuse_if_uncontrollable(gpu)
            return Target(words, device, gpu.info)
    assert device is not None
    if is_bundled and "scale=" not in device:
        say_once(f"The simulator takes this small problem as {BUNDLED_SCALE:,} times its size.")
        device += f",scale={BUNDLED_SCALE}"
    return Target(words, device, Card.from_spec(device).info())
