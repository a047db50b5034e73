"""The variables that make an application send its regions to a session."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dvfs.errors import DvfsError
from dvfs.instrument.build import LIBRARY_NAME, build, library_path
from dvfs.instrument.functions import function_variables
from dvfs.instrument.variables import (
    DEPTH_VARIABLE,
    FOLD_VARIABLE,
    LIBRARY_VARIABLE,
    NAMES_VARIABLE,
    WAIT_VARIABLE,
)
from dvfs.marking import Marking

INJECTION_VARIABLE = "NVTX_INJECTION64_PATH"


def application_environment(marking: Marking, say: Callable[[str], None]) -> dict[str, str]:
    """What to add to the application's environment, besides the session's name."""
    if os.environ.get(WAIT_VARIABLE, "") not in ("", "streams", "device"):
        raise DvfsError(
            f"{WAIT_VARIABLE} is {os.environ[WAIT_VARIABLE]!r}. Set it to streams or device."
        )
    library = _library(marking, say)
    # All are set, so that none is inherited from a dvfs that this one runs under.
    variables = {
        LIBRARY_VARIABLE: library,
        NAMES_VARIABLE: "".join(f"{_pattern(name, marking)}\n" for name in marking.nvtx),
        DEPTH_VARIABLE: "" if marking.nvtx_depth is None else str(marking.nvtx_depth),
        FOLD_VARIABLE: "1" if marking.fold_numbers else "",
    }
    holder = os.environ.get(INJECTION_VARIABLE)
    if library and marking.nvtx_depth != 0:
        if holder and Path(holder).name != LIBRARY_NAME:
            say(
                f"Another tool holds {INJECTION_VARIABLE} ({holder}) and keeps it, so NVTX ranges "
                "are not recorded. Run without that tool, or unset the variable."
            )
        else:
            variables[INJECTION_VARIABLE] = library
    return variables | function_variables(marking.functions)


def _pattern(name: str, marking: Marking) -> str:
    """Only * and ? are wildcards, and names are folded before they are matched."""
    name = re.sub("[0-9]+", "#", name) if marking.fold_numbers else name
    return re.sub("[\n\0]", "?", name.replace("[", "[[]"))


def _library(marking: Marking, say: Callable[[str], None]) -> str:
    """Its path, or nothing if it cannot be had."""
    library = None
    try:
        library = library_path()
        if not library.exists():
            build(library)
        return str(library)
    except (DvfsError, OSError) as error:
        is_asked_for = marking.nvtx or marking.nvtx_depth or marking.fold_numbers
        if marking.nvtx_depth != 0 and (is_asked_for or _is_first_failure(library)):
            cause = error if isinstance(error, DvfsError) else f"Its library failed: {error}."
            say(f"dvfs cannot record NVTX ranges or the marks of dvfs.h here. {cause}")
        return ""


def _is_first_failure(library: Path | None) -> bool:
    """Most applications need no library, and their users should not hear of it at every launch."""
    if library:
        with suppress(OSError):
            try:
                Path(f"{library.parent}.failed").touch(exist_ok=False)
            except FileExistsError:
                return False
    return True
