"""After the search: shares self-critical training among the best trials."""

import math
import time
from typing import Any

import numpy as np
import ray

from sweeps.engine.finalists import Finalist, finalists
from sweeps.engine.journal import Journal, TrialRecord
from sweeps.engine.placement import Placement
from trainables.training.job import Job, Remembered
from trainables.training.settings import METRIC

PATIENCE = 4  # rounds with no gain
UNTIMED_TRIALS, UNTIMED_ROUNDS = 2, 4  # the most, without a time budget


def polish(
    job: Job, remembered: Remembered, journal: Journal, placement: Placement, seconds: float | None
) -> None:
    """A round at a time, until none gains or the sweep has spent `seconds` in all."""
    deadline = math.inf if seconds is None else time.time() + seconds - journal.spent
    task, shared = placement.remote(_round), (ray.put(job), ray.put(remembered))
    running: dict[Any, TrialRecord] = {}
    while True:
        if time.time() < deadline:
            queue = worth_polishing(journal.ranking(), timed=seconds is not None)
            waiting = [record for record in queue if record not in running.values()]
            for record in waiting[: max(0, placement.slots - len(running))]:
                finalist = Finalist.of(record)
                running[task.remote(*shared, placement.home_node, finalist, deadline)] = record
        if not running:
            return
        [done], _ = ray.wait(list(running))
        record = running.pop(done)
        metrics = ray.get(done) | {"from_epoch": record.best_report["epoch"]}
        journal.append("polished", number=record.number, metrics=metrics)


def worth_polishing(ranking: list[TrialRecord], timed: bool) -> list[TrialRecord]:
    """The trials that should have another round, those that gained most recently first."""
    records = finalists(ranking)
    if not timed:
        records = [
            record
            for record in records[:UNTIMED_TRIALS]
            if len(_scores(record)) < min(UNTIMED_ROUNDS, record.epochs_run / 2)
        ]
    return sorted((r for r in records if _rounds_idle(r) < PATIENCE), key=_rounds_idle)


def _scores(record: TrialRecord) -> list[float]:
    return [r[METRIC] for r in record.polishing if r["from_epoch"] == record.best_report["epoch"]]


def _rounds_idle(record: TrialRecord) -> int:
    """Since its best. One that hasn't begun gets its turn when a better trial has missed twice."""
    scores = _scores(record)
    return len(scores) - 1 - int(np.argmax(scores)) if scores else 1


def _round(
    job: Job, remembered: Remembered, home_node: str, finalist: Finalist, deadline: float
) -> dict[str, float]:
    return finalist.trial(job, home_node).polish(finalist.epoch, remembered, deadline)
