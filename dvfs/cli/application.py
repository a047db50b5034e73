"""From what --app names to a command."""

import os
import re
import shlex
import shutil
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from dvfs.cluster.placement import say_once
from dvfs.errors import DvfsError

PACKAGE = Path(__file__).parent.parent
SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".f", ".f90")


def bundled_folder() -> Path:
    """In the package when installed from a wheel, and beside it in a checkout."""
    return PACKAGE / "workloads" if (PACKAGE / "workloads").is_dir() else PACKAGE.parent / "kernels"


def find_app(app: str) -> tuple[list[str], bool]:
    """The command, and whether it is a bundled workload."""
    path, bundled = Path(os.path.expanduser(app)), bundled_folder() / app  # noqa: PTH111
    if not path.exists() and app == path.name and path.suffix == ".py" and bundled.is_file():
        say_once(f"There is no {app} here, so this is the workload that comes with dvfs.")
        path = bundled
    if path.is_file() and path.suffix == ".py":
        return [
            sys.executable,
            str(path.absolute()),
        ], path.resolve().parent == bundled_folder().resolve()
    if path.is_file() and not os.access(path, os.X_OK):
        raise DvfsError(f"{app} is not executable. {_how_to_run(path)}")
    if found := str(path.absolute()) if path.is_file() else shutil.which(app):
        return [found], False
    if _is_module(app):
        return [sys.executable, "-m", app], False
    if len(app.split()) > 1:
        return _find_command(app)
    raise DvfsError(f"There is no application {app!r}. {_what_to_name(app)}")


def _how_to_run(file: Path) -> str:
    if file.suffix.lower() in SOURCE_SUFFIXES:
        return "It is source code: compile it, and name the program."
    if file.suffix == ".ipynb":
        return "Export the notebook as a script, or use `with dvfs.measure():` in it."
    return "Run `chmod +x` on it, or name a Python file."


def _what_to_name(missing: str) -> str:
    start, colon, _ = missing.partition(":")
    if colon and (Path(start).is_file() or _may_be_module(start)):
        return (
            f"dvfs runs a whole program, as in --app {start}. Name its functions with --function."
        )
    if "/" in missing or missing.endswith(".py"):
        return f"There is no file {Path(missing).absolute()}."
    return (
        f"It is no file here, no program on the PATH, and no module that {sys.executable} "
        "can import."
    )


def _find_command(line: str) -> tuple[list[str], bool]:
    """A whole command in quotes, such as "python -m package.module"."""
    try:
        first, *arguments = shlex.split(line)
    except ValueError as error:
        raise DvfsError(f"--app {line!r} is not a command. {error}.") from None
    if "=" in first or any(re.match(r"[|&;<]|\d?>", word) for word in arguments):
        raise DvfsError(
            f"--app {line!r} needs a shell. Put it in a script, or use --app sh -- -c '...'."
        )
    command, is_bundled = ([sys.executable, "-m"], False) if first == "-m" else find_app(first)
    return [*command, *arguments], is_bundled


def _find_module(name: str) -> ModuleSpec | None:
    """As `python -m` will, but without running the packages above it."""
    package, _, last = name.rpartition(".")
    if package:
        parent = _find_module(package)
        folders = parent and parent.submodule_search_locations
        return PathFinder.find_spec(last, list(folders)) if folders else None
    here = PathFinder.find_spec(name, [str(Path.cwd())])
    return here if here and here.loader else find_spec(name) or here  # a bare folder comes last


def _may_be_module(name: str) -> bool:
    return name != "__main__" and all(re.fullmatch(r"[\w-]+", part) for part in name.split("."))


def _is_module(name: str) -> bool:
    found = _find_module(name) if _may_be_module(name) else None
    if found and found.submodule_search_locations and not _find_module(f"{name}.__main__"):
        raise DvfsError(
            f"{name} is a folder or package with no __main__.py. Name one of its files or modules."
        )
    return found is not None
