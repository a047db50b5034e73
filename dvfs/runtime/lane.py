"""One thread's ring of events, and the stack of regions that it is in."""

from __future__ import annotations

import fcntl
import json
import mmap
import os
from _thread import get_native_id
from sys import modules
from time import monotonic_ns

from dvfs.runtime.gpu_queue import Queue, find_queues, gpus_of
from dvfs.runtime.layout import (
    BYTES,
    DROPPED,
    ENTER,
    EXIT,
    FILE_BYTES,
    FLOPS,
    HEAD,
    HEADER_WORDS,
    LANE_VARIABLES,
    MARKS_OFFSET,
    MAX_PLACES,
    NOTES_FILE,
    PLACE_SHIFT,
    RING_WORDS,
    TAIL,
    UNDRAINED_FILE,
    VERSION,
    WAIT_MARKED_ONLY,
    WAIT_PLACE,
    WAITED,
)

LOOK_EVERY_NS = 250_000_000


def append_note(session: str, **note: object) -> bool:
    """One appended write, so that the lines of several processes never mix."""
    line = json.dumps(note).encode() + b"\n"
    try:
        notes = os.open(f"{session}/{NOTES_FILE}", os.O_WRONLY | os.O_APPEND)
        try:
            return os.write(notes, line) == len(line)
        finally:
            os.close(notes)
    except OSError:  # the agent has gone, or memory is full; the application carries on
        return False


class Place:
    __slots__ = ("children", "name", "number", "parent")

    def __init__(self, number: int, name: str, parent: Place | None) -> None:
        self.number, self.name, self.parent = number, name, parent
        self.children: dict[str, Place] = {}


