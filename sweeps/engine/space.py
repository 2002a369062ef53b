"""The search space and the first configuration, fitted to the dataset and checked."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields
from typing import Any

from ray import tune
from ray.tune.search.sample import Categorical, Domain, Float, Integer, Quantized

from searchers.space import Space
from sweeps.engine.sweep import Sweep
from trainables.encoders.encoder import MOST_TUNED_BLOCKS
from trainables.errors import UserError
from trainables.models.decoders import DECODERS
from trainables.models.network import CELLS, POOLINGS
from trainables.training.settings import Settings

Config = dict[str, Any]

_CHOICES = {
    "cell": tuple(CELLS),
    "pooling": POOLINGS,
    "tuned_blocks": range(MOST_TUNED_BLOCKS + 1),
    "sampled_softmax": (True, False),
}
_SHARES = ("dropout", "label_smoothing")
_WHOLE_NUMBERS = [field.name for field in fields(Settings) if field.type is int]


def default_settings(images: int) -> Settings:
    """Fewer training images want smaller batches and more passes; more want a larger network."""
    batch_size = min(128, max(4, 2 ** round(math.log2(32 * math.sqrt(images / 6_000)))))
    if images < 1_500:
        return Settings(epochs=24, batch_size=batch_size, hidden_size=192, lr=2e-3)
    if images < 20_000:
        return Settings(batch_size=batch_size)
    return Settings(epochs=10, batch_size=batch_size, hidden_size=512, lr=2e-3, dropout=0.15)


def default_space(centre: Settings) -> Config:
    return {
        "epochs": tune.randint(centre.epochs // 2, centre.epochs * 3 // 2 + 1),
        "lr": tune.loguniform(centre.lr / 3, centre.lr * 3),
        "hidden_size": tune.qrandint(128, centre.hidden_size * 2, 64),
        "dropout": tune.uniform(max(0, centre.dropout - 0.2), centre.dropout + 0.2),
        "batch_size": tune.choice(
            [centre.batch_size // 2, centre.batch_size, centre.batch_size * 2]
        ),
    }


def plan_search(sweep: Sweep, images: int, tunable_encoder: bool) -> tuple[Config, Config]:
    """The space, and the configuration in it that is tried first."""
    defaults = default_settings(images)
    space = dict(default_space(defaults) if sweep.space is None else sweep.space)
    _check_names({**space, **(sweep.first or {})})
    # A script's space may name parts that another --encoder or --decoder doesn't have.
    unused = [] if tunable_encoder else ["tuned_blocks", "encoder_lr"]
    unused += ["cell"] if DECODERS[sweep.decoder].convolutional else []
    wanted = {name: value for name, value in (sweep.first or {}).items() if name not in unused}
    space = {name: value for name, value in space.items() if name not in unused}
    # What the space leaves out is the same in every trial.
    for name, value in asdict(defaults).items():
        if name in wanted or name == "epochs" or value != getattr(Settings, name):
            space.setdefault(name, wanted.get(name, value))
    with _as_user_error():
        Space(space)  # which refuses what no searcher can search
    _check_values(space)
    if sweep.max_epochs:
        space["epochs"] = _at_most(space["epochs"], sweep.max_epochs)
    first = {name: _nearest(space[name], getattr(defaults, name)) for name in space} | wanted
    if sweep.max_epochs:
        first["epochs"] = min(first["epochs"], sweep.max_epochs)
    with _as_user_error():
        Space(space).check(first)
    return space, first


def possible_values(domain: Any) -> list[Any]:
    """Every choice, or every whole number; of a continuous range, its two ends."""
    if isinstance(domain, Categorical):
        return list(domain.categories)
    if isinstance(domain, Integer):
        sampler = domain.get_sampler()
        step = int(sampler.q) if isinstance(sampler, Quantized) else 1
        return list(range(domain.lower, domain.upper + (step > 1), step))
    return [float(domain.lower), float(domain.upper)] if isinstance(domain, Float) else [domain]


def describe(domain: Any) -> Any:
    """The domain as JSON, for telling whether a sweep's space has changed."""
    if isinstance(domain, Categorical):
        return {"choice": list(domain.categories)}
    if not isinstance(domain, Integer | Float):
        return domain
    sampler = domain.get_sampler()
    step = {"step": sampler.q} if isinstance(sampler, Quantized) else {}
    ends = possible_values(domain)
    scale = type(getattr(sampler, "sampler", sampler)).__name__.strip("_").lower()
    return {scale: [ends[0], ends[-1]], **step}


@contextmanager
def _as_user_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UserError(str(error).replace("points_to_evaluate", "The sweep's `first`")) from None


def _at_most(epochs: Any, most: int) -> Any:
    if not isinstance(epochs, Domain):
        return min(epochs, most)
    least = min(*possible_values(epochs), -(-most // 2))
    return tune.randint(least, most + 1) if least < most else most


def _nearest(domain: Any, value: Any) -> Any:
    values = possible_values(domain)
    if isinstance(domain, Float) and not isinstance(domain.get_sampler(), Quantized):
        return min(max(value, values[0]), values[1])
    if isinstance(value, str) or any(not isinstance(other, int | float) for other in values):
        return value if value in values else values[0]
    return min(values, key=lambda other: abs(other - value))


def _check_names(config: Mapping[str, Any]) -> None:
    known = [field.name for field in fields(Settings)]
    if unknown := [name for name in config if name not in known]:
        raise UserError(f"There is no setting called {unknown[0]!r}. Use {', '.join(known)}.")


def _check_values(space: Config) -> None:
    for name, domain in space.items():
        for value in possible_values(domain):
            if name in _CHOICES:
                fits, wanted = value in _CHOICES[name], ", ".join(map(str, _CHOICES[name]))
            elif name in _WHOLE_NUMBERS:
                fits, wanted = isinstance(value, int) and value > 0, "whole numbers from 1 up"
            elif name in _SHARES:
                fits, wanted = isinstance(value, int | float) and 0 <= value < 1, "0 to below 1"
            else:
                fits, wanted = isinstance(value, int | float) and value >= 0, "numbers from 0 up"
            if not fits:
                raise UserError(f"{name} can't be {value!r}. Use {wanted}.")
