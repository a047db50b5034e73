"""Compare the interleaved windows of `dvfs verify`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from dvfs.goal import LABELS, TIME_EXPONENTS
from dvfs.policy import Policy
from dvfs.settings import DEFAULT

ARMS = ("default", "single", "policy")


def compare_arms(windows: pd.DataFrame, host_power_w: float) -> dict[str, dict[str, Any]]:
    """Each arm against the default, by least squares on the logs. Every round has a level of its
    own and all share one slope, which takes out warm-up and growing work."""
    rows = (
        windows[windows["purpose"].isin(ARMS)].dropna(subset="time_s") if len(windows) else windows
    )
    present = [arm for arm in ARMS if len(rows) and (rows["purpose"] == arm).any()]
    if "default" not in present or "policy" not in present:
        return {}
    number = np.arange(len(rows))
    blocks = (rows["launch"] * len(rows) + number // len(present)).to_numpy()
    columns: list[Any] = [(rows["purpose"] == arm).to_numpy() for arm in present[1:]]
    if rows["steps"].max() > 1 or rows["launch"].duplicated().any():
        columns += [blocks == block for block in np.unique(blocks)]
        # Rounds that all ran in one order cannot tell a slope from the arms.
        columns += [number] * _is_distinct(np.column_stack([*columns, number]), -1)
    else:  # each window is a launch
        columns += [np.ones(len(rows))]
    design = np.column_stack(columns).astype(float)
    time = np.log(rows["time_s"].to_numpy())
    energy = np.log((rows["energy_j"] + host_power_w * rows["time_s"]).to_numpy())
    responses = {"slowdown": time} | {
        f"{name}_saving": energy + power * time for name, power in TIME_EXPONENTS.items()
    }
    found: dict[str, dict[str, Any]] = {arm: {} for arm in present[1:]}
    for key, response in responses.items():
        known = np.isfinite(response)
        seen, inverse = design[known], np.linalg.pinv(design[known])
        effects = inverse @ response[known]
        freedom = known.sum() - (np.linalg.matrix_rank(seen) if known.any() else 0)
        squares = ((response[known] - seen @ effects) ** 2).sum()
        for index, arm in enumerate(found):
            value = error = None
            if _is_distinct(seen, index):
                ratio = float(np.exp(effects[index]))
                value = round(ratio - 1 if key == "slowdown" else 1 - ratio, 5)
                if freedom > 0:
                    spread = np.sqrt(squares / freedom * (inverse[index] ** 2).sum())
                    error = round(float(special.stdtrit(freedom, 0.975) * spread * ratio), 5)
            found[arm] |= {key: value, f"{key}_error": error}
    return found


def _is_distinct(design: Any, column: int) -> bool:
    """Whether the other columns leave this one's effect to be measured."""
    if not design[:, column].any():
        return False
    rank = np.linalg.matrix_rank
    return bool(rank(design.astype(float)) > rank(np.delete(design, column, 1).astype(float)))


def judge(measured: dict[str, Any] | None, policy: Policy) -> tuple[str, str]:
    """The verdict, and its reason."""
    if policy.schedule().settings() == {DEFAULT}:
        return "no change", "the policy leaves every function at the default"
    key, label, limit = f"{policy.objective}_saving", LABELS[policy.objective], policy.max_slowdown
    if not measured or measured["slowdown_error"] is None:
        return "cannot tell yet", "too few windows were measured"
    slowdown, slowdown_error = measured["slowdown"], measured["slowdown_error"]
    if limit is not None and slowdown - slowdown_error > limit:
        return "failed", f"the policy breaks its slowdown limit of {limit * 100:g}%"
    saving, error = measured[key], measured[f"{key}_error"]
    if error is None:
        return "cannot tell yet", "the energy is unknown"
    if saving + error < 0:
        return "failed", f"the policy's {label} is worse than the default's"
    if saving - error <= 0:
        return "cannot tell yet", f"the {label} saving cannot be told from 0"
    if limit is not None and slowdown + slowdown_error > limit:
        return (
            "cannot tell yet",
            f"it saves {label}, but the slowdown may lie either side of its limit",
        )
    return "confirmed", f"the policy saves {label}" + ("" if limit is None else " within its limit")
