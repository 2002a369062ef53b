"""A Gaussian process over configurations and how far they have been trained."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

# Log-normal priors, as (median, sigma).
LENGTH_SCALE_PRIOR = (0.7, 0.7)
PRIORS = {"memory": (2.5, 0.7), "shared": (1.0, 1.0), "own": (0.1, 1.0), "noise": (0.01, 1.0)}
TREND = 0.25
FIT_ITERATIONS = 12


class Inputs(NamedTuple):
    features: np.ndarray  # [n, features], from 0 to 1
    maturity: np.ndarray  # [n], from 0 at the first step to 1 at the last
    trial: np.ndarray  # [n], equal for inputs of one trial


class Kernel:
    """exp(−|τ − τ'| / memory) · (shared · Matérn-3/2 + own · [same trial] + 0.1) + 1 + ττ' + φ·φ'

    τ is maturity, and φ a linear and a quadratic trend in each feature. Features that belong to
    the same axis share a length scale.
    """

    def __init__(self, feature_axes: np.ndarray) -> None:
        self._feature_axes = feature_axes
        self._axes = len(set(feature_axes))
        medians, self._sigmas = np.array([LENGTH_SCALE_PRIOR] * self._axes + [*PRIORS.values()]).T
        self._prior = np.log(medians)
        self._set(self._prior)

    def __call__(self, a: Inputs, b: Inputs) -> np.ndarray:
        return self._terms(a, b)[0] + _trends(a) @ _trends(b).T

    def variance(self, inputs: Inputs) -> np.ndarray:
        return self.shared + self.own + 0.1 + (_trends(inputs) ** 2).sum(axis=1)

    def fit(self, inputs: Inputs, targets: np.ndarray, extra_noise: np.ndarray) -> None:
        """Moves the parameters towards their most probable values."""
        trends = _trends(inputs)
        fixed = trends @ trends.T + np.diag(extra_noise)
        result = minimize(
            self._cost,
            self._logs,
            (inputs, targets, fixed),
            method="L-BFGS-B",
            jac=True,
            bounds=np.c_[self._prior - 4 * self._sigmas, self._prior + 4 * self._sigmas],
            options={"maxfun": FIT_ITERATIONS, "ftol": 1e-4},
        )
        self._set(result.x)

    def _set(self, logs: np.ndarray) -> None:
        self._logs = logs
        self.length_scales = np.exp(logs[self._feature_axes])
        self.memory, self.shared, self.own, self.noise = np.exp(logs[self._axes :])

    def _terms(self, a: Inputs, b: Inputs) -> tuple[np.ndarray, ...]:
        scale = np.sqrt(3) / self.length_scales
        distance = cdist(a.features * scale, b.features * scale)
        lag = np.abs(a.maturity[:, None] - b.maturity) / self.memory
        recall = np.exp(-lag)
        decay = self.shared * recall * np.exp(-distance)
        shared = decay * (1 + distance)
        own = self.own * recall * (a.trial[:, None] == b.trial)
        return shared + own + 0.1 * recall, shared, own, decay, lag

    def _cost(
        self, logs: np.ndarray, inputs: Inputs, targets: np.ndarray, fixed: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The negative log posterior of the parameters, and its gradient."""
        self._set(logs)
        fitted, shared, own, decay, lag = self._terms(inputs, inputs)
        lower = _factor(fitted + fixed, self.noise)
        weights = cho_solve((lower, True), targets, check_finite=False)
        inverse = lapack.dpotri(lower, lower=True)[0]
        slope = (inverse + np.tril(inverse, -1).T - np.outer(weights, weights)) / 2  # d cost / d K

        # Σ pull_ij · (x_i − x_j)² for each feature, without forming the differences.
        pull, x = 3 * slope * decay, inputs.features / self.length_scales
        by_feature = 2 * (pull.sum(axis=1) @ x**2 - (x * (pull @ x)).sum(axis=0))
        gradient = np.r_[
            np.bincount(self._feature_axes, by_feature),
            np.vdot(slope, fitted * lag),
            np.vdot(slope, shared),
            np.vdot(slope, own),
            np.trace(slope) * self.noise,
        ]
        z = (logs - self._prior) / self._sigmas
        cost = targets @ weights / 2 + np.log(lower.diagonal()).sum() + z @ z / 2
        return cost, gradient + z / self._sigmas


class Posterior:
    """Inputs beyond the last target are results still to come: they shrink the variance only."""

    def __init__(
        self, kernel: Kernel, inputs: Inputs, targets: np.ndarray, extra_noise: np.ndarray
    ) -> None:
        self._kernel, self._inputs, self._known = kernel, inputs, len(targets)
        self._lower = _factor(kernel(inputs, inputs), kernel.noise + extra_noise)
        self._whitened = _solve(self._lower, np.pad(targets, (0, len(extra_noise) - len(targets))))

    def predict(self, inputs: Inputs, count_pending: bool) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances."""
        links = _solve(self._lower, self._kernel(inputs, self._inputs).T)
        mean = self._whitened[: self._known] @ links[: self._known]
        explained = (links[: None if count_pending else self._known] ** 2).sum(axis=0)
        return mean, np.maximum(self._kernel.variance(inputs) - explained, 1e-12)


def _trends(inputs: Inputs) -> np.ndarray:
    u = 2 * inputs.features - 1
    return np.column_stack(
        [np.ones(len(u)), inputs.maturity, TREND * u, TREND * (1.5 * u**2 - 0.5)]
    )


def _factor(covariance: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    covariance[np.diag_indices_from(covariance)] += noise
    return cholesky(covariance, lower=True, check_finite=False)


def _solve(lower: np.ndarray, right: np.ndarray) -> np.ndarray:
    return solve_triangular(lower, right, lower=True, check_finite=False)
