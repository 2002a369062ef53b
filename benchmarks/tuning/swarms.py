"""The shipped searchers, and two controls that keep their guidance but drop the swarm."""

import numpy as np

from searchers import HHOSearch, MFOSearch, NMFOSearch, OHHOSearch, SwarmSearch
from searchers.moths import MFO

GAUSSIAN_STEP = 0.15


class UniformMoves(MFO):
    @classmethod
    def moves(
        cls, members: np.ndarray, leaders: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.random(leaders.shape)


class GaussianMoves(MFO):
    @classmethod
    def moves(
        cls, members: np.ndarray, leaders: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.normal(leaders, GAUSSIAN_STEP)


class UniformSearch(SwarmSearch):
    rules = UniformMoves


class GaussianSearch(SwarmSearch):
    rules = GaussianMoves


SWARMS: dict[str, type[SwarmSearch]] = {
    "nmfo": NMFOSearch,
    "ohho": OHHOSearch,
    "mfo": MFOSearch,
    "hho": HHOSearch,
    "uniform": UniformSearch,
    "gaussian": GaussianSearch,
}
