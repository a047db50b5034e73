"""MPI operations and an integer bucket sort. All ranks repeat each in one common window."""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from gpulib.options import at_least, positive
from messagelib import probes
from messagelib.bucket_sort import BucketSort
from messagelib.operations import SIZED, UNSIZED, Operation, sized, unsized
from sphlib.particles import SimulationError
from sphlib.ranks import MpiRanks, join_ranks

import dvfs

NAMES = (*SIZED, *UNSIZED, "Sort")
BATCHES = 20  # in a window, at most. After each, the ranks agree on whether to go on.


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--operation", nargs="+", choices=NAMES, default=NAMES, help="only these")
    add("--bytes", nargs="+", type=at_least(8), default=[8, 2**10, 2**16, 2**20], help="sizes")
    add("--keys", type=at_least(1), default=2**23, help="to sort, over all ranks (default: 2^23)")
    add("--window-s", type=positive, default=1.0, help="of each operation (default: 1)")
    add("--seed", type=at_least(0), default=0, help="of the keys (default: 0)")
    add("--json", type=Path, metavar="FILE", help="write a record of each window to this new file")
    return parser


def chosen(world: Any, options: argparse.Namespace) -> Iterator[Operation]:
    for name in dict.fromkeys(options.operation):
        if name in SIZED:
            sizes = sorted({size // 8 * 8 for size in options.bytes})
            yield from (sized(world, name, size) for size in sizes)
        elif name in UNSIZED:
            yield unsized(world, name)
        else:
            yield from BucketSort(world, options.keys, options.seed).operations()


def window(ranks: MpiRanks, operation: Operation, region: str, window_s: float) -> dict[str, Any]:
    def batch(count: int, since_s: float) -> float:
        for _ in range(count):
            operation.run()
        return float(ranks.reduce(time.perf_counter() - since_s, "MAX"))

    batch(1, 0)  # it opens connections and touches buffers
    count = 1
    while (took_s := batch(count, time.perf_counter())) < window_s / BATCHES / 4:
        count *= 4
    count, repeats = math.ceil(count * window_s / BATCHES / took_s), 0
    ranks.world.Barrier()
    # The sensors see a whole node, so one rank marks the window for all ranks of its node.
    with dvfs.region(region) if ranks.local_rank == 0 else nullcontext():
        start_s, cpu_s, took_s = time.perf_counter(), time.process_time(), 0.0
        while took_s < window_s:
            took_s, repeats = batch(count, start_s), repeats + count
        cpu_s = time.process_time() - cpu_s
    return {"repeats": repeats, "window_s": took_s, "cpu_s": float(ranks.reduce(cpu_s))}


def run(ranks: MpiRanks, options: argparse.Namespace) -> None:
    world, records = ranks.world, []

    def say(text: str) -> None:
        if ranks.rank == 0:
            print(f"messages: {text}", flush=True)

    waits = probes.waiting(world)
    say(f"{ranks.size} ranks, {waits} waits")
    for operation in chosen(world, options):
        name, size = operation.name, operation.bytes
        region = f"{name}.{size}" if size else name
        record = {"region": region, "operation": name, "bytes": size, "waits": waits}
        record["protocol"] = size and probes.protocol(world, size)
        timing = window(ranks, operation, region, options.window_s)
        if not all(ranks.gather(operation.is_right())):
            raise SimulationError(f"Wrong result from {region}.")
        say(f"{region} takes {1e6 * timing['window_s'] / timing['repeats']:,.1f} µs")
        records.append(record | timing)
    if options.json and ranks.rank == 0:
        with options.json.open("x") as file:
            json.dump(records, file, indent=1)
    say("all results are right")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_line()
    options = parser.parse_args(argv)
    if options.json and (options.json.exists() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a new file in a folder that exists, not {options.json}.")
    try:
        ranks = join_ranks()
        if not isinstance(ranks, MpiRanks) or ranks.size < 2:
            raise SimulationError("It needs two ranks or more. Start it with `mpiexec -n 2`.")
        with ranks.failing_together():
            run(ranks, options)
    except MemoryError:
        sys.exit("messages: The buffers do not fit in memory. Try smaller --bytes or --keys.")
    except SimulationError as error:
        sys.exit(f"messages: {error}")


if __name__ == "__main__":
    main()
