"""What a GPU can be asked to run at, and which function gets what."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

NO_REGION = "(no region)"
OTHER = "(other)"  # the least of the functions together, where there are too many to tell apart
# An enclosing region's own time between its children is often microseconds. Below this it is
# treated as a gap, which keeps the current setting.
SLIVER_S = 1e-3
LONG_GAP_S = 0.1  # a gap that outlasts the usual by this much goes back to the default
MIN_WINDOW_S = 0.5  # five steps of the slowest counter


class Setting(NamedTuple):
    """None leaves an axis as the GPU was found."""

    core_mhz: int | None = None
    mem_mhz: int | None = None
    power_limit_w: float | None = None

    def __str__(self) -> str:
        forms = ("{:g} MHz", "mem {:g} MHz", "{:g} W")
        parts = [form.format(value) for form, value in zip(forms, self, strict=True) if value]
        return ", ".join(parts) or "default"

    def height(self) -> tuple[float, ...]:
        """A sort key that puts faster settings later."""
        return tuple(value or float("inf") for value in self)

    def axes_changed(self, other: Self) -> int:
        return sum(mine != theirs for mine, theirs in zip(self, other, strict=True))


DEFAULT = Setting()
AXES = Setting._fields


def axes_varied(settings: Iterable[Setting]) -> int:
    return sum(len(set(axis)) > 1 for axis in zip(*settings, strict=True))


def highest(settings: Iterable[Setting]) -> Setting:
    """On each axis, the highest value that any of them sets."""
    axes: list[Any] = [
        max(filter(None, axis), default=None) for axis in zip(*settings, strict=True)
    ]
    return Setting(*axes)


def long_gap_s(usual_s: Any) -> Any:
    """Beyond this the agent goes back to the default, and the planner counts on that."""
    return LONG_GAP_S + 1.5 * usual_s


def fastest(settings: Iterable[Setting]) -> Setting:
    """What concurrent regions get: on each axis, the most that any of them asks for."""
    axes: list[Any] = [None if None in axis else max(axis) for axis in zip(*settings, strict=True)]
    return Setting(*axes)


@dataclass(frozen=True)
class Schedule:
    functions: dict[str, Setting] = field(default_factory=dict)
    rest: Setting = DEFAULT  # for top-level functions that are not named, and before the first
    waits_everywhere: bool = False  # else the application waits only where the setting changes
    keep_current: tuple[str, ...] = ()  # short helpers, which run at whatever is in force

    def setting_of(self, path: Sequence[str]) -> Setting:
        """`path` runs from the outermost region to the innermost."""
        named = (self.functions[name] for name in reversed(path) if name in self.functions)
        return next(named, self.rest)

    def settings(self) -> set[Setting]:
        return {self.rest, *self.functions.values()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        functions = {name: Setting(*axes) for name, axes in fields["functions"].items()}
        kept = tuple(fields["keep_current"])
        return cls(functions, Setting(*fields["rest"]), fields["waits_everywhere"], kept)


@dataclass(frozen=True)
class Trial:
    """One schedule, held for a window of whole steps."""

    schedule: Schedule
    purpose: str
    min_s: float = 0.0
    number: int = -1
    min_steps: int = 1

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        schedule = Schedule.from_json(fields["schedule"])
        return cls(schedule, *(fields[key] for key in ("purpose", "min_s", "number", "min_steps")))


@dataclass(frozen=True)
class SwitchTiming:
    """None means not measured."""

    setter_s: float | None = None  # how long the driver's call takes, for one axis
    lag_s: float | None = None  # from its return until the clock follows

    def lead_s(self, axes: int = 1) -> float:
        """How far ahead a setting has to be asked for."""
        return (self.setter_s or 0.0) * axes + (self.lag_s or 0.0)
