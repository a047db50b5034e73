"""What the papers' studies share: their options, launching dvfs, and the tables and the page."""

import argparse
import html
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from plotly.colors import qualitative
from plotly.offline import get_plotlyjs

import dvfs
from dvfs.simulator import Results

REAL, SIMULATED, NOT_MEASURED = "real hardware", "simulated", "not measured"
NO_REGION = "(no region)"
PARTS = ("gpu", "cpu", "memory", "other")
KERNELS = Path(__file__).resolve().parent.parent / "kernels"
DVFS = [sys.executable, "-m", "dvfs"]
# An MPI from pip is the one that mpi4py loads, so its launcher comes first.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
ON_SIMULATOR = "SIMULATED: a model fitted to no result. It neither confirms nor refutes the paper."
NO_SENSOR = "No energy sensor could be read. `dvfs doctor` says why."
IDLE_GPU = "The workload ran on NumPy, so the GPU was idle."
QUICK = "A quick run is too small to draw conclusions from."
STYLE = """body{font:15px/1.45 Helvetica,Arial,sans-serif;color:#1f2933;max-width:72em;
margin:2em auto;padding:0 1em} h2{margin:1.8em 0 .2em;font-size:1.2em} p{margin:.3em 0}
.gap{background:#f1f3f5;border-left:4px solid #7b8794;padding:.5em .8em;margin:.5em 0}
.warning{color:#b3400a;font-weight:bold} details{overflow-x:auto;margin:.5em 0}
table{border-collapse:collapse;font-size:13px} td,th{padding:2px 8px;text-align:right}"""


class NotMeasuredError(Exception):
    """This machine cannot do a part of a study. The other parts go on."""


