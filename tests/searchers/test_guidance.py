"""The model behind guided search, and the moves that it picks from."""

import numpy as np
import pytest
from ray import tune
from scipy.optimize import check_grad

from searchers import NMFOSearch, OHHOSearch
from searchers.gaussian_process import Inputs, Kernel, Posterior
from searchers.hawks import HHO
from searchers.moths import MFO, NMFO
from searchers.simulation import simulate


def random_inputs(rng, count):
    return Inputs(rng.random((count, 4)), rng.random(count), rng.integers(5, size=count))


def test_the_kernels_gradient_is_that_of_its_cost():
    rng = np.random.default_rng(0)
    kernel = Kernel(feature_axes=np.array([0, 1, 1, 2]))
    data = (random_inputs(rng, 15), rng.normal(size=15), np.eye(15) * 0.1)
    error = check_grad(
        lambda logs: kernel._cost(logs, *data)[0],
        lambda logs: kernel._cost(logs, *data)[1],
        rng.normal(size=7) / 2,
    )
    assert error < 1e-4


def test_a_running_trial_shrinks_the_variance_and_leaves_the_mean():
    rng = np.random.default_rng(0)
    kernel, inputs, targets = Kernel(np.arange(4)), random_inputs(rng, 9), rng.normal(size=8)
    known, running = (Inputs(*(part[rows] for part in inputs)) for rows in (slice(8), [8]))
    mean, variance = Posterior(kernel, known, targets, np.zeros(8)).predict(running, True)
    posterior = Posterior(kernel, inputs, targets, np.zeros(9))
    assert np.allclose(posterior.predict(running, count_pending=False), (mean, variance))
    new_mean, new_variance = posterior.predict(running, count_pending=True)
    assert new_mean == pytest.approx(mean)
    assert new_variance < variance / 10


@pytest.mark.parametrize("rules", [MFO, NMFO, HHO])
@pytest.mark.parametrize("place", [0.1, 0.5, 0.9])
def test_guided_moves_are_centred_on_their_leader_wherever_it_is(rules, place):
    rng = np.random.default_rng(0)
    leaders = np.full((20_000, 3), place)
    members = leaders + rng.uniform(-0.3, 0.3, leaders.shape)
    assert np.abs((rules.moves(members, leaders, 0.2, rng) - place).mean(axis=0)).max() < 0.015


@pytest.mark.parametrize("search", [NMFOSearch, OHHOSearch])
@pytest.mark.parametrize(
    "optimum", [(0.1, 0.1, 0.1), (0.5, 0.5, 0.5), (0.9, 0.9, 0.9), (0, 0.7, 1)]
)
def test_guided_search_finds_a_shifted_optimum(search, optimum):
    def distance(config):
        return [np.sum((np.array(list(config.values())) - optimum) ** 2)]

    space = {name: tune.uniform(0, 1) for name in "xyz"}
    replay = simulate(search(seed=0), None, space, distance, num_samples=35)
    assert min(replay.scores) < 0.05**2
