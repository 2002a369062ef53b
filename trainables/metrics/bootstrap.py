"""Uncertainty from the choice of images: intervals, and a paired test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

RESAMPLES = 2_000
_AT_ONCE = 100


@dataclass(frozen=True)
class Tally:
    """A metric as counts per image, whose sum over any set of images gives that set's score."""

    counts: np.ndarray  # [images, counts]
    formula: Callable[[np.ndarray], np.ndarray]  # [sets, counts] -> [sets]

    @classmethod
    def mean_of(cls, scores: np.ndarray) -> "Tally":
        return cls(np.column_stack([scores, np.ones(len(scores))]), _ratio)

    def take(self, rows: list[int]) -> "Tally":
        return Tally(self.counts[rows], self.formula)

    def value(self) -> float:
        return float(self.formula(self.counts.sum(axis=0, keepdims=True))[0])

    def per_image(self) -> list[float]:
        return self.formula(self.counts).tolist()


def intervals(tallies: dict[str, Tally]) -> dict[str, tuple[float, float]]:
    """The 95% percentile interval of each score."""
    return {metric: _middle(draws) for metric, draws in _resample(tallies).items()}


def difference_intervals(
    first: dict[str, Tally], second: dict[str, Tally]
) -> dict[str, tuple[float, float]]:
    """The same for first minus second, with both scored on the same resampled images."""
    ours, theirs = _resample(first), _resample(second)
    return {metric: _middle(ours[metric] - theirs[metric]) for metric in first}


def p_value(first: Tally, second: Tally) -> float:
    """How often swapping the systems' captions at random makes as large a gap, either way."""
    rng = np.random.default_rng(0)
    ours, theirs = first.counts.sum(axis=0), second.counts.sum(axis=0)
    change = second.counts - first.counts
    observed = abs(first.value() - second.value())
    as_large = 0
    for _ in range(RESAMPLES // _AT_ONCE):
        moved = rng.integers(2, size=(_AT_ONCE, len(change))) @ change
        gaps = first.formula(ours + moved) - second.formula(theirs - moved)
        as_large += int((np.abs(gaps) >= observed - 1e-12).sum())
    return (as_large + 1) / (RESAMPLES + 1)


def _resample(tallies: dict[str, Tally]) -> dict[str, np.ndarray]:
    images = len(next(iter(tallies.values())).counts)
    draws: dict[str, list[np.ndarray]] = {metric: [] for metric in tallies}
    for weights in _times_drawn(images):
        for metric, tally in tallies.items():
            draws[metric].append(tally.formula(weights @ tally.counts))
    return {metric: np.concatenate(parts) for metric, parts in draws.items()}


def _times_drawn(images: int) -> Iterator[np.ndarray]:
    """Yields [resamples, images], always the same for the same number of images."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES // _AT_ONCE):
        drawn = rng.integers(images, size=(_AT_ONCE, images))
        yield np.array([np.bincount(row, minlength=images) for row in drawn], dtype=float)


def _middle(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(low), float(high)


def _ratio(sums: np.ndarray) -> np.ndarray:
    return sums[:, 0] / sums[:, 1]
