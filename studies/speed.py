"""Time every feature of dvfs beside Zeus and perun, and print one Markdown table.

It reads whatever GPU it finds, and sets clocks only with --set-clocks. See docs/speed.md.
"""

import argparse
import tempfile
from pathlib import Path

from speedlib import analysis, live, planning
from speedlib.bench import Bench

PARTS = {
    "regions": live.regions,
    "ranges": live.ranges,
    "start": live.start,
    "agent": live.agent,
    "calls": live.calls,
    "analysis": analysis.long_traces,
    "scaling": analysis.scaling,
    "ranks": analysis.ranks,
    "planner": planning.planner,
    "commands": planning.commands,
}
VERDICTS = {True: "met", False: "**missed**", None: ""}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, and no verdicts")
    parser.add_argument("--seed", type=int, default=8001, help="of the inputs")
    parser.add_argument("--set-clocks", action="store_true", help="run a policy on the GPU")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}. Choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory(prefix="dvfs-speed-") as folder:
        bench = Bench(Path(folder), options.quick, options.seed, options.set_clocks)
        print(f"{bench.conditions()}\n")
        print("| What | Target | dvfs | Zeus | perun | |\n|---|---|---|---|---|---|")
        for part in options.parts or PARTS:
            for *cells, is_met in PARTS[part](bench):
                verdict = "" if options.quick else VERDICTS[is_met]
                print(f"| {' | '.join(cells)} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
