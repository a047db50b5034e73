"""policy.json: read, check and write. Standard library only."""

import json
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dvfs.devices.base import GpuInfo
from dvfs.errors import DvfsError
from dvfs.goal import TIME_EXPONENTS
from dvfs.marking import Marking
from dvfs.runtime.layout import MAX_PLACES
from dvfs.settings import AXES, DEFAULT, NO_REGION, Schedule, Setting, SwitchTiming

FORMAT = 1
MAX_SWITCH_S = 60
MAX_BYTES, MAX_FUNCTIONS = 32_000_000, MAX_PLACES


@dataclass(frozen=True)
class Policy:
    functions: dict[str, Setting]
    keep_current: tuple[str, ...] = ()
    device: str | None = None
    simulated: bool = False
    ecc: bool | None = None
    ranks: int = 1
    params: dict[str, str] = field(default_factory=dict)
    marking: Marking = field(default_factory=Marking)
    call_s: dict[str, float] = field(default_factory=dict)  # expected under this policy
    switch: SwitchTiming = field(default_factory=SwitchTiming)
    objective: str = "edp"
    max_slowdown: float | None = None
    host_power_w: float = 0.0
    best_single: Setting | None = None
    predicted: dict[str, Any] = field(default_factory=dict)

    def schedule(self) -> Schedule:
        rest = self.functions.get(NO_REGION, DEFAULT)
        return Schedule(self.functions, rest, keep_current=self.keep_current)

    def to_json(self) -> dict[str, Any]:
        fields = {"format": FORMAT} | asdict(self)
        fields["functions"] = {name: axes._asdict() for name, axes in self.functions.items()}
        fields["keep_current"] = list(self.keep_current)
        fields["best_single"] = self.best_single and self.best_single._asdict()
        if self.marking == Marking():
            del fields["marking"]
        return fields

    def to_text(self) -> str:
        """JSON with one line for each function, so that it can be read, edited and diffed."""

        def flat(value: Any) -> str:
            return json.dumps(value, ensure_ascii=False)

        def block(value: Any) -> str:
            if not isinstance(value, dict) or not value:
                return flat(value)
            lines = (f"    {flat(key)}: {flat(item)}" for key, item in value.items())
            return "{\n" + ",\n".join(lines) + "\n  }"

        lines = (f"  {flat(key)}: {block(value)}" for key, value in self.to_json().items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def check_fits(self, gpu: GpuInfo) -> None:
        if self.simulated and not gpu.simulated:
            raise DvfsError(
                f"This policy was made on the simulator and says nothing about a real {gpu.name}. "
                "Make one on this GPU with `dvfs tune`."
            )
        if self.device not in (None, gpu.name):
            raise DvfsError(
                f"This policy was made for a {self.device}, and this GPU is a {gpu.name}. "
                "Make one on this GPU with `dvfs tune`."
            )
        for name, setting in self.functions.items():
            for axis, value in zip(AXES, setting, strict=True):
                if value is not None:
                    gpu.require(axis, value, f"The policy's {axis} for {name!r}")


def read_policy(path: Path) -> Policy:
    path = path / "policy.json" if path.is_dir() else path
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # a pipe tells no size
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB, which is the limit")
        return policy_from_json(_parse(data))
    except OSError as error:
        raise DvfsError(
            f"Cannot read the policy {path}: {error.strerror}. "
            "`dvfs sweep`, `tune` and `plan` write policy.json into their result folder."
        ) from None
    except ValueError as error:
        raise DvfsError(
            f"The policy {path} is damaged: {error}. "
            "Correct it, or write it again with `dvfs plan DIR`."
        ) from None


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError("its brackets nest hundreds deep, and a policy needs three") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        found = error.doc[error.pos :][:30].partition("\n")[0]
        if not found:
            raise ValueError("it is empty or cut short") from None
        raise ValueError(
            f"it stops being JSON in line {error.lineno}, at {found!r}. JSON needs double quotes "
            "and commas between items, and has no comments and no comma after the last item"
        ) from None


def _check_keys(what: str, fields: dict[str, Any], known: Collection[str]) -> None:
    """A mistyped key would silently count as left out."""
    if unknown := sorted(set(fields) - set(known)):
        raise ValueError(f"{what} has {unknown[0]!r}, which is not one of {', '.join(known)}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} stands {count} times in one object")
    return dict(pairs)


def policy_from_json(fields: Any) -> Policy:
    if not isinstance(fields, dict) or "format" not in fields or fields.get("functions") is None:
        raise ValueError('it needs "format" and "functions"')
    if fields["format"] != FORMAT:
        found = f"{fields['format']!r}{' in quotes' * isinstance(fields['format'], str)}"
        raise ValueError(f"its format is {found}, and this dvfs reads format {FORMAT}")

    def get(key: str, kind: type, default: Any = None) -> Any:
        value = fields.get(key)
        if kind is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is not None and not isinstance(value, kind):
            raise ValueError(f'"{key}" cannot be {json.dumps(value)[:60]}')
        return default if value is None else value

    _check_keys("it", fields, ["format", *Policy.__dataclass_fields__])
    _check_keys('"marking"', get("marking", dict, {}), Marking.__dataclass_fields__)
    _check_keys('"switch"', get("switch", dict, {}), SwitchTiming.__dataclass_fields__)
    if (count := len(get("functions", dict)) + len(get("keep_current", list, []))) > MAX_FUNCTIONS:
        raise ValueError(f"it names {count:,} functions, and the limit is {MAX_FUNCTIONS:,}")
    objective = get("objective", str, "edp").strip().lower()
    if objective not in TIME_EXPONENTS:
        raise ValueError(f'"objective" is {objective!r}, not edp, ed2p or energy')
    switch, single = get("switch", dict, {}), get("best_single", dict)
    durations, predicted = get("call_s", dict, {}), get("predicted", dict, {})
    json.dumps(predicted, allow_nan=False)  # raises: it is copied into summary.json
    timing = SwitchTiming(*(_number(switch.get(key), key) for key in ("setter_s", "lag_s")))
    if timing.lead_s() > MAX_SWITCH_S:
        raise ValueError(f'"switch" takes {timing.lead_s():g} seconds, and no GPU is that slow')
    return Policy(
        functions={name: _setting(name, axes) for name, axes in get("functions", dict, {}).items()},
        keep_current=tuple(map(str, get("keep_current", list, []))),
        device=get("device", str),
        simulated=get("simulated", bool, False),
        ecc=get("ecc", bool),
        ranks=get("ranks", int, 1),
        params={name: str(value) for name, value in get("params", dict, {}).items()},
        marking=Marking.from_json(get("marking", dict, {})),
        call_s={name: s for name in durations if (s := _number(durations[name], "call_s"))},
        switch=timing,
        objective=objective,
        max_slowdown=_number(fields.get("max_slowdown"), "max_slowdown"),
        host_power_w=_number(fields.get("host_power_w"), "host_power_w") or 0.0,
        best_single=None if single is None else _setting("best_single", single),
        predicted=predicted,
    )


def _setting(name: str, axes: Any) -> Setting:
    if not isinstance(axes, dict):
        raise ValueError(f'{name!r} should look like {{"core_mhz": 1200}}')
    _check_keys(repr(name), axes, AXES)
    core, mem, power = values = [_number(axes.get(axis), f"{axis} of {name!r}") for axis in AXES]
    if any(value is not None and value < 1 for value in values):
        raise ValueError(f"{name!r} has a setting below 1. Write MHz, W, or null for unlocked")
    if small := [mhz for mhz in (core, mem) if mhz and mhz < 10]:
        raise ValueError(f"{name!r} has a clock of {small[0]:g}. Write it in MHz")
    return Setting(round(core) if core else None, round(mem) if mem else None, power)


def _number(value: Any, what: str) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{what} is {json.dumps(value)[:60]}, not a positive number or null")
    return float(min(value, 1e300))
