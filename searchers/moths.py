"""Moth-flame optimisation: MFO (Mirjalili 2015) and NMFO (Ravulapalli 2023)."""

import numpy as np

from searchers.swarm import Swarm, leader_count, random_signs


def spiral(moths: np.ndarray, flames: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Where each moth lands, seen from its flame: |U − R| · e^(bt) · cos(2πt), with b = 1."""
    return np.abs(flames - moths) * np.exp(t) * np.cos(2 * np.pi * t)


def correlation(moths: np.ndarray, flames: np.ndarray) -> np.ndarray:
    """Pearson's correlation of each moth with its flame, or 1 where it is undefined."""
    moths = moths - moths.mean(axis=1, keepdims=True)
    flames = flames - flames.mean(axis=1, keepdims=True)
    spread = np.linalg.norm(moths, axis=1) * np.linalg.norm(flames, axis=1)
    covariance = (moths * flames).sum(axis=1)
    return np.divide(covariance, spread, out=np.ones(len(moths)), where=spread > 1e-12)


class MFO(Swarm):
    def __init__(self, points: np.ndarray, losses: np.ndarray, rng: np.random.Generator) -> None:
        super().__init__(points, losses, rng)
        self._light_flames(points, losses)

    def ask(self, progress: float) -> np.ndarray:
        size = len(self.points)
        flames = self.flames[np.minimum(np.arange(size), leader_count(size, progress) - 1)]
        self.points = (flames + self.flight(self.points, flames, progress, self.rng)).clip(0, 1)
        return self.points

    def tell(self, losses: np.ndarray) -> None:
        self.losses = losses
        self._light_flames(np.r_[self.flames, self.points], np.r_[self.flame_losses, losses])

    @staticmethod
    def flight(
        moths: np.ndarray, flames: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        return spiral(moths, flames, rng.uniform(-1 - progress, 1, moths.shape))

    @classmethod
    def moves(
        cls, members: np.ndarray, leaders: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        flight = cls.flight(members, leaders, progress, rng)
        return leaders + random_signs(members.shape, rng) * flight

    def _light_flames(self, points: np.ndarray, losses: np.ndarray) -> None:
        best = np.argsort(losses, kind="stable")[: len(self.points)]
        self.flames, self.flame_losses = points[best], losses[best]


class NMFO(MFO):
    @staticmethod
    def flight(
        moths: np.ndarray, flames: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Eq. 11 of the NMFO paper."""
        t = rng.uniform(-1, 1, moths.shape)
        return correlation(moths, flames)[:, None] * spiral(moths, flames, t)
