"""The guardian process: applies the agent's settings, and restores when anyone goes away."""

import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dvfs.devices.base import LOCKED_LEVELS, SITE_LEVELS, Gpu
from dvfs.devices.control import DRIVER, WAYS, chosen_way
from dvfs.devices.select import visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.claim import claim
from dvfs.guardian.keeper import Keeper
from dvfs.link import ENDINGS, Link, Message, inherited_links, readable
from dvfs.settings import AXES, DEFAULT, Setting


def refuse_if_shared(gpu: Gpu, busy: bool) -> None:
    name = f"{gpu.info.name} ({gpu.info.uuid})"
    if busy:
        raise DvfsError(
            f"The {name} is busy with another job, which a clock change would slow down. "
            "Wait for it or choose another GPU; --force goes ahead all the same."
        )
    level = gpu.performance_level()
    if level in LOCKED_LEVELS or (level in SITE_LEVELS and chosen_way().name != DRIVER):
        raise DvfsError(
            f"The performance level of the {name} is {level!r}, so the site or the scheduler has "
            "evidently set its clocks, and dvfs could not put that back. Run without it (no "
            "--gpu-freq). If the setting is your own, `dvfs restore --force` clears it."
        )
    if locked_mhz := gpu.foreign_lock_mhz():
        raise DvfsError(
            f"The {name} rests at {locked_mhz} MHz, so the site or the scheduler has evidently "
            "locked its clock, and dvfs could not put that lock back. Run without it (no "
            "--gpu-freq). If the lock is your own, `dvfs restore --force` clears it."
        )


@contextmanager
def undisturbed() -> Iterator[None]:
    """A write that is abandoned halfway could land after the restoring one."""
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
    yield  # after an error they stay blocked, since only restoring is left
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDINGS)


def checked(gpu: Gpu, axes: object) -> Setting:
    """Under sudo this is root, and the agent is not."""
    if not isinstance(axes, list) or len(axes) != len(AXES):
        raise DvfsError("The guardian was asked for something that is no setting.")
    for axis, value in zip(AXES, axes, strict=True):
        if value is not None:
            gpu.info.require(axis, value if type(value) in (int, float) else math.nan, "A setting")
    return Setting(*axes)


def serve(keeper: Keeper, start: Message, agent: Link, lifeline: Link) -> None:
    with undisturbed():
        keeper.restore()  # what a killed run left behind
    if not claim(keeper.gpu.info) and not start["force"]:
        raise DvfsError(
            f"Another user's dvfs is controlling this GPU ({start['uuid']}). "
            "Wait for it to end, or choose another GPU; --force goes ahead all the same."
        )
    if not start["force"]:
        refuse_if_shared(keeper.gpu, start["busy"])
    # Find out about permission now, and not an hour into the job.
    with undisturbed():
        keeper.apply(checked(keeper.gpu, start["probe"]))
        keeper.apply(DEFAULT)
    agent.send(ready=True)
    while lifeline not in readable([agent, lifeline], None) and (request := agent.receive()):
        with undisturbed():
            keeper.apply(checked(keeper.gpu, request.get("apply")))
        agent.send(done_ns=time.monotonic_ns())


def main() -> None:
    agent, lifeline = inherited_links()
    for number in ENDINGS:
        signal.signal(number, lambda *_: sys.exit())
    start = agent.receive()
    if start is None:
        return
    if start["way"] in WAYS:  # the warden was started before --control was read
        os.environ["DVFS_CONTROL"] = start["way"]
    try:
        with Keeper(visible_gpus(start["uuid"])[0]) as keeper:
            try:
                serve(keeper, start, agent, lifeline)
            finally:
                signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
                keeper.restore()
    except DvfsError as error:
        agent.send(error=str(error))


if __name__ == "__main__":
    main()
