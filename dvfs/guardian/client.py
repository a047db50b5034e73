"""The agent's handle on a guardian process."""

from dvfs.devices.base import NVIDIA, Gpu
from dvfs.devices.control import chosen_way, open_writer
from dvfs.errors import DvfsError
from dvfs.guardian.keeper import recover, refuse_if_read_only
from dvfs.link import Link, Message, spawn
from dvfs.settings import Setting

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


class Guardian:
    def __init__(self, gpu: Gpu, lifeline: Link, probe: Setting, busy: bool, force: bool) -> None:
        refuse_if_uncontrollable(gpu)
        self.gpu = gpu
        self.process, self.link = spawn("dvfs.guardian", lifeline.connection)
        self.link.send(uuid=gpu.info.uuid, probe=probe, busy=busy, force=force)
        try:
            self._reply(None)
        except DvfsError:
            self.release()
            raise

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
        was_killed = self.process.wait() < 0
        self.link.close()
        recover(self.gpu, LAST_WRITE_S if was_killed else 0)
