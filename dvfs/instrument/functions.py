"""`--function`, on the command's side: check the patterns, and hand them to the application."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dvfs.errors import DvfsError

PATTERNS_VARIABLE = "DVFS_FUNCTIONS"
STARTUP_FOLDER = str(Path(__file__).with_name("startup"))


def check_pattern(pattern: str) -> None:
    parts = re.sub(r"[*?]", "x", pattern).split(".")
    if not all(part.isidentifier() for part in parts):
        raise DvfsError(
            f"--function {pattern!r} is not a dotted name. Give one name to each --function, as "
            "Python imports it: package.module.function, module.Class.method or 'module.*'."
        )


def function_variables(patterns: Sequence[str]) -> dict[str, str]:
    """What to add to the environment, so that every Python in it wraps these functions."""
    if not patterns:
        return {}
    for pattern in patterns:
        check_pattern(pattern)
    inherited = os.environ.get("PYTHONPATH")
    return {
        PATTERNS_VARIABLE: " ".join(patterns),
        "PYTHONPATH": STARTUP_FOLDER + (os.pathsep + inherited if inherited else ""),
    }
