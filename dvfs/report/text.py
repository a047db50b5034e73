"""Numbers and names as text, the same on every page."""

import math
import os
import shlex
from typing import Any

from dvfs.settings import Setting

PREFIXES = {-2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G"}
UNKNOWN = "unknown"


def printable(text: str) -> str:
    """A name must not move the cursor or colour the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shell_word(word: str) -> str:
    """Printable, and the same word again when it is pasted into a shell."""
    if word.isprintable():
        return shlex.quote(word)
    plain = (
        chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word)
    )
    return f"$'{''.join(plain)}'"


def quantity(value: float | None, unit: str) -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN
    value = float(f"{value:.3g}")
    thousands = math.floor(math.log10(abs(value)) / 3) if value else 0
    thousands = min(max(thousands, -2), 0 if unit == "s" else 3)
    scaled = value / 1000**thousands
    decimals = (abs(scaled) < 100) + (abs(scaled) < 10)
    return f"{scaled:.{decimals}f} {PREFIXES[thousands]}{unit}"


def change(value: float | None, error: float | None = None) -> str:
    if value is None:
        return UNKNOWN
    return f"{round(value, 3) + 0.0:+.1%}" + ("" if not error else f" ±{max(error, 0.001):.1%}")


def change_of(figures: dict[str, Any], name: str) -> tuple[float | None, float | None]:
    """Against the default, with its error, from figures stored as a slowdown and savings."""
    key, sign = ("slowdown", 1) if name == "time" else (f"{name}_saving", -1)
    value, error = (figures.get(each) for each in (key, f"{key}_error"))
    if isinstance(value, int | float) and isinstance(error, int | float | None):
        return sign * value, error
    return None, None  # also for a policy that was edited by hand


def changes(
    figures: dict[str, Any], names: tuple[str, ...] = ("time", "energy", "edp")
) -> list[str]:
    return [change(*change_of(figures, name)) for name in names]


def setting_text(axes: dict[str, Any] | None) -> str:
    return "as before it" if axes is None else str(Setting(**axes))


def variant_text(variant: dict[str, Any], with_ecc: bool) -> str:
    parts = [f"{name}={value}" for name, value in variant["params"].items()]
    return " ".join(parts + [f"ECC {'on' if variant['ecc'] else 'off'}"] * with_ecc)
