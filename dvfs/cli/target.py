"""Find the application and the device that a command is about."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from dvfs.devices.base import GpuInfo, NoGpuError
from dvfs.devices.select import visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.client import refuse_if_uncontrollable
from dvfs.simulator.card import Card

PACKAGE = Path(__file__).parent.parent
# The bundled workloads run at a size that a CPU manages, where a GPU would take microseconds.
BUNDLED_SCALE = 120_000


def say(text: str) -> None:
    print(f"dvfs: {text}", file=sys.stderr)


def bundled_folder() -> Path:
    """In the package when installed from a wheel, and beside it in a checkout."""
    return PACKAGE / "workloads" if (PACKAGE / "workloads").is_dir() else PACKAGE.parent / "kernels"


@dataclass(frozen=True)
class Target:
    words: list[str]  # what to execute
    device: str | None
    gpu: GpuInfo


def find_app(app: str) -> tuple[list[str], bool]:
    """The command, and whether it is a bundled workload."""
    path, bundled = Path(os.path.expanduser(app)), bundled_folder() / app  # noqa: PTH111
    if not path.exists() and app == path.name and path.suffix == ".py" and bundled.is_file():
        say(f"There is no {app} here, so this is the workload that comes with dvfs.")
        path = bundled
    if path.is_file() and path.suffix == ".py":
        return [
            sys.executable,
            str(path.absolute()),
        ], path.resolve().parent == bundled_folder().resolve()
    if path.is_file() and not os.access(path, os.X_OK):
        raise DvfsError(f"{app} is not executable. Run `chmod +x` on it, or name a Python file.")
    if found := str(path.absolute()) if path.is_file() else shutil.which(app):
        return [found], False
    hint = " Its own arguments go after --." if " " in app else ""
    raise DvfsError(
        f"There is no application {app!r}. --app takes a Python file or an executable.{hint}"
    )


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
            elif not others and gpu.compute_processes():
                say("The GPU is busy with another job, whose energy will be counted too.")
            return Target(words, device, gpu.info)
    assert device is not None
    if is_bundled and "scale=" not in device:
        say(f"The simulator takes this small problem as {BUNDLED_SCALE:,} times its size.")
        device += f",scale={BUNDLED_SCALE}"
    return Target(words, device, Card.from_spec(device).info())
