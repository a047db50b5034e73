"""Keep each of the application's threads with the stations of the GPUs that it works on."""

import os

from dvfs.agent.assignment import Assignment, Process, assign, process_of
from dvfs.agent.node import Node
from dvfs.agent.sampler import MAX_DUTY, MS
from dvfs.agent.station import Station
from dvfs.agent.threads import Thread
from dvfs.cluster.placement import Variables, placement_in
from dvfs.link import Message
from dvfs.trace.writer import TraceWriter

LOOK_EVERY_NS, SETTLED_LOOK_EVERY_NS = 250 * MS, 2000 * MS
SETTLE_NS = 15_000 * MS  # after the last change, the GPUs that nobody chose are no longer read


class Roster:
    def __init__(
        self, node: Node, stations: list[Station], trace: TraceWriter, is_shared: bool
    ) -> None:
        self.node, self.stations, self.trace = node, stations, trace
        self.is_shared = is_shared  # the launcher came first
        self.threads: dict[int, Thread] = {}
        self.joined: list[Process] = []
        self.seen: dict[int, Process] = {}
        self.candidates = set(node.visible)
        self.unclaimed: set[int] = set()  # became busy, and it is not clear with whose work
        self.assignment = Assignment({}, {}, True)
        self.in_use: list[Station] = []
        self.watched: list[Station] = []
        self.is_stale = True
        self.look_ns = self.changed_ns = node.now_ns()

    def join(self, env: Variables | None = None) -> None:
        env = os.environ if env is None else env
        self.joined.append(process_of(self.node, env))
        self.candidates.update(self.node.shown_to(env)[0])
        self.is_stale = True

    def learn(self, note: Message) -> None:
        if "version" in note:
            env = note["env"]
            thread = Thread(note["pid"], placement_in(env), *self.node.shown_to(env))
            self.threads[note["lane"]], self.is_stale = thread, True
            self.candidates.update(thread.visible)
        elif "place" in note:
            paths = self.threads[note["lane"]].paths
            paths[note["place"]] = (*paths[note["parent"]], note["name"])
            for number in self.assignment.of_lane.get(note["lane"], ()):
                self.stations[number].pilot.encloses(paths[note["parent"]])
        elif "gpus" in note:
            found = map(self.node.find, note["gpus"])
            self.threads[note["lane"]].contexts = [gpu for gpu in found if gpu is not None]
            self.is_stale = True
        elif note.get("notice") == "no-context-yet":
            self.threads[note["lane"]].expects_context = True

    def update(self, now_ns: int) -> bool:
        """Whether anything was news."""
        if now_ns >= self.look_ns:
            self._look(now_ns)
        if not self.is_stale:
            return False
        self.is_stale = False
        old, new = self.assignment, assign(self.node, self.threads, self.joined, self.seen)
        self.assignment = new
        if new.ranks != old.ranks or new.is_guess != old.is_guess:
            self.changed_ns = now_ns
        for lane, gpus in new.of_lane.items():
            if gpus != (before := old.of_lane.get(lane)):
                self.trace.note(lane=lane, on=gpus)
                for number in set(before or ()) - set(gpus):
                    self.stations[number].pilot.dismiss(lane)
                for number in gpus:
                    self.stations[number].pilot.adopt(lane, self.threads[lane], number == gpus[0])
        for station in self.stations:
            station.serve(new.ranks.get(station.number, []))
        self.in_use = [self.stations[number] for number in new.ranks]
        self._watch(now_ns)
        return True

    def _is_settled(self, now_ns: int) -> bool:
        return not self.assignment.is_guess and now_ns > self.changed_ns + SETTLE_NS

    def _watch(self, now_ns: int) -> None:
        """A rank may pick its GPU late, and that GPU's energy has to be known from the start."""
        numbers = set(self.assignment.ranks) | (
            set() if self._is_settled(now_ns) else self.candidates
        )
        self.watched = [self.stations[number] for number in sorted(numbers)]
        for station in self.watched:
            station.introduce()
            station.sampler.duty = MAX_DUTY / len(self.watched)

    def _look(self, now_ns: int) -> None:
        """A context that the runtime cannot see, such as JAX's, shows in the driver's list."""
        settled = self._is_settled(now_ns)
        self.look_ns = now_ns + (SETTLED_LOOK_EVERY_NS if settled else LOOK_EVERY_NS)
        self._watch(now_ns)
        if len(self.candidates) == 1 and not self.assignment.is_guess:
            return
        for gpu in sorted(self.candidates):
            for pid, env in self.node.newcomers(gpu).items():
                if env is not None:
                    placement = placement_in(env)
                    process = self.seen.setdefault(
                        pid, Process(placement.rank if placement else 0, [])
                    )
                    if gpu not in process.gpus:
                        process.gpus.append(gpu)
                        self.is_stale = True
                elif gpu not in self.unclaimed:
                    self.unclaimed.add(gpu)
                    self.is_stale = True
                    self.trace.note(unclaimed=gpu)

    @property
    def has_ranks(self) -> bool:
        return self.is_shared or any(each.placement for each in self.threads.values())

    def guess_is_safe(self) -> bool:
        """To set the clocks of the first visible GPU, which nothing shows to be in use."""
        if self.has_ranks or self.unclaimed - set(self.assignment.ranks):
            return False
        waits = any(thread.expects_context for thread in self.threads.values())
        return bool(self.unclaimed or (self.threads and not waits))
