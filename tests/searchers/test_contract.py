"""What every searcher promises, guided or as published."""

from functools import partial

import numpy as np
import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import ConcurrencyLimiter, Searcher

from searchers import HHOSearch, MFOSearch, NMFOSearch, OHHOSearch, SwarmScheduler
from searchers.simulation import simulate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SEARCHERS = [NMFOSearch, OHHOSearch, MFOSearch, HHOSearch]
SPACE = {
    "lr": tune.loguniform(1e-4, 1),
    "net": {"width": tune.randint(1, 65), "kind": tune.choice(["a", "b", "c"]), "depth": 3},
}


@pytest.fixture(params=SEARCHERS)
def guided(request):
    return partial(request.param, seed=0)


@pytest.fixture(params=[True, False], ids=["guided", "published"])
def search(guided, request):
    return partial(guided, guided=request.param)


def loss(config):
    net = config["net"]
    return np.log10(config["lr"] / 0.03) ** 2 + abs(net["width"] - 20) / 20 + (net["kind"] != "b")


def curve(config):
    return loss(config) + 1 / np.arange(1, 10)


def drive(searcher, numbers, outcome=lambda config: {"result": {"loss": loss(config)}}):
    configs = []
    for number in numbers:
        configs.append(searcher.suggest(str(number)))
        searcher.on_trial_complete(str(number), **outcome(configs[-1]))
    return configs


def test_max_mirrors_min_and_a_seed_fixes_the_proposals(search):
    lowest = drive(search(SPACE, "loss", "min"), range(16))
    negated = lambda config: {"result": {"gain": -loss(config)}}  # noqa: E731
    assert drive(search(SPACE, "gain", "max"), range(16), negated) == lowest
    assert drive(search(SPACE, "loss", "min", seed=1), range(2)) != lowest[:2]


def test_save_and_restore_change_nothing(search, tmp_path):
    original, restored = search(SPACE, "loss", "min", num_samples=24), search(seed=5)
    drive(original, range(12))
    unfinished = original.suggest("12")
    original.save(str(tmp_path / "state"))
    restored.restore(str(tmp_path / "state"))
    for searcher in (original, restored):
        searcher.on_trial_complete("12", {"loss": loss(unfinished)})
    assert drive(restored, range(13, 24)) == drive(original, range(13, 24))
    assert restored.suggest("24") == Searcher.FINISHED


def test_a_restored_searcher_takes_a_new_runs_budget_afresh(search, tmp_path):
    finished, restored = search(), search()
    simulate(finished, SwarmScheduler(max_t=9), SPACE, curve, num_samples=6)
    finished.save(str(tmp_path / "state"))
    restored.restore(str(tmp_path / "state"))
    restored.set_search_properties("score", "min", {}, num_samples=3)
    assert all(isinstance(config, dict) for config in drive(restored, range(6, 9)))
    assert restored.suggest("9") == Searcher.FINISHED


def test_trials_lost_in_a_restore_do_not_stall_it(search, tmp_path):
    limited = ConcurrencyLimiter(search(SPACE, "loss", "min", num_samples=9), max_concurrent=2)
    assert [limited.suggest(trial) is None for trial in "abc"] == [False, False, True]
    limited.save(str(tmp_path / "state"))
    limited.restore(str(tmp_path / "state"))
    assert all(isinstance(config, dict) for config in drive(limited, range(7)))


def test_given_points_come_first_and_exactly(search):
    full = {"lr": 0.0123, "net": {"width": 7, "kind": "c", "depth": 3}}
    searcher = search(SPACE, "loss", "min", points_to_evaluate=[full, {"net": {"width": 9}}])
    first, second, _ = drive(searcher, range(3))
    assert first == full
    assert (second["net"]["width"], second["lr"]) == (9, pytest.approx(0.01))
    assert [searcher.origin(trial) for trial in "012"] == ["given", "given", "initial"]


@pytest.mark.parametrize(
    "bad",
    [{"error": True}, {}, {"result": {}}]
    + [{"result": {"loss": value}} for value in (np.nan, np.inf, -np.inf, 1e300, None)],
)
def test_bad_results_never_stall_it(search, bad):
    searcher = search(SPACE, "loss", "min", num_samples=12)
    searcher.on_trial_result("unknown", {"loss": 1})
    searcher.on_trial_complete("unknown", error=True)
    configs = drive(searcher, range(7), lambda config: bad) + drive(searcher, range(7, 12))
    assert all(1e-4 <= config["lr"] <= 1 for config in configs)


