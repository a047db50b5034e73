"""What the MPI library really does. It ignores in silence the variables that it does not know."""

import resource
import time
from typing import Any

NAP_S, TRIES = 0.02, 3


def protocol(world: Any, size_bytes: int) -> str:
    """Between ranks 0 and 1. Only an eager send completes before its receive is posted."""
    message = bytearray(size_bytes)
    request = world.Isend(message, 1) if world.rank == 0 else None
    for _ in range(TRIES):  # both sides make progress
        world.Barrier()
    is_eager = world.bcast(request.Test() if world.rank == 0 and request is not None else None)
    world.Barrier()
    if world.rank == 1:
        world.Recv(message, 0)
    if request is not None:
        request.Wait()
    return "eager" if is_eager else "rendezvous"


def waiting(world: Any) -> str:
    """Of rank 0. Only a rank that sleeps gives up its core of its own accord, however busy the
    node is; to the kernel, sched_yield does not count as that."""
    sleeps = []
    for _ in range(TRIES):
        if world.rank:
            time.sleep(NAP_S)
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        world.Barrier()
        sleeps.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > before)
    return "blocking" if world.bcast(sum(sleeps) > TRIES / 2) else "polling"
