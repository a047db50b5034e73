"""What average utilisation hides, and the share of communication, as a problem gets more ranks."""

import pandas as pd
import plotly.express as px
from harness import Study, command_line, parse, source_of, stacked, whole_number

from dvfs.simulator import Results

CASES = ("turbulence", "evrard")
COMMUNICATION = ("Migrate", "Halo", "Reduce", "Gather")  # how those regions of sph.py begin
BANDS = {"low": "#a6cee3", "moderate": "#e69f00", "severe": "#882255"}
BINS = [f"bin_{low}_{low + 20}" for low in range(0, 100, 20)]
NO_PEAKS = "The GPU's peaks are unknown. dvfs measures them with CuPy, on a GPU that is not in use."
LABELS = {
    "average_pct": "average (% of the peak)",
    "severe_pct": "time over 80% of the peak (%)",
    "time_pct": "share of the computing time (%)",
    "communication_pct": "communication (% of the time)",
    "run": "",
    "resource": "",
}


def utilisation(results: Results) -> pd.DataFrame:
    """Bands are shares of the time whose rate is known, which leaves out set-up and messages."""
    whole = results.utilisation.query("function == '(all)'").rename(columns={"source": "rate_from"})
    bands = whole[[*BANDS, *BINS]].div(1 - whole["unknown"], axis=0)
    percent = (100 * whole[["average", "unknown"]].join(bands)).add_suffix("_pct")
    return whole[["resource", "rate_from", "rate_per_s"]].join(percent).assign(**source_of(results))


def communication(results: Results, steps: int) -> pd.DataFrame:
    """Each rank's time in the regions that send and wait, as a share of its time in all."""
    calls = results.job.rank_functions
    sending_s = calls["time_s"].where(calls["function"].str.startswith(COMMUNICATION), 0.0)
    total_s = calls["time_s"].groupby(calls["rank"]).sum()
    share = 100 * sending_s.groupby(calls["rank"]).sum() / total_s
    row = {"step_s": total_s.max() / steps, "communication_pct": share.mean()}
    row |= {"least_pct": share.min(), "most_pct": share.max()}
    return pd.DataFrame([row]).assign(**source_of(results))


def show(study: Study, use: pd.DataFrame, messages: pd.DataFrame) -> None:
    if "resource" in use:
        use = use.assign(run=use["case"] + " × " + use["ranks"].astype(str))
        use["resource"] += " (" + use["rate_from"] + ")"
        names = ["run", "resource", "average_pct", "source", "device"]
        bands = use.melt(names, [f"{band}_pct" for band in BANDS], "band", "time_pct")
        bands["band"] = bands["band"].str.removesuffix("_pct")
    else:
        bands = use
    study.section("The averages", "FLOP rate and bandwidth while computing, by number of ranks.")
    study.figure(px.bar, use, "run", "average_pct", NO_PEAKS, facet_col="resource", height=340)
    study.section("The same time in bands", "Low is under 40% of the peak, and severe over 80%.")
    colours = {"color": "band", "color_discrete_map": BANDS}
    study.figure(px.bar, bands, "run", "time_pct", NO_PEAKS, facet_col="resource", **colours)
    study.section("Average against severe", "Equal averages can hide unequal bottlenecks.")
    axes = {"range_x": [0, 110], "range_y": [-5, 105], "symbol": "resource", "color": "run"}
    study.figure(px.scatter, use, "average_pct", "severe_pct", NO_PEAKS, **axes)
    study.section("Communication", "The mean over the ranks, with packing and waiting in it.")
    messages = messages.astype({"ranks": str}) if "ranks" in messages else messages
    study.figure(px.bar, messages, "ranks", "communication_pct", color="case", barmode="group")


def main() -> None:
    parser = command_line(__doc__)
    add = parser.add_argument
    add("--ranks", type=whole_number, nargs="+", help="one for each GPU (default: 1 2 4)")
    add("--cases", choices=CASES, nargs="+", help="default: both")
    add("--side", type=whole_number, help="particles per edge, over all ranks (default: 200)")
    add("--steps", type=whole_number, help="default: 100")
    options = parse(parser, ranks=([1, 2, 4], [1, 2]), cases=(CASES, CASES[:1]), steps=(100, 6))

    with Study("Utilisation beyond the average", options, LABELS) as study:
        side = options.side or ((200, 100) if study.on_gpu else (16, 10))[options.quick]
        use, messages = [], []
        for case, ranks in ((case, n) for case in options.cases for n in sorted(options.ranks)):
            app = study.workload("sph.py", "--case", case, "--side", side, "--steps")
            name, labels = f"{case}-{ranks}", {"case": case, "ranks": ranks}
            with study.part(f"{case} on {ranks} ranks"):
                if study.on_gpu:  # CuPy compiles in the first step, and keeps the kernels on disk
                    study.run("measure", f"compile-{name}", [*app, 2], ranks=ranks)
                app.append(options.steps)
                results = study.run("measure", name, app, ranks=ranks)
                use.append(utilisation(results).assign(**labels))
                if results.simulated:  # it times computing by a model, and messages by the clock
                    results = study.run("measure", f"cpu-{name}", app, ranks=ranks, device="cpu")
                elif 0 < (gpus := results.summary["job"]["gpu_count"]) < ranks:
                    study.warnings.add(f"{ranks} ranks shared {gpus} GPUs, and so their peaks.")
                messages.append(communication(results, options.steps).assign(**labels))
        tables = {"utilisation": use, "communication": messages}
        show(study, *(study.table(name, stacked(rows)) for name, rows in tables.items()))


if __name__ == "__main__":
    main()
