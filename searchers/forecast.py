"""Predicts how good a trial, started or not, will be at its end."""

import math

import numpy as np
from scipy.special import ndtr

from searchers.gaussian_process import Inputs, Kernel, Posterior
from searchers.history import History, Record
from searchers.space import Space

# How much is modelled at once, which bounds the cost of a decision.
MAX_TRIALS = 128
MAX_OBSERVATIONS = 208

REFIT_GROWTH = 1.25
CRASH_NOISE = 0.5  # a crash may be an accident, so it only hints that the place is bad
RANK_WEIGHT = 0.4
UNDER_WAY = 9  # reports


class Model:
    """Keeps a forecast up to date with the history."""

    def __init__(self, space: Space, history: History) -> None:
        self._space, self._history = space, history
        self._kernel = Kernel(space.feature_axes)
        self._fitted_size = 0
        self._forecast: Forecast | None = None

    def forecast(self) -> Forecast:
        history = self._history
        if self._forecast is None or self._forecast.version != history.version:
            size = sum(min(len(record.steps), 2) for record in history.records.values())
            refit = size >= max(5, REFIT_GROWTH * self._fitted_size)
            if refit:
                self._fitted_size = size
            self._forecast = Forecast(self._space, history, self._kernel, refit)
        return self._forecast


class Forecast:
    """Losses here are warped and standardised, so they serve only to compare trials.

    `records` are the trials that it models, and `finals` the loss predicted for each at its end.
    """

    def __init__(self, space: Space, history: History, kernel: Kernel, refit: bool) -> None:
        self.version = history.version
        self.records = _most_telling(list(history.records.values()))
        self.rows = {record: row for row, record in enumerate(self.records)}
        self.points = np.array([record.point for record in self.records])
        self.features = space.features(self.points)
        self._space = space
        self._first_step = history.first_step
        self._last_step = min(space.longest, history.max_step or math.inf)
        if self._last_step == math.inf:
            self._last_step = history.furthest_step
        self._ends = np.minimum([record.length for record in self.records], self._last_step)

        trials, steps, losses, noise = _observations(self.records)
        trials, targets = trials.astype(int), _warp(losses)
        if refit:
            kernel.fit(self._inputs(trials, steps), targets, noise)
        running = np.flatnonzero([record.status == "running" for record in self.records])
        inputs = self._inputs(np.r_[trials, running], np.r_[steps, self._ends[running]])
        self._posterior = Posterior(kernel, inputs, targets, np.pad(noise, (0, len(running))))

        at_ends = self._inputs(np.arange(len(self.records)), self._ends)
        self.finals, self._variances = self._posterior.predict(at_ends, count_pending=False)
        # A paused trial has to beat what those that are well under way are about to reach.
        under_way = [row for row in running if len(self.records[row].steps) >= UNDER_WAY]
        self._to_beat = np.r_[targets, self.finals[under_way]].min(initial=0)

    def gain_from_starting(self, points: np.ndarray) -> np.ndarray:
        """The expected improvement from training a new trial at each point to its end."""
        maturity = self._maturity(self._space.lengths(points))
        inputs = Inputs(self._space.features(points), maturity, np.full(len(points), -1))
        mean, variance = self._posterior.predict(inputs, count_pending=True)
        return _expected_improvement(self.finals.min() - mean, variance)

    def gain_from_resuming(self, records: list[Record], more_steps: np.ndarray) -> np.ndarray:
        """The expected improvement from training each trial on, by at most `more_steps`."""
        trials = np.array([self.rows[record] for record in records])
        steps = more_steps + np.array([record.step for record in records])
        mean, variance = self.finals[trials], self._variances[trials]
        if (steps < self._ends[trials]).any():
            inputs = self._inputs(trials, steps)
            mean, variance = self._posterior.predict(inputs, count_pending=False)
        return _expected_improvement(self._to_beat - mean, variance)

    def _inputs(self, trials: np.ndarray, steps: np.ndarray) -> Inputs:
        maturity = self._maturity(np.minimum(steps, self._ends[trials]))
        return Inputs(self.features[trials], maturity, trials)

    def _maturity(self, steps: np.ndarray) -> np.ndarray:
        first, last = self._first_step, self._last_step
        if last <= first:
            return np.ones(len(steps))
        return np.log(steps.clip(first, last) / first) / math.log(last / first)


def _most_telling(records: list[Record]) -> list[Record]:
    """The live trials, then the best, then an even sample of the rest."""
    live = [record for record in records if record.live]
    ended = sorted((record for record in records if not record.live), key=lambda r: r.loss)
    half = max(MAX_TRIALS - len(live), MAX_TRIALS // 2) // 2
    rest = ended[half:]
    sample = np.linspace(0, len(rest) - 1, min(half, len(rest))).astype(int)
    return live + ended[:half] + [rest[index] for index in sample]


def _observations(records: list[Record]) -> np.ndarray:
    """Trial numbers, steps, losses and extra noise: each trial's latest report and, while there is
    room, its first and those a ninth and a third of the way."""
    latest, earlier = [], []
    for trial, record in enumerate(records):
        count = len(record.steps)
        if count:
            # One that ended by itself, with no length to go by, would gain nothing from more steps.
            is_final = record.status == "completed" and record.length == math.inf
            latest.append((trial, math.inf if is_final else record.step, record.loss, 0.0))
        elif record.status == "failed":
            latest.append((trial, math.inf, math.inf, CRASH_NOISE))
        if count > 1:
            reports = sorted({0, max(count // 9, 1) - 1, max(count // 3, 1) - 1})
            earlier += [(trial, record.steps[n], record.lowest[n], 0.0) for n in reports]
    room = max(MAX_OBSERVATIONS - len(latest), 0)
    return np.array(latest + earlier[:room]).reshape(-1, 4).T


def _warp(losses: np.ndarray) -> np.ndarray:
    """Blends a logarithm, which keeps the size of a breakthrough, with ranks, which keep apart
    the many trials on a plateau. A loss that isn't finite counts as worse than any other."""
    ordered = np.sort(losses)
    finite = ordered[np.isfinite(ordered)]
    if len(finite) == 0:
        return np.zeros(len(losses))
    scale = finite[len(finite) // 2] - finite[0] or finite[-1] - finite[0] or 1.0
    excess = (np.minimum(losses, finite[-1] + scale) - finite[0]) / scale
    ranks = ordered.searchsorted(losses, "left") + ordered.searchsorted(losses, "right")
    logs = np.log(excess + 0.5)
    return _standardise((1 - RANK_WEIGHT) * _standardise(logs) + RANK_WEIGHT * _standardise(ranks))


def _standardise(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() if np.ptp(values) else 1)


def _expected_improvement(margin: np.ndarray, variance: np.ndarray) -> np.ndarray:
    deviation = np.sqrt(variance)
    z = margin / deviation
    return margin * ndtr(z) + deviation * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
