"""Compute-bound, memory-bound and irregular GPU programs. A step runs each chosen variant once."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import NamedTuple

from gpulib.options import add_run_options, array_module, at_least, why_no_cupy
from suitelib import PROGRAMS

import dvfs

MAX_SIZE = 10_000


class Variant(NamedTuple):
    program: str
    implementation: str
    input: str
    kind: str

    @property
    def region(self) -> str:
        return f"{self.program}.{self.implementation}.{self.input}"


VARIANTS = [
    Variant(name, implementation, input_name, program.kind)
    for name, program in PROGRAMS.items()
    for implementation in program.implementations
    for input_name in program.inputs
]


def size_factor(text: str) -> float:
    if not 0 < (size := float(text)) <= MAX_SIZE:
        raise argparse.ArgumentTypeError(f"needs a positive number up to {MAX_SIZE}, not {text!r}")
    return size


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    for field in Variant._fields:
        names = list(dict.fromkeys(getattr(variant, field) for variant in VARIANTS))
        parser.add_argument(
            f"--{field}",
            nargs="+",
            action="extend",
            choices=names,
            metavar="NAME",
            help=f"only these, of {', '.join(names)}",
        )
    parser.add_argument(
        "--list", action="store_true", help="print the chosen variants as JSON, and run nothing"
    )
    parser.add_argument(
        "--size",
        type=size_factor,
        default=1.0,
        help="multiplies each program's default number of elements (default: 1)",
    )
    parser.add_argument(
        "--repeats",
        type=at_least(1),
        help="runs in one call of a region (default: 1 on NumPy, and by program on CuPy)",
    )
    add_run_options(parser, steps=60)
    return parser


def choose(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Variant]:
    wanted = {field: names for field in Variant._fields if (names := getattr(options, field))}
    chosen = [
        variant
        for variant in VARIANTS
        if all(getattr(variant, field) in names for field, names in wanted.items())
    ]
    for field, names in wanted.items():
        for name in set(names) - {getattr(variant, field) for variant in chosen}:
            parser.error(f"--{field} {name} fits none of the other choices. --list shows all.")
    return chosen


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_line()
    options = parser.parse_args(argv)
    chosen = choose(parser, options)
    if options.list:
        rows = [{"region": variant.region, **variant._asdict()} for variant in chosen]
        print(json.dumps(rows, indent=1))
        return
    xp, backend = array_module(parser, options.backend, why_no_cupy(options.backend))

    print(f"suite: {len(chosen)} variants, {options.steps} steps, on {backend}", flush=True)
    try:
        programs = {
            variant.region: PROGRAMS[variant.program](
                xp, variant.implementation, variant.input, options.size, options.seed
            )
            for variant in chosen
        }
        for program in programs.values():
            program.run()  # so that no region pays for compiling, or for starting a library
        for _ in range(options.steps):
            for name, program in programs.items():
                repeats = options.repeats or (program.gpu_repeats if backend == "cupy" else 1)
                with dvfs.region(
                    name, flops=repeats * program.flops, bytes=repeats * program.bytes
                ):
                    for _ in range(repeats):
                        program.run()
    except MemoryError:
        sys.exit("suite: The inputs do not fit in memory. Try a smaller --size, or fewer programs.")
    if wrong := [name for name, program in programs.items() if not program.is_right()]:
        sys.exit(f"suite: Wrong result from {', '.join(wrong)}.")
    print("suite: all results are right")


if __name__ == "__main__":
    main()
