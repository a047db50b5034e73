"""A result folder, analysed: what `dvfs.load` returns."""

from dvfs.results.results import Results, load

__all__ = ["Results", "load"]
