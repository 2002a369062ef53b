"""What is known of a search: its trials and its budget. Every decision is derived from these."""

import bisect
import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Origin = Literal["given", "initial", "swarm"]
Status = Literal["running", "paused", "completed", "stopped", "failed"]

UNBUDGETED_TRIALS = 100  # with no budget, a search counts as half done after this many


@dataclass(eq=False)
class Record:
    """One trial. Losses are to be minimised, whatever the search's mode."""

    trial_id: str
    point: np.ndarray
    origin: Origin
    length: float = math.inf  # the step at which it ends by its own configuration
    status: Status = "running"
    steps: list[float] = field(default_factory=list)  # inf stands for "at its end"
    lowest: list[float] = field(default_factory=list)  # up to each step; inf until one is finite
    diverged: bool = False  # its latest loss is not a number
    seconds: float = 0
    lost: bool = False  # not heard of since a restore, so Tune may never run it again

    @property
    def step(self) -> float:
        return self.steps[-1] if self.steps else 0

    @property
    def loss(self) -> float:
        return self.lowest[-1] if self.lowest else math.inf

    def loss_at(self, step: float) -> float:
        reports = bisect.bisect(self.steps, step)
        return self.lowest[reports - 1] if reports else math.inf

    @property
    def live(self) -> bool:
        return self.status in ("running", "paused")

    @property
    def busy(self) -> bool:
        return self.status == "running" and not self.lost


@dataclass
class History:
    max_trials: int | None = None
    max_seconds: float | None = None
    max_step: float | None = None  # set by a SwarmScheduler, and only by one
    seconds_spent: float = 0
    records: dict[str, Record] = field(default_factory=dict)
    trial_count: int = 0  # leaves out points that were evaluated elsewhere
    first_step: float = math.inf
    furthest_step: float = 0
    version: int = 0  # changes whenever a model of the results would

    def add(self, record: Record, counted: bool = True) -> None:
        self.records[record.trial_id] = record
        self.trial_count += counted
        self.version += 1

    def report(self, record: Record, step: float, loss: float, seconds: float = 0) -> None:
        if record.steps and step <= record.step:
            return
        record.diverged = not math.isfinite(loss)
        record.lowest.append(record.loss if record.diverged else min(loss, record.loss))
        record.steps.append(step)
        record.seconds += seconds
        if 0 < step < math.inf:
            self.first_step = min(self.first_step, step)
            self.furthest_step = max(self.furthest_step, step)
        self.version += 1

    def end(self, record: Record, status: Status) -> None:
        record.status = status
        self.version += not record.steps

    def live(self) -> list[Record]:
        return [record for record in self.records.values() if record.live]

    def paused(self) -> list[Record]:
        return [record for record in self.records.values() if record.status == "paused"]

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        shares = []
        if self.max_trials is not None:
            shares.append(self.trial_count / self.max_trials)
        if self.max_seconds is not None:
            shares.append(self.seconds_spent / self.max_seconds)
        unbudgeted = self.trial_count / (self.trial_count + UNBUDGETED_TRIALS)
        return min(max(shares, default=unbudgeted), 1)

    @property
    def seconds_left(self) -> float:
        return math.inf if self.max_seconds is None else self.max_seconds - self.seconds_spent

    @property
    def out_of_trials(self) -> bool:
        return self.max_trials is not None and self.trial_count >= self.max_trials
