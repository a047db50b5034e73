"""Options as people type them."""

import os
import re
from dataclasses import replace

from dvfs.errors import DvfsError
from dvfs.goal import TIME_EXPONENTS, Goal
from dvfs.search.space import OPTIONS, Span, Wanted

NUMBER = r"(\d{1,12}(?:\.\d*)?|\.\d+)"
CLOCK_UNITS = {"": 1.0, "mhz": 1.0, "ghz": 1e3}
POWER_UNITS = {"": 1.0, "w": 1.0, "kw": 1e3}
TIME_UNITS = (
    dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1)
    | dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60)
    | dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600)
)
LIST_MARK = r"[,;]|(?<=[\da-zA-Z])\s+(?=\d)"


def _split(text: str) -> tuple[float, str]:
    found = re.fullmatch(rf"\s*{NUMBER}\s*([a-z%]*)\s*", text.lower(), re.ASCII)
    if found is None:
        raise KeyError(text)
    return float(found[1]), found[2]


def parse_axis(text: str, axis: str) -> Wanted:
    is_power = axis == "power_limit_w"
    units = POWER_UNITS if is_power else CLOCK_UNITS
    if found := re.fullmatch(r"\s*(\d),(\d+)\s*(ghz|kw)\s*", text, re.IGNORECASE):
        whole, rest, unit = found.groups()
        raise DvfsError(
            f"{OPTIONS[axis]} {text} could be one value or two. "
            f"Write {whole}.{rest}{unit}, or {whole}{unit},{rest}{unit}."
        )
    ends = re.split(r":|-|–|\.\.", text)
    try:
        parts = [
            _split(part)
            for part in (ends if len(ends) > 1 else re.split(LIST_MARK, text.strip(" ,")))
        ]
        shared = next((unit for _, unit in reversed(parts) if unit), "")  # as in 1.0-1.4GHz
        scaled = (number * units[unit or (shared if number < 10 else "")] for number, unit in parts)
        values = [round(value, 6) for value in scaled]  # 1.005 × 1000 falls just short of 1005
        if len(ends) <= 3 and all(values):
            return Span(*values) if len(ends) > 1 else values
    except KeyError:
        pass
    example = "150:300:50 or 200,250, in W" if is_power else "1005:1410:45 or 1005,1200, in MHz"
    raise DvfsError(
        f"Cannot read {OPTIONS[axis]} {text!r}. Write LO:HI[:STEP] or a list, such as {example}."
    )


def parse_clock(text: str) -> int:
    try:
        number, unit = _split(text.replace(",", ".") if "ghz" in text.lower() else text)
        if 10 <= (mhz := round(number * CLOCK_UNITS[unit])) < 10**5:
            return mhz
        if number and not unit and mhz < 10:
            raise DvfsError(f"--at counts in MHz. Did you mean {number:g}GHz?")
    except KeyError:
        pass
    raise DvfsError(f"Cannot read --at {text!r}. Write one core clock, such as 1200 or 1.2GHz.")


def parse_slowdown(text: str) -> float:
    try:
        number, unit = _split(text.replace(",", "."))
        if unit == "%":
            return number / 100
        if not unit and number < 0.2:
            return number
        if not unit:
            raise DvfsError(
                f"--max-slowdown {text} could mean {number:g}% or {number * 100:g}%. "
                "Write it with the percent sign."
            )
    except KeyError:
        pass
    raise DvfsError(f"Cannot read --max-slowdown {text!r}. Write a percentage, such as 2%.")


def parse_budget(text: str) -> float:
    if found := re.fullmatch(r"(\d+):(\d\d)", text.strip()):
        first, second = found.groups()
        raise DvfsError(
            f"--budget {text} could mean {first}h{second}m or {first}m{second}s. Write one of them."
        )
    timed = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", text.strip())  # as Slurm's --time
    try:
        parts = [_split(part) for part in re.split(r"(?<=[a-zA-Z])\s*(?=\d)", timed)]
        if seconds := sum(number * TIME_UNITS[unit] for number, unit in parts):
            return seconds
    except KeyError:
        pass
    raise DvfsError(f"Cannot read --budget {text!r}. Give it a unit, as in 90s, 10m or 1h30m.")


def parse_params(options: list[str]) -> dict[str, list[str]]:
    params = {}
    for option in options:
        name, _, listed = option.partition("=")
        name, values = name.strip().lstrip("-"), [value.strip() for value in listed.split(",")]
        if not name or not all(values) or name in params:
            raise DvfsError(f"Cannot use --param {option!r}. Write NAME=a,b,c, once for each name.")
        params[name] = list(dict.fromkeys(values))
    return params


def parse_ecc(text: str) -> set[bool]:
    words = {word.strip().lower() for word in text.split(",")}
    if not words <= {"on", "off"}:
        raise DvfsError(f"Cannot read --ecc {text!r}. Write on,off.")
    return {word == "on" for word in words}


def parse_goal(
    earlier: Goal,
    objective: str | None,
    max_slowdown: str | None,
    host_power: str | None,
    scope: str | None,
) -> Goal:
    """An objective or a limit replaces both of the earlier ones."""
    goal = earlier
    if objective is not None or max_slowdown is not None:
        objective = "energy" if objective is None else objective.strip().lower().replace("²", "2")
        if objective not in TIME_EXPONENTS:
            raise DvfsError(f"There is no objective {objective!r}. Choose edp, ed2p or energy.")
        limit = None if max_slowdown is None else parse_slowdown(max_slowdown)
        goal = replace(goal, objective=objective, max_slowdown=limit)
    if host_power is not None:
        try:
            number, unit = _split(host_power)
            goal = replace(goal, host_power_w=number * POWER_UNITS[unit], host_parts="")
        except KeyError:
            raise DvfsError(
                f"Cannot read --host-power {host_power!r}. Write watts, such as 150."
            ) from None
    is_asked = bool(scope or os.environ.get("DVFS_SCOPE"))
    scope = (scope or os.environ.get("DVFS_SCOPE") or earlier.counts).strip().lower()
    if scope not in ("auto", "gpu", "node"):
        raise DvfsError(
            f"There is no scope {scope!r} (--scope or DVFS_SCOPE). Choose gpu, node or auto."
        )
    if scope == "gpu" and (host_power is None or is_asked):
        return replace(goal, counts=scope, host_power_w=0.0, host_parts="")
    return replace(goal, counts="auto" if scope == "gpu" else scope)
