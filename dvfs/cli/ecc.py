"""ECC changes only at a reboot, so a campaign over it takes two sittings."""

import os

from dvfs.cli.target import Target
from dvfs.devices.base import AMD, GpuInfo
from dvfs.devices.control import DRIVER, chosen_way
from dvfs.devices.select import visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.client import set_pending_ecc
from dvfs.report.terminal import Terminal
from dvfs.results import Results

WORDS = {True: "on", False: "off"}


def plan_modes(wanted: set[bool], target: Target) -> list[bool]:
    """The present mode first. Empty if no other is asked for."""
    gpu = target.gpu
    if wanted and gpu.ecc is None:
        raise DvfsError(f"The {gpu.name} has no ECC mode to set. Leave out --ecc.")
    if gpu.ecc is None or not wanted - {gpu.ecc}:
        return []
    if gpu.vendor == AMD:
        raise DvfsError(
            f"ECC is {WORDS[gpu.ecc]} on the {gpu.name}, and AMD's library cannot change that. "
            "Leave out --ecc; the results name the mode that was in force."
        )
    if (way := chosen_way().name) != DRIVER:
        raise DvfsError(
            f"--control {way} cannot change the ECC mode. Leave out --ecc, or run as root."
        )
    if len(visible_gpus(target.device)) > 1:
        raise DvfsError(
            "Several GPUs are visible, and --ecc must not change the wrong one. "
            "Choose one with CUDA_VISIBLE_DEVICES."
        )
    if gpu.ecc_pending != gpu.ecc:
        raise DvfsError(
            "A change of the ECC mode is already waiting for a reboot. "
            "Reboot first, or take it back; `dvfs restore` does if dvfs made it."
        )
    return [gpu.ecc, not gpu.ecc]


def next_step(
    terminal: Terminal, results: Results, target: Target, is_clean: bool, confirmed: bool
) -> None:
    original, other = results.run.ecc
    first_uuid = results.recordings[0].launch.gpu.uuid if results.recordings else target.gpu.uuid
    gpu = visible_gpus(
        results.recordings[-1].launch.gpu.uuid if results.recordings else first_uuid
    )[0]
    if gpu.info.ecc == other:
        if not is_clean:
            terminal.say(
                f"ECC is still {WORDS[other]}. To give up instead, `dvfs restore` and reboot."
            )
        elif gpu.info.uuid == first_uuid:  # another card of the model was never ours to change
            set_pending_ecc(gpu, original, original)
            terminal.say(
                f"ECC is set back to {WORDS[original]}, pending the next reboot. "
                f"Until then it stays {WORDS[other]}."
            )
        return
    if not is_clean or any(variant.ecc == other for variant in results.variants):
        return
    if gpu.info.ecc_pending != other:
        if not (confirmed or _ask(terminal, gpu.info, other)):
            terminal.say("ECC is unchanged. To measure the other mode after all:")
            terminal.command(
                ["dvfs", results.run.command, "--resume", results.folder.shown, "--yes"]
            )
            return
        set_pending_ecc(gpu, other, original)
    terminal.say(
        f"ECC {WORDS[other]} is pending, and `dvfs restore` takes that back. "
        "Reboot this node, and then measure the other mode with:"
    )
    terminal.command(["dvfs", results.run.command, "--resume", str(results.folder.path)])


def _ask(terminal: Terminal, gpu: GpuInfo, mode: bool) -> bool:
    terminal.say(
        f"Set ECC {WORDS[mode]} on the {gpu.name} ({gpu.uuid})? It takes effect at the next "
        "reboot, for every user, and lasts until it is set back. [y/N]"
    )
    try:  # as bytes, since what the application left unread may be anything
        return os.read(0, 1024).split(b"\n")[0].strip().lower() in (b"y", b"yes")
    except OSError:  # closed, or unreadable as under nohup
        return False
