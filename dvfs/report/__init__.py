"""Results as people see them. Importing this loads neither Plotly nor Optuna."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from dvfs.results import Results

__all__ = ["figures"]


def figures(results: "Results", *others: "Results") -> "dict[str, Figure]":
    """The report's figures by name, in the page's order. Several results give the comparison's.

    >>> figures(dvfs.load("DIR"))["front"].update_layout(width=500).show()
    """
    from plotly.graph_objects import Figure

    from dvfs.report.sections import sections_of

    return {
        chart.name: Figure(chart.figure)
        for section in sections_of([results, *others])
        for chart in section.charts
    }
