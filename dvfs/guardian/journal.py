"""What has been changed on a GPU, on disk before the change is made."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from dvfs.devices.base import SITE_LEVELS
from dvfs.devices.control import WAYS, Way
from dvfs.errors import DvfsError
from dvfs.guardian.state import open_private, safe_folder, state_folder
from dvfs.settings import AXES


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@dataclass
class Journal:
    uuid: str
    originals: dict[str, float | None] = field(default_factory=dict)  # by axis; None is unlocked
    original_ecc: bool | None = None
    way: Way = field(default_factory=Way)  # by which the axes were changed
    site_level: str | None = None  # AMD: the performance level that unlocking has to go back to

    @classmethod
    def read(cls, uuid: str) -> Self:
        try:
            with os.fdopen(open_private(f"{uuid}.json", os.O_RDONLY), "rb") as file:
                fields = json.load(file)
            if fields["boot_id"] != _boot_id():  # a reboot clears locks and limits
                return cls(uuid, original_ecc=fields["original_ecc"])
            originals, way, level = dict(fields["originals"]), Way(*fields["way"]), fields["level"]
            for axis, value in originals.items():
                if axis not in AXES or not isinstance(value, int | float | None):
                    raise ValueError(f"it lists {axis!r} as {value!r}")
            if way.name not in WAYS or not isinstance(way.socket, str | None):
                raise ValueError(f"it lists the way of control as {fields['way']!r}")
            if level not in (None, *SITE_LEVELS):
                raise ValueError(f"it lists the performance level as {level!r}")
            return cls(uuid, originals, fields["original_ecc"], way, level)
        except (FileNotFoundError, NotADirectoryError):
            return cls(uuid)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DvfsError(
                f"Cannot read the journal {state_folder() / uuid}.json ({error}), so the GPU's "
                "state is unknown. As its owner, `dvfs restore --force` resets the GPU without it."
            ) from None

    def save(self) -> None:
        path = safe_folder(create=True) / f"{self.uuid}.json"
        if not self.originals and self.original_ecc is None:
            path.unlink(missing_ok=True)
            return
        fields = {
            "format": 1,
            "boot_id": _boot_id(),
            "originals": self.originals,
            "original_ecc": self.original_ecc,
            "way": self.way,
            "level": self.site_level,
        }
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        with os.fdopen(open_private(draft.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "w") as file:
            json.dump(fields, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
