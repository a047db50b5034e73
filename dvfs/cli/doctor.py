"""`doctor`: what this machine can measure and set. It only reads."""

import statistics
import time
from collections.abc import Iterable, Iterator
from itertools import pairwise

from dvfs.cli.permission import ways_to_set
from dvfs.devices.absent import NO_GPU
from dvfs.devices.base import AMD, AUTO, AXIS_NAMES, NVIDIA, Channel, Gpu, NoGpuError
from dvfs.devices.control import SUDO, chosen_way
from dvfs.devices.host import find_host
from dvfs.devices.host.base import Part
from dvfs.devices.select import all_gpus, visible_gpus
from dvfs.devices.sudo import sudoers_line
from dvfs.errors import DvfsError
from dvfs.guardian.journal import Journal
from dvfs.guardian.keeper import is_held
from dvfs.report.terminal import Terminal
from dvfs.report.text import quantity
from dvfs.search.space import OPTIONS
from dvfs.simulator.card import Card

WATCH_S = 0.7
EVERY_READ_S = 0.003  # as fast as we look
HOST_PARTS: dict[Part, str] = {"cpu": "CPU", "memory": "memory", "node": "whole node", "gpu": "GPU"}

Rows = Iterator[tuple[str, str]]


def doctor(device: str | None) -> int:
    terminal = Terminal(to_stdout=True)
    if device and device.startswith("sim"):
        card = Card.from_spec(device)
        terminal.line(f"{card.info().name}, with a counter step of {card.tick_ms:g} ms", "bold")
        for axis, option in OPTIONS.items():
            terminal.line(f"  {option:<16}{card.info().describe(axis)}")
        return 0
    way, gpus = chosen_way(), []
    try:
        gpus = [] if device == NO_GPU else visible_gpus(device)
    except NoGpuError as error:
        terminal.line(
            f"{error} `dvfs plan` and `dvfs report` need none, "
            "and the other commands work on a simulated one with --device sim:a100."
        )
    except DvfsError:  # a broken driver says nothing about the host
        _section(terminal, "Host", _examine_host())
        raise
    uuids = [gpu.info.uuid for gpu in all_gpus()] if gpus else []
    for gpu in gpus:
        number = uuids.index(gpu.info.uuid)  # on the node, as --device counts
        _section(terminal, f"GPU {number}: {gpu.info.name} ({gpu.info.uuid})", _examine(gpu))
    _section(terminal, "Host", _examine_host())
    if gpus:
        _section(terminal, "Setting clocks", ways_to_set(gpus[0].info))
    if gpus[0].info.vendor == NVIDIA if gpus else way.name == SUDO:
        terminal.line("For --control sudo, an administrator adds this line (sudo 1.9.10 or later):")
        print(sudoers_line())  # whole, however long
    return 0


def _section(terminal: Terminal, title: str, rows: Iterable[tuple[str, str]]) -> None:
    terminal.line(title, "bold")
    for label, text in rows:
        terminal.line(f"  {label:<16}{text}", indent=" " * 18)


def _examine_host() -> Rows:
    host = find_host()
    for part, label in HOST_PARTS.items():
        names = [
            sensor.info.name
            + " (power readings)" * (not sensor.info.is_counter)
            + " (for comparison)" * (not sensor.info.counts)
            for sensor in host.sensors
            if sensor.info.part == part
        ]
        if part in host.unreadable:
            yield label, f"not measured. {host.unreadable[part]}"
        elif names:
            yield label, ", ".join(names)
        elif part != "gpu":
            yield label, "not measured: this machine shows no sensor for it."


def _examine(gpu: Gpu) -> Rows:
    info = gpu.info
    yield "PCI address", info.pci_address or "unknown"
    yield "driver", info.driver or "unknown"
    yield "energy", _sensors(gpu)
    if info.card:
        yield "card", f"It is one of two dies of {info.card}. The energy is that of both."
    if info.includes_cpu:
        yield "module", "The energy includes that of the CPU in the same module."
    for axis, option in OPTIONS.items():
        yield option, f"{AXIS_NAMES[axis]}: {info.describe(axis)}"
    ecc = {True: "on", False: "off", None: "not available"}
    pending = f"; {ecc[info.ecc_pending]} is PENDING, from the next reboot" * (
        info.ecc_pending != info.ecc
    )
    yield "--ecc", ecc[info.ecc] + pending + "; it cannot be changed" * (info.vendor == AMD)
    if info.partitioned:
        kind = " (MIG)" * (info.vendor == NVIDIA)
        yield "setting", f"refused: the GPU is partitioned{kind}. Ask for a whole one."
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
    elif (level := gpu.performance_level()) not in (None, AUTO):
        yield "level", f"Its performance level is {level!r}, evidently set by the site."
    elif locked_mhz := gpu.foreign_lock_mhz():
        yield "locked", f"It rests at {locked_mhz} MHz, evidently held there by the site."
    if journal.original_ecc is not None:
        yield "ECC campaign", "Under way. `dvfs restore` sets the original mode as pending."


def _watch(gpu: Gpu, channel: Channel) -> tuple[float | None, float]:
    """The time between a sensor's steps, if it moves, and the cost of reading it."""
    steps_s: list[float] = []
    costs_s: list[float] = []
    last = gpu.read(channel)
    end_s = time.monotonic() + WATCH_S
    while (now_s := time.monotonic()) < end_s and (last is not None or not costs_s):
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
    step_s, cost_s = _watch(gpu, Channel.ENERGY_J)
    if gpu.read(Channel.ENERGY_J) is None:
        return f"no counter{' that agrees with the power' * (gpu.info.vendor == AMD)}; {fallback}"
    if step_s is None:
        return f"the counter does not move; {fallback}"
    step = quantity(step_s, "s") + " or faster" * (step_s < EVERY_READ_S)
    return f"the counter steps every {step}, and a read takes {quantity(cost_s, 's')}"
