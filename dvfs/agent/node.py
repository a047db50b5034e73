"""The machine that the loop runs on: its time, its GPUs and its application."""

import os
import select
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from dvfs.agent.feed import Feed
from dvfs.agent.job import Job
from dvfs.cluster.placement import Variables, environment_of, identity, placement_in
from dvfs.devices.absent import NO_GPU, NoGpu
from dvfs.devices.base import Gpu, NoGpuError, Sensors
from dvfs.devices.host import find_host, installed_gpus
from dvfs.devices.host.base import Host
from dvfs.devices.select import all_gpus, find_gpu, order_is_known, shown_by, visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.client import Guardian
from dvfs.link import Link
from dvfs.runtime.layout import SESSION_VARIABLE
from dvfs.settings import Setting


class Setter(Protocol):
    def is_ready(self, timeout_s: float | None) -> bool: ...

    def request(self, setting: Setting) -> None: ...

    def done_ns(self) -> int | None: ...

    def release(self) -> None: ...


class Node(Protocol):
    """GPUs go by their number in `gpus`."""

    @property
    def feed(self) -> Feed: ...

    @property
    def gpus(self) -> Sequence[Sensors]: ...

    host: Host
    installed: int  # GPUs, those that the job cannot reach included
    visible: list[int]
    named: bool  # the user chose those
    busy: set[int]  # with another job, before the launch
    ended_ns: int | None

    def now_ns(self) -> int: ...

    def wait(self, until_ns: int) -> bool:
        """May return early. False if time stands still until the application does more."""

    def application_ended(self) -> None: ...

    def shown_to(self, env: Variables) -> tuple[list[int], bool]:
        """The GPUs that a process may use, and whether their order is known."""

    def find(self, address: str) -> int | None: ...

    def newcomers(self, gpu: int) -> dict[int, Variables | None]:
        """The job's processes on a GPU, and with None those that could be anyone's."""

    def take_control(self, gpu: int, probe: Setting) -> Setter: ...

    def control_is_revoked(self) -> bool: ...


def named_gpus(device: str | None) -> list[Gpu]:
    """`--device` can name several. Without it, those that are visible."""
    if device == NO_GPU:
        return [NoGpu()]
    if device in (None, "all"):
        return visible_gpus()
    return [visible_gpus(name.strip() or ",")[0] for name in str(device).split(",")]


def gpus_of_rank(device: str | None) -> list[Gpu]:
    """A rank that hides all GPUs from itself may still have to lead, or start its node's agent."""
    try:
        return named_gpus(device)
    except NoGpuError:
        return list(all_gpus())


class RealNode:
    def __init__(self, feed: Feed, job: Job, session: Path, lifeline: Link) -> None:
        self.feed, self.job, self.session, self.lifeline = feed, job, str(session), lifeline
        chosen = gpus_of_rank(job.device) if job.door else named_gpus(job.device)
        self.gpus: Sequence[Gpu] = chosen if job.device == NO_GPU else all_gpus()
        self.numbers = {gpu.info.uuid: number for number, gpu in enumerate(self.gpus)}
        self.visible = list(dict.fromkeys(self.numbers[gpu.info.uuid] for gpu in chosen))
        self.named = job.device is not None
        self.host = find_host() if job.trace else Host()
        on_bus = installed_gpus() if self.host.sensors else 0
        self.installed = max(len(self.gpus) * (job.device != NO_GPU), on_bus)
        # Ranks that load a policy were started without the session's name.
        self.identity = identity(os.getpid(), os.environ) if job.door and job.attached else None
        self.placement = placement_in(os.environ) if job.door else None
        # Taken before the launch, since process ids do not match across containers.
        self.earlier = [gpu.compute_pids() for gpu in self.gpus]
        self.busy = {number for number, pids in enumerate(self.earlier) if self._has_others(pids)}
        self.ended_ns: int | None = None
        self.guardians: list[Guardian] = []
        self.revoked = self.was_signalled = False

    def _is_ours(self, pid: int, env: Variables | None) -> bool:
        if self.job.attached and pid == os.getppid():
            return True
        if not env:
            return False
        is_peer = self.identity is not None and identity(pid, env) == self.identity
        return is_peer or env.get(SESSION_VARIABLE) == self.session

    def _has_others(self, pids: list[int]) -> bool:
        """An attached application is running already, and so may its other ranks be."""
        if not self.job.attached:
            return bool(pids)
        found = [environment_of(pid) for pid in pids]
        ours, allowed = sum(map(self._is_ours, pids, found)), self.job.own_processes
        if self.placement and all(env is None for env in found):
            allowed *= self.placement.local_size or 1
        return len(pids) > (ours or allowed)

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def wait(self, until_ns: int) -> bool:
        links = [self.lifeline, *(guardian.link for guardian in self.guardians)]
        timeout_s = max(until_ns - time.monotonic_ns(), 0) / 1e9
        ready, _, _ = select.select([link for link in links if link.is_open], [], [], timeout_s)
        self.revoked |= self.lifeline in ready
        return True

    def application_ended(self) -> None:
        self.ended_ns = time.monotonic_ns()

    def shown_to(self, env: Variables) -> tuple[list[int], bool]:
        if self.named and len(self.visible) == 1:
            return self.visible, True
        try:
            shown = [self.numbers[gpu.info.uuid] for gpu in shown_by(self.gpus, env)]
        except DvfsError:  # a helper process that hides the GPUs from itself
            return [], True
        if self.named:
            return [gpu for gpu in shown if gpu in self.visible], True
        return shown, order_is_known(self.gpus, env)

    def find(self, address: str) -> int | None:
        found = find_gpu(self.gpus, address)
        return self.numbers[found.info.uuid] if found else None

    def newcomers(self, gpu: int) -> dict[int, Variables | None]:
        pids = self.gpus[gpu].compute_pids()
        found = {pid: environment_of(pid) for pid in pids}
        has_grown = len(pids) > len(self.earlier[gpu])
        return {
            pid: env
            for pid, env in found.items()
            if self._is_ours(pid, env) or (env is None and has_grown)
        }

    def take_control(self, gpu: int, probe: Setting) -> Guardian:
        busy = gpu in self.busy
        self.guardians.append(Guardian(self.gpus[gpu], self.lifeline, probe, busy, self.job.force))
        return self.guardians[-1]

    def control_is_revoked(self) -> bool:
        """The owner hangs up the lifeline, and waits for our end to close."""
        if self.was_signalled and not self.revoked:
            self.revoked = True
            if self.guardians:
                raise DvfsError("The dvfs agent was told to stop, and has restored the GPU.")
        return self.revoked
