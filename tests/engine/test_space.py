import importlib
from dataclasses import replace

import pytest
from ray import tune

from sweeps.engine import Sweep
from sweeps.engine.space import plan_search, possible_values
from trainables.errors import UserError

SCRIPTS = ["flickr8k_nmfo", "flickr8k_ohho", "flickr30k_nmfo", "coco_nmfo"]


def script(name):
    return importlib.import_module(f"sweeps.{name}").sweep


@pytest.mark.parametrize("sweep", [Sweep(), *map(script, SCRIPTS)])
@pytest.mark.parametrize("images", [3, 300, 6_000, 113_000])
@pytest.mark.parametrize("most", [1, 2, 7, 50])
def test_the_first_configuration_fits_the_space_and_the_epoch_limit(sweep, images, most):
    space, first = plan_search(replace(sweep, max_epochs=most), images, tunable_encoder=True)
    assert max(possible_values(space["epochs"])) == most
    for name, domain in space.items():
        assert min(possible_values(domain)) <= first[name] <= max(possible_values(domain))


def test_defaults_follow_the_size_of_the_data():
    small, large = (plan_search(Sweep(), images, True)[1] for images in (300, 113_000))
    assert small["batch_size"] < large["batch_size"]
    assert small["hidden_size"] < large["hidden_size"]
    assert small["epochs"] > large["epochs"]


def test_parts_that_a_model_lacks_are_not_searched():
    space, _ = plan_search(replace(script("flickr8k_ohho"), decoder="cnn"), 6_000, False)
    assert not {"tuned_blocks", "encoder_lr", "cell"} & set(space)


@pytest.mark.parametrize(
    ("space", "first", "message"),
    [
        ({"learning_rate": 0.1}, None, "no setting called 'learning_rate'"),
        ({"hidden_size": tune.uniform(64, 128)}, None, "whole numbers"),
        ({"cell": tune.choice(["gru"])}, None, "cell can't be 'gru'"),
        ({"tuned_blocks": tune.randint(0, 9)}, None, "tuned_blocks can't be 5"),
        ({"dropout": tune.uniform(0, 2)}, None, "dropout can't be 2"),
        ({"lr": -1}, None, "lr can't be -1"),
        ({"lr": tune.grid_search([0.1, 0.2])}, None, "grid_search"),
        ({"lr": tune.randn()}, None, "'lr'"),
        ({"lr": tune.uniform(0.1, 0.2)}, {"lr": 0.3}, "outside the search space"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused(space, first, message):
    with pytest.raises(UserError, match=message):
        plan_search(Sweep(space=space, first=first), 6_000, True)
