"""Runs a swarm exactly as published: a batch of trials at a time, each waiting for the last."""

import numpy as np

from searchers.history import History, Origin, Record
from searchers.swarm import Swarm


class Generations:
    def __init__(
        self, rules: type[Swarm], dimensions: int, history: History, rng: np.random.Generator
    ) -> None:
        self._rules = rules
        self._dimensions = dimensions
        self._history = history
        self._rng = rng
        self._swarm: Swarm | None = None
        self._unstarted: list[np.ndarray] = []
        self._batch: list[str] = []

    def propose(self, trial_id: str) -> tuple[np.ndarray, Origin] | None:
        """The next point, or None while the swarm waits for results."""
        history = self._history
        if self._swarm is None and len(history.records) < self._size():
            return self._rng.random(self._dimensions), "initial"
        if not self._unstarted:
            ids = history.records if self._swarm is None else self._batch
            batch = [history.records[trial] for trial in ids]
            if any(record.live and not record.lost for record in batch):
                return None
            self._unstarted = list(self._learn(batch).ask(history.progress))
            self._batch = []
        self._batch.append(trial_id)
        return self._unstarted.pop(0), "swarm"

    def _size(self) -> float:
        """The square root of the trials that the budget is expected to pay for."""
        history = self._history
        if history.progress == 0:
            return np.inf
        return max(2, int(np.sqrt(history.trial_count / history.progress) + 0.5))

    def _learn(self, batch: list[Record]) -> Swarm:
        losses = np.array([record.loss for record in batch])
        if self._swarm is not None:
            self._swarm.tell(losses)
            return self._swarm
        # There are more trials than members after a resume, or when many points were given.
        members = np.sort(np.argsort(losses, kind="stable")[: int(min(self._size(), len(batch)))])
        points = np.array([batch[index].point for index in members])
        self._swarm = self._rules(points, losses[members], self._rng)
        return self._swarm
