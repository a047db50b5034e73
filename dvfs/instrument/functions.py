"""`--function`, on the command's side: check the patterns, and hand them to the application."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dvfs.errors import DvfsError
from dvfs.runtime.layout import FUNCTIONS_VARIABLE

STARTUP_FOLDER = str(Path(__file__).with_name("startup"))


def check_pattern(pattern: str) -> None:
    rest = re.sub(r"^[\w-]+\.", "", pattern)  # a script's name need not be an identifier
    parts = re.sub(r"[*?]", "x", rest).split(".")
    if not all(part.isidentifier() for part in parts) or (rest != pattern and parts[0] == "py"):
        raise DvfsError(
            f"--function {pattern!r} is not the name of a function. Give each --function one "
            "name, as Python imports it: package.module.function, module.Class.method or "
            "'module.*'. Quote wildcards, and leave .py out."
        )


def function_variables(patterns: Sequence[str]) -> dict[str, str]:
    """What to add to the environment, so that every Python in it wraps these functions."""
    if not patterns:
        return {}
    for pattern in patterns:
        check_pattern(pattern)
    inherited = os.environ.get("PYTHONPATH")
    return {
        FUNCTIONS_VARIABLE: " ".join(patterns),
        "PYTHONPATH": STARTUP_FOLDER + (os.pathsep + inherited if inherited else ""),
    }
