"""The variables that the native library reads. dvfs.h and dvfs.f90 spell the first one out."""

LIBRARY_VARIABLE = "DVFS_LIBRARY"  # its path, and empty if it could not be built
NAMES_VARIABLE = "DVFS_NVTX_NAMES"  # patterns for fnmatch, each followed by a newline
DEPTH_VARIABLE = "DVFS_NVTX_DEPTH"
FOLD_VARIABLE = "DVFS_FOLD_NUMBERS"
WAIT_VARIABLE = "DVFS_WAIT"  # the user's to set: "device" waits for non-blocking streams too
