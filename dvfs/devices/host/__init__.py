"""The sensors of the CPU, the memory and the whole node. One file for each source."""

from dvfs.devices.host.base import Host


def find_host() -> Host:
    return Host()
