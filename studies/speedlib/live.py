"""What an application pays while it runs."""

import json
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

import dvfs
from speedlib.bench import APPS, DVFS, PEERS, PYTHON, Bench, Row

NVTX_INCLUDE = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")
RANGES = {
    "dvfs_begin, dvfs_end": "dvfs_begin(name), dvfs_end()",
    "dvfs_lap": "dvfs_lap(name)",
    "nvtxRangePushA, nvtxRangePop": "nvtxRangePushA(name), nvtxRangePop()",
    "nvtxRangeStartA, nvtxRangeEnd": "nvtxRangeEnd(nvtxRangeStartA(name))",
}
HALF = "half of the fastest peer's"
CALL_S, FLAT_MB = 0.05, 5


def _beside_peers(bench: Bench, what: str, form: str, cost: Callable[[str], float]) -> Row:
    own, peers = cost("dvfs"), {tool: cost(tool) for tool in PEERS if not bench.lacks(tool)}
    cells = [bench.lacks(tool) or form.format(peers[tool]) for tool in PEERS]
    is_met = own <= min(peers.values()) / 2 if peers else None
    return Row(what, HALF, form.format(own), cells[0], cells[1], is_met)


def regions(bench: Bench) -> Iterator[Row]:
    app, batches = APPS / "regions.py", bench.size(300, 3)

    def cost_us(tool: str) -> float:
        count = min(batches, 10) if tool == "zeus" else batches  # its windows take far longer
        return float(max(bench.under(tool, app, tool, count).figures.values()))

    yield _beside_peers(bench, "An empty region while measuring", "{:.2f} µs", cost_us)
    inert_us = max(bench.run(*PYTHON, app, "dvfs", batches).figures.values())
    what = "An empty region with no agent"
    yield Row(what, "under 0.4 µs", f"{inert_us:.2f} µs", is_met=inert_us < 0.4)


def ranges(bench: Bench) -> Iterator[Row]:
    include, batches = bench.run(*DVFS, "include").output.strip(), bench.size(100, 2)
    for name, calls in list(RANGES.items())[: bench.size(len(RANGES), 1)]:
        what, program, is_nvtx = f"A range in C: `{name}`", bench.new_path(), "nvtx" in calls
        if is_nvtx and not NVTX_INCLUDE.is_dir():
            yield Row(what, "", "not measured: install nvidia-nvtx")
            continue
        flags = [f"-I{include}", f"-DRANGE={calls}", f"-DBATCHES={batches}"]
        flags += ["-DWITH_NVTX", f"-I{NVTX_INCLUDE}"] * is_nvtx
        bench.run("gcc", "-O2", *flags, "-o", program, APPS / "ranges.c", "-ldl")
        done, out = bench.measure(program)
        summary = json.loads((out / "summary.json").read_text())
        if len(summary["functions"]) < 4:
            raise RuntimeError(f"Not every range was recorded: {summary['notes']}")
        inert_ns = bench.run(program).figures["median"]
        yield Row(what, "", f"{done.figures['median']:.0f} ns; {inert_ns:.1f} ns with no agent")


def start(bench: Bench) -> Iterator[Row]:
    def import_ms(tool: str) -> float:
        module = "zeus.monitor" if tool == "zeus" else tool
        code = f"from time import monotonic as m; t = m(); import {module}; print(m() - t)"
        return 1e3 * min(float(bench.run(*PYTHON, "-c", code).output) for _ in rounds)

    def help_ms(tool: str) -> float:
        return 1e3 * min(bench.run(*PYTHON, "-m", tool, "--help").wall_s for _ in rounds)

    def first_line_ms(tool: str) -> float:
        runs = [bench.under(tool, APPS / "first_line.py", tool) for _ in rounds]
        return 1e3 * float(min(done.figures["at_s"] - done.started_s for done in runs))

    rounds = range(bench.size(3, 1))
    for what, limit_ms, cost in (("`import dvfs`", 20, import_ms), ("`dvfs --help`", 250, help_ms)):
        zeus, perun = (
            "no command"
            if (tool, cost) == ("zeus", help_ms)
            else bench.lacks(tool) or f"{cost(tool):.0f} ms"
            for tool in PEERS
        )
        own_ms = cost("dvfs")
        yield Row(what, f"under {limit_ms} ms", f"{own_ms:.1f} ms", zeus, perun, own_ms < limit_ms)
    what = "From the command to the application's first line"
    yield _beside_peers(bench, what, "{:.0f} ms", first_line_ms)


def agent(bench: Bench) -> Iterator[Row]:
    def row(what: str, share: float) -> Row:
        return Row(what, "under 5% of one core", f"{share:.1%}", is_met=share < 0.05)

    app, arguments = APPS / "load.py", (bench.size(200, 10), CALL_S)
    measuring, steering = "The agent while measuring", "The agent while running a policy"
    if bench.gpu:
        yield row(measuring, bench.measure(app, *arguments)[0].figures["agent_share"])
    else:
        yield Row(measuring, "under 5% of one core", "not measured: needs a GPU")
    if not bench.sets_clocks:
        yield Row(steering, "under 5% of one core", "not measured: needs a GPU and --set-clocks")
        return
    policy, clocks_mhz = bench.new_path(".json"), bench.gpu.core_mhz
    functions = {
        f"f{n}": {"core_mhz": clocks_mhz[-1 - n * len(clocks_mhz) // 16]} for n in range(4)
    }
    policy.write_text(json.dumps({"format": 1, "functions": functions}))
    done = bench.run(*DVFS, "run", "--policy", policy, "--app", app, "--", *arguments)
    yield row(steering, done.figures["agent_share"])


def calls(bench: Bench) -> Iterator[Row]:
    count = bench.size(10_000_000, 10_000)
    done, out = bench.measure(APPS / "load.py", count, 0)
    figures, what = done.figures, f"{count:,} empty calls in a tight loop"
    added_mb, early_mb, late_mb = (
        figures[key] for key in ("added_mb", "agent_early_mb", "agent_late_mb")
    )
    after_s = done.started_s + done.wall_s - figures["ended_s"]
    dropped = dvfs.load(out).recordings[0].launch.dropped_events
    agent_mb = f"{early_mb:.0f} MB after a tenth, {late_mb:.0f} MB after all"
    for part, target, figure, is_met in (
        ("the application's memory", "under 20 MB more", f"{added_mb:.1f} MB", added_mb < 20),
        ("the agent's memory", "flat", agent_mb, late_mb - early_mb < FLAT_MB),
        ("from their end to the command's", "under 20 s", f"{after_s:.1f} s", after_s < 20),
        ("dropped events", "none", f"{dropped:,}", not dropped),
    ):
        yield Row(f"{what}: {part}", target, figure, is_met=is_met)
