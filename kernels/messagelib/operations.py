"""MPI's operations, each with the result that it must give."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

SIZED = ("PingPong", "Exchange", "Bcast", "Allreduce", "Allgather", "Alltoall")
UNSIZED = ("Barrier", "Wait", "Idle")
LATE_S = 0.005


class Operation(NamedTuple):
    name: str
    run: Callable[[], object]
    is_right: Callable[[], bool] = lambda: True
    bytes: int | None = None


def sized(world: Any, name: str, size_bytes: int) -> Operation:
    """`size_bytes` is what one rank has for one other, in whole doubles."""
    rank, size, count = world.rank, world.size, size_bytes // 8
    mine = np.full(count * (size if name == "Alltoall" else 1), float(rank))
    got = np.full(count * (size if name.startswith(("Allgather", "Alltoall")) else 1), np.nan)
    left, right, partner = (rank - 1) % size, (rank + 1) % size, rank ^ 1

    def ping() -> None:
        world.Send(mine, partner)
        world.Recv(got, partner)

    def pong() -> None:
        world.Recv(got, partner)
        world.Send(mine, partner)

    if name == "PingPong" and partner == size:
        return Operation(name, lambda: None, bytes=size_bytes)
    shared = got if rank else mine
    calls: dict[str, tuple[Callable[[], object], Any]] = {
        "PingPong": (pong if rank % 2 else ping, partner),
        "Exchange": (lambda: world.Sendrecv(mine, right, recvbuf=got, source=left), left),
        "Bcast": (lambda: world.Bcast(shared), 0),
        "Allreduce": (lambda: world.Allreduce(mine, got), sum(range(size))),
        "Allgather": (lambda: world.Allgather(mine, got), np.arange(size)[:, None]),
        "Alltoall": (lambda: world.Alltoall(mine, got), np.arange(size)[:, None]),
    }
    run, expected = calls[name]
    result = (shared if name == "Bcast" else got).reshape(-1, count)
    return Operation(name, run, lambda: bool((result == expected).all()), size_bytes)


def unsized(world: Any, name: str) -> Operation:
    def wait() -> None:
        if world.rank == 0:
            time.sleep(LATE_S)
        world.Barrier()

    calls = {"Barrier": world.Barrier, "Wait": wait, "Idle": lambda: time.sleep(LATE_S)}
    return Operation(name, calls[name])
