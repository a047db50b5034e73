"""The machine that the loop runs on: its time, its GPU and its application."""

import select
import time
from typing import Protocol

from dvfs.agent.feed import Feed
from dvfs.devices.base import Sensors
from dvfs.devices.select import all_gpus, find_gpu, order_is_known, visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.client import Guardian, refuse_if_uncontrollable
from dvfs.link import Link
from dvfs.settings import Setting

LOOK_EVERY_NS = 250_000_000


class Setter(Protocol):
    def request(self, setting: Setting) -> None: ...

    def done_ns(self) -> int | None: ...

    def release(self) -> None: ...


class Node(Protocol):
    @property
    def feed(self) -> Feed: ...

    @property
    def gpu(self) -> Sensors: ...

    gpu_is_certain: bool  # else the application may yet choose another
    ended_ns: int | None

    def now_ns(self) -> int: ...

    def wait(self, until_ns: int) -> bool:
        """May return early. False if time stands still until the application does more."""

    def application_ended(self) -> None: ...

    def follow(self, address: str) -> bool:
        """Turn to the GPU that the application's context is on. True if that is a change."""

    def take_control(self, probe: Setting) -> Setter: ...

    def control_is_revoked(self) -> bool: ...


class RealNode:
    def __init__(
        self, feed: Feed, device: str | None, lifeline: Link, own_processes: int, force: bool
    ) -> None:
        self.feed, self.lifeline, self.force = feed, lifeline, force
        visible = visible_gpus(device)
        self.gpus = all_gpus()
        self.gpu = visible[0]
        self.order_is_known = bool(device) or order_is_known(self.gpus)
        self.gpu_is_certain = len(visible) == 1 and self.order_is_known
        # Counted before the launch, since process ids do not match across containers.
        self.processes = {gpu.info.uuid: len(gpu.compute_pids()) for gpu in self.gpus}
        self.busy = {uuid for uuid, count in self.processes.items() if count > own_processes}
        self.look_ns = 0
        self.ended_ns: int | None = None
        self.guardian: Guardian | None = None
        self.revoked = self.was_signalled = False

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def wait(self, until_ns: int) -> bool:
        links = [self.lifeline, *([self.guardian.link] if self.guardian else [])]
        timeout_s = max(until_ns - time.monotonic_ns(), 0) / 1e9
        ready, _, _ = select.select([link for link in links if link.is_open], [], [], timeout_s)
        self.revoked |= self.lifeline in ready
        if self.order_is_known and not self.gpu_is_certain and until_ns > self.look_ns:
            # A context that the runtime cannot see, such as Numba's, shows as one more process.
            self.look_ns = until_ns + LOOK_EVERY_NS
            before = self.processes[self.gpu.info.uuid]
            self.gpu_is_certain = len(self.gpu.compute_pids()) > before
        return True

    def application_ended(self) -> None:
        self.ended_ns = time.monotonic_ns()

    def follow(self, address: str) -> bool:
        found = find_gpu(self.gpus, address)
        if found is None:
            return False
        changed = found.info.uuid != self.gpu.info.uuid
        self.gpu, self.gpu_is_certain = found, True
        return changed

    def take_control(self, probe: Setting) -> Guardian:
        refuse_if_uncontrollable(self.gpu)
        if not (self.gpu_is_certain or self.order_is_known):
            raise DvfsError(
                "This node has GPUs of several models, so it is not clear which one the "
                "application uses. Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or put a UUID in "
                "CUDA_VISIBLE_DEVICES."
            )
        busy = self.gpu.info.uuid in self.busy
        self.guardian = Guardian(self.gpu, self.lifeline, probe, busy, self.force)
        return self.guardian

    def control_is_revoked(self) -> bool:
        """The owner hangs up the lifeline, and waits for our end to close."""
        if self.was_signalled and not self.revoked:
            self.revoked = True
            if self.guardian:
                raise DvfsError("The dvfs agent was told to stop, and has restored the GPU.")
        return self.revoked
