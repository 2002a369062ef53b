"""Decides what a free worker does next. The searcher and the scheduler both ask here."""

import numpy as np

from searchers.allocation import Allocator
from searchers.generations import Generations
from searchers.guide import Guide
from searchers.history import History, Origin, Record
from searchers.space import Config, Space
from searchers.swarm import Swarm


class Planner:
    def __init__(
        self,
        rules: type[Swarm],
        space: Space,
        history: History,
        given: list[Config],
        guided: bool,
        rng: np.random.Generator,
    ) -> None:
        for config in given:
            space.check(config)
        self._space, self._history = space, history
        self._given = [(space.encode(config), config) for config in given]
        self._guide = Guide(rules, space, history, rng)
        self._guide.default = self._given[0][0] if given else None
        self._generations = None if guided else Generations(rules, space.dimensions, history, rng)
        self.allocator = Allocator(history, self._guide.model)

    def may_start(self) -> bool:
        """Whether there will ever be another trial."""
        used_up = self._guide.used_up and (not self._generations or self._space.size == 1)
        return not (used_up or self._history.out_of_trials or self._history.seconds_left <= 0)

    def start(self, trial_id: str) -> Config | None:
        """A new trial's configuration, or None while a published swarm waits for results."""
        given = None
        proposal: tuple[np.ndarray, Origin] | None
        if self._given:
            point, given = self._given[0]
            proposal = point, "given"
        elif self._generations:
            proposal = self._generations.propose(trial_id)
        else:
            proposal = self._guide.propose()
        if proposal is None:
            return None
        self._add(trial_id, *proposal, counted=True)
        return self._space.decode(proposal[0], given)

    def adopt(self, trial_id: str, config: Config, origin: Origin, counted: bool) -> Record:
        return self._add(trial_id, self._space.encode(config), origin, counted)

    def next_to_resume(self) -> Record | None:
        """The paused trial that comes before any new one."""
        if self._history.max_step is None:
            return None
        if self._generations:  # its next batch waits for every trial to end
            return next(iter(self._history.paused()), None)
        may_start = self.may_start()
        if may_start and (self._given or self._guide.needs_initial_points()):
            return None
        return self.allocator.next_to_resume(may_start)

    def last_resort(self) -> Record | None:
        """The trial to resume when new ones are due, but something else is holding them back."""
        paused = self._history.paused() if self.may_start() else []
        return min(paused, key=lambda record: record.loss, default=None)

    def review(self, record: Record) -> None:
        """Lets a trial at a rung go on, or pauses or stops it."""
        if record.diverged:
            self._history.end(record, "stopped")
        elif self._generations:
            if self.allocator.is_behind(record):
                self._history.end(record, "stopped")
        elif not self.allocator.is_trusted(record):
            record.status = "paused"
            if self.next_to_resume() is record:
                record.status = "running"
            elif record in self.allocator.surplus():
                self._history.end(record, "stopped")

    def _add(self, trial_id: str, point: np.ndarray, origin: Origin, counted: bool) -> Record:
        space = self._space
        record = Record(trial_id, point, origin, float(space.lengths(point[None])[0]))
        self._history.add(record, counted)
        self._guide.tried.add(space.identity(space.snap(point[None])[0]))
        identity = space.identity(point)
        self._given = [given for given in self._given if space.identity(given[0]) != identity]
        return record
