"""The agent's handle on a guardian process."""

import os
import socket

from dvfs import privilege
from dvfs.devices.base import NVIDIA, Gpu
from dvfs.devices.control import chosen_way, open_writer
from dvfs.devices.select import visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.keeper import Keeper, recover, refuse_if_read_only
from dvfs.link import Link, Message, spawn
from dvfs.settings import Setting

DYING_S = 2.0  # a killed guardian's sockets can close before its lock does
LAST_WRITE_S = 5.0  # a killed guardian's last `sudo` holds the lock until it is done


def refuse_if_uncontrollable(gpu: Gpu) -> None:
    way = chosen_way()
    refuse_if_read_only()
    if gpu.info.partitioned:
        raise DvfsError(
            f"The {gpu.info.name} is partitioned{' (MIG)' * (gpu.info.vendor == NVIDIA)}, and its "
            "clocks would change for every tenant. Ask for a whole GPU."
        )
    open_writer(gpu, way)


def recover_after_agent(uuid: str) -> None:
    """From the journal, in case the agent and the guardian were both killed."""
    if privilege.warden:
        privilege.Request(recover=uuid).answer()
    else:
        recover(visible_gpus(uuid)[0], DYING_S)


def set_pending_ecc(gpu: Gpu, enabled: bool, original: bool) -> None:
    if privilege.warden:
        privilege.Request(ecc=enabled, uuid=gpu.info.uuid).answer()
    else:
        with Keeper(gpu) as keeper:
            keeper.set_pending_ecc(enabled, original)


class Child:
    """A guardian with our own rights."""

    def __init__(self, gpu: Gpu, lifeline: socket.socket) -> None:
        self.gpu = gpu
        self.process, self.link = spawn("dvfs.guardian", lifeline)

    def await_restored(self) -> None:
        was_killed = self.process.wait() < 0
        recover(self.gpu, LAST_WRITE_S if was_killed else 0)


class WardensChild:
    """A guardian that is root, though we no longer are."""

    def __init__(self, gpu: Gpu, lifeline: socket.socket) -> None:
        self.request = privilege.Request(lifeline.fileno(), guard=gpu.info.uuid)
        self.link = Link(socket.socket(fileno=self.request.answer(is_last=False)[0]))

    def await_restored(self) -> None:
        while self.link.receive():  # it outlives a killed warden
            pass
        self.request.answer()


class Guardian:
    def __init__(self, gpu: Gpu, lifeline: Link, probe: Setting, busy: bool, force: bool) -> None:
        refuse_if_uncontrollable(gpu)
        self.child = (WardensChild if privilege.warden else Child)(gpu, lifeline.connection)
        self.link, way = self.child.link, os.environ.get("DVFS_CONTROL") and chosen_way().name
        self.link.send(uuid=gpu.info.uuid, probe=probe, busy=busy, force=force, way=way)

    def is_ready(self, timeout_s: float | None) -> bool:
        """It has taken the GPU and tried each axis. Raises its refusal."""
        return self._reply(timeout_s) is not None

    def _reply(self, timeout_s: float | None) -> Message | None:
        reply = self.link.receive(timeout_s)
        if reply and "error" in reply:
            raise DvfsError(reply["error"])
        if reply is None and not self.link.is_open:
            raise DvfsError(
                "The guardian process was ended from outside, so the GPU is back at its default "
                "and no more settings are applied. Run again to finish."
            )
        return reply

    def request(self, setting: Setting) -> None:
        self.link.send(apply=setting)

    def done_ns(self) -> int | None:
        """When the driver's call for the last request returned; None until then."""
        reply = self._reply(0)
        return int(reply["done_ns"]) if reply else None

    def release(self) -> None:
        """Returns once the GPU is restored."""
        self.link.hang_up()
        try:
            self.child.await_restored()
        finally:
            self.link.close()
