"""Launch the kernels of a .cu file through CuPy."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # numpy.ndarray or cupy.ndarray, which share no base class

BLOCK_THREADS = 256
COMPILER_OPTIONS = ("--std=c++17",)
PRELUDE = Path(__file__).with_name("prelude.cuh")


def to_host(xp: ModuleType, array: Array) -> Array:
    return array if xp is np else xp.asnumpy(array)


def read_source(path: Path) -> str:
    return f"#define BLOCK_THREADS {BLOCK_THREADS}\n{PRELUDE.read_text()}\n{path.read_text()}"


@cache
def compiled(xp: ModuleType, path: Path, name: str) -> Any:
    return xp.RawKernel(read_source(path), name, COMPILER_OPTIONS)


@dataclass(frozen=True)
class Kernels:
    path: Path

    def launch(self, xp: ModuleType, name: str, threads: int, *arguments: Any) -> None:
        """Start at least `threads` threads. An int arrives as an i64, and a float as a double."""
        # A kernel sees only an address. Outputs are new arrays, which this leaves as they are.
        dense = [xp.ascontiguousarray(a) if isinstance(a, xp.ndarray) else a for a in arguments]
        blocks = -(-threads // BLOCK_THREADS)
        compiled(xp, self.path, name)((blocks,), (BLOCK_THREADS,), tuple(dense))