@pytest.mark.parametrize("dimensions", [1, 30])
def test_few_and_many_dimensions(search, dimensions):
    space = {f"x{axis}": tune.uniform(-1, 1) for axis in range(dimensions)}
    bowl = lambda config: [sum((x - 0.4) ** 2 for x in config.values())]  # noqa: E731
    replay = simulate(search(), None, space, bowl, num_samples=20)
    assert len(replay.trials) == 20
    assert all(abs(x) <= 1 for trial in replay.trials for x in trial.config.values())


@pytest.mark.parametrize("scheduler", [ASHAScheduler, SwarmScheduler])
@pytest.mark.parametrize(
    ("workers", "budget"),
    [
        (2, {"num_samples": 6}),
        (8, {"num_samples": 7}),
        (1, {"num_samples": 11}),
        (2, {"steps": 45}),
    ],
)
def test_it_ends_and_a_third_of_the_trials_are_the_swarms(search, scheduler, workers, budget):
    searcher = search(points_to_evaluate=[{"lr": 0.01}])
    replay = simulate(searcher, scheduler(max_t=9), SPACE, curve, workers=workers, **budget)
    origins = [searcher.origin(trial.trial_id) for trial in replay.trials]
    assert 3 * origins.count("swarm") >= len(origins) >= 6
    if "num_samples" in budget:
        assert [trial.is_finished() for trial in replay.trials] == [True] * budget["num_samples"]


def test_a_time_budget_ends_it(search):
    now = [100.0]
    searcher = search(SPACE, "loss", "min", time_budget_s=60, clock=lambda: now[0])
    searcher.spend(30)
    drive(searcher, range(2))
    now[0] += 29
    assert isinstance(drive(searcher, [2])[0], dict)
    now[0] += 1
    assert searcher.suggest("3") == Searcher.FINISHED


def test_it_goes_on_from_a_journal(search):
    options = {"points_to_evaluate": [{"lr": 0.01}]}
    earlier = search(**options)
    replay = simulate(earlier, SwarmScheduler(max_t=9), SPACE, curve, num_samples=8)
    searcher = search(SPACE, "score", "min", num_samples=12, **options)
    for trial in replay.trials:
        scores = enumerate(trial.curve[: trial.steps_run], start=1)
        searcher.add_trial(
            f"old {trial.trial_id}",
            trial.config,
            origin=earlier.origin(trial.trial_id),
            results=[{"training_iteration": step, "score": score} for step, score in scores],
            status="completed" if trial.steps_run == 9 else "stopped",
        )
    more = simulate(searcher, SwarmScheduler(max_t=9), {}, curve, num_samples=99).trials
    assert [searcher.origin(trial.trial_id) for trial in more] == ["swarm"] * 4


def test_guided_search_learns_from_evaluated_points(guided):
    searcher = guided({"x": tune.uniform(0, 1)}, "loss", "min", num_samples=1)
    for x in np.linspace(0, 1, 9):
        searcher.add_evaluated_point({"x": x}, (x - 0.8) ** 2)
    searcher.add_evaluated_point({"x": 0.05}, np.nan, error=True)
    searcher.add_evaluated_point({"x": 0.2}, 0.5, pruned=True, intermediate_values=[0.9, 0.6])
    assert searcher.suggest("new")["x"] == pytest.approx(0.8, abs=0.1)


def test_guided_search_never_waits_or_repeats_and_uses_up_a_small_space(guided):
    space = {"a": tune.lograndint(1, 9), "b": tune.choice(["x", "y"]), "n": tune.randint(1, 9)}
    searcher = guided(space, "loss", "min", length_key="n", points_to_evaluate=[{"a": 2}] * 2)
    configs = [searcher.suggest(str(number)) for number in range(16)]
    assert len({(config["a"], config["b"]) for config in configs}) == 16
    assert searcher.suggest("16") == Searcher.FINISHED


def test_guided_search_finds_the_optimum_though_a_region_crashes(guided):
    def outcome(config):
        return {"error": True} if config["lr"] > 0.2 else {"result": {"loss": loss(config)}}

    configs = drive(guided(SPACE, "loss", "min", num_samples=40), range(40), outcome)
    assert min(map(loss, configs)) < 0.15  # one random point in 350 is as good
    assert sum(config["lr"] > 0.2 for config in configs) <= 7


def test_a_space_of_constants_is_one_trial(search):
    searcher = search({"x": 1}, "loss", "min")
    assert [searcher.suggest(trial) for trial in "ab"] == [{"x": 1}, Searcher.FINISHED]
