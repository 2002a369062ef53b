import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ray import tune
from ray.tune.impl.placeholder import create_resolvers_map, inject_placeholders

from searchers import NMFOSearch
from searchers.space import Space

DOMAINS = [
    tune.uniform(-2, 3),
    tune.loguniform(1e-5, 1e-1),
    tune.quniform(0.1, 0.7, 0.1),
    tune.qloguniform(1e-4, 1e-1, 5e-5),
    tune.randint(-3, 4),
    tune.qrandint(3, 20, 4),
    tune.qrandint(1, 5, 1),
    tune.lograndint(1, 100),
    tune.qlograndint(8, 256, 8),
    tune.choice([64, 16, 32.5]),
    tune.choice(["relu", None, (1, 2), {"a": 1}]),
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(DOMAINS), st.floats(0, 1))
def test_values_are_valid_and_survive_a_round_trip(domain, coordinate):
    space = Space({"x": domain})
    point = space.snap(np.array([[coordinate]]))[0]
    config = space.decode(point)
    assert domain.is_valid(config["x"])
    assert space.encode(config) == pytest.approx(point, abs=1e-9)


@pytest.mark.parametrize("domain", [DOMAINS[2], *DOMAINS[4:7], *DOMAINS[8:10]])
def test_a_finite_axis_has_just_the_values_that_tune_samples(domain):
    space = Space({"x": domain})
    values = [space.decode(point)["x"] for point in space.grid()]
    sampled = sorted(set(domain.sample(size=3000, random_state=0)))
    assert values == pytest.approx(sampled)
    assert {type(value) for value in values} <= {int, float}


def test_nesting_and_constants_are_kept():
    template = {"a": {"b": tune.uniform(0, 4), "c": {}}, "d": [1, (tune.randint(0, 9), "e")]}
    space = Space({**template, "one": tune.choice(["only"])})
    config = space.decode(space.encode({"a/b": 1.0, "d": [1, [7, "e"]]}))
    assert config == {"a": {"b": 1.0, "c": {}}, "d": [1, (7, "e")], "one": "only"}


def test_unordered_choices_are_equally_far_apart():
    space = Space({"x": tune.choice(list("abcd"))})
    features = space.features(np.array(list(space.grid())))
    assert len({np.linalg.norm(features[0] - other) for other in features[1:]}) == 1


@pytest.mark.parametrize("through_tune", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: tune.grid_search([1, 2]),
        lambda: tune.sample_from(lambda config: 1),
        lambda: tune.randn(),
        lambda: tune.qrandn(0, 1, 0.1),
        lambda: tune.choice([]),
        lambda: tune.choice([{"inner": tune.uniform(0, 1)}, 2]),
        lambda: tune.randint(3, 3),
    ],
)
def test_what_cannot_be_searched_is_refused_by_name(make, through_tune):
    space = {"fine": tune.uniform(0, 1), "net": {"odd": make()}}
    if through_tune:
        space = inject_placeholders(space, create_resolvers_map())
    with pytest.raises(ValueError, match="'net/odd'"):
        NMFOSearch().set_search_properties("loss", "min", space)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"points_to_evaluate": [{"x": 2}]}, "'x'"),
        ({"points_to_evaluate": [{"kind": "c"}]}, "'kind'"),
        ({"points_to_evaluate": [{"typo": 0.5}]}, "'typo'"),
        ({"length_key": "epochs"}, "'epochs'"),
        ({"length_key": "kind"}, "'kind'"),
        ({"num_samples": 0}, "num_samples"),
        ({"mode": "best"}, "'best'"),
    ],
)
def test_a_wrong_option_is_refused_by_name(options, name):
    with pytest.raises(ValueError, match=name):
        NMFOSearch({"x": tune.uniform(0, 1), "kind": tune.choice(["a", "b"])}, **options)
