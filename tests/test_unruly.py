"""Whatever an application does with regions, it keeps its result and its exit status."""

import os
import signal
from pathlib import Path

import pandas as pd
from standin.node import wait_for, write_script

import dvfs

MEASURE = "measure --app script.py --out out"


def measure(node, script):
    """The application prints 42 and exits with 3. Returns the calls of each function."""
    write_script(script)
    assert node.dvfs(MEASURE, 3).out.startswith("42\n")
    return pd.read_csv("out/profile.csv").set_index("function")["calls"]


def notices():
    return dvfs.load("out").recordings[0].launch.notices


def test_unbalanced_regions_are_reported(node):
    script = """
        import dvfs, sys
        dvfs.region("never entered").__exit__(None, None, None)
        with dvfs.region("whole"):
            print(42)
        for number in range(5000):
            dvfs.region(f"never left {number}").__enter__()
        sys.exit(3)
    """
    calls = measure(node, script)
    assert calls["whole"] == 1 and "never entered" not in calls
    assert {"unbalanced", "too-deep"} <= notices()


def test_64_threads_are_all_counted(node):
    script = """
        import dvfs, sys, threading
        together = threading.Barrier(64)
        def work():
            for _ in range(50):
                with dvfs.region("work"):
                    together.wait()
        threads = [threading.Thread(target=work) for _ in range(64)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        print(42)
        sys.exit(3)
    """
    assert measure(node, script)["work"] == 64 * 50 and not notices()


def test_forked_and_spawned_children_are_counted(node):
    script = """
        import dvfs, multiprocessing, os, sys
        @dvfs.region
        def double(x):
            return 2 * x
        if __name__ == "__main__":
            total = double(0)
            for way in ("fork", "spawn"):
                with multiprocessing.get_context(way).Pool(2) as pool:
                    total += sum(pool.map(double, [1, 2, 3, 4]))
            with dvfs.region("forks"):
                child = os.fork()
            if not child:
                sys.exit(double(1))
            print(total + os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            sys.exit(3)
    """
    calls = measure(node, script)
    assert (calls["double"], calls["forks"]) == (10, 1)


def test_100000_names_are_counted_or_reported(node):
    script = """
        import dvfs, sys
        for number in range(100_000):
            with dvfs.region(f"step {number}"):
                pass
        print(42)
        sys.exit(3)
    """
    counted = measure(node, script).drop("(no region)").sum()
    notes = " ".join(dvfs.load("out").summary["notes"])
    assert counted == 100_000 or "were dropped" in notes


def test_the_application_fills_its_ring_after_the_agent_has_died(node):
    write_script("""
        import dvfs, os, sys, time
        while not os.path.exists("go on"):
            with dvfs.region("before"):
                open("started", "w").close()
                time.sleep(0.005)
        for number in range(50_000):
            with dvfs.region(f"after {number % 100}"):
                pass
        print(42)
        sys.exit(3)
    """)
    command = node.start(MEASURE)
    wait_for(Path("started").exists)
    os.kill(node.pids()["agent"], signal.SIGKILL)
    wait_for(lambda: "agent" not in node.pids())
    Path("go on").touch()
    assert "agent was ended from outside" in command.finish(3).said
    assert command.out.startswith("42\n")
