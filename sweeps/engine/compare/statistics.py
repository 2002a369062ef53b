"""Means over seeds, with uncertainty from both the seeds and the choice of test images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from trainables.errors import UserError
from trainables.metrics.scores import Scores

METRICS = ("Bleu_1", "Bleu_4", "ROUGE_L", "CIDEr")
PAPER_SIZES = (25, 50, 75, 100)
RESAMPLES = 1_000

# One network's scores, [sizes, metrics, 1 + RESAMPLES]: on the images, then on resamples of them.
Sample = np.ndarray


class Estimate(NamedTuple):
    value: float
    low: float  # of the 95% interval
    high: float
    p_value: float  # against a true value of zero


def sizes(images: int) -> list[int]:
    """The NMFO paper's numbers of test images, and then all of them."""
    return [*(size for size in PAPER_SIZES if size < images), images]


def sample_scores(scores: Scores) -> Sample:
    """Every network gets the same subsets and the same resamples, which pairs the tests."""
    if "CIDEr" not in scores.tallies:
        raise UserError(f"The test split can't be scored: CIDEr {scores.reasons['CIDEr']}.")
    rng = np.random.default_rng(0)
    order = rng.permutation(len(scores.ids))
    by_size = []
    for size in sizes(len(order)):
        resamples = rng.multinomial(size, np.full(size, 1 / size), RESAMPLES)
        weights = np.vstack([np.ones(size), resamples])
        tallies = [scores.tallies[metric] for metric in METRICS]
        by_size.append([t.formula(weights @ t.counts[order[:size]]) for t in tallies])
    return np.array(by_size, dtype=np.float32)


def estimate(ours: np.ndarray, theirs: np.ndarray | None = None) -> Estimate:
    """The mean of `ours`, less that of `theirs`. Each is [seeds, 1 + resamples].

    The variance over seeds adds to that over images, and Welch's rule gives the degrees of
    freedom. With three seeds, resampling them too would make the intervals far too narrow.
    """
    groups = [ours.astype(float)] + ([] if theirs is None else [-theirs.astype(float)])
    means = sum(group.mean(0) for group in groups)
    assert isinstance(means, np.ndarray)
    value, resampled = float(means[0]), means[1:]
    by_seed = [(group[:, 0].var(ddof=1) / len(group), len(group) - 1) for group in groups]
    variance = sum(v for v, _ in by_seed) + (resampled.var() if len(resampled) else 0)
    if variance < 1e-14:
        return Estimate(value, value, value, float(abs(value) < 1e-7))
    freedom = variance**2 / max(sum(v * v / n for v, n in by_seed), variance**2 / 1e6)
    error = math.sqrt(variance)
    margin = float(stats.t.ppf(0.975, freedom) * error)
    p_value = float(2 * stats.t.sf(abs(value) / error, freedom))
    return Estimate(value, value - margin, value + margin, p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusts p-values for there being several tests."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)[np.argsort(order)].tolist()
