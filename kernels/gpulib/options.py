"""The command-line options that every workload has."""

import argparse
import importlib
import math
from collections.abc import Callable
from types import ModuleType


def at_least(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(
                f"needs a whole number of at least {minimum}, not {text!r}"
            )
        return int(text)

    return parse


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"needs a positive number, not {text!r}")
    return number


def add_run_options(parser: argparse.ArgumentParser, steps: int) -> None:
    parser.add_argument(
        "--steps", type=at_least(1), default=steps, help="steps to run (default: %(default)s)"
    )
    parser.add_argument(
        "--seed", type=at_least(0), default=0, help="of the random input (default: %(default)s)"
    )
    parser.add_argument(
        "--backend",
        choices=("auto", "numpy", "cupy"),
        default="auto",
        help="auto, the default, takes CuPy if it has a GPU and NumPy otherwise",
    )


def why_no_cupy(backend: str) -> str | None:
    """What keeps CuPy from running, where it is wanted."""
    if backend == "numpy":
        return None
    try:
        devices = importlib.import_module("cupy").cuda.runtime.getDeviceCount()
    except Exception as error:  # a missing or mismatched CUDA fails in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "CuPy is not installed"
        return f"CuPy cannot start: {' '.join(str(error).split())}"
    return None if devices else "CuPy finds no GPU"


def array_module(
    parser: argparse.ArgumentParser, backend: str, obstacle: str | None
) -> tuple[ModuleType, str]:
    """NumPy or CuPy, and how to announce it."""
    if obstacle and backend == "cupy":
        parser.error(f"--backend cupy needs CuPy and a GPU ({obstacle}). Try --backend numpy.")
    name = "numpy" if obstacle or backend == "numpy" else "cupy"
    return importlib.import_module(name), f"{name} ({obstacle})" if obstacle else name
