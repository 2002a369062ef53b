"""What the moths and the hawks have in common. Both move in the unit cube; lower loss is better."""

from abc import ABC, abstractmethod

import numpy as np


class Swarm(ABC):
    """A published algorithm: `ask` for a batch of points, then `tell` all their losses.

    `progress` is the papers' l/T, the share of the budget that is spent.
    """

    def __init__(self, points: np.ndarray, losses: np.ndarray, rng: np.random.Generator) -> None:
        self.points = points.copy()
        self.losses = losses.copy()
        self.rng = rng

    @abstractmethod
    def ask(self, progress: float) -> np.ndarray: ...

    @abstractmethod
    def tell(self, losses: np.ndarray) -> None: ...

    @classmethod
    @abstractmethod
    def moves(
        cls, members: np.ndarray, leaders: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        """For guided search: one move of each member about the leader in the same row."""


def leader_count(size: int, progress: float) -> int:
    """round(N − l(N − 1)/T): the flames still lit, and the hawks that try their opposites."""
    return int(size - progress * (size - 1) + 0.5)


def random_signs(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Both swarms take absolute differences, and so drift along the cube's diagonal. Turning
    each axis round at random takes the drift away."""
    return np.where(rng.random(shape) < 0.5, -1.0, 1.0)
