"""Kill one process of a run at a random moment, and check what is left.

PYTHONPATH=tests python -m standin.faults --kills 200
"""

import argparse
import itertools
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from standin.node import APP, HERE, UNTOUCHED, Node, Process, build, wait_for, write_policy

MPIEXEC, RANK = Path(sys.executable).with_name("mpiexec"), str(HERE / "rank.py")
VICTIMS = ("application", "agent", "guardian", "command")
EXPLORE = "--freqs 600:1400:200 --max-launches 1"
LINES = {"run": "run --policy policy.json", "sweep": f"sweep {EXPLORE}", "tune": f"tune {EXPLORE}"}
# The delay counts from the victim's birth, from the first kernels, or from the order to stop.
LONGEST_DELAY_S = {"start": 1.0, "work": 2.0, "end": 1.0}


class Fault(NamedTuple):
    command: str
    ranks: int
    victim: str
    signal: str
    phase: str
    delay_s: float
    which: int  # of two victims of one kind


def draw(seed):
    rng = random.Random(seed)
    phase, victim = rng.choice(list(LONGEST_DELAY_S)), rng.choice(VICTIMS)
    share = rng.random() if phase == "work" else rng.random() ** 2  # much happens early
    if phase == "end" and victim != "command":  # the others are soon gone
        share *= 0.2
    return Fault(
        command=rng.choice(["run", "run", "sweep", "tune"]),
        ranks=rng.choice([1, 1, 1, 2]),
        victim=victim,
        signal=rng.choice(["SIGKILL", "SIGKILL", "SIGTERM"]),
        phase=phase,
        delay_s=round(share * LONGEST_DELAY_S[phase], 4),
        which=rng.randrange(2),
    )


def _role(words):
    if "--app" in words:
        return "command" if words[0] == sys.executable else None
    roles = {"dvfs.agent": "agent", "dvfs.guardian": "guardian"}
    roles |= dict.fromkeys((APP, RANK), "application")
    return next((roles[word] for word in words if word in roles), None)


def _start(node, fault):
    write_policy({"compute": {"core_mhz": 900, "power_limit_w": 250}, "memory": {"core_mhz": 700}})
    words = [sys.executable, "-m", "standin.short_windows", *LINES[fault.command].split()]
    words += ["--out", "out", "--app", APP if fault.ranks == 1 else RANK]
    launcher = [MPIEXEC, "-n", fault.ranks] * (fault.ranks > 1)
    node.started.append(Process([*launcher, *words], node.env, node.home / "log"))
    return node.started[-1]


def strike(node, fault):
    """Returns once every process has ended. False if the victim was gone before its moment."""

    def victims():
        return sorted(pid for pid, words, _ in node._processes() if _role(words) == fault.victim)

    def is_over():
        Path("stop").touch()  # an application that starts late waits for a new one
        return node.is_quiet()

    gpus = node.with_gpus(fault.ranks)
    command = _start(node, fault)
    is_due = victims if fault.phase == "start" else lambda: all(g.kernels > 2 for g in gpus)
    wait_for(lambda: is_due() or command.poll() is not None)
    assert command.poll() is None, "it ended undisturbed"
    if fault.phase == "end":
        time.sleep(0.5)
        Path("stop").touch()
    time.sleep(fault.delay_s)
    was_hit = False
    with suppress(ProcessLookupError):
        if found := victims():
            os.kill(found[fault.which % len(found)], signal.Signals[fault.signal])
            was_hit = True
    wait_for(lambda: is_over() or time.sleep(0.05))
    command.finish(None)
    return was_hit


def check(node):
    import dvfs
    from dvfs.cli.reporting import report

    assert {gpu.settings() for gpu in node.gpus} == {UNTOUCHED}, "the GPU is still changed"
    if Path("out").exists():
        assert dvfs.load("out").summary["command"] in LINES
        assert report([Path("out")], None, None, None, None) == 0
        assert Path("out/report.html").stat().st_size


def _outcome(libraries, seed):
    home = libraries / str(seed)
    home.mkdir()
    node, fault = Node(libraries, home), draw(seed)
    node.allow_writes()
    try:
        with chdir(home), Path("report.err").open("w") as log, redirect_stderr(log):
            was_hit = strike(node, fault)
            check(node)
            folder = "a folder that opens" if Path("out").exists() else "no folder"
        return f"restored, {folder}" if was_hit else "missed"
    except Exception:
        left = [" ".join(words)[:150] for _, words, _ in node._processes()]
        print(f"seed {seed}: {fault}", traceback.format_exc(limit=-3), *left, sep="\n", flush=True)
        return "FAILED"
    finally:
        node.kill_everything()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first; the next has one more")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    if Path("/dev/nvidiactl").exists():
        sys.exit("The stand-in driver is not used beside a real one.")
    libraries = build(Path(tempfile.mkdtemp(prefix="dvfs-faults-")))
    os.environ |= {"DVFS_READ_ONLY": "1", "OPENBLAS_NUM_THREADS": "1"}
    os.environ |= {"DVFS_SYSFS": str(libraries / "sys"), "XDG_CACHE_HOME": str(libraries / "cache")}
    print(f"Logs and result folders are in {libraries}/SEED.", flush=True)
    seeds, outcomes, kinds = itertools.count(args.seed), Counter(), Counter()
    with ProcessPoolExecutor(args.jobs) as pool:
        while left := args.kills - outcomes.total() + outcomes["missed"]:
            batch = list(itertools.islice(seeds, left))
            for seed, outcome in zip(
                batch, pool.map(partial(_outcome, libraries), batch), strict=True
            ):
                outcomes[outcome] += 1
                fault = draw(seed)._replace(ranks=f"{draw(seed).ranks} ranks")
                kinds.update(fault[:5] if outcome != "missed" else ())
    print(dict(sorted(kinds.items())), dict(outcomes), sep="\n")
    sys.exit(bool(outcomes["FAILED"]))


if __name__ == "__main__":
    main()
