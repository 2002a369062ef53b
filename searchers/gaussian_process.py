"""A Gaussian process over configurations and how far they have been trained."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

# Log-normal priors, as (median, sigma).
LENGTH_SCALE_PRIOR = (0.8, 0.7)
PRIORS = {"memory": (0.9, 0.4), "shared": (1.0, 1.0), "own": (0.15, 0.8), "noise": (0.01, 1.0)}
COMMON = 0.1  # the variance of a wiggle that all learning curves share
FIT_EVALUATIONS = 10

# These matrices are too small to gain from threads, and the cores belong to the trials.
_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


class Inputs(NamedTuple):
    features: np.ndarray  # [n, features], from 0 to 1
    maturity: np.ndarray  # [n], from 0 at the first step to 1 at the last
    trial: np.ndarray  # [n], equal for inputs of one trial


class Kernel:
    """M(τ, τ') · (shared · M(x, x') + own · [same trial] + COMMON) + 1 + ττ'

    M is Matérn-3/2, x the features and τ maturity. Being smooth in τ, it carries a curve's slope
    forward, and so tells a slow starter from a trial that has levelled off. Features that belong
    to the same axis share a length scale; `memory` is the length scale of τ.
    """

    def __init__(self, feature_axes: np.ndarray) -> None:
        self._feature_axes = feature_axes
        self._axes = len(set(feature_axes))
        medians, self._sigmas = np.array([LENGTH_SCALE_PRIOR] * self._axes + [*PRIORS.values()]).T
        self._prior = np.log(medians)
        self._set(self._prior)

    def __call__(self, a: Inputs, b: Inputs) -> np.ndarray:
        distance, lag, same_trial = self._separations(a, b)
        covariance = self.shared * _matern(distance) + COMMON
        covariance[same_trial] += self.own
        covariance *= _matern(lag)
        return covariance + _trend(a, b)

    def variance(self, inputs: Inputs) -> np.ndarray:
        return self.shared + self.own + COMMON + 1 + inputs.maturity**2

    @_one_thread
    def fit(self, inputs: Inputs, targets: np.ndarray, extra_noise: np.ndarray) -> None:
        """Moves the parameters towards their most probable values."""
        fixed = _trend(inputs, inputs) + np.diag(extra_noise)
        result = minimize(
            self._cost,
            self._logs,
            (inputs, targets, fixed),
            method="L-BFGS-B",
            jac=True,
            bounds=np.c_[self._prior - 4 * self._sigmas, self._prior + 4 * self._sigmas],
            options={"maxfun": FIT_EVALUATIONS, "ftol": 1e-4},
        )
        self._set(result.x)

    def _set(self, logs: np.ndarray) -> None:
        self._logs = logs
        self.length_scales = np.exp(logs[self._feature_axes])
        self.memory, self.shared, self.own, self.noise = np.exp(logs[self._axes :])

    def _separations(self, a: Inputs, b: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scale = np.sqrt(3) / self.length_scales
        distance = cdist(a.features * scale, b.features * scale)
        lag = np.abs(np.subtract.outer(a.maturity / self.memory, b.maturity / self.memory))
        return distance, lag, np.equal.outer(a.trial, b.trial)

    def _cost(
        self, logs: np.ndarray, inputs: Inputs, targets: np.ndarray, fixed: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The negative log posterior of the parameters, and its gradient."""
        self._set(logs)
        distance, lag, same_trial = self._separations(inputs, inputs)
        recall = _matern(lag)
        shared, own = self.shared * recall * _matern(distance), self.own * recall * same_trial
        fitted = shared + own + COMMON * recall
        lower = _factor(fitted + fixed, self.noise)
        weights = cho_solve((lower, True), targets, check_finite=False)
        inverse = lapack.dpotri(lower, lower=True)[0]
        slope = (inverse + np.tril(inverse, -1).T - np.outer(weights, weights)) / 2  # d cost / d K

        # Σ pull_ij · (x_i − x_j)² for each feature, without forming the differences.
        pull, x = 3 * slope * shared / (1 + distance), inputs.features / self.length_scales
        by_feature = 2 * (pull.sum(axis=1) @ x**2 - (x * (pull @ x)).sum(axis=0))
        gradient = np.r_[
            np.bincount(self._feature_axes, by_feature),
            np.vdot(slope, fitted * lag**2 / (1 + lag)),
            np.vdot(slope, shared),
            np.vdot(slope, own),
            np.trace(slope) * self.noise,
        ]
        z = (logs - self._prior) / self._sigmas
        cost = targets @ weights / 2 + np.log(lower.diagonal()).sum() + z @ z / 2
        return cost, gradient + z / self._sigmas


class Posterior:
    """Inputs beyond the last target are results still to come: they shrink the variance only."""

    @_one_thread
    def __init__(
        self, kernel: Kernel, inputs: Inputs, targets: np.ndarray, extra_noise: np.ndarray
    ) -> None:
        self._kernel, self._inputs, self._known = kernel, inputs, len(targets)
        self._lower = _factor(kernel(inputs, inputs), kernel.noise + extra_noise)
        self._whitened = _solve(self._lower, np.pad(targets, (0, len(extra_noise) - len(targets))))

    @_one_thread
    def predict(self, inputs: Inputs, count_pending: bool) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances."""
        links = _solve(self._lower, self._kernel(inputs, self._inputs).T)
        mean = self._whitened[: self._known] @ links[: self._known]
        explained = (links[: None if count_pending else self._known] ** 2).sum(axis=0)
        return mean, np.maximum(self._kernel.variance(inputs) - explained, 1e-12)


def _matern(distance: np.ndarray) -> np.ndarray:
    return (1 + distance) * np.exp(-distance)


def _trend(a: Inputs, b: Inputs) -> np.ndarray:
    return 1 + np.outer(a.maturity, b.maturity)


def _factor(covariance: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    covariance[np.diag_indices_from(covariance)] += noise
    return cholesky(covariance, lower=True, check_finite=False)


def _solve(lower: np.ndarray, right: np.ndarray) -> np.ndarray:
    return lapack.dtrtrs(lower, right, lower=True)[0]
