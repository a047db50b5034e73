"""Divide space among the ranks, move particles to their owners, and keep halos of the others'."""

from dataclasses import dataclass, field
from types import ModuleType

import numpy as np
from gpulib.cuda import Array, to_host

from sphlib.hydro import Derivatives
from sphlib.particles import Particles, SimulationError, nearest_image
from sphlib.ranks import MpiRanks, Ranks

BINS = 2048  # the places along an axis where a cut can fall


def assign_owners(xp: ModuleType, ranks: MpiRanks, position: Array) -> Array:
    """Cut into slabs, those into columns and those into bricks, all with equal counts."""
    extremes = to_host(xp, xp.stack([-position.min(axis=1), position.max(axis=1)]))
    negated_low, high = ranks.reduce(extremes, "MAX").tolist()
    owner, pieces = xp.zeros(position.shape[1], dtype=xp.int64), 1
    for axis, cuts in enumerate(ranks.grid):
        along = (position[axis] + negated_low[axis]) / (high[axis] + negated_low[axis])
        slot = owner * BINS + (along * (BINS - 1)).astype(xp.int64)
        counts = ranks.reduce(to_host(xp, xp.bincount(slot, minlength=pieces * BINS)))
        counts = counts.reshape(pieces, BINS)
        share = (counts.cumsum(axis=1) - counts / 2) / (counts.sum(axis=1, keepdims=True) + 1)
        owner = owner * cuts + xp.asarray((share * cuts).astype(np.int64).ravel())[slot]
        pieces *= cuts
    return owner


def send(
    xp: ModuleType, ranks: MpiRanks, fields: Array, going: dict[int, Array], coming: list[int]
) -> Array:
    """Send each rank its columns of `fields`, and return the columns that come."""
    outgoing = [np.empty((0, fields.shape[0]))] * ranks.size
    for rank, columns in going.items():
        outgoing[rank] = np.ascontiguousarray(to_host(xp, fields.take(columns, axis=1)).T)
    return xp.asarray(ranks.exchange(outgoing, coming)).T


def announce(ranks: MpiRanks, going: dict[int, Array]) -> list[int]:
    return ranks.counts_coming([len(going.get(rank, ())) for rank in range(ranks.size)])


def migrate(xp: ModuleType, ranks: Ranks, particles: Particles) -> Particles:
    if not isinstance(ranks, MpiRanks):
        return particles
    with ranks.region("MigrateParticles"):
        owner = assign_owners(xp, ranks, particles.position % particles.box)
        stays = owner == ranks.rank
        going = {rank: xp.flatnonzero(owner == rank) for rank in xp.unique(owner[~stays]).tolist()}
        state = particles.packed(xp)
        arrived = send(xp, ranks, state, going, announce(ranks, going))
        state = xp.concatenate([state.take(xp.flatnonzero(stays), axis=1), arrived], axis=1)
    if not state.shape[1]:
        raise SimulationError(too_few(ranks))
    return particles.unpacked(state)


def too_few(ranks: Ranks) -> str:
    return f"There are too few particles for {ranks.size} ranks. Try a larger --side."


def gather_positions(xp: ModuleType, ranks: Ranks, position: Array) -> Array:
    """Everybody's, for gravity, which reaches across all domains."""
    if not isinstance(ranks, MpiRanks):
        return position
    own = np.ascontiguousarray(to_host(xp, position).T)
    everyone = ranks.exchange([own] * ranks.size, ranks.gather(len(own)))
    return xp.ascontiguousarray(xp.asarray(everyone).T)


@dataclass
class Halo:
    """Each method takes values of the own particles, and appends those of the halo."""

    xp: ModuleType
    ranks: Ranks
    going: dict[int, Array] = field(default_factory=dict)
    coming: list[int] = field(default_factory=list)

    def extend(self, fields: Array) -> Array:
        assert isinstance(self.ranks, MpiRanks)
        arrived = send(self.xp, self.ranks, fields, self.going, self.coming)
        return self.xp.concatenate([fields, arrived], axis=1)

    def particles(self, own: Particles) -> Particles:
        """This comes first in a step: it finds who lies within another rank's reach."""
        xp, ranks, position = self.xp, self.ranks, own.position
        if not isinstance(ranks, MpiRanks):
            return own
        with ranks.region("HaloParticles"):
            low = to_host(xp, (position - own.support).min(axis=1, keepdims=True))
            high = to_host(xp, (position + own.support).max(axis=1, keepdims=True))
            reaches = ranks.gather(((low + high) / 2, (high - low) / 2))
            own_centre, own_half = reaches[ranks.rank]
            for rank, (centre, half) in enumerate(reaches):
                apart = np.abs(nearest_image(np, centre - own_centre, own.box))
                if rank != ranks.rank and (apart <= half + own_half).all():
                    gap = xp.abs(nearest_image(xp, position - xp.asarray(centre), own.box))
                    self.going[rank] = xp.flatnonzero((gap <= xp.asarray(half)).all(axis=0))
            self.coming = announce(ranks, self.going)
            return own.unpacked(self.extend(own.packed(xp)))

    def density(self, own: Array) -> Array:
        if self.ranks.size == 1:
            return own
        with self.ranks.region("HaloDensity"):
            return self.extend(own[None])[0]

    def derivatives(self, own: Derivatives) -> Derivatives:
        if self.ranks.size == 1:
            return own
        with self.ranks.region("HaloDerivatives"):
            rows = [own.iad_matrix.reshape(9, -1), own.divergence, own.curl]
            fields = self.extend(self.xp.vstack(rows))
            return Derivatives(fields[:9].reshape(3, 3, -1), fields[9], fields[10:])
