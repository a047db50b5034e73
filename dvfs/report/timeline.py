"""Power, clocks and regions over one launch, at a size that does not grow with the launch."""

import numpy as np

from dvfs.attribution.recording import Recording
from dvfs.attribution.timeline import cut
from dvfs.devices.base import Channel
from dvfs.report import signals, style
from dvfs.report.signals import Steps
from dvfs.report.style import Chart, Spec, axis, numbers
from dvfs.report.text import quantity
from dvfs.results import Results

MAX_STEPS = 800  # of one line, beyond which it shows means
MAX_SEGMENTS = 1000  # drawn one by one, beyond which each lane shows shares
BINS = 200
CLOSE_UP_CALLS = 4  # of the function that takes the most time
DIGITS = 10  # of a time: microseconds, hours into a launch


def shown_recording(results: Results) -> Recording | None:
    if "policy" in results.summary and results.choice.exploration:
        return results.choice.exploration.typical
    return max(results.recordings, key=lambda each: each.duration_s, default=None)


def timeline_charts(results: Results) -> list[Chart]:
    recording = shown_recording(results)
    if recording is None or recording.duration_s <= 0:
        return []
    spans = {("timeline", "The whole launch"): (0.0, recording.duration_s)}
    if span := _close_up(recording):
        spans["timeline-close-up", "Close-up"] = span
    return [_chart(results, recording, *names, span) for names, span in spans.items()]


