"""`restore`: undo what a killed run left behind."""

from dvfs.devices.absent import NO_GPU
from dvfs.devices.base import Gpu, NoGpuError
from dvfs.devices.control import chosen_way
from dvfs.devices.select import all_gpus, visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.journal import Journal
from dvfs.guardian.keeper import GpuHeldError, Keeper, refuse_if_read_only
from dvfs.guardian.state import state_folder
from dvfs.report.terminal import Terminal


def restore(device: str | None, force: bool) -> int:
    """With a journal, every GPU that has one. Without, only those that this job may use."""
    chosen_way()
    terminal, status, found = Terminal(), 0, False
    if device and (device == NO_GPU or device.startswith("sim")):
        terminal.say(f"There is nothing to restore: --device {device} names no real GPU.")
        return 0
    try:
        gpus = visible_gpus(device) if device or force else all_gpus()
    except NoGpuError as error:
        terminal.say(f"{error} There is nothing to restore.")
        return 0
    for gpu in gpus:
        try:
            if undone := _reset(gpu) if force else _undo(gpu):
                terminal.say(f"{gpu.info.uuid}: restored the {', '.join(undone)}.")
            found |= bool(undone)
        except DvfsError as error:  # the other GPUs still get their turn
            terminal.say(str(error))
            found, status = True, status or int(force or not isinstance(error, GpuHeldError))
    if not found:
        terminal.say(f"Nothing to restore: the journal in {state_folder()} lists no change.")
    return status


def _reset(gpu: Gpu) -> list[str]:
    refuse_if_read_only()
    try:
        undone = _undo(gpu)
    except GpuHeldError:
        raise
    except DvfsError:  # a damaged journal is what --force is for
        undone = []
    with Keeper(gpu, ignore_journal=True) as keeper:
        return list(dict.fromkeys(undone + keeper.reset()))


def _undo(gpu: Gpu) -> list[str]:
    journal = Journal.read(gpu.info.uuid)
    if not journal.originals and journal.original_ecc is None:
        return []
    refuse_if_read_only()
    with Keeper(gpu) as keeper:
        undone = keeper.restore()
        if (original := keeper.journal.original_ecc) is not None:
            keeper.set_pending_ecc(original, original)
            undone.append("ECC mode" + " (at the next reboot)" * (gpu.info.ecc != original))
    return undone
