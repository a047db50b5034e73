"""Regions in applications that were not edited: NVTX ranges, a C header, and `--function`."""
