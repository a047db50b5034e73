"""A time-stepping application on the stand-in GPU. It prints one line of JSON as it ends."""

import argparse
import json
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import dvfs
from standin.gpu import own_gpu

GIVE_UP_S = 120

parser = argparse.ArgumentParser()
parser.add_argument("--functions", default="compute,memory")
parser.add_argument("--steps", type=int, default=10**6)
parser.add_argument("--work", type=float, default=1.0)
parser.add_argument("--until", type=Path, default="stop", help="end when this file is written")
parser.add_argument("--no-regions", action="store_true")
parser.add_argument("--cupy", type=int, metavar="DEVICE", help="launch asynchronously")
parser.add_argument("--host-ms", type=float, default=0, help="in a region, before each launch")
parser.add_argument("--policy", help="to load")
args = parser.parse_args()


def written_ns():
    return args.until.stat().st_mtime_ns if args.until.exists() else None


def work(name):
    if args.cupy is None:
        own_gpu().run(name, args.work)
    else:
        cupy.launch(name, args.work)


region = nullcontext if args.no_regions else dvfs.region
applied = args.policy and dvfs.load_policy(args.policy)
before_ns, started_s, steps = written_ns(), time.monotonic(), 0
if args.cupy is not None:
    import cupy

    with region("read input"):  # no context yet
        time.sleep(0.3)
    cupy.cuda.Device(args.cupy).use()
while steps < args.steps and written_ns() == before_ns:
    if time.monotonic() > started_s + GIVE_UP_S:
        sys.exit("app.py was never told to stop")
    for name in args.functions.split(","):
        if args.host_ms:
            with region("host"):
                time.sleep(args.host_ms / 1e3)
        with region(name):
            work(name)
    steps += 1
own_gpu(args.cupy or 0).synchronize()
drains = None if args.cupy is None else cupy.state.drains
print(json.dumps({"steps": steps, "drains": drains, "applied": applied}))
