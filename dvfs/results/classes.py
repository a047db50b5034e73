"""Each function's class, and why it got its setting."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dvfs.attribution import classes as kinds
from dvfs.attribution.classes import Response, classify, clocks_along, response
from dvfs.attribution.curves import MAX_OWN_CURVES, default_tops
from dvfs.results.choice import Choice
from dvfs.settings import DEFAULT, OTHER

WORTHWHILE = 0.02  # of a function's own EDP


def classes(choice: Choice, bandwidth: Mapping[str, float] | None = None) -> dict[str, Any]:
    """JSON-ready fields for each function of the plan. `bandwidth` holds mean shares of the
    peak, as from `bandwidth_shares`."""
    curves, exploration = choice.plan.costs.curves, choice.exploration
    tops: list[float | None] = [None, None]
    if exploration:
        tops = default_tops(exploration.evidence, exploration.typical.launch.gpu)
    core_mhz = clocks_along(curves, "core_mhz", tops[0])
    mem_mhz = clocks_along(curves, "mem_mhz", tops[1])
    found = {}
    for index, name in enumerate(curves.functions):
        core = memory = share = None
        if exploration and (exploration.rare[index] or index >= MAX_OWN_CURVES or name == OTHER):
            evidence = "It ran too little for a curve of its own."
        else:
            core = response(curves, index, np.minimum(core_mhz, _ceiling_mhz(choice, index)))
            memory, share = response(curves, index, mem_mhz), (bandwidth or {}).get(name)
            evidence = _evidence(core, memory, share)
        fields: dict[str, Any] = {"class": classify(core, memory, share)}
        for key, each in (("core_response", core), ("mem_response", memory)):
            fields[key] = each and round(each.slope, 3) + 0.0
            fields[f"{key}_error"] = each and each.error and round(each.error, 3)
        found[name] = fields | {"why": f"{evidence} {_decision(choice, index)}"}
    return found


def _ceiling_mhz(choice: Choice, function: int) -> float:
    """Where power or heat holds a function down, a lock above that clock changes nothing."""
    if choice.exploration:
        achieved, settings = (
            choice.exploration.evidence.achieved,
            choice.exploration.evidence.settings,
        )
        cell = function * len(settings) + settings.index(DEFAULT)
        held = achieved["achieved_core_mhz"][achieved["throttled"].fillna(False)].dropna()
        return float(held.get(cell, np.inf))
    return np.inf


def _evidence(core: Response | None, memory: Response | None, bandwidth: float | None) -> str:
    def pace(each: Response, clock: str) -> str:
        if each.follows is None and (each.error or 0) > 0.2:
            return f"has an unclear response to the {clock} clock"
        words = "ignores" if each.slope < 0.1 else "follows" if each.slope > 0.75 else None
        words = words or ("hardly follows" if each.slope < 0.25 else "partly follows")
        return f"{words} the {clock} clock"

    paces = [pace(each, clock) for each, clock in ((core, "core"), (memory, "memory")) if each]
    if not paces:
        return "No clock was varied far enough to class it."
    text = f"Its time {' and '.join(paces)}"
    if classify(core, memory, None) != kinds.NOT_COMPUTE:
        return f"{text}."
    if bandwidth is None:
        return f"{text}; it may wait for memory or for the host."
    return f"{text}, and it uses {bandwidth:.0%} of the peak bandwidth."


def _decision(choice: Choice, function: int) -> str:
    plan, curves = choice.plan, choice.plan.costs.curves
    if function in plan.costs.order.gaps and plan.reason == "per-function":
        return "It keeps the setting of the function before it."
    chosen = plan.best.schedule[function]
    time_s, energy_j = curves.time_s[function], curves.energy_j[function]
    if chosen == curves.baseline:
        edp = time_s * (energy_j + plan.goal.host_power_w * time_s)
        if np.any(edp < (1 - WORTHWHILE) * edp[chosen]):
            return "It could gain alone, but for the whole run's goal the baseline is as good."
        return "No lower setting saves clearly more energy than it costs time."
    time, energy = (values[chosen] / values[curves.baseline] - 1 for values in (time_s, energy_j))
    effect = f"{'saves' if energy < 0 else 'adds'} {abs(energy):.0%} of its energy " + (
        f"for {time:.0%} more time" if time >= 0.005 else "and costs no time"
    )
    if plan.reason == "per-function" or len(curves.functions) == 1:
        return f"{curves.settings[chosen]} {effect}."
    return f"It shares the whole run's {curves.settings[chosen]}, which {effect}."
