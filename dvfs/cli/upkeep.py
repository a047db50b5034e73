"""`doctor`, which only reads, and `restore`."""

import os
import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from dvfs.devices.base import AXIS_NAMES, Channel, Gpu, NoGpuError
from dvfs.devices.select import all_gpus, visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.journal import Journal, state_folder
from dvfs.guardian.keeper import GpuHeldError, Keeper, is_held, is_read_only, refuse_if_read_only
from dvfs.report.terminal import Terminal
from dvfs.report.text import quantity
from dvfs.search.space import OPTIONS
from dvfs.simulator.card import Card

WATCH_S = 0.7
CAP_SYS_ADMIN = 21


def doctor(device: str | None) -> int:
    terminal = Terminal(to_stdout=True)
    if device and device.startswith("sim"):
        card = Card.from_spec(device)
        terminal.line(f"{card.info().name}, with a counter step of {card.tick_ms:g} ms", "bold")
        for axis, option in OPTIONS.items():
            terminal.line(f"  {option:<16}{card.info().describe(axis)}")
        return 0
    try:
        gpus = visible_gpus(device)
    except NoGpuError as error:
        terminal.line(
            f"{error} `dvfs plan` and `dvfs report` need none, "
            "and the other commands work on a simulated one with --device sim:a100."
        )
        return 0
    for gpu in gpus:
        terminal.line(f"{gpu.info.name} ({gpu.info.uuid})", "bold")
        for label, text in _examine(gpu):
            terminal.line(f"  {label:<16}{text}", indent=" " * 18)
    return 0


def _examine(gpu: Gpu) -> Iterator[tuple[str, str]]:
    info = gpu.info
    yield "driver", info.driver or "unknown"
    yield "energy", _sensors(gpu)
    for axis, option in OPTIONS.items():
        yield option, f"{AXIS_NAMES[axis]}: {info.describe(axis)}"
    ecc = {True: "on", False: "off", None: "not available"}
    pending = f"; {ecc[info.ecc_pending]} is PENDING, from the next reboot" * (
        info.ecc_pending != info.ecc
    )
    yield "--ecc", ecc[info.ecc] + pending
    yield "setting", _permission(gpu)
    if processes := len(gpu.compute_pids()):
        yield "busy", f"Processes on it: {processes}. Their energy would be measured too."
    try:
        journal = Journal.read(info.uuid)
    except DvfsError as error:
        yield "journal", str(error)
        return
    if is_held(info.uuid):
        yield "in use", "Another dvfs is controlling it."
    elif journal.originals:
        changed = ", ".join(AXIS_NAMES[axis] for axis in journal.originals)
        yield "LEFT CHANGED", f"{changed}, by a run that was killed. Run `dvfs restore`."
    elif locked_mhz := gpu.foreign_lock_mhz():
        yield "locked", f"It rests at {locked_mhz} MHz, evidently held there by the site."
    if journal.original_ecc is not None:
        yield "ECC campaign", "Under way. `dvfs restore` sets the original mode as pending."


def _watch(gpu: Gpu, channel: Channel) -> tuple[float | None, float]:
    """The time between a sensor's steps, if it moves, and the cost of reading it."""
    steps_s: list[float] = []
    costs_s, last = [], gpu.read(channel)
    end_s = time.monotonic() + WATCH_S
    while (now_s := time.monotonic()) < end_s:
        value = gpu.read(channel)
        costs_s.append(time.monotonic() - now_s)
        if value != last:
            last, steps_s = value, [*steps_s, now_s]
        time.sleep(0.001)
    gaps_s = [after - before for before, after in pairwise(steps_s)]
    return statistics.median(gaps_s) if gaps_s else None, statistics.median(costs_s)


def _sensors(gpu: Gpu) -> str:
    has_power = gpu.read(Channel.POWER_W) is not None
    fallback = (
        "power readings are used" if has_power else "with no power reading, energy is unknown"
    )
    if gpu.read(Channel.ENERGY_J) is None:
        return f"no counter; {fallback}"
    step_s, cost_s = _watch(gpu, Channel.ENERGY_J)
    if step_s is None:
        return f"the counter does not move; {fallback}"
    return (
        f"the counter steps every {quantity(step_s, 's')}, and a read takes {quantity(cost_s, 's')}"
    )


def _permission(gpu: Gpu) -> str:
    """Judged from who we are. Trying would be a write."""
    if is_read_only():
        return "forbidden by DVFS_READ_ONLY. Unset it to sweep, tune or run."
    if gpu.info.partitioned:
        return "refused: the GPU is partitioned (MIG). Ask for a whole one."
    if os.geteuid():
        return "NVIDIA allows it to root only. `dvfs measure` and `dvfs plan` work without."
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if not int(status["CapEff"], 16) >> CAP_SYS_ADMIN & 1:
        return "unlikely: this is root without CAP_SYS_ADMIN, as in a container."
    return "should work, as root. It was not tried."


def restore(device: str | None, force: bool) -> int:
    """With a journal, every GPU that has one. Without, only those that this job may use."""
    terminal, status, found = Terminal(), 0, False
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
