"""The lead node's bookings reach the other nodes through a file in the result folder."""

import json
from contextlib import suppress
from pathlib import Path

from dvfs.link import Message


class Timetable:
    """It is opened anew each time, which makes a network file system look at the server. A node
    that cannot reach it is late, and its windows are left out of the analysis."""

    def __init__(self, launch: Path) -> None:
        self.path, self.bytes_read = launch / "timetable.jsonl", 0

    def write(self, order: Message) -> None:
        with suppress(OSError), self.path.open("a") as file:
            file.write(json.dumps(order) + "\n")

    def read(self) -> list[Message]:
        with suppress(OSError, ValueError), self.path.open("a+b") as file:
            file.seek(self.bytes_read)
            *lines, _ = file.read().split(b"\n")
            orders = [json.loads(line) for line in lines]
            self.bytes_read += sum(len(line) + 1 for line in lines)
            return orders
        return []
