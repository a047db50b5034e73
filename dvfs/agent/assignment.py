"""Which GPUs the job works on, and which of them each thread's regions are about.

A thread's context says so best. Next comes the driver's list of processes, and then a visibility
variable that leaves one GPU. With none of those the first visible GPU is a guess.
"""

from dataclasses import dataclass

from dvfs.agent.node import Node
from dvfs.agent.threads import Thread
from dvfs.cluster.placement import Variables, placement_in


@dataclass(frozen=True)
class Assignment:
    of_lane: dict[int, list[int]]
    ranks: dict[int, list[int]]  # of each GPU that is in use
    is_guess: bool


@dataclass(frozen=True)
class Process:
    """Known from the driver or from a command that joined, whether or not it has regions."""

    rank: int
    gpus: list[int]


def process_of(node: Node, env: Variables) -> Process:
    """Of a rank that has yet to start."""
    placement, (visible, order_is_known) = placement_in(env), node.shown_to(env)
    is_certain = len(visible) == 1 and order_is_known
    return Process(placement.rank if placement else 0, visible if is_certain else [])


def assign(
    node: Node, threads: dict[int, Thread], joined: list[Process], seen: dict[int, Process]
) -> Assignment:
    """`seen` is by process id."""
    of_pid: dict[int, list[int]] = {}
    for thread in threads.values():
        of_pid[thread.pid] = _union(of_pid.get(thread.pid, []), thread.contexts)

    def known(thread: Thread) -> list[int]:
        if found := thread.contexts or of_pid[thread.pid]:
            return found
        if thread.pid in seen:
            return seen[thread.pid].gpus
        if node.named and thread.placement and thread.visible:  # ranks take one each, in turn
            return [thread.visible[thread.rank % len(thread.visible)]]
        return thread.visible * (node.named or (len(thread.visible) == 1 and thread.order_is_known))

    of_lane = {lane: known(thread) for lane, thread in threads.items()}
    claimed = {gpu for gpus in of_lane.values() for gpu in gpus}
    for lane, thread in threads.items():
        # A thread can drive more GPUs than the one that it is seen on. But a rank often touches
        # the first before it picks its own.
        others = seen[thread.pid].gpus if thread.pid in seen else []
        if thread.placement:
            others = [gpu for gpu in others if gpu not in thread.visible[:1]]
        elif node.named and len(node.visible) > 1:
            others = node.visible
        of_lane[lane] = _union(of_lane[lane], [gpu for gpu in others if gpu not in claimed])
        claimed.update(of_lane[lane])
    of_rank: dict[int, list[int]] = {}
    for lane, gpus in of_lane.items():
        of_rank[threads[lane].rank] = _union(of_rank.get(threads[lane].rank, []), gpus)
    for pid, process in seen.items():  # those with no regions, or none yet
        if pid not in of_pid:
            of_rank[process.rank] = _union(of_rank.get(process.rank, []), process.gpus)
    for process in joined:
        of_rank[process.rank] = of_rank.get(process.rank) or process.gpus

    if node.named and (len(node.visible) > 1 or not any(of_rank.values())):
        first, claimed = min(of_rank, default=0), {gpu for gpus in of_rank.values() for gpu in gpus}
        of_rank[first] = of_rank.get(first, []) + [g for g in node.visible if g not in claimed]

    is_guess = not any(of_rank.values())
    if is_guess:
        guess = next((each.visible for each in threads.values() if each.visible), node.visible)
        of_rank = dict.fromkeys(of_rank or [0], guess[:1])
    ranks: dict[int, list[int]] = {}
    for rank, gpus in sorted(of_rank.items()):
        for gpu in gpus:
            ranks.setdefault(gpu, []).append(rank)
    # A helper process, such as a data loader, belongs to the GPUs of its rank.
    of_lane = {lane: gpus or of_rank[threads[lane].rank] for lane, gpus in of_lane.items()}
    return Assignment(of_lane, ranks, is_guess)


def _union(one: list[int], other: list[int]) -> list[int]:
    return list(dict.fromkeys(one + other))
