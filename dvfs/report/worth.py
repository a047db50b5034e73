"""A saving as electricity, money and CO2e in one GPU-year."""

import re
from dataclasses import dataclass
from typing import Self

from dvfs.errors import DvfsError
from dvfs.report.text import change_of, printable
from dvfs.results import Results

HOURS_PER_YEAR = 8760
NUMBER = r"(\d{1,9}(?:[.,]\d+)?|[.,]\d+)"
PER_KWH = r"\s*(?:(?:/|per)\s*kwh)?"
CURRENCY = r"([^\d\s.,/+-]{0,4})"


@dataclass(frozen=True)
class Tariff:
    """Of one kWh. The user gives both: they differ too much between sites for a default."""

    price: float | None = None
    currency: str = ""
    carbon_kg: float | None = None

    @classmethod
    def parse(cls, price: str | None, carbon: str | None) -> Self:
        amount, currency = (None, "") if price is None else _parse_price(price)
        return cls(amount, currency, None if carbon is None else _parse_carbon_kg(carbon))

    @property
    def is_given(self) -> bool:
        return self.price is not None or self.carbon_kg is not None

    def of(self, kwh: float, error_kwh: float | None = None) -> str:
        def amount(rate: float, unit: str) -> str:
            value = kwh * rate
            decimals = (0 < value < 100) + (0 < value < 10)
            error = max((error_kwh or 0) * rate, 10**-decimals)
            spread = f" ±{error:,.{decimals}f}" if error_kwh and rate else ""
            return f"{value:,.{decimals}f}{spread} {unit}"

        parts = [amount(1, "kWh")]
        if self.price is not None:
            parts.append(amount(self.price, self.currency or "in money"))
        if self.carbon_kg is not None:
            parts.append(amount(self.carbon_kg, "kg CO2e"))
        return ", ".join(parts)

    def basis(self) -> str:
        rates = [] if self.price is None else [f"{self.price:g} {self.currency}".strip()]
        rates += [] if self.carbon_kg is None else [f"{self.carbon_kg * 1e3:g} g CO2e"]
        return (
            f"At {' and '.join(rates)} per kWh. A GPU-year is the work that one GPU does in "
            f"{HOURS_PER_YEAR:,} busy hours at the baseline; a slower policy takes longer over it."
        )


def _parse_price(text: str) -> tuple[float, str]:
    pattern = rf"\s*{CURRENCY}\s*{NUMBER}\s*{CURRENCY}{PER_KWH}\s*"
    found = re.fullmatch(pattern, text, re.IGNORECASE)
    if found is None or (found[1] and found[3]):
        raise DvfsError(
            f"Cannot read --price {text!r}. Write the price of one kWh, such as 0.25 or 0.25EUR."
        )
    return float(found[2].replace(",", ".")), printable(found[1] or found[3])


def _parse_carbon_kg(text: str) -> float:
    found = re.fullmatch(rf"\s*{NUMBER}\s*(k?g)\s*(?:co[2₂](?:eq?)?)?{PER_KWH}\s*", text.lower())
    if found is None:
        raise DvfsError(
            f"Cannot read --carbon {text!r}. Write the CO2e of one kWh with its unit, "
            "such as 350g or 0.35kg."
        )
    return float(found[1].replace(",", ".")) / (1 if found[2] == "kg" else 1e3)


def yearly(results: Results, tariff: Tariff) -> str:
    """What the policy saves. Where there is no policy, what the application uses."""
    summary, saving = results.summary, None
    if "policy" in summary:
        base, saving = summary["default"], summary["policy"]
    elif summary.get("measured") and results.run.policy:
        windows = results.windows[results.windows["purpose"] == "default"]
        base = windows[["time_s", "energy_j"]].dropna().sum().to_dict()
        base["energy_j"] += results.run.goal.host_power_w * base["time_s"]
        saving = summary["measured"]["policy"]
    elif summary.get("job", {}).get("gpu_count") and summary.get("energy_j"):
        base = summary | {"energy_j": summary["energy_j"] / summary["job"]["gpu_count"]}
    else:
        base = {}
    if not base.get("energy_j"):
        return "unknown, as the energy is"
    kwh = base["energy_j"] / base["time_s"] * HOURS_PER_YEAR / 1e3
    if saving is None:
        return f"uses {tariff.of(kwh)}"
    change, error = change_of(saving, "energy")
    if change is None:
        return "unknown, as the energy is"
    verb = "costs an extra" if change > 0 else "saves"
    return f"{verb} {tariff.of(kwh * abs(change), error and kwh * error)}"
