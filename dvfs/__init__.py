"""Per-function GPU clock tuning. Importing this loads the standard library only."""

from __future__ import annotations

from dvfs.errors import DvfsError
from dvfs.runtime.regions import region

TYPE_CHECKING = False  # importing `typing` would double the import time
if TYPE_CHECKING:
    from dvfs.results import load
    from dvfs.runtime.attach import load_policy, measure

__all__ = ["DvfsError", "load", "load_policy", "measure", "region"]

_LAZY = {
    "load": "dvfs.results",
    "load_policy": "dvfs.runtime.attach",
    "measure": "dvfs.runtime.attach",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'dvfs' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_LAZY[name]), name)
