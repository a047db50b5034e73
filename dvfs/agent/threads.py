"""What the agent knows of each of the application's threads."""

from collections import Counter
from dataclasses import dataclass, field

from dvfs.cluster.placement import Placement
from dvfs.runtime.layout import ENTER, KIND_MASK, PLACE_SHIFT

Path = tuple[str, ...]  # region names, outermost first


@dataclass
class Thread:
    pid: int
    placement: Placement | None
    visible: list[int]  # the GPUs that its variables show
    order_is_known: bool
    contexts: list[int] = field(default_factory=list)  # the GPUs that it says it works on
    expects_context: bool = False  # a framework is imported, and has yet to choose its GPU
    paths: dict[int, Path] = field(default_factory=lambda: {0: ()})
    counts: Counter[str] = field(default_factory=Counter)  # of entries, before the present poll

    @property
    def rank(self) -> int:
        return self.placement.rank if self.placement else 0

    def entries_in(self, records: bytes) -> Counter[str]:
        entries: Counter[str] = Counter()
        for code, times in Counter(memoryview(records).cast("Q")[1::2]).items():
            if code & KIND_MASK == ENTER and (path := self.paths[code >> PLACE_SHIFT]):
                entries[path[-1]] += times
        return entries
