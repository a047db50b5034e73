"""The commands that look after the machine."""

from dvfs.cli.doctor import doctor
from dvfs.cli.restore import restore

__all__ = ["doctor", "restore"]