def _close_up(recording: Recording) -> tuple[float, float] | None:
    """Around the last switches, where a tuning has settled, or else late in the launch."""
    timeline = recording.timeline
    spent_s = timeline.total(timeline.lengths_s) * (timeline.total() > 3 * CLOSE_UP_CALLS)
    if not spent_s[1:].any():
        return None
    calls = np.flatnonzero(timeline.function == 1 + spent_s[1:].argmax())
    late_s = recording.in_force.edges_s[1:][-2:].min(initial=recording.duration_s)
    index = np.searchsorted(timeline.edges_s[calls], late_s) + 1
    index = np.clip(index, CLOSE_UP_CALLS, len(calls) - 2)
    first, last = calls[index - CLOSE_UP_CALLS], calls[index]
    start_s, end_s = timeline.edges_s[[max(first, last - MAX_SEGMENTS // 4), last]]
    return (start_s, end_s) if end_s > start_s else None


def _chart(
    results: Results, recording: Recording, name: str, title: str, span_s: tuple[float, float]
) -> Chart:
    def line(text: str, steps: Steps | None, colour: str, dash: str = "solid") -> list[Spec]:
        return [_line(text, steps, span_s, colour, dash)] if steps else []

    def clock(text: str, axis: str, channel: Channel) -> list[Spec]:
        achieved = line(f"achieved {text}", signals.reading(recording, channel), style.SKY)
        asked = signals.requested(recording, axis)
        return achieved + line(f"requested {text}", asked, style.INK, "dot")

    rows = {
        "power (W)": line("power", signals.power_w(recording), style.GREEN)
        + line("power limit", signals.requested(recording, "power_limit_w"), style.RED, "dash"),
        "core (MHz)": clock("clock", "core_mhz", Channel.CORE_MHZ),
    }
    if signals.requested(recording, "mem_mhz"):
        memory = clock("memory clock", "mem_mhz", Channel.MEM_MHZ)
        rows["memory (MHz)"] = [trace | {"showlegend": False} for trace in memory]
    rows = {text: traces for text, traces in rows.items() if traces}

    lanes, data = _regions(recording, style.function_colours(results), span_s)
    lanes_px, row_px, gap_px = 17 * len(lanes), 90, 14
    total_px = lanes_px + (row_px + gap_px) * len(rows)
    layout = {
        "xaxis": axis("time since launch (s)", range=list(span_s)),
        "yaxis": style.name_axis(lanes, 20)
        | {"domain": [0, lanes_px / total_px], "fixedrange": True},
    }
    for index, (text, traces) in enumerate(rows.items()):
        top_px = total_px - index * (row_px + gap_px)
        domain = [(top_px - row_px) / total_px, top_px / total_px]
        layout[f"yaxis{index + 2}"] = axis(text, domain=domain, fixedrange=True, nticks=5)
        values = [value for trace in traces for value in trace["y"] if value is not None]
        if text == "power (W)":
            layout[f"yaxis{index + 2}"]["range"] = [0, 1.1 * max(values, default=100)]
        elif values:
            layout[f"yaxis{index + 2}"]["range"] = [min(values) - 60, max(values) + 60]
        data += [trace | {"yaxis": f"y{index + 2}"} for trace in traces]
    source = style.source_of(results)
    return style.chart(name, title, source, data, "full", height=total_px + 152, **layout)


def _line(name: str, steps: Steps, span_s: tuple[float, float], colour: str, dash: str) -> Spec:
    at_s, value = steps.within(*span_s)
    if len(at_s) > MAX_STEPS:
        at_s = np.linspace(*span_s, 2 * BINS + 1)
        value = steps.means(at_s)
        name += f", mean over {quantity(at_s[1] - at_s[0], 's')}"
    return {
        "name": name,
        "x": numbers(np.repeat(at_s, 2)[1:-1], DIGITS),  # both ends, so that a gap takes none away
        "y": numbers(np.repeat(value[: len(at_s) - 1], 2), 4),
        "mode": "lines",
        "line": {"color": colour, "dash": dash, "width": 2 if colour == style.SKY else 1.2},
        "hovertemplate": "%{y} at %{x:.3f} s",
    }


def _tints(colour: str) -> list[tuple[float, str]]:
    """Steep at first, or a function with a few percent of the time would not show."""
    rgb = ",".join(map(str, bytes.fromhex(colour[1:])))
    return [(share, f"rgba({rgb},{share**0.4:.2f})") for share in (0, 0.02, 0.1, 0.4, 1)]


def _regions(
    recording: Recording, colours: dict[str, str], span_s: tuple[float, float]
) -> tuple[list[str], list[Spec]]:
    """A lane for each function that has a colour, and one for all else."""
    timeline = recording.timeline
    names = [name for name in colours if name in timeline.names]
    rest = [name for name in timeline.names if name not in colours]
    lane_of = np.array([names.index(n) if n in colours else len(names) for n in timeline.names])
    lanes = [*names, rest[0] if len(rest) == 1 else "(all else)"]
    first, last = np.searchsorted(timeline.edges_s, span_s)
    lane, edges_s = lane_of[timeline.function[first:last]], timeline.edges_s[first : last + 1]
    shades = [colours.get(name, style.GREY) for name in lanes]
    if len(lane) <= MAX_SEGMENTS:
        return lanes, [
            {
                "type": "bar",
                "orientation": "h",
                "base": numbers(edges_s[:-1], DIGITS),
                "x": numbers(np.diff(edges_s)),
                "y": lane.tolist(),
                "width": 0.8,
                "marker": {"color": [shades[each] for each in lane], "line": {"width": 0}},
                "hovertext": [
                    f"{style.label(timeline.names[function], 60)}: {quantity(length_s, 's')}"
                    for function, length_s in zip(
                        timeline.function[first:last], np.diff(edges_s), strict=True
                    )
                ],
                "hoverinfo": "text",
                "showlegend": False,
            }
        ]
    bins_s = np.linspace(*span_s, BINS + 1)
    lengths_s, (part, segment) = cut(bins_s, edges_s)
    spent_s = np.bincount(lane[segment] * BINS + part, lengths_s, len(lanes) * BINS)
    return lanes, [
        {
            "type": "heatmap",
            "x": numbers(bins_s, DIGITS),
            "y": [index - 0.4, index + 0.4],
            "z": [numbers(shares, 2)],
            "zmin": 0,
            "zmax": 100,
            "colorscale": _tints(shades[index]),
            "showscale": False,
            "hovertemplate": "%{z}% of the time<extra></extra>",
        }
        for index, shares in enumerate(100 * spent_s.reshape(-1, BINS) / np.diff(bins_s))
    ]
