"""What has been changed on a GPU, on disk before the change is made."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from dvfs.errors import DvfsError
from dvfs.settings import AXES


def state_folder() -> Path:
    if chosen := os.environ.get("DVFS_STATE_DIR"):
        return Path(chosen)
    # Not /run: a pending ECC change has to be remembered across the reboot that applies it.
    return Path("/var/lib/dvfs") if os.geteuid() == 0 else Path.home() / ".local/state/dvfs"


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@dataclass
class Journal:
    path: Path
    originals: dict[str, float | None] = field(default_factory=dict)  # by axis; None is unlocked
    original_ecc: bool | None = None

    @classmethod
    def read(cls, uuid: str) -> Self:
        path = state_folder() / f"{uuid}.json"
        try:
            fields = json.loads(path.read_bytes())
            same_boot = fields["boot_id"] == _boot_id()  # a reboot clears locks and limits
            originals = dict(fields["originals"]) if same_boot else {}
            for axis, value in originals.items():
                if axis not in AXES or not isinstance(value, int | float | None):
                    raise ValueError(f"it lists {axis!r} as {value!r}")
            return cls(path, originals, fields["original_ecc"])
        except (FileNotFoundError, NotADirectoryError):
            return cls(path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DvfsError(
                f"Cannot read the journal {path} ({error}), so the GPU's state is unknown. "
                "As its owner, `dvfs restore --force` resets the GPU without it."
            ) from None

    def save(self) -> None:
        if not self.originals and self.original_ecc is None:
            self.path.unlink(missing_ok=True)
            return
        fields = {"originals": self.originals, "original_ecc": self.original_ecc}
        draft = self.path.with_suffix(".new")
        with os.fdopen(open_private(draft, os.O_WRONLY | os.O_TRUNC), "w") as file:
            json.dump({"format": 1, "boot_id": _boot_id()} | fields, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)
