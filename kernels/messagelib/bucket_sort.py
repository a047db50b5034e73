"""An integer bucket sort with the communication of the NAS benchmark IS."""

from typing import Any

import numpy as np

from messagelib.operations import Operation

KEY_BITS, BUCKET_BITS = 24, 10


class BucketSort:
    """Each phase can be repeated alone, once those before it have run."""

    def __init__(self, world: Any, keys: int, seed: int) -> None:
        self.world = world
        own = keys // world.size + (world.rank < keys % world.size)
        # The sum of four uniform numbers is bell-shaped, so the buckets fill unevenly.
        random = np.random.default_rng([seed, world.rank])
        self.keys = random.integers(2 ** (KEY_BITS - 2), size=(4, own)).sum(0, dtype=np.int32)
        self.totals = np.empty(2**BUCKET_BITS, np.int64)
        self.coming = np.empty(world.size, np.int64)
        self.phases = {
            "Bucket": self.bucket,
            "Allreduce": self.sum_counts,
            "Alltoall": self.announce,
            "Alltoallv": self.exchange,
            "Order": self.order,
        }

    def bucket(self) -> None:
        buckets = (self.keys >> (KEY_BITS - BUCKET_BITS)).astype(np.uint16)
        self.counts = np.bincount(buckets, minlength=2**BUCKET_BITS)
        self.outgoing = self.keys[np.argsort(buckets, kind="stable")]

    def sum_counts(self) -> None:
        self.world.Allreduce(self.counts, self.totals)

    def announce(self) -> None:
        """Whole buckets go to the ranks in order, so that each gets about as many keys."""
        size = self.world.size
        owner = (self.totals.cumsum() - self.totals // 2) * size // (self.totals.sum() + 1)
        self.going = np.bincount(owner, self.counts, size).astype(np.int64)
        self.world.Alltoall(self.going, self.coming)
        self.incoming = np.empty(self.coming.sum(), np.int32)

    def exchange(self) -> None:
        self.world.Alltoallv([self.outgoing, self.going], [self.incoming, self.coming])

    def order(self) -> None:
        self.sorted = np.sort(self.incoming)

    def run(self) -> None:
        for phase in self.phases.values():
            phase()

    def is_right(self) -> bool:
        """In order within and across the ranks, and the same keys as before."""
        keys = self.sorted
        ends = np.concatenate(self.world.allgather(np.append(keys[:1], keys[-1:])))
        change = self.world.allreduce(_fingerprint(keys) - _fingerprint(self.keys))
        return bool((np.diff(keys) >= 0).all() and (np.diff(ends) >= 0).all() and not change.any())

    def operations(self) -> list[Operation]:
        parts = [Operation(f"Sort.{name}", run, self.is_right) for name, run in self.phases.items()]
        return [Operation("Sort", self.run, self.is_right), *parts]


def _fingerprint(keys: Any) -> Any:
    """The sums of the powers 0 to 3, modulo 2⁶⁴."""
    return np.array([(keys.astype(np.int64) ** power).sum() for power in range(4)])
