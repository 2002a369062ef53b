"""Predicts how good a trial, started or not, will be at its end."""

import math
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from searchers.gaussian_process import Inputs, Kernel, Posterior
from searchers.history import History, Record
from searchers.space import Space

MAX_TRIALS = 128  # modelled at once, which bounds the cost of a decision
REFIT_GROWTH = 1.25
CRASH_NOISE = 0.5  # a crash may be an accident, so it only hints that the place is bad
CLIP = 0.9
OFFSET = 0.5
NEW_VARIANCE = 0.6
OLD_VARIANCE = 1.0
INCUMBENT = "predicted"
MIDDLE = False


class Model:
    """Keeps a forecast up to date with the history."""

    def __init__(self, space: Space, history: History) -> None:
        self._space, self._history = space, history
        self._kernel = Kernel(space.feature_axes)
        self._fitted_size = 0
        self._forecast: Forecast | None = None

    def forecast(self) -> "Forecast":
        history = self._history
        if self._forecast is None or self._forecast.version != history.version:
            size = sum(min(len(record.steps), 2) for record in history.records.values())
            refit = size >= max(5, REFIT_GROWTH * self._fitted_size)
            if refit:
                self._fitted_size = size
            self._forecast = Forecast(self._space, history, self._kernel, refit)
        return self._forecast


class Forecast:
    """Losses here are warped and standardised, so they serve only to compare trials."""

    def __init__(self, space: Space, history: History, kernel: Kernel, refit: bool) -> None:
        self.version = history.version
        self.records = _most_telling(list(history.records.values()))
        self.points = np.array([record.point for record in self.records])
        self._space = space
        self._features = space.features(self.points)
        self._first_step = history.first_step
        self._last_step = history.max_step or history.furthest_step
        longest = space.lengths(np.ones((1, space.dimensions)))[0]
        if math.isfinite(longest):
            self._last_step = min(longest, history.max_step or math.inf)
        self.ends = self.reachable_steps(np.array([record.length for record in self.records]))

        rows = [
            (index, step, loss, CRASH_NOISE * (not record.steps))
            for index, record in enumerate(self.records)
            for step, loss in _observations(record)
        ]
        trials, steps, losses, noise = np.array(rows).reshape(-1, 4).T
        trials, targets = trials.astype(int), _warp(losses)
        steps = np.minimum(steps, self.ends[trials])
        if refit:
            kernel.fit(self._inputs(trials, steps), targets, noise)
        running = np.flatnonzero([record.status == "running" for record in self.records])
        inputs = self._inputs(np.r_[trials, running], np.r_[steps, self.ends[running]])
        self._posterior = Posterior(kernel, inputs, targets, np.pad(noise, (0, len(running))))
        self._lowest = targets.min() if len(targets) else 0.0
        self.length_scales = kernel.length_scales

    @cached_property
    def finals(self) -> np.ndarray:
        """The loss that each of `records` would reach if it were trained to its end."""
        inputs = self._inputs(np.arange(len(self.records)), self.ends)
        return self._posterior.predict(inputs, count_pending=False)[0]

    def reachable_steps(self, lengths: np.ndarray) -> np.ndarray:
        return np.minimum(lengths, self._last_step)

    def gain_from_starting(self, points: np.ndarray) -> np.ndarray:
        """The expected improvement from training a new trial at each point to its end."""
        maturity = self._maturity(self.reachable_steps(self._space.lengths(points)))
        inputs = Inputs(self._space.features(points), maturity, np.full(len(points), -1))
        mean, variance = self._posterior.predict(inputs, count_pending=True)
        best = self.finals.min() if INCUMBENT == "predicted" else self._lowest
        return _expected_improvement(best - mean, NEW_VARIANCE * variance)

    def gain_from_resuming(self, records: list[Record], more_steps: np.ndarray) -> np.ndarray:
        """The expected improvement from training each trial on, by at most `more_steps`."""
        trials = np.array([self.records.index(record) for record in records])
        steps = np.minimum(self.ends[trials], more_steps + [record.step for record in records])
        mean, variance = self._posterior.predict(self._inputs(trials, steps), count_pending=False)
        return _expected_improvement(self._lowest - mean, OLD_VARIANCE * variance)

    def _inputs(self, trials: np.ndarray, steps: np.ndarray) -> Inputs:
        return Inputs(self._features[trials], self._maturity(steps), trials)

    def _maturity(self, steps: np.ndarray) -> np.ndarray:
        first, last = self._first_step, self._last_step
        if last <= first:
            return np.ones(len(steps))
        return np.log(steps.clip(first, last) / first) / math.log(last / first)


def _most_telling(records: list[Record]) -> list[Record]:
    """The live trials, the best, and an even sample of the rest."""
    if len(records) <= MAX_TRIALS:
        return records
    live = [record for record in records if record.live]
    ended = sorted((record for record in records if not record.live), key=lambda r: r.loss)
    half = max(MAX_TRIALS - len(live), MAX_TRIALS // 2) // 2
    rest = ended[half:]
    return live + ended[:half] + rest[:: max(1, math.ceil(len(rest) / half))]


def _observations(record: Record) -> list[tuple[float, float]]:
    """A trial's first and latest steps say nearly all that its curve does."""
    if not record.steps:
        return [(math.inf, math.inf)] if record.status == "failed" else []
    latest = (math.inf if record.status == "completed" else record.step, record.loss)
    if len(record.steps) == 1:
        return [latest]
    if MIDDLE and record.live and len(record.steps) > 4:
        m = len(record.steps) // 3
        return [(record.steps[0], record.lowest[0]), (record.steps[m], record.lowest[m]), latest]
    return [(record.steps[0], record.lowest[0]), latest]


def _warp(losses: np.ndarray) -> np.ndarray:
    """Stretches the differences among good losses and flattens those among bad ones."""
    finite = losses[np.isfinite(losses)]
    if len(finite) == 0:
        return np.zeros(len(losses))
    lowest, median, high = np.quantile(finite, [0, 0.5, CLIP])
    high = high if high > lowest else finite.max()
    scale = median - lowest or high - lowest or 1.0
    excess = (np.minimum(losses, high) - lowest) / scale
    warped = np.log(np.where(np.isfinite(losses), excess, excess + 1) + OFFSET)
    return (warped - warped.mean()) / (warped.std() if np.ptp(warped) else 1)


def _expected_improvement(margin: np.ndarray, variance: np.ndarray) -> np.ndarray:
    deviation = np.sqrt(variance)
    z = margin / deviation
    return margin * ndtr(z) + deviation * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
