"""One thread's ring of events, and the regions that it is in."""

from __future__ import annotations

import fcntl
import json
import mmap
import os
from _thread import get_native_id
from sys import modules
from time import monotonic_ns

from dvfs.instrument.own_marks import ignore_nvtx
from dvfs.runtime.gpu_queue import (
    Queue,
    drain_jax,
    find_queues,
    gpus_of,
    jax_is_running,
    jax_is_tracing,
)
from dvfs.runtime.layout import (
    DROPPED,
    ENTER,
    EXIT,
    FILE_BYTES,
    HEAD,
    HEADER_WORDS,
    KIND_MASK,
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

MAX_DEPTH = 1000  # deeper regions count as the enclosing one
MAX_KEPT_COPIES = 4096  # functions that call each other can nest in endless ways
LOOK_EVERY_NS = 250_000_000  # for GPUs that the process has taken up since
QUIET_NS = 5_000_000  # a first context takes longer to make, so none comes and is used unseen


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
    """A region, as reached through those around it. A copy has the number of another place."""

    __slots__ = ("children", "depth", "entered", "left", "name", "number", "parent")

    def __init__(self, number: int, name: str, parent: Place | None) -> None:
        self.number, self.name, self.parent = number, name, parent or self
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[str, Place] = {}
        self.entered = number << PLACE_SHIFT | WAITED | ENTER  # the second word of each event
        self.left: int = self.parent.number << PLACE_SHIFT | WAITED | EXIT


class Lane:
    """A usual boundary runs only `move`. `enter` and `exit` cover every other case as well."""

    def __init__(self, session: str) -> None:
        ignore_nvtx()
        self.session, self.pid = session, os.getpid()
        self.name = f"{self.pid}-{os.urandom(4).hex()}"
        file = os.open(f"{session}/{self.name}", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.posix_fallocate(file, 0, FILE_BYTES)  # a sparse file would SIGBUS on a full tmpfs
            fcntl.flock(file, fcntl.LOCK_SH)  # lasts with the mapping: tells the agent we live
            memory = memoryview(mmap.mmap(file, FILE_BYTES))
        finally:
            os.close(file)
        self.words = memory[:MARKS_OFFSET].cast("Q")
        self.ring = self.words[HEADER_WORDS:]
        self.floats = self.ring.cast("B").cast("d")
        self.marks = memory[MARKS_OFFSET:]
        self.words[WAIT_MARKED_ONLY] = os.access(f"{session}/{UNDRAINED_FILE}", os.F_OK)
        self.head, self.full_at = 0, RING_WORDS
        self.last_mark = 0
        self.place = self.outside = Place(0, "", None)
        self.numbers: dict[tuple[int, str], int] = {}  # by the parent's number and the name
        self.kept_copies = 0
        self.too_deep: dict[str, int] = {}  # how often each name is open beyond MAX_DEPTH
        self.queues: list[Queue] = []
        self.gpus: list[int] = []
        self.current_gpu: int | None = None
        self.look_at_ns = self.quiet_until_ns = 0
        self.notices: set[str] = set()
        env = {name: os.environ[name] for name in LANE_VARIABLES if name in os.environ}
        self.note(version=VERSION, pid=self.pid, env=env)

    def note(self, **note: object) -> bool:
        return append_note(self.session, lane=self.name, **note)

    def notice(self, what: str) -> None:
        if what not in self.notices:
            self.notices.add(what)
            self.note(notice=what)

    def move(self, place: Place, code: int) -> None:
        self.place = place
        now_ns = monotonic_ns()
        if now_ns > self.quiet_until_ns:
            if not (code := self._wait(code)):
                return
            now_ns = monotonic_ns()
        head = self.head
        if head < self.full_at or self._has_room():
            ring, slot = self.ring, head % RING_WORDS
            ring[slot] = now_ns
            ring[slot + 1] = code
            self.head = self.words[HEAD] = head + 2
        else:
            self.words[DROPPED] += 1

    def _has_room(self) -> bool:
        self.full_at = self.words[TAIL] + RING_WORDS
        return self.head < self.full_at

    def declare(self, kind: int, amount: float | None) -> None:
        """The work of the region that is entered next."""
        if amount is not None and self.place.depth < MAX_DEPTH and self._has_room():
            slot = self.head % RING_WORDS
            self.floats[slot] = amount
            self.ring[slot + 1] = kind
            self.head = self.words[HEAD] = self.head + 2

    def enter(self, name: str) -> None:
        if self.place.depth < MAX_DEPTH:
            place = self._inside(self.place, name)
            self.move(place, place.entered)
            return
        self.notice("too-deep")
        if not self.too_deep:  # a place with no name, so that every exit comes to `exit`
            self.place = Place(self.place.number, "", self.place)
        if name in self.too_deep or len(self.too_deep) < MAX_PLACES:
            self.too_deep[name] = self.too_deep.get(name, 0) + 1

    def exit(self, name: str) -> None:
        """Generators and coroutines can leave a region that is not the innermost."""
        if name in self.too_deep:
            if still_open := self.too_deep.pop(name) - 1:
                self.too_deep[name] = still_open
            elif not self.too_deep:
                self.place = self.place.parent
            return
        place, inner_names = self.place, []
        while place.depth and place.name != name:
            inner_names.append(place.name)
            place = place.parent
        if not place.depth:
            self.notice("unbalanced")
            return
        place = place.parent
        for inner in reversed(inner_names):
            place = self._inside(place, inner) if inner else Place(place.number, "", place)
        if self.too_deep:
            place.depth = MAX_DEPTH
        self.move(place, place.number << PLACE_SHIFT | WAITED | EXIT)

    def end_thread(self) -> None:
        """Regions that it left open must not last for ever, or pass to the lane's next thread."""
        if self.pid != os.getpid():  # a forked child is dropping its parent's threads
            return
        if self.place.depth:
            self.notice("unbalanced")
            self.too_deep.clear()
            self.move(self.outside, EXIT)
        self.look_at_ns = 0

    def _inside(self, parent: Place, name: str) -> Place:
        if place := parent.children.get(name):
            return place
        outer = parent
        while outer.depth and outer.name != name:  # recursion reuses the outer place's number
            outer = outer.parent
        known = outer.number or self.numbers.get((parent.number, name))
        new = None if known else self._announce(parent.number, name)
        place = Place(known or new or parent.number, name, parent)
        if new or self.kept_copies < MAX_KEPT_COPIES:
            self.kept_copies += not new
            parent.children[name] = place
        return place

    def _announce(self, parent: int, name: str) -> int | None:
        """A region that gets no number counts as the enclosing one."""
        number = len(self.numbers) + 1
        if number == MAX_PLACES:
            self.notice("too-many-regions")
            return None
        storable = name.encode(errors="backslashreplace").decode()  # as from a file name
        if not self.note(place=number, parent=parent, name=storable):
            return None  # the agent must never meet a place that has no name
        self.numbers[parent, name] = number
        return number

    def _follow_gpus(self) -> bool:
        """Whether the thread has a GPU. Ranks pick theirs late, and threads move between them."""
        if self.queues:
            before, self.current_gpu = self.current_gpu, self.queues[0].current()
            has_moved = self.current_gpu != before and self.current_gpu not in self.gpus
            if not has_moved and monotonic_ns() < self.look_at_ns:
                return bool(self.gpus)
        self.queues, self.look_at_ns = find_queues(), monotonic_ns() + LOOK_EVERY_NS
        gpus = gpus_of(self.queues[0], get_native_id() == self.pid) if self.queues else []
        if gpus and set(gpus) != set(self.gpus):
            self.note(gpus=[self.queues[0].address(index) for index in gpus])
        self.gpus = gpus
        return bool(gpus)

    def _wait(self, code: int) -> int:
        """Drain where the agent asks for it. Returns the event, or 0 while a graph is recorded."""
        try:
            has_gpu = self._follow_gpus()
            if jax_is_tracing() or (has_gpu and any(q.is_recording() for q in self.queues)):
                self.notice("captured")
                return 0
            if not has_gpu and not jax_is_running():
                if ("torch" in modules or "cupy" in modules) and "jax" not in modules:
                    self.notice("no-context-yet")
                if not self.queues:
                    self.quiet_until_ns = monotonic_ns() + QUIET_NS
                return code
            if not has_gpu:
                self.notice("jax")
            if self._is_asked_to_wait(code):
                if jax_is_running():  # which may not have handed its work to the GPU yet
                    drain_jax()
                for index in self.gpus:
                    self.queues[0].drain(index)
                return code
        except Exception:  # a CUDA error is sticky: the application meets it at its next call
            self.notice("wait-failed")
        return code & ~WAITED

    def _is_asked_to_wait(self, code: int) -> bool:
        place = code >> PLACE_SHIFT
        mark = self.marks[place] or self.last_mark
        changes, self.last_mark = mark != self.last_mark, mark
        ends_window = code & KIND_MASK == ENTER and place == self.words[WAIT_PLACE]
        return changes or ends_window or not self.words[WAIT_MARKED_ONLY]
