"""One hyperparameter as a coordinate from 0 to 1, in which Tune's own sampling is uniform."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from ray.tune.search import sample


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included: all of them, or the multiples of `step`."""

    low: float
    high: float
    step: float | None
    log: bool
    integer: bool
    ordered = True

    @property
    def size(self) -> float:
        if self.step is None:
            return math.inf if self.low < self.high else 1
        return round((self.high - self.low) / self.step) + 1

    def decode(self, coordinate: float) -> float:
        value = self.numbers(np.asarray(coordinate))
        return int(value) if self.integer else float(f"{value:.15g}" if self.step else value)

    def encode(self, value: Any) -> float:
        return float(self._coordinates(np.clip(value, self.low, self.high)))

    def holds(self, value: Any) -> bool:
        return _is_number(value) and self.low <= value <= self.high

    def nth(self, position: int) -> float:
        return self.low + position * (self.step or 0)

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        return self._coordinates(self.numbers(coordinates)) if self.step else coordinates

    def numbers(self, coordinates: np.ndarray) -> np.ndarray:
        start, end = self._ends()
        values = start + coordinates * (end - start)
        if self.log:
            values = np.exp(values)
        if self.step:
            values = np.round(values / self.step) * self.step
        return np.clip(values, self.low, self.high)

    def _coordinates(self, values: np.ndarray) -> np.ndarray:
        start, end = self._ends()
        return ((np.log(values) if self.log else values) - start) / (end - start)

    def _ends(self) -> tuple[float, float]:
        margin = (self.step or 0) / 2  # gives the first and last multiples their full share
        start, end = self.low - margin, self.high + margin
        return (math.log(start), math.log(end)) if self.log else (start, end)


class Choice:
    """One of a list, each with an equal part of the axis. Only numbers have an order."""

    def __init__(self, options: list[Any]) -> None:
        self.ordered = all(_is_number(option) for option in options)
        self.options: list[Any] = []
        for option in sorted(options) if self.ordered else options:
            if not self.holds(option):
                self.options.append(option)
        self.size = len(self.options)

    def decode(self, coordinate: float) -> Any:
        return self.options[self.indices(np.asarray(coordinate))]

    def encode(self, value: Any) -> float:
        return ([same(value, option) for option in self.options].index(True) + 0.5) / self.size

    def holds(self, value: Any) -> bool:
        return any(same(value, option) for option in self.options)

    def nth(self, position: int) -> Any:
        return self.options[position]

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        return (self.indices(coordinates) + 0.5) / self.size

    def numbers(self, coordinates: np.ndarray) -> np.ndarray:
        return np.array(self.options)[self.indices(coordinates)]

    def indices(self, coordinates: np.ndarray) -> np.ndarray:
        return np.minimum(coordinates * self.size, self.size - 1).astype(int)


Axis = Range | Choice


def make_axis(name: str, domain: sample.Domain) -> Axis:
    if isinstance(domain, sample.Categorical):
        if not domain.categories:
            raise ValueError(f"Can't search '{name}': its tune.choice is empty.")
        return Choice(domain.categories)
    if not isinstance(domain, sample.Float | sample.Integer):
        raise ValueError(f"Can't search '{name}': {type(domain).__name__} is an unknown domain.")
    low, high, sampler = domain.lower, domain.upper, domain.get_sampler()
    if not math.isfinite(high - low):
        raise ValueError(f"Can't search '{name}': it has no bounds. Use tune.uniform instead.")
    integer = isinstance(domain, sample.Integer)
    step: float | None = 1 if integer else None
    if isinstance(sampler, sample.Quantized):
        step, sampler = sampler.q, sampler.sampler
    if integer and step == 1:
        high -= 1  # as in Tune, which includes the upper bound only for larger steps
    if step:
        low, high = math.ceil(low / step - 1e-9) * step, math.floor(high / step + 1e-9) * step
        if not integer:  # 3 * 0.1 lies above 0.3
            low, high = float(f"{low:.15g}"), float(f"{high:.15g}")
    if low > high:
        raise ValueError(f"Can't search '{name}': no value lies within {domain.domain_str}.")
    if low == high:
        return Choice([domain.cast(low)])
    return Range(low, high, step, isinstance(sampler, sample.LogUniform), integer)


def same(a: Any, b: Any) -> bool:
    """Equality that survives a trip through JSON, which turns tuples into lists."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b, strict=True))
    return a is b or bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else np.all(a == b))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
