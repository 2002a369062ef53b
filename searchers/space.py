"""The codec between a Tune search space and the unit cube, in which the swarms move."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from ray.tune.search import sample

from searchers.axes import Axis, Choice, make_axis, same

Config = dict[str, Any]

_FUNCTION_PLACEHOLDER = "__fn_ph"  # what Tune leaves of a sample_from before a searcher sees it
_MISSING = object()


class Space:
    """Nested values are named by their path, as in Tune: "optimizer/lr"."""

    def __init__(self, template: Config, length_key: str | None = None) -> None:
        self._template = template
        self.axes: dict[str, Axis] = {}
        self._constants: Config = {}
        for name, value in _leaves(template):
            _refuse_unsearchable(name, value)
            axis = make_axis(name, value) if isinstance(value, sample.Domain) else None
            if axis and axis.size > 1:
                self.axes[name] = axis
            else:
                self._constants[name] = axis.decode(0) if axis else value
        self.dimensions = len(self.axes)

        self._length_axis = self._find_length_axis(length_key)
        self.length_index = list(self.axes).index(length_key) if length_key in self.axes else None
        # Trials that differ only in length are one run, unless there is nothing else to search.
        self._identifying = [
            (index, axis)
            for index, (name, axis) in enumerate(self.axes.items())
            if name != length_key or self.dimensions == 1
        ]
        self.size = math.prod(axis.size for _, axis in self._identifying)
        widths = [1 if axis.ordered else int(axis.size) for _, axis in self._identifying]
        self.longest = float(self.lengths(np.ones((1, self.dimensions)))[0])
        self.feature_axes = np.repeat(np.arange(len(widths)), widths)

    def decode(self, point: np.ndarray, given: Config | None = None) -> Config:
        """The configuration at `point`. Values in `given` are kept exactly as they are."""
        values = dict(self._constants)
        for (name, axis), coordinate in zip(self.axes.items(), point, strict=True):
            value = _look_up(given, name)
            values[name] = axis.decode(coordinate) if value is _MISSING else value
        return _fill(self._template, values)

    def encode(self, config: Config) -> np.ndarray:
        """A missing value is put in the middle of its range, and a missing length at the top."""
        point = np.full(self.dimensions, 0.5)
        if self.length_index is not None:
            point[self.length_index] = 1
        point = self.snap(point[None])[0]
        for index, (name, axis) in enumerate(self.axes.items()):
            value = _look_up(config, name)
            if value is not _MISSING:
                if isinstance(axis, Choice) and not axis.holds(value):
                    raise ValueError(f"{value!r} is not one of the choices for '{name}'.")
                point[index] = axis.encode(value)
        return point

    def check(self, config: Config) -> None:
        """Refuses a given point that isn't in the space."""
        for name, axis in self.axes.items():
            value = _look_up(config, name)
            if value is not _MISSING and not axis.holds(value):
                raise ValueError(
                    f"points_to_evaluate sets '{name}' to {value!r}, which is outside the search "
                    "space. Change the value, or widen the space."
                )
        for name, value in _leaves(config):
            searched = any(f"{name}/".startswith(f"{axis}/") for axis in self.axes)
            if not searched and not same(value, self._constants.get(name, _MISSING)):
                raise ValueError(
                    f"points_to_evaluate sets '{name}', which the search space doesn't vary. "
                    "Remove it, or add it to the space."
                )

    def snap(self, points: np.ndarray) -> np.ndarray:
        """Moves each point to where its configuration lies."""
        snapped = points.clip(0, 1)
        for index, axis in enumerate(self.axes.values()):
            snapped[:, index] = axis.snap(snapped[:, index])
        return snapped

    def features(self, points: np.ndarray) -> np.ndarray:
        """Coordinates for a model: no length, and unordered choices all equally far apart."""
        columns = [np.empty((len(points), 0))]
        for index, axis in self._identifying:
            if isinstance(axis, Choice) and not axis.ordered:
                chosen = axis.indices(points[:, index, None]) == np.arange(axis.size)
                columns.append(0.25 + 0.5 * chosen)
            else:
                columns.append(points[:, index, None])
        return np.hstack(columns)

    def identity(self, point: np.ndarray) -> tuple[float, ...]:
        """Equal for two snapped points just when they are one training run."""
        return tuple(round(float(point[index]), 12) for index, _ in self._identifying)

    def lengths(self, points: np.ndarray) -> np.ndarray:
        if self._length_axis is None:
            return np.full(len(points), np.inf)
        index = self.length_index
        return self._length_axis.numbers(
            np.zeros(len(points)) if index is None else points[:, index]
        )

    def grid(self) -> Iterator[np.ndarray]:
        """Every run of a finite space, at its greatest length."""
        point = self.encode({})
        for cell in itertools.product(*(range(int(axis.size)) for _, axis in self._identifying)):
            for (index, axis), position in zip(self._identifying, cell, strict=True):
                point[index] = axis.encode(axis.nth(position))
            yield point.copy()

    def _find_length_axis(self, length_key: str | None) -> Axis | None:
        if length_key is None:
            return None
        axis = self.axes.get(length_key) or Choice([self._constants.get(length_key)])
        if not axis.ordered:
            raise ValueError(f"length_key is '{length_key}', but the space has no such number.")
        return axis


def _children(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, dict) and "grid_search" not in node:
        return list(node.items())
    if isinstance(node, list | tuple) and not _is_function(node):
        return list(enumerate(node))
    return []


def _leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, child in _children(node):
        if _children(child):
            yield from _leaves(child, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", child


def _fill(node: Any, values: Config, prefix: str = "") -> Any:
    filled = {
        key: _fill(child, values, f"{prefix}{key}/")
        if _children(child)
        else values[f"{prefix}{key}"]
        for key, child in _children(node)
    }
    if isinstance(node, dict):
        return filled
    return tuple(filled.values()) if isinstance(node, tuple) else list(filled.values())


def _look_up(node: Any, name: str) -> Any:
    """The value at a path, whether `node` is nested or flat."""
    for key, child in _children(node):
        if name == str(key):
            return child
        if name.startswith(f"{key}/"):
            value = _look_up(child, name.removeprefix(f"{key}/"))
            if value is not _MISSING:
                return value
    return _MISSING


def _is_function(value: Any) -> bool:
    is_placeholder = isinstance(value, tuple) and same(value[:1], [_FUNCTION_PLACEHOLDER])
    return is_placeholder or isinstance(value, sample.Function)


def _is_grid(value: Any) -> bool:
    if isinstance(value, sample.Domain):
        return value.is_grid()
    return isinstance(value, dict) and "grid_search" in value


def _refuse_unsearchable(name: str, value: Any) -> None:
    if _is_grid(value):
        raise ValueError(f"Can't search '{name}': it is a grid_search. Use tune.choice instead.")
    if _is_function(value):
        raise ValueError(
            f"Can't search '{name}': it is a sample_from. Use a bounded domain such as "
            "tune.uniform, or work the value out in the trainable."
        )
    if isinstance(value, sample.Categorical):
        for _, inner in _leaves(value.categories):
            if isinstance(inner, sample.Domain) or _is_grid(inner) or _is_function(inner):
                raise ValueError(
                    f"Can't search '{name}': its choices hold further domains. "
                    "Give each of those a key of its own."
                )
