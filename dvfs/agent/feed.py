"""The agent's side of the application's shared memory."""

import fcntl
import json
import mmap
import os
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from dvfs.link import Message
from dvfs.runtime import layout

REAP_EVERY_S = 1.0
EVENT = struct.Struct("<QQ")


@dataclass
class News:
    """Lanes are numbered in the order in which they appeared."""

    notes: list[Message] = field(default_factory=list)
    events: list[tuple[int, bytes]] = field(default_factory=list)


class Feed(Protocol):
    def poll(self) -> News: ...

    def steer(self, lane: int, everywhere: bool, marks: Mapping[int, int], place: int) -> None:
        """Say where a thread waits for the GPU: everywhere, between marks, on entering `place`."""


class Ring:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        self.memory = memoryview(mmap.mmap(self.file, layout.FILE_BYTES))
        self.words = self.memory[: layout.MARKS_OFFSET].cast("Q")
        self.dropped = 0
        self.inside_region = False

    def take(self) -> bytes:
        words = self.words
        head, tail = words[layout.HEAD], words[layout.TAIL]
        if head == tail:
            return b""
        ring = words[layout.HEADER_WORDS :]
        start, end = tail % layout.RING_WORDS, head % layout.RING_WORDS
        parts = [ring[start:end]] if start < end else [ring[start:], ring[:end]]
        records = b"".join(parts)
        words[layout.TAIL] = head
        self.inside_region = bool(EVENT.unpack(records[-EVENT.size :])[1] >> layout.PLACE_SHIFT)
        return records

    def is_abandoned(self) -> bool:
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


class RingFeed:
    def __init__(self, session: Path) -> None:
        self.session = session
        self.notes_file = os.open(session / layout.NOTES_FILE, os.O_RDONLY)
        self.unread = b""
        self.numbers: dict[str, int] = {}
        self.rings: dict[int, Ring] = {}
        self.reap_at_s = 0.0

    def poll(self) -> News:
        news = News()
        known = len(self.numbers)
        self._take_events(news)
        self._take_notes(news)  # second, so that every place in those events is named
        if len(self.numbers) > known:
            self._take_events(news)
            self._take_notes(news)
        if time.monotonic() > self.reap_at_s:
            self.reap_at_s = time.monotonic() + REAP_EVERY_S
            self._reap(news)
        return news

    def _take_events(self, news: News) -> None:
        for lane, ring in self.rings.items():
            if records := ring.take():
                if (dropped := ring.words[layout.DROPPED]) != ring.dropped:
                    news.notes.append({"lane": lane, "dropped": dropped - ring.dropped})
                    ring.dropped = dropped
                    at_ns, code = EVENT.unpack(records[-EVENT.size :])  # the hole follows this one
                    records = records[: -EVENT.size] + EVENT.pack(at_ns, code & ~layout.WAITED)
                news.events.append((lane, records))

    def _take_notes(self, news: News) -> None:
        while data := os.read(self.notes_file, 1 << 16):
            *lines, self.unread = (self.unread + data).split(b"\n")
            for line in lines:
                try:
                    note = json.loads(line)
                except ValueError:  # cut short when /dev/shm filled up
                    news.notes.append({"notice": "no-shared-memory"})
                    continue
                if "version" in note and note["version"] != layout.VERSION:
                    news.notes.append({"notice": "other-version"})
                elif "version" in note:
                    lane = self.numbers[note["lane"]] = len(self.numbers)
                    self.rings[lane] = Ring(self.session / Path(note["lane"]).name)
                if "lane" not in note:
                    news.notes.append(note)
                elif note["lane"] in self.numbers:
                    news.notes.append(note | {"lane": self.numbers[note["lane"]]})

    def _reap(self, news: News) -> None:
        """Free the rings of processes that have ended."""
        for lane, ring in list(self.rings.items()):
            if ring.is_abandoned() and ring.words[layout.HEAD] == ring.words[layout.TAIL]:
                if ring.inside_region:  # not marked WAITED, so the broken call is not measured
                    news.events.append((lane, EVENT.pack(time.monotonic_ns(), layout.EXIT)))
                    news.notes.append({"lane": lane, "broke_off": True})
                del self.rings[lane]
                os.close(ring.file)
                ring.path.unlink(missing_ok=True)

    def steer(self, lane: int, everywhere: bool, marks: Mapping[int, int], place: int) -> None:
        if ring := self.rings.get(lane):
            for marked, mark in marks.items():
                ring.memory[layout.MARKS_OFFSET + marked] = mark
            ring.words[layout.WAIT_MARKED_ONLY] = not everywhere
            ring.words[layout.WAIT_PLACE] = place
