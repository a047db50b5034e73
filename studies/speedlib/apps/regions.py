"""Prints the microseconds of an empty region in the best batch: regions.py TOOL BATCHES"""

import json
import sys
import time
from importlib import import_module
from timeit import Timer
from typing import Any

CALLS = 500
PAUSE_S = 0.003  # for the tool's own process to catch up


def nothing() -> None:
    pass


def forms(tool: str) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each way to mark a region, as a statement and the names that it needs."""
    if tool == "zeus":
        monitor = import_module("zeus.monitor").ZeusMonitor(cpu_indices=[])
        window = "m.begin_window('x', False); m.end_window('x', False)"
        return {"window": (window, {"m": monitor})}
    module = import_module(tool)
    decorate = module.region if tool == "dvfs" else module.monitor
    decorator = {"decorator": ("marked()", {"marked": decorate("x")(nothing)})}
    block = {"block": ("with dvfs.region('x'): pass", {"dvfs": module})}
    return block | decorator if tool == "dvfs" else decorator


def main(tool: str, batches: str) -> None:
    costs_us = {}
    for form, (statement, names) in forms(tool).items():
        timer, batches_s = Timer(statement, globals=names), []
        for _ in range(int(batches)):
            batches_s.append(timer.timeit(CALLS))
            time.sleep(PAUSE_S)
        costs_us[form] = min(batches_s) / CALLS * 1e6
    print(json.dumps(costs_us))


if __name__ == "__main__":
    main(*sys.argv[1:])
