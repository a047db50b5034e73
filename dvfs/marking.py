"""What counts as a region, besides those that the application marks with dvfs's own calls."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Marking:
    """A policy stores this, since its names mean nothing without it."""

    functions: tuple[str, ...] = ()  # --function: Python functions, with wildcards
    nvtx: tuple[str, ...] = ()  # --nvtx: names of ranges, with wildcards. Empty takes all
    nvtx_depth: int | None = None  # --nvtx-depth: 1 is the outermost ranges only, and 0 none
    fold_numbers: bool = False  # --fold-numbers: "step 17" counts as "step #"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        lists = {key: fields.get(key) or [] for key in ("functions", "nvtx")}
        depth, folds = fields.get("nvtx_depth"), fields.get("fold_numbers") or False
        for key, names in lists.items():
            if not isinstance(names, list | tuple) or not all(type(n) is str for n in names):
                raise ValueError(f'"{key}" of "marking" has to be a list of names')
        if not (depth is None or (type(depth) is int and depth >= 0)) or type(folds) is not bool:
            raise ValueError(
                '"marking" needs a whole "nvtx_depth", and a true or false "fold_numbers"'
            )
        return cls(tuple(lists["functions"]), tuple(lists["nvtx"]), depth, folds)
