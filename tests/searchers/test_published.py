"""The published rules, against values worked out from their equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ray import tune

from searchers import HHOSearch, MFOSearch, NMFOSearch, OHHOSearch
from searchers.hawks import HHO, OHHO, Draws, levy_flight, pounce
from searchers.moths import MFO, NMFO, correlation, spiral
from searchers.swarm import leader_count


class Dice:
    """A random generator whose draws are known: each call takes the next number or array."""

    def __init__(self, *draws):
        self.draws = list(draws)

    def random(self, shape):
        return np.broadcast_to(self.draws.pop(0), shape)

    standard_normal = random

    def uniform(self, low, high, shape):
        return low + (high - low) * self.random(shape)

    def integers(self, high, size):
        return np.zeros(size, int)


def hawk_draws(e0, r, jump=1.0):
    """The uniform numbers from which Draws.make gets these values, for each hawk."""
    e0, r = np.array(e0), np.array(r)
    rest = [np.zeros_like(r)] * 4
    return np.array([(e0 + 1) / 2, 0 * r + 1 - jump / 2, 0 * r, r, *rest])[..., None]


def test_spiral():
    landing = spiral(np.full(4, 0.2), np.full(4, 0.6), np.array([0, -0.5, 0.25, 1]))
    assert_allclose(landing, [0.4, -0.242612, 0, 1.087313], atol=1e-6)


@pytest.mark.parametrize(
    ("moth", "flame", "expected"),
    [
        ([0.1, 0.2, 0.3], [0.2, 0.6, 0.4], 0.5),
        ([0.1, 0.9], [0.5, 0.4], -1),
        ([0.1], [0.7], 1),
        ([0.1, 0.1, 0.1], [0.2, 0.6, 0.4], 1),
    ],
)
def test_correlation(moth, flame, expected):
    assert_allclose(correlation(np.array([moth]), np.array([flame])), [expected])


def test_flames_go_out_one_by_one():
    assert [leader_count(10, share) for share in (0, 0.1, 0.5, 0.9, 1)] == [10, 9, 6, 2, 1]


def test_mfo_iterations():
    swarm = MFO(np.array([[0.1], [0.5], [0.9]]), np.array([3.0, 1, 2]), Dice(0.4, 0))
    # Halfway, two flames are lit (0.5 and 0.9), and t = −1.5 + 2.5 · 0.4 = −0.5.
    assert_allclose(swarm.ask(0.5)[:, 0], [0.257388, 0.657388, 0.9], atol=1e-6)
    swarm.tell(np.array([5, 0.5, 4]))
    assert_allclose(swarm.flames[:, 0], [0.657388, 0.5, 0.9], atol=1e-6)
    # At the end one flame is lit, and t = −2.
    assert_allclose(swarm.ask(1)[:, 0], [0.711522, 0.657388, 0.690222], atol=1e-6)


def test_nmfo_scales_the_spiral_by_the_correlation():
    moths = np.array([[0.1, 0.2, 0.3], [0.2, 0.6, 0.4]])
    swarm = NMFO(moths, np.array([2.0, 1]), Dice(0.5))  # t = 0, whatever the progress
    assert_allclose(swarm.ask(1), [[0.25, 0.8, 0.45], [0.2, 0.6, 0.4]])


@pytest.mark.parametrize(
    ("energy", "q", "r", "expected"),
    [
        (1.2, 0.7, 0.1, 0.9 - 0.5 * abs(0.9 - 2 * 0.25 * 0.2)),
        (-1.0, 0.3, 0.9, (0.6 - 0.45) - 0.1 * 0.8),
        (0.5, 0.7, 0.5, (0.6 - 0.2) - 0.5 * abs(1.5 * 0.6 - 0.2)),
        (-0.4, 0.7, 0.9, 0.6 + 0.4 * abs(0.6 - 0.2)),
        (0.8, 0.7, 0.4, 0.6 - 0.8 * abs(1.5 * 0.6 - 0.2)),
        (0.4, 0.7, 0.4, 0.6 - 0.4 * abs(1.5 * 0.6 - 0.45)),
    ],
)
def test_each_hawk_move(energy, q, r, expected):
    draws = Draws(*np.array([energy, 1.5, q, r, 0.5, 0.25, 0.1, 0.8])[:, None, None])
    hawk, rabbit, mean, peer = np.array([0.2, 0.6, 0.45, 0.9])[:, None, None]
    assert_allclose(pounce(hawk, rabbit, mean, peer, draws), [[expected]])


def test_levy_flight():
    flight = levy_flight((1,), Dice([[2.0], [-8.0]], 0.5))
    assert_allclose(flight, [0.5 * 0.01 * 2 * 0.6965745 / 4], rtol=1e-6)


def hunt(rules):
    """Halfway through, so E = E₀. One hawk besieges and two dive; only the last dive gains."""
    dice = Dice(hawk_draws(e0=[0.25, 0.5, -0.5], r=[0.9, 0.1, 0.1]), 1.0, 1.0)
    swarm = rules(np.array([[0.2], [0.4], [0.6]]), np.array([3.0, 2, 1]), dice)
    assert_allclose(swarm.ask(0.5)[:, 0], [0.5, 0.5, 0.6])
    swarm.tell(np.array([4, 2.5, 0.5]))
    assert_allclose(swarm.ask(0.5), [[0.5069657]], atol=1e-6)
    return swarm


def test_hho_keeps_a_worse_besiege_but_no_worse_dive():
    swarm = hunt(HHO)
    swarm.tell(np.array([2.1]))
    assert_allclose(swarm.points[:, 0], [0.5, 0.4, 0.6])
    assert_allclose(swarm.losses, [4, 2, 0.5])


def test_ohho_keeps_only_gains_and_tries_the_opposites_of_the_best():
    swarm = hunt(OHHO)
    swarm.tell(np.array([1.5]))
    assert_allclose(swarm.ask(0.5)[:, 0], [0.4, 0.4930343], atol=1e-6)
    swarm.tell(np.array([0.1, 9]))
    assert_allclose(swarm.points[:, 0], [0.2, 0.5069657, 0.4], atol=1e-6)
    assert_allclose(swarm.rabbit, [0.4])


@pytest.mark.parametrize("search", [MFOSearch, NMFOSearch, HHOSearch, OHHOSearch])
def test_the_searcher_follows_its_swarm_and_waits_for_each_batch(search):
    space = {name: tune.uniform(0, 1) for name in "xyz"}
    searcher = search(space, "loss", "min", seed=4, guided=False, num_samples=25)
    rng = np.random.default_rng(4)
    batch, swarm, started = rng.random((5, 3)), None, 0
    while started + len(batch) < 25:
        ids = [str(started + number) for number in range(len(batch))]
        assert_allclose([list(searcher.suggest(trial).values()) for trial in ids], batch)
        assert searcher.suggest("too early") is None
        losses = ((batch - 0.7) ** 2).sum(axis=1)
        for trial, loss in zip(ids, losses, strict=True):
            searcher.on_trial_complete(trial, {"loss": loss})
        if swarm:
            swarm.tell(losses)
        swarm = swarm or search.rules(batch, losses, rng)
        started += len(batch)
        batch = swarm.ask(started / 25)
