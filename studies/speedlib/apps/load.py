"""Prints what its regions cost itself and the agent: load.py CALLS SECONDS_EACH"""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import dvfs


def agent_folder() -> Path:
    """In /proc. The agent is this process's sibling."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_agent = b"\0dvfs.agent\0" in (folder / "cmdline").read_bytes()
            if is_agent and status(folder, "PPid") == os.getppid():
                return folder
    raise SystemExit("Run this under dvfs.")


def status(folder: Path, key: str) -> int:
    return int((folder / "status").read_text().partition(f"\n{key}:")[2].split()[0])


def cpu_s(folder: Path) -> float:
    return sum(int(each.read_text().split()[0]) for each in folder.glob("task/*/schedstat")) / 1e9


def work(calls: int, seconds: float) -> None:
    regions = [dvfs.region(f"f{number}") for number in range(4)]
    for call in range(calls):
        with regions[call % 4]:
            if seconds:
                time.sleep(seconds)


def main(calls: int, seconds: float) -> None:
    agent, own = agent_folder(), Path("/proc/self")
    before_kb = status(own, "VmHWM")
    work(calls // 10, seconds)
    early_kb, early_cpu_s, early_s = status(agent, "VmHWM"), cpu_s(agent), time.monotonic()
    work(calls - calls // 10, seconds)
    figures = {
        "added_mb": (status(own, "VmHWM") - before_kb) / 1024,
        "agent_early_mb": early_kb / 1024,
        "agent_late_mb": status(agent, "VmHWM") / 1024,
        "agent_share": (cpu_s(agent) - early_cpu_s) / (time.monotonic() - early_s),
        "ended_s": time.monotonic(),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
