"""What a policy is chosen for."""

from dataclasses import dataclass
from typing import Any

TIME_EXPONENTS = {"energy": 0, "edp": 1, "ed2p": 2}
LABELS = {"energy": "energy", "edp": "EDP", "ed2p": "ED²P"}


@dataclass(frozen=True)
class Goal:
    objective: str = "edp"
    max_slowdown: float | None = None  # 0.02 is 2%
    host_power_w: float = 0.0  # added to each GPU's power
    counts: str = "auto"  # --scope: the host never ("gpu"), always ("node"), or if it is the job's
    host_parts: str = ""  # what `host_power_w` covers, if it was measured

    def score(self, time_s: Any, energy_j: Any) -> Any:
        """Less is better. Takes numbers or arrays."""
        return energy_j * time_s ** TIME_EXPONENTS[self.objective]

    def scope(self) -> str:
        if self.host_parts:
            return f"GPU + {self.host_parts} ({self.host_power_w:g} W, as measured)"
        return f"GPU + {self.host_power_w:g} W for the host" if self.host_power_w else "GPU only"

    def __str__(self) -> str:
        least = f"least {LABELS[self.objective]}"
        limit = self.max_slowdown
        return least if limit is None else f"{least} within {limit * 100:g}% slowdown"
