"""A parametric GPU in virtual time. For demonstration and tests, never evidence of a saving.

The names here are for studies that tune many described applications. They load on first use,
because the agent imports this package and has to start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dvfs.goal import Goal
    from dvfs.policy import Policy
    from dvfs.results import Results
    from dvfs.settings import Setting
    from dvfs.simulator.card import Card
    from dvfs.simulator.rehearsal import Call, Rehearsal

__all__ = ["Call", "Card", "Goal", "Policy", "Rehearsal", "Results", "Setting"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'dvfs.simulator' has no attribute {name!r}")
    return getattr(import_module("dvfs.simulator.rehearsal"), name)
