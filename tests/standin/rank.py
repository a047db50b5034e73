"""One rank of a job on the stand-in's GPUs. With MPI, the ranks wait for one another each step."""

import argparse
import os
import sys
import time
from pathlib import Path

import dvfs
from dvfs.cluster.placement import placement_in
from standin.gpu import own_gpu

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10**6)
parser.add_argument("--per-card", type=int, default=1, help="ranks")
parser.add_argument("--first-gpu", type=int, default=0)
parser.add_argument("--pick", choices=["variable", "context", "unseen"], default="variable")
parser.add_argument("--work", default="1", help="of each rank, with commas")
parser.add_argument("--no-mpi", action="store_true")
parser.add_argument("--crash", type=int, help="this rank, at its tenth step")
parser.add_argument("--stray", type=int, help="this rank calls other regions")
parser.add_argument("--until", type=Path, default="stop", help="end when this file exists")
parser.add_argument("--policy", help="to load")
args = parser.parse_args()

placement = placement_in(os.environ)
rank = placement.rank if placement else 0
work = [float(each) for each in args.work.split(",")]
work, number = work[rank % len(work)], args.first_gpu + rank // args.per_card
if args.pick == "variable":
    os.environ["CUDA_VISIBLE_DEVICES"], number = str(number), 0
if args.policy:
    assert dvfs.load_policy(args.policy)
if not args.no_mpi:
    from mpi4py import MPI
if args.pick != "variable":
    import cupy

    if args.pick == "context":
        with dvfs.region("read input"):
            time.sleep(0.2)
    cupy.cuda.Device(number).use()
    if args.pick == "unseen":  # as with a framework that the runtime does not know
        del sys.modules["cupy"]


def all_go_on():
    """It sleeps while it waits, since the tests have fewer cores than ranks."""
    stops = bytearray([args.until.exists()])
    if not args.no_mpi:
        request = MPI.COMM_WORLD.Iallreduce(MPI.IN_PLACE, stops, MPI.BOR)
        while not request.Test():
            time.sleep(0.0005)
    return not stops[0]


started_s, prefix = time.monotonic(), "other " * (rank == args.stray)
for step in range(args.steps):
    if rank == args.crash and step == 10:
        os._exit(3)
    for name in ("compute", "memory"):
        with dvfs.region(prefix + name):
            own_gpu(number).run(name, work)
    with dvfs.region(prefix + "halo"):
        if not all_go_on() or time.monotonic() > started_s + 120:
            break
