"""What an agent is asked to do for one launch."""

from dataclasses import dataclass
from typing import Any, Self

from dvfs.settings import DEFAULT, Schedule, Setting, highest

MEASURING = Schedule(waits_everywhere=True)


@dataclass(frozen=True)
class Job:
    trace: str | None = None  # the folder of the launch
    device: str | None = None
    launch: int = 1
    schedule: Schedule = MEASURING  # in force until a trial replaces it
    explores: bool = False  # ask the owner for trials
    probe: Setting = DEFAULT  # a setting with every axis that will be used
    policy: str | None = None  # a file that must fit the GPU, and says how long switches take
    model: str | None = None  # the GPU model that the settings were chosen for
    attached: bool = False  # the application is the owner, and is already running
    own_processes: int = 0  # how many of the GPU's present processes are the application's
    force: bool = False
    door: str | None = None  # the socket at which the other ranks of the node join
    ranks: int | None = None  # of the whole job, if they do and the launcher says

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        schedule, probe = Schedule.from_json(fields["schedule"]), Setting(*fields["probe"])
        parsed: dict[str, Any] = {**fields, "schedule": schedule, "probe": probe}
        return cls(**parsed)


def probe_for(settings: set[Setting]) -> Setting:
    """The gentlest way to try every axis in use."""
    return highest(settings)
