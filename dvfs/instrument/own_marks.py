"""Runs in the application. NVTX ranges beside Python's regions would look like a second thread."""

import os

from dvfs.instrument.variables import LIBRARY_VARIABLE


def ignore_nvtx() -> None:
    """End this process's NVTX ranges and take no more, unless --nvtx asks for them."""
    if path := os.environ.get(LIBRARY_VARIABLE):
        try:
            from ctypes import CDLL

            CDLL(path).dvfs_has_own_marks()
        except Exception:  # then NVTX cannot load it either; a region never raises
            return
