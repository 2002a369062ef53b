"""Harris hawks optimisation: HHO (Heidari et al. 2019) and OHHO (Kavitha et al. 2023)."""

import math
from typing import Literal, NamedTuple

import numpy as np

from searchers.swarm import Swarm, leader_count, random_signs

LEVY_BETA = 1.5
LEVY_SIGMA = (
    math.gamma(1 + LEVY_BETA)
    * math.sin(math.pi * LEVY_BETA / 2)
    / (math.gamma((1 + LEVY_BETA) / 2) * LEVY_BETA * 2 ** ((LEVY_BETA - 1) / 2))
) ** (1 / LEVY_BETA)


class Draws(NamedTuple):
    """The random numbers of one iteration: a column of each, with a row for each hawk."""

    energy: np.ndarray  # E
    jump: np.ndarray  # J
    q: np.ndarray
    r: np.ndarray
    r1: np.ndarray
    r2: np.ndarray
    r3: np.ndarray
    r4: np.ndarray

    @classmethod
    def make(cls, size: int, progress: float, rng: np.random.Generator) -> Draws:
        start, jump, *others = rng.random((8, size, 1))
        return cls(2 * (2 * start - 1) * (1 - progress), 2 * (1 - jump), *others)

    @property
    def dives(self) -> np.ndarray:
        return ((np.abs(self.energy) < 1) & (self.r < 0.5))[:, 0]


def pounce(
    hawks: np.ndarray,
    rabbit: np.ndarray,
    mean: np.ndarray,
    peers: np.ndarray,
    draws: Draws,
    lower: float = 0,
) -> np.ndarray:
    """Each hawk's move, in a box from `lower` to `lower` + 1. For a dive, this is its first try."""
    energy, jump, q, r, r1, r2, r3, r4 = draws
    explores, soft = np.abs(energy) >= 1, np.abs(energy) >= 0.5
    cases = [
        (explores & (q >= 0.5), peers - r1 * np.abs(peers - 2 * r2 * hawks)),  # OHHO's Eq. 2
        (explores, rabbit - mean - r3 * (lower + r4)),
        (soft & (r >= 0.5), rabbit - hawks - energy * np.abs(jump * rabbit - hawks)),  # besiege
        (r >= 0.5, rabbit - energy * np.abs(rabbit - hawks)),
        (soft, rabbit - energy * np.abs(jump * rabbit - hawks)),  # dive
    ]
    hard_dive = rabbit - energy * np.abs(jump * rabbit - mean)
    return np.select([case for case, _ in cases], [move for _, move in cases], hard_dive)


def levy_flight(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """rand · Lévy(1.5), by Mantegna's method."""
    u, v = rng.standard_normal((2, *shape))
    return rng.random(shape) * 0.01 * u * LEVY_SIGMA / np.abs(v) ** (1 / LEVY_BETA)


class HHO(Swarm):
    """An iteration takes up to three batches: all hawks move, then those whose dive gained nothing
    try a Lévy flight from it, and then, in OHHO, the best try their opposites."""

    oppositional = False

    def __init__(self, points: np.ndarray, losses: np.ndarray, rng: np.random.Generator) -> None:
        super().__init__(points, losses, rng)
        self.rabbit, self.rabbit_loss = points[losses.argmin()].copy(), losses.min()
        self._phase: Literal["pounce", "levy", "oppose"] = "pounce"
        self._movers = np.arange(len(points))
        self._diving = np.zeros(len(points), bool)
        self._tries = points

    def ask(self, progress: float) -> np.ndarray:
        size = len(self.points)
        if self._phase == "pounce":
            draws = Draws.make(size, progress, self.rng)
            peers = self.points[self.rng.integers(size, size=size)]
            self._movers, self._diving = np.arange(size), draws.dives
            self._tries = pounce(self.points, self.rabbit, self.points.mean(axis=0), peers, draws)
        elif self._phase == "levy":
            dives = self._tries[self._movers]
            self._tries = dives + levy_flight(dives.shape, self.rng)
        else:
            self._movers = np.argsort(self.losses, kind="stable")[: leader_count(size, progress)]
            self._tries = 1 - self.points[self._movers]
        self._tries = self._tries.clip(0, 1)
        return self._tries

    def tell(self, losses: np.ndarray) -> None:
        if losses.min() < self.rabbit_loss:
            self.rabbit, self.rabbit_loss = self._tries[losses.argmin()].copy(), losses.min()
        gained = losses < self.losses[self._movers]
        diving = self._diving[self._movers]
        kept = gained if self.oppositional else gained | ~diving
        self.points[self._movers[kept]] = self._tries[kept]
        self.losses[self._movers[kept]] = losses[kept]

        if self._phase == "pounce" and (diving & ~gained).any():
            self._phase, self._movers = "levy", self._movers[diving & ~gained]
        elif self._phase != "oppose" and self.oppositional:
            self._phase = "oppose"
        else:
            self._phase = "pounce"

    @classmethod
    def moves(
        cls, members: np.ndarray, leaders: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        """The published moves favour the origin, so here each hawk's rabbit is the origin."""
        signs = random_signs(members.shape, rng)
        hawks, mean, peers = (
            signs * (points - leaders)
            for points in (members, members.mean(axis=0), rng.permutation(members))
        )
        draws = Draws.make(len(members), progress, rng)
        steps = pounce(hawks, np.zeros_like(hawks), mean, peers, draws, lower=-0.5)
        steps += draws.dives[:, None] * levy_flight(hawks.shape, rng)
        return leaders + signs * steps


class OHHO(HHO):
    oppositional = True

    @classmethod
    def moves(
        cls, members: np.ndarray, leaders: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        """An eighth are the leaders' opposites, half of them in only a fifth of the axes."""
        moves = super().moves(members, leaders, progress, rng)
        count = len(moves) // 8
        share = np.where(np.arange(count) % 2, 1, 0.2)[:, None]
        opposed = rng.random(leaders[:count].shape) < share
        moves[:count] = np.where(opposed, 1 - leaders[:count], leaders[:count])
        return moves
