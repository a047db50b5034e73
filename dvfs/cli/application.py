"""From what --app names to a command."""

import os
import shutil
import sys
from pathlib import Path

from dvfs.errors import DvfsError, say

PACKAGE = Path(__file__).parent.parent


def bundled_folder() -> Path:
    """In the package when installed from a wheel, and beside it in a checkout."""
    return PACKAGE / "workloads" if (PACKAGE / "workloads").is_dir() else PACKAGE.parent / "kernels"


def find_app(app: str) -> tuple[list[str], bool]:
    """The command, and whether it is a bundled workload."""
    path, bundled = Path(os.path.expanduser(app)), bundled_folder() / app  # noqa: PTH111
    if not path.exists() and app == path.name and path.suffix == ".py" and bundled.is_file():
        say(f"There is no {app} here, so this is the workload that comes with dvfs.")
        path = bundled
    if path.is_file() and path.suffix == ".py":
        return [
            sys.executable,
            str(path.absolute()),
        ], path.resolve().parent == bundled_folder().resolve()
    if path.is_file() and not os.access(path, os.X_OK):
        raise DvfsError(f"{app} is not executable. Run `chmod +x` on it, or name a Python file.")
    if found := str(path.absolute()) if path.is_file() else shutil.which(app):
        return [found], False
    hint = " Its own arguments go after --." if " " in app else ""
    raise DvfsError(
        f"There is no application {app!r}. --app takes a Python file or an executable.{hint}"
    )