def whole_number(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


def launcher_words(text: str) -> list[str]:
    if "{ranks}" not in text:
        raise argparse.ArgumentTypeError("needs {ranks} in it, as in 'srun -n {ranks}'")
    return shlex.split(text)


def command_line(description: str | None, uses_gpu: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--quick", action="store_true", help="a small trial run; other options still hold")
    add("--out", type=Path, metavar="DIR", help="a new folder (default: one in dvfs-results/)")
    add("--launcher", type=launcher_words, help="such as 'srun -n {ranks}' (default: mpiexec)")
    if uses_gpu:
        add("--device", help="as for dvfs (default: the GPU in use, or else the simulator)")
        add("--backend", choices=("cupy", "numpy"), help="default: cupy on a real GPU")
    else:
        parser.set_defaults(device="cpu", backend=None)
    return parser


def parse(parser: argparse.ArgumentParser, **defaults: tuple[Any, Any]) -> argparse.Namespace:
    """Each default is a pair: for a full run, and for `--quick`."""
    options = parser.parse_args()
    for name, pair in defaults.items():
        value = getattr(options, name)
        if value is None:
            setattr(options, name, pair[options.quick])
        elif isinstance(value, list):
            setattr(options, name, list(dict.fromkeys(value)))
    return options


def source_of(results: Results) -> dict[str, str]:
    """The columns that label a row."""
    conditions = results.summary["conditions"]
    device = conditions["device"] if results.job.has_gpus else f"CPUs of {conditions['host']}"
    return {"source": SIMULATED if results.simulated else REAL, "device": device}


def shares(joules: "pd.Series[float]", **labels: object) -> pd.DataFrame:
    """Of the parts that are measured. `joules` is in the order of PARTS."""
    table = pd.DataFrame({"part": PARTS, "energy_j": joules.to_numpy(float), **labels})
    table.insert(2, "energy_pct", 100 * table["energy_j"] / table["energy_j"].sum())
    return table.assign(source=table["source"].where(table["energy_j"].notna(), NOT_MEASURED))


def where(table: pd.DataFrame, condition: str) -> pd.DataFrame:
    """A table of runs that all failed has no columns to ask about."""
    return table.query(condition) if len(table.columns) > 1 else table


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


class Study:
    """As a context manager it writes the page, also after an error or Ctrl-C."""

    def __init__(self, title: str, options: argparse.Namespace, labels: dict[str, str]) -> None:
        """`labels` are what figures call the columns."""
        self.labels, self.heading = labels, title
        self.title, self.options, self.name = title, options, Path(sys.argv[0]).stem
        stamp = f"{self.name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        self.out: Path = (options.out or Path("dvfs-results", stamp)).absolute()
        self.blocks: list[str] = []
        self.sources: set[str] = set()
        self.warnings = {QUICK} if options.quick else set()
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            if any(self.out.iterdir()):
                sys.exit(
                    f"{self.out} is not empty, and nothing is overwritten. Choose a new --out."
                )
            (self.out / "runs").mkdir()
        except OSError as error:
            sys.exit(f"Cannot write {self.out}: {error.strerror}. Choose another --out.")

    def __enter__(self) -> "Study":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self.gap("The rest of the study", str(error) or "It was interrupted.")
        command = html.escape(shlex.join([f"{self.name}.py", *sys.argv[1:]]))
        warnings = [ON_SIMULATOR] * (SIMULATED in self.sources) + sorted(self.warnings)
        warning = "".join(f"<p class=warning>{text}</p>" for text in warnings)
        (self.out / "study.html").write_text(
            f"<!doctype html><html lang=en><meta charset=utf-8><title>{self.title}</title>"
            f"<style>{STYLE}</style><script>{get_plotlyjs()}</script><h1>{self.title}</h1>"
            f"<p><code>{command}</code></p>{warning}{''.join(self.blocks)}</html>",
            encoding="utf-8",
            errors="backslashreplace",
        )
        for text in warnings:
            self.say(text)
        self.say(f"The tables and study.html are in {self.out}")
        if isinstance(error, KeyboardInterrupt):
            sys.exit(130)
        if isinstance(error, NotMeasuredError) or not (error or self.sources):
            sys.exit(f"{self.name}: Nothing could be measured.")

    def say(self, text: str) -> None:
        print(f"{self.name}: {text}", file=sys.stderr)

    def gap(self, what: str, why: str) -> None:
        block = f"<p class=gap><b>{html.escape(what)}: {NOT_MEASURED}.</b> {html.escape(why)}</p>"
        if block not in self.blocks:
            self.say(f"{what}: {NOT_MEASURED}. {why}")
            self.blocks.append(block)

    @contextmanager
    def part(self, what: str) -> Iterator[None]:
        try:
            yield
        except (NotMeasuredError, dvfs.DvfsError) as error:
            self.gap(what, str(error))

    @cached_property
    def machine(self) -> Results:
        """An empty launch tells what the compute node has, which need not be this one."""
        return self.run("measure", "machine", [KERNELS / "suite.py", "--help"])

    @property
    def has_real_gpu(self) -> bool:
        if (self.options.device or "").startswith(("sim", "cpu")):
            return False
        return self.machine.job.has_gpus and not self.machine.simulated

    @cached_property
    def on_gpu(self) -> bool:
        """Whether the workloads run on CuPy."""
        if self.options.backend == "numpy" and self.has_real_gpu:
            self.warnings.add(IDLE_GPU)
        return self.options.backend == "cupy" if self.options.backend else self.has_real_gpu

    def workload(self, script: str, *arguments: object) -> list[object]:
        """It is never left to fall back on NumPy, where it would measure an idle GPU."""
        return [KERNELS / script, "--backend", "cupy" if self.on_gpu else "numpy", *arguments]

    def run(
        self,
        command: str,
        name: str,
        app: Sequence[object],
        *options: object,
        ranks: int = 1,
        device: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Results:
        """One dvfs command, with its results in runs/NAME and what it printed beside them."""
        folder, device = self.out / "runs" / name, device or self.options.device
        launcher = self.options.launcher or ["mpiexec", "-n", "{ranks}"] * (ranks > 1)
        words = [word.replace("{ranks}", str(ranks)) for word in launcher]
        words += [*DVFS, command, "--app", app[0], "--out", folder, *options]
        words += [*["--device", device] * bool(device), "--", *app[1:]]
        log = folder.with_name(f"{name}.log")
        self.say(f"dvfs {command}, for {name}")
        status = _execute(list(map(str, words)), log, variables or {})
        # `verify` also fails for a policy that saves nothing, which is a result.
        if (status and command != "verify") or not (folder / "summary.json").exists():
            raise _failure(log)
        results = dvfs.load(folder)
        summary = results.summary
        if summary["job"]["partial"] or any(summary["conditions"]["exit_statuses"]):
            raise _failure(log)
        return results

    def table(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """NAME.csv. An empty cell is unknown or does not apply, and is never 0."""
        if table.empty:
            table = pd.DataFrame({"source": [NOT_MEASURED]})
        elif "energy_j" in table:
            known = table["energy_j"].notna()
            table = table.assign(energy_source=table["source"].where(known, NOT_MEASURED))
        table.to_csv(self.out / f"{name}.csv", index=False, float_format="%.6g")
        self.sources |= set(table["source"]) - {NOT_MEASURED}
        return table

    def section(self, title: str, text: str) -> None:
        self.heading = title
        self.blocks.append(f"<h2>{html.escape(title)}</h2><p>{html.escape(text)}</p>")

    def figure(
        self,
        draw: Callable[..., Any],
        table: pd.DataFrame,
        x: str,
        y: str,
        missing: str = NO_SENSOR,
        **options: Any,
    ) -> None:
        """`draw` is from plotly.express. `missing` says why, if no row has both x and y."""
        if table.empty or x not in table:
            return self.gap(self.heading, "The runs that it needs are missing.")
        if (rows := table.dropna(subset=[x, y])).empty:
            return self.gap(self.heading, missing)
        origins = rows[["source", "device"]].drop_duplicates().itertuples(index=False)
        label = "; ".join(f"{source.capitalize()}: {device}" for source, device in origins)
        colour = "#b3400a" if SIMULATED in set(rows["source"]) else "#616e7c"
        options = {"color_discrete_sequence": qualitative.Safe, "height": 420} | options
        figure = draw(rows, x=x, y=y, labels=self.labels, template="none", **options)
        # The source is part of the figure, so that it stays on a copy.
        heading = {"text": html.escape(label, quote=False), "font": {"size": 13, "color": colour}}
        figure.update_layout(title=heading | {"x": 0}, margin={"t": 70, "r": 30, "b": 50})
        for update, ticks in ((figure.update_xaxes, 1), (figure.update_yaxes, "D2")):
            update(automargin=True, zeroline=False)
            update(selector={"type": "log"}, dtick=ticks, tickformat="~s")
        figure.update_traces(error_y_thickness=1, selector={"type": "bar"})
        figure.update_legends(title_text=(figure.layout.legend.title.text or "").strip(", "))
        for note in figure.layout.annotations:  # "ranks=4", or "=PingPong" with an empty label
            note.text = note.text.lstrip("=").replace("=", " ")
        cells = table.to_html(index=False, na_rep="–", float_format="{:.4g}".format, border=0)
        self.blocks += [
            figure.to_html(full_html=False, include_plotlyjs=False, config={"displaylogo": False}),
            f"<details><summary>Table</summary>{cells}</details>",
        ]


def _execute(words: list[str], log: Path, variables: Mapping[str, str]) -> int:
    with log.open("w") as file:
        print("$", *(f"{n}={v}" for n, v in variables.items()), shlex.join(words), file=file)
        file.flush()
        try:
            process = subprocess.Popen(
                words,
                env=os.environ | {"PATH": PATH, "COLUMNS": "1000", **variables},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        except OSError as error:
            raise NotMeasuredError(
                f"Cannot start {words[0]}: {error.strerror}. Name yours with --launcher."
            ) from None
        try:
            return process.wait()
        finally:
            process.wait()  # Ctrl-C reaches dvfs too, which then restores the clocks


def _failure(log: Path) -> NotMeasuredError:
    """The workload's own last error, or else that of dvfs, or else the last line."""
    lines = [line.strip() for line in log.read_text(errors="replace").splitlines() if line.strip()]
    own = [line for line in lines if ": error: " in line or " fit in memory" in line]
    said = own or [line for line in lines if line.startswith("dvfs: ")] or lines
    return NotMeasuredError(f"{said[-1].removeprefix('dvfs: ')[:600]} (See runs/{log.name}.)")