class Lane:
    def __init__(self, session: str) -> None:
        self.session = session
        self.name = f"{os.getpid()}-{os.urandom(4).hex()}"
        file = os.open(f"{session}/{self.name}", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.posix_fallocate(file, 0, FILE_BYTES)  # a sparse file would SIGBUS on a full tmpfs
            fcntl.flock(file, fcntl.LOCK_SH)  # lasts with the mapping: tells the agent we live
            memory = memoryview(mmap.mmap(file, FILE_BYTES))
        finally:
            os.close(file)
        self.words = memory[:MARKS_OFFSET].cast("Q")
        self.floats = memory[:MARKS_OFFSET].cast("d")
        self.marks = memory[MARKS_OFFSET:]
        self.words[WAIT_MARKED_ONLY] = os.access(f"{session}/{UNDRAINED_FILE}", os.F_OK)
        self.head = 0
        self.last_mark = 0
        self.places = 1
        self.stack = [Place(0, "", None)]
        self.queues: list[Queue] = []
        self.gpus: list[int] = []
        self.current_gpu: int | None = None
        self.look_at_ns = 0
        self.notices: set[str] = set()
        env = {name: os.environ[name] for name in LANE_VARIABLES if name in os.environ}
        self.note(version=VERSION, pid=os.getpid(), env=env)

    def note(self, **note: object) -> bool:
        return append_note(self.session, lane=self.name, **note)

    def notice(self, what: str) -> None:
        if what not in self.notices:
            self.notices.add(what)
            self.note(notice=what)

    def enter(self, name: str, flops: float | None, moved_bytes: float | None) -> None:
        parent = self.stack[-1]
        place = parent.children.get(name) or self._new_place(parent, name)
        self.stack.append(place)
        if flops is not None:
            self._declare(FLOPS, flops)
        if moved_bytes is not None:
            self._declare(BYTES, moved_bytes)
        self._write(place.number, ENTER)

    def exit(self, name: str) -> None:
        stack = self.stack
        if stack[-1].name == name and len(stack) > 1:
            stack.pop()
        elif not self._leave_out_of_order(name):
            return
        self._write(stack[-1].number, EXIT)

    def _leave_out_of_order(self, name: str) -> bool:
        """Generators and coroutines can leave a region that is not the innermost."""
        names = [place.name for place in self.stack]
        if name not in names[1:]:
            return False  # entered before the agent was there
        depth = len(names) - 1 - names[::-1].index(name)
        del self.stack[depth:]
        for inner in names[depth + 1 :]:
            parent = self.stack[-1]
            self.stack.append(parent.children.get(inner) or self._new_place(parent, inner))
        return True

    def _new_place(self, parent: Place, name: str) -> Place:
        place: Place | None = parent
        while place is not None and place.name != name:  # recursion reuses the outer place
            place = place.parent
        if place is None:
            if self.places == MAX_PLACES:
                self.notice("too-many-regions")
                return Place(parent.number, name, parent)  # counts as the enclosing region
            storable = name.encode(errors="backslashreplace").decode()  # as from a file name
            if self.note(place=self.places, parent=parent.number, name=storable):
                place = Place(self.places, name, parent)
                self.places += 1
            else:  # the agent must never meet a place that has no name
                place = Place(parent.number, name, parent)
        parent.children[name] = place
        return place

    def _declare(self, kind: int, amount: float) -> None:
        head, words = self.head, self.words
        if head - words[TAIL] < RING_WORDS:
            slot = HEADER_WORDS + head % RING_WORDS
            self.floats[slot] = amount
            words[slot + 1] = kind
            self.head = words[HEAD] = head + 2

    def _write(self, place: int, kind: int) -> None:
        if "cupy" in modules or "torch" in modules or "jax" in modules:
            waited = self._wait(place, kind)
            if waited is None:
                return
        else:
            waited = WAITED
        head, words = self.head, self.words
        if head - words[TAIL] < RING_WORDS:
            slot = HEADER_WORDS + head % RING_WORDS
            words[slot] = monotonic_ns()
            words[slot + 1] = place << PLACE_SHIFT | waited | kind
            self.head = words[HEAD] = head + 2
        else:
            words[DROPPED] += 1

    def waits_everywhere(self) -> bool:
        return not self.words[WAIT_MARKED_ONLY]

    def waits_for_results(self) -> bool:
        """JAX can be waited for only as a call ends, before the next call's setting is known."""
        marks = set(self.marks[: self.places]) - {0}
        return self.waits_everywhere() or len(marks) > 1 or bool(self.words[WAIT_PLACE])

    def _follow_gpus(self) -> bool:
        """Whether the thread has a GPU. Ranks pick theirs late, and threads move between them."""
        if self.queues:
            before, self.current_gpu = self.current_gpu, self.queues[0].current()
            has_moved = self.current_gpu != before and self.current_gpu not in self.gpus
            if self.gpus and not has_moved and monotonic_ns() < self.look_at_ns:
                return True
        self.queues, self.look_at_ns = find_queues(), monotonic_ns() + LOOK_EVERY_NS
        gpus = gpus_of(self.queues[0], get_native_id() == os.getpid()) if self.queues else []
        if gpus and set(gpus) != set(self.gpus):
            self.note(gpus=[self.queues[0].address(index) for index in gpus])
        self.gpus = gpus
        return bool(gpus)

    def _wait(self, place: int, kind: int) -> int | None:
        """Drain where the agent asks for it. None while a graph is being recorded."""
        try:
            if not self._follow_gpus():
                if "jax" in modules:
                    return WAITED if self.waits_for_results() else 0
                self.notice("no-context-yet")
                return WAITED
            if any(queue.is_recording() for queue in self.queues):
                self.notice("captured")
                return None
            mark = self.marks[place] or self.last_mark
            changes, self.last_mark = mark != self.last_mark, mark
            ends_window = kind == ENTER and place == self.words[WAIT_PLACE]
            if changes or ends_window or self.waits_everywhere():
                for index in self.gpus:
                    self.queues[0].drain(index)
                return WAITED
        except Exception:  # a CUDA error is sticky: the application meets it at its next call
            self.notice("wait-failed")
        return 0
