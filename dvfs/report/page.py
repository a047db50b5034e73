"""report.html: one file that needs no network."""

import re
from collections.abc import Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from dvfs.report import style
from dvfs.report.answer import answer_of
from dvfs.report.compare import Comparison
from dvfs.report.front import picker_data
from dvfs.report.sections import Section, sections_of
from dvfs.report.tables import Table
from dvfs.report.text import printable
from dvfs.report.worth import Tariff, yearly
from dvfs.results import Results
from dvfs.trace.folder import write_whole

REPORT_FILE = "report.html"


def write_page(
    runs: list[Results],
    path: Path,
    tariff: Tariff | None = None,
    slurm: Sequence[tuple[str, str]] = (),
) -> None:
    """Of one result folder, or a comparison of several. `slurm` is from `beside_slurm`."""
    first, sections = runs[0], sections_of(runs)
    if slurm:
        sections.insert(-1, Section("Beside Slurm", tables=[Table((), slurm, left=2)]))
    if len(runs) == 1:
        answer, source, named = answer_of(first), style.source_of(first), {"This": first}
        subject = first.run.table or Path(next(iter(first.run.app), first.folder.shown)).name
        title = f"dvfs {first.run.command}: {subject}"
    else:
        comparison = Comparison(runs)
        answer, source, named = comparison.answer(), comparison.source, comparison.runs
        title = "dvfs comparison"
    charts = [chart for section in sections for chart in section.charts]
    data = {
        "template": style.TEMPLATE,  # once, and not in each of a hundred figures
        "figures": [
            chart.figure | {"layout": chart.figure["layout"] | {"template": None}}
            for chart in charts
        ],
        "picker": picker_data(first) if len(runs) == 1 and "policy" in first.summary else None,
    }
    tariff = tariff or Tariff()
    text = _template().render(
        title=title,
        source=source,
        simulated=any(run.simulated for run in runs),
        answer=answer,
        tariff=tariff,
        worth={name: yearly(run, tariff) for name, run in named.items() if tariff.is_given},
        sections=sections,
        data=data,
        version=metadata.version("dvfs"),
        plotly=_asset("plotly", "package_data/plotly.min.js") if charts else "",
        script=_asset("dvfs.report", "templates/report.js"),
        styles=_asset("dvfs.report", "templates/report.css"),
    )
    write_whole(path, text)


def _asset(package: str, name: str) -> Markup:
    return Markup(resources.files(package).joinpath(name).read_text(encoding="utf-8"))


def _visible(value: Any) -> Any:
    return printable(value) if type(value) is str else value


def _with_code(text: str) -> Markup:
    """Our messages put commands between backticks."""
    parts = re.split(
        r"`((?:dvfs|optuna-dashboard) [^`]*|throttled|flops=|bytes=)`", printable(text)
    )
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dvfs.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["with_code"] = _with_code
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("report.html")
