"""Shares out training: whether a free worker starts a new trial or resumes one, and which.

Trials may pause at rungs: their first step, and then every threefold of it. The steps from one rung
to the next are a stage. A trial enters a stage if that stage has had less than its share of the
training, and if the trial's expected improvement is worth the stage's price.
"""

import bisect
import math

import numpy as np

from searchers.forecast import Model
from searchers.history import History, Record

RUNG_FACTOR = 3
STAGE_SHARE = 1.2  # of the training that first steps have had
PRICE = 0.012  # in standard deviations of the warped loss, for a stage as long as a first step
MAX_PAUSED = 32  # each holds a checkpoint
PATIENCE = 8  # reports without a gain, or a quarter of a trial's reports if that is more
FINAL_SHARE = 0.3  # of a time budget, at most, is kept for finishing trials


class Allocator:
    def __init__(self, history: History, model: Model) -> None:
        self._history, self._model = history, model

    def at_rung(self, record: Record) -> bool:
        rungs = self._rungs()
        previous = record.steps[-2] if len(record.steps) > 1 else 0
        return _stage(record.step, rungs) > _stage(previous, rungs)

    def is_trusted(self, record: Record) -> bool:
        """The default configuration trains on until it stalls, or is beaten from a rung below."""
        records = self._history.records.values()
        if record.origin != "given" or record is not next(iter(records)) or _stalled(record):
            return False
        return all(other.loss_at(record.step / RUNG_FACTOR) >= record.loss for other in records)

    def is_behind(self, record: Record) -> bool:
        """ASHA's test, for swarms that can't wait: outside the best third at this step."""
        rivals = self._as_far_as(record)
        ahead = sum(other.loss_at(record.step) < record.loss for other in rivals)
        return ahead >= len(rivals) / RUNG_FACTOR

    def next_to_resume(self, may_start: bool) -> Record | None:
        """The paused trial that should train next. None means a new trial, or that all is done."""
        history = self._history
        paused = history.paused()
        if not paused or history.seconds_left <= 0:
            return None
        gains = self._gains(paused)
        ranked = sorted((r for r in paused if not _stalled(r)), key=lambda r: -gains[r])
        if self._time_is_short():
            return ranked[0] if ranked else None
        rungs = self._rungs()
        prices = self._prices(rungs)
        worthy = [
            record
            for record in ranked
            if gains[record] >= prices[_stage(record.step, rungs)] and not self._is_last(record)
        ]
        if worthy:
            return max(worthy, key=lambda record: _stage(record.step, rungs))
        return None if may_start else self._finalist()

    def surplus(self) -> list[Record]:
        """The paused trials that are least likely to be missed, beyond the number worth keeping."""
        paused = self._history.paused()
        if len(paused) <= MAX_PAUSED:
            return []
        gains = self._gains(paused)
        best = min(paused, key=lambda record: record.loss)
        return sorted(paused, key=lambda r: (r is not best, -gains[r]))[MAX_PAUSED:]

    def _is_last(self, record: Record) -> bool:
        """Behind all that came as far. With only a few to go by, the model would still hope."""
        rivals = [other for other in self._as_far_as(record) if other is not record]
        return bool(rivals) and all(rival.loss_at(record.step) < record.loss for rival in rivals)

    def _as_far_as(self, record: Record) -> list[Record]:
        return [other for other in self._history.records.values() if other.step >= record.step]

    def _finalist(self) -> Record | None:
        """Once no trial may start, the best few are trained to their ends."""
        forecast = self._model.forecast()
        records = forecast.records
        promising = [records[index] for index in np.argsort(forecast.finals, kind="stable")]
        count = 2 if len(records) < 12 else 3
        finalists = [min(records, key=lambda record: record.loss), *promising[:count]]
        return next((record for record in finalists if record.status == "paused"), None)

    def _gains(self, records: list[Record]) -> dict[Record, float]:
        seconds = self._history.seconds_left
        affordable = np.array([seconds / _pace(record) for record in records])
        gains = self._model.forecast().gain_from_resuming(records, affordable)
        return dict(zip(records, gains, strict=True))

    def _time_is_short(self) -> bool:
        """Whether a new trial would start too late to catch up."""
        history = self._history
        if history.max_seconds is None or history.seconds_left > FINAL_SHARE * history.max_seconds:
            return False
        origins = [record.origin for record in history.records.values()]
        if 3 * origins.count("swarm") < len(origins):
            return False
        best = min(history.records.values(), key=lambda record: record.loss)
        return history.seconds_left < _pace(best) * min(best.length, history.max_step or math.inf)

    def _rungs(self) -> list[float]:
        first, last = self._history.first_step, self._history.max_step or 0
        rungs = [first]
        while rungs[-1] * RUNG_FACTOR < last:
            rungs.append(rungs[-1] * RUNG_FACTOR)
        return rungs

    def _prices(self, rungs: list[float]) -> np.ndarray:
        """The expected improvement that each stage asks for. Prices fall as the budget is spent,
        since new trials then have less to offer."""
        history = self._history
        edges = np.array([0, *rungs, max(history.max_step or 0, rungs[-1])])
        prices = PRICE * np.sqrt(np.diff(edges) / rungs[0]) * (1 - history.progress) ** 2
        prices[-1] = prices[1]  # the last stage collects what the others have paid for

        # A running trial counts as having finished the stage that it is in.
        reached = [
            min(edges[_stage(r.step, rungs) + 1], r.length) if r.status == "running" else r.step
            for r in history.records.values()
            if r.origin != "given"
        ]
        spent = np.diff(np.minimum(np.array(reached)[:, None], edges).sum(axis=0))
        return np.where(spent < STAGE_SHARE * spent[0], prices, np.inf)


def _stage(step: float, rungs: list[float]) -> int:
    return bisect.bisect(rungs, step * (1 + 1e-9))


def _pace(record: Record) -> float:
    """Seconds for each step."""
    return max(record.seconds / (record.step or 1), 1e-9)


def _stalled(record: Record) -> bool:
    patience = max(PATIENCE, len(record.lowest) // 4)
    return len(record.lowest) > patience and record.lowest[-1 - patience] == record.loss
