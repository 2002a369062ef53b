"""Guided search: the swarm proposes many moves, and the model picks the one to train."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from searchers.axes import Choice
from searchers.forecast import Forecast, Model
from searchers.history import History, Origin
from searchers.space import Space
from searchers.swarm import Swarm, leader_count

LEADERS = 8
MOVES = 96  # in each round
ROUNDS = 2
SPACING = 0.33  # of the usual distance between as many evenly spread points
INITIAL_TIME_SHARE = 0.05
DEFAULT_RADIUS = 0.25  # how far from a given default the best point is believed to lie
DEFAULT_TRUST = 3.0  # that belief fades as this number divided by the trials so far


class Guide:
    def __init__(
        self, rules: type[Swarm], space: Space, history: History, rng: np.random.Generator
    ) -> None:
        self.model = Model(space, history)
        self.default: np.ndarray | None = None
        self.tried: set[tuple[float, ...]] = set()
        self._rules, self._space, self._history, self._rng = rules, space, history, rng
        self._sobol = qmc.Sobol(space.dimensions, rng=rng)

    @property
    def used_up(self) -> bool:
        return len(self.tried) >= self._space.size

    def propose(self) -> tuple[np.ndarray, Origin]:
        if self.needs_initial_points():
            return self._untried(self._initial_point()[None]), "initial"
        return self._untried(self._ranked_moves(self.model.forecast())), "swarm"

    def needs_initial_points(self) -> bool:
        """The design grows with the budget, up to five points for each dimension."""
        history, count = self._history, len(self._history.records)
        if count < 2:
            return True
        if count >= 5 * self._space.dimensions + 3 or 2 * count >= (history.max_trials or np.inf):
            return False
        spent = history.progress if self.default is None else 2 * history.progress
        if history.max_seconds is not None and history.max_step is not None:
            return spent < INITIAL_TIME_SHARE  # the scheduler gives each point one step
        return count * spent < 1.5  # that is, √(1.5 · the trials that the budget pays for)

    def _initial_point(self) -> np.ndarray:
        point = self._sobol.random(1)[0]
        if self.default is not None:
            near = self.default + 3 * DEFAULT_RADIUS * (point - 0.5)
            point = np.where([axis.ordered for axis in self._space.axes.values()], near, point)
        if self._space.length_index is not None and self._space.dimensions > 1:
            # A trial can be stopped early, but can't be trained past its length.
            point[self._space.length_index] = self._rng.uniform(0.75, 1)
        return self._space.snap(point[None])[0]

    def _ranked_moves(self, forecast: Forecast) -> np.ndarray:
        rng, progress = self._rng, self._history.progress
        ranked = forecast.points[np.argsort(forecast.finals, kind="stable")]
        leaders = ranked[: leader_count(LEADERS, progress)]
        moves, gains = np.empty((0, self._space.dimensions)), np.empty(0)
        for _ in range(ROUNDS):
            members = ranked[rng.integers(min(len(ranked), 3 * LEADERS), size=MOVES)]
            members[-MOVES // 4 :] = rng.random((MOVES // 4, self._space.dimensions))
            batch = self._move(members, leaders[rng.integers(len(leaders), size=MOVES)])
            moves, gains = np.r_[moves, batch], np.r_[gains, self._gains(batch, forecast)]
            leaders = moves[np.argsort(-gains, kind="stable")[:LEADERS]]
        return moves[np.argsort(-gains, kind="stable")]

    def _move(self, members: np.ndarray, leaders: np.ndarray) -> np.ndarray:
        """Unordered choices are shuffled for the move, so that none has lasting neighbours."""
        shuffles = [
            (index, axis, self._rng.permutation(axis.size))
            for index, axis in enumerate(self._space.axes.values())
            if isinstance(axis, Choice) and not axis.ordered
        ]
        for index, axis, order in shuffles:
            for points in (members, leaders):
                points[:, index] = (order[axis.indices(points[:, index])] + 0.5) / axis.size
        moves = self._rules.moves(members, leaders, self._history.progress, self._rng).clip(0, 1)
        for index, axis, order in shuffles:
            moves[:, index] = (order.argsort()[axis.indices(moves[:, index])] + 0.5) / axis.size
        return self._space.snap(moves)

    def _gains(self, points: np.ndarray, forecast: Forecast) -> np.ndarray:
        gains = forecast.gain_from_starting(points)
        features, count = self._space.features(points), len(self._history.records)
        if self.default is not None:
            offsets = (features - self._space.features(self.default[None])) / DEFAULT_RADIUS
            gains *= np.exp(-0.5 * (offsets**2).mean(axis=1) * DEFAULT_TRUST / count)
        # Moves that crowd an earlier trial rank last. The room shrinks as the search goes on, and
        # stops growing at eight dimensions: beyond, it would rule out every local step.
        dimensions = self._space.dimensions
        spacing = SPACING * np.sqrt(min(dimensions, 8)) * count ** (-1 / dimensions)
        spacing *= 1 - 0.8 * self._history.progress
        nearest = cdist(features, forecast.features).min(axis=1)
        return np.where(nearest >= spacing, gains, nearest - spacing)

    def _untried(self, preferred: np.ndarray) -> np.ndarray:
        """The first point that is new; where a finite space is filling up, any, at full length."""
        space = self._space
        anywhere = space.snap(self._rng.random((MOVES, space.dimensions)))
        if space.length_index is not None and space.dimensions > 1:
            anywhere[:, space.length_index] = space.encode({})[space.length_index]
        for points in (preferred, anywhere, space.grid()):
            for point in points:
                if space.identity(point) not in self.tried:
                    return point
        raise AssertionError("a space that is used up has nothing to propose")
