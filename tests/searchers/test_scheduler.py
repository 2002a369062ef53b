from types import SimpleNamespace

import numpy as np
import pytest
from ray import tune
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter

from searchers import NMFOSearch, OHHOSearch, SwarmScheduler
from searchers.allocation import MAX_PAUSED
from searchers.simulation import SimulatedTrial, simulate

SPACE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1), "epochs": tune.randint(4, 21)}


@pytest.fixture(params=[NMFOSearch, OHHOSearch])
def search(request):
    return lambda seed=0, **options: request.param(seed=seed, length_key="epochs", **options)


def curve(config):
    """Longer than the trial's epochs, so that only the scheduler can end it there."""
    return (config["x"] - 0.7) ** 2 + (config["y"] - 0.2) ** 2 + 1 / np.arange(1, 31)


def run(searcher, curve=curve, **options):
    return simulate(searcher, SwarmScheduler(max_t=20), SPACE, curve, **options)


@pytest.mark.parametrize("workers", [1, 4])
def test_good_trials_reach_their_length_and_most_stop_early(search, workers):
    trials = run(search(), workers=workers, num_samples=30).trials
    assert all(trial.is_finished() for trial in trials)
    assert all(trial.steps_run <= trial.config["epochs"] for trial in trials)
    best = min(trials, key=lambda trial: trial.curve[trial.config["epochs"] - 1])
    assert best.steps_run == best.config["epochs"]
    assert np.median([trial.steps_run for trial in trials]) <= 3


def test_a_small_time_budget_trains_the_default_and_ends_on_finished_trials(search):
    finished = 0
    for seed in range(12):
        searcher = search(seed, points_to_evaluate=[{"x": 0.6, "y": 0.3, "epochs": 12}])
        trials = run(searcher, workers=2, steps=120).trials
        assert sum(trial.steps_run for trial in trials) == 120
        assert trials[0].steps_run == 12
        assert [searcher.origin(trial.trial_id) for trial in trials].count("initial") <= 5
        best = min(trials, key=lambda trial: trial.curve[trial.steps_run - 1])
        finished += best.steps_run == best.config["epochs"] > 12
    assert finished >= 9  # now and then, a late trial takes the lead just as time runs out


def test_a_poor_default_is_given_up(search):
    trials = run(search(points_to_evaluate=[{"x": 0, "y": 1}]), workers=2, steps=120).trials
    assert trials[0].steps_run < 20


def test_few_trials_stay_paused(search):
    trials = run(search(), workers=4, steps=400).trials
    assert len(trials) > MAX_PAUSED + 4 >= sum(not trial.is_finished() for trial in trials)


def test_a_diverged_trial_is_stopped(search):
    def diverging(config):
        return curve(config) * (np.nan if config["x"] < 0.4 else 1)

    trials = run(search(), diverging, num_samples=16).trials
    assert {trial.steps_run for trial in trials if trial.config["x"] < 0.4} == {1}


def test_paused_trials_take_no_slot_of_a_concurrency_limit(search):
    trials = run(ConcurrencyLimiter(search(), 2), workers=2, num_samples=20).trials
    assert [trial.is_finished() for trial in trials] == [True] * 20
    assert min(trial.steps_run for trial in trials) == 1


def test_fractions_of_epochs_and_repeated_results():
    searcher = NMFOSearch(SPACE, "loss", "min", length_key="epochs", time_attr="epoch")
    controller = SimpleNamespace(search_alg=SimpleNamespace(searcher=searcher), get_trials=list)
    scheduler = SwarmScheduler(max_t=20)

    def decide(trial_id, epoch):
        result = {"epoch": epoch, "loss": 1 / epoch}
        return scheduler.on_trial_result(controller, SimulatedTrial(trial_id, {}, []), result)

    results = [{"epoch": 0.125, "loss": 8}]
    searcher.add_trial("old", {"epochs": 4}, origin="initial", results=results, status="unfinished")
    assert decide("old", 0.125) == "PAUSE"  # the initial design comes first
    assert searcher.history.records["old"].steps == [0.125]
    decisions = [decide("old", epoch) for epoch in (0.25, 0.375, 0.5, 4)]
    assert decisions == ["CONTINUE", "PAUSE", "CONTINUE", "STOP"]
    assert [decide("unknown", epoch) for epoch in (1, 20)] == ["CONTINUE", "STOP"]


def test_another_searcher_is_refused():
    controller = SimpleNamespace(search_alg=BasicVariantGenerator())
    with pytest.raises(ValueError, match="needs a swarm searcher"):
        SwarmScheduler().on_trial_add(controller, None)


def trials_from_the_centre(losses, seed, steps):
    first = {"x": 0.5, "y": 0.5, "epochs": 12}
    searcher = NMFOSearch(seed=seed, length_key="epochs", points_to_evaluate=[first])
    return run(searcher, losses, workers=2, steps=steps).trials


@pytest.mark.parametrize("seed", range(4))
def test_a_trial_behind_all_that_came_as_far_gives_way_to_a_new_one(seed):
    def only_the_default_is_good(config):
        return 0.15 * (config["x"] != 0.5) + 0.3 / np.arange(1, 31) + config["y"] / 20

    default, *others = trials_from_the_centre(only_the_default_is_good, seed, steps=24)
    assert default.steps_run == 12
    assert max(trial.steps_run for trial in others) < 9  # the rung after 3


@pytest.mark.parametrize("seed", range(4))
def test_a_trial_behind_all_others_gives_way_to_a_new_one(seed):
    def only_the_default_is_good(config):
        return 0.3 * (config["x"] != 0.5) + 1 / np.arange(1, 31) + config["y"] / 100

    trials = trials_from_the_centre(only_the_default_is_good, seed, steps=16)
    assert max(trials, key=lambda trial: trial.curve[0]).steps_run <= 3  # in the last moments
