"""The energy of MPI operations by message size, rank count, way of waiting and protocol."""

import argparse
from typing import Any

import pandas as pd
import plotly.express as px
from harness import (
    KERNELS,
    NOT_MEASURED,
    PARTS,
    Study,
    command_line,
    parse,
    source_of,
    stacked,
    where,
    whole_number,
)

EAGER_BYTES = str(2**17)
# For MPICH's ch4 device, within a node. Every run checks what the library then really does.
MODES = {
    "polling": {},
    "blocking": {"MPIR_CVAR_POLLS_BEFORE_YIELD": "1", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"},
    "eager": {
        "MPIR_CVAR_CH4_CMA_ENABLE": "0",
        "MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_CELL_SIZE": EAGER_BYTES,
        "MPIR_CVAR_CH4_PACK_BUFFER_SIZE": EAGER_BYTES,
    },
    "rendezvous": {"MPIR_CVAR_CH4_IPC_CMA_P2P_THRESHOLD": "1"},
}
PROTOCOLS = ["eager", "rendezvous"]
POINT_TO_POINT = ["PingPong", "Exchange"]
QUICK_OPERATIONS = ["PingPong", "Allreduce", "Wait", "Idle", "Sort"]
ENERGIES = ["energy_j", *(f"{part}_energy_j" for part in PARTS[1:])]
LABELS = {
    "energy_j": "energy (J)",
    "time_s": "time (s)",
    "power_w": "power (W)",
    "busy_cores": "busy cores",
    "operation": "",
}


def measure(study: Study, mode: str, ranks: int, variables: dict[str, str]) -> pd.DataFrame:
    """Time and energy of one operation, the energy being that of all ranks' nodes."""
    options, name = study.options, f"{mode}-{ranks}"
    record = study.out / "runs" / f"{name}.json"
    only = POINT_TO_POINT[: 2 - options.quick] if mode in PROTOCOLS else options.operations
    app = [KERNELS / "messages.py", "--json", record, "--window-s", options.window_s]
    app += ["--bytes", *options.bytes, "--keys", options.keys]
    app += ["--operation", *only] if only else []
    results = study.run("measure", name, app, ranks=ranks, variables=variables)

    table = pd.read_json(record, dtype={"bytes": "Int64"})
    windows = results.profile.set_index("function").reindex(table["region"]).reset_index()
    nodes, repeats = windows["calls"], table["repeats"]  # a window is one call on each node
    power_w = windows.reindex(columns=ENERGIES).div(windows["time_s"], axis=0).mul(nodes, axis=0)
    time_s = table["window_s"] / repeats
    measured = power_w.mul(time_s, axis=0).assign(power_w=power_w["energy_j"], time_s=time_s)
    measured["busy_cores"] = table["cpu_s"] / table["window_s"]

    seen = table["protocol" if mode in PROTOCOLS else "waits"]
    table = table.drop(columns=["region", "cpu_s"]).join(measured[seen == mode])
    table = table.assign(mode=mode, ranks=ranks, nodes=nodes, **source_of(results))
    table["source"] = table["source"].where(seen == mode, NOT_MEASURED)
    if (seen != mode).any():
        sizes = ", ".join(map(str, table["bytes"][seen != mode].dropna().unique()))
        study.gap(
            f"{mode} on {ranks} ranks" + f", at {sizes} bytes" * (mode in PROTOCOLS),
            f"The MPI library chose {seen[seen != mode].iloc[0]} all the same. "
            f"If a variable tells it otherwise, give that with --set {mode} NAME=VALUE.",
        )
    if mode == "polling" and (table["busy_cores"][table["bytes"].notna()] < 0.7 * ranks).any():
        study.warnings.add(f"{ranks} ranks did not have a core each, which slows their messages.")
    if not results.summary["job"]["whole_nodes"]:
        study.warnings.add("The job held part of a node, and the sensors see other jobs too.")
    return table


def show(study: Study, table: pd.DataFrame) -> None:
    def both(title: str, text: str, draw: Any, rows: pd.DataFrame, x: str, **layout: Any) -> None:
        study.section(title, text)
        study.figure(draw, rows, x, "energy_j", **layout)
        study.figure(draw, rows, x, "time_s", **layout)

    logs = {"log_x": True, "log_y": True, "markers": True}
    waits = where(table, f"mode not in {PROTOCOLS}")
    both(
        "Energy of one operation, by message size",
        "Over all ranks and nodes, idle power included. The time follows in each section.",
        px.line,
        where(waits, "bytes.notna()"),
        "bytes",
        **logs | {"color": "operation", "line_dash": "mode", "facet_col": "ranks"},
    )
    both(
        "Energy of eager against rendezvous",
        "Two ranks, at the sizes where a probe saw the protocol that was asked for.",
        px.line,
        where(table, f"mode in {PROTOCOLS}"),
        "bytes",
        **logs | {"color": "mode", "facet_col": "operation"},
    )
    bars: dict[str, Any] = {"color": "mode", "barmode": "group", "facet_col": "ranks"}
    both(
        "Energy of a bucket sort and its calls",
        "The whole sort, and each phase alone. The whole has the waits between phases too.",
        px.bar,
        where(waits, "operation.str.startswith('Sort')"),
        "operation",
        **bars,
    )
    study.section("Power of polling against blocking", "In Wait, all wait for one late rank.")
    waiting = where(waits, "operation in ['Wait', 'Idle', 'Barrier']")
    study.figure(px.bar, waiting, "operation", "power_w", **bars)
    study.figure(px.bar, waiting, "operation", "busy_cores", **bars)


def own_variables(parser: argparse.ArgumentParser, pairs: list[list[str]]) -> dict[str, Any]:
    own: dict[str, dict[str, str]] = {}
    for mode, assignment in pairs:
        name, equals, value = assignment.partition("=")
        if mode not in MODES or not (name and equals):
            parser.error(f"--set takes one of {', '.join(MODES)}, and then NAME=VALUE.")
        own.setdefault(mode, {})[name] = value
    return own


def main() -> None:
    parser = command_line(__doc__, uses_gpu=False)
    add = parser.add_argument
    add("--ranks", type=whole_number, nargs="+", help="a core for each (default: 2 4 8)")
    add("--bytes", type=whole_number, nargs="+", help="message sizes (default: 64 B to 4 MiB)")
    add("--operations", nargs="+", metavar="NAME", help="of kernels/messages.py (default: all)")
    add("--modes", nargs="+", choices=MODES, default=list(MODES), help="default: all")
    add("--window-s", type=float, help="of each operation (default: 2)")
    add("--keys", type=whole_number, help="to sort (default: 2^25)")
    text = "a variable for that mode, in place of those for MPICH; it can be repeated"
    add("--set", nargs=2, action="append", default=[], metavar=("MODE", "NAME=VALUE"), help=text)
    options = parse(
        parser,
        ranks=([2, 4, 8], [2]),
        bytes=([4**power for power in range(3, 12)], [2**10, 2**16]),
        operations=(None, QUICK_OPERATIONS),
        window_s=(2.0, 0.1),
        keys=(2**25, 2**18),
    )
    variables = MODES | own_variables(parser, options.set)
    if min(options.ranks) < 2:
        parser.error("--ranks needs 2 or more, since one rank has nobody to send to.")

    with Study("Energy of MPI operations", options, LABELS) as study:
        if options.window_s < 1:
            study.warnings.add("Windows under 1 s suit RAPL, but not Cray's counters at 10 Hz.")
        tables = []
        for mode in dict.fromkeys(options.modes):
            for ranks in [2] if mode in PROTOCOLS else sorted(options.ranks):
                with study.part(f"{mode} on {ranks} ranks"):
                    tables.append(measure(study, mode, ranks, variables[mode]))
        show(study, study.table("operations", stacked(tables)))


if __name__ == "__main__":
    main()
