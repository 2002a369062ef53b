"""Runs a network once for each distinct beginning of a caption, however many drafts share it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from trainables.models.cores import Core
from trainables.models.network import CaptionNetwork, Sight

Tensors = tuple[Tensor, ...]


class Tiles(NamedTuple):
    """How many rows go through the network at once.

    Kernels are built for each shape, and round by it. So rows are padded to a multiple of `least`.
    If `most` is the same, there is one shape, and no row's result depends on the other rows.
    """

    least: int
    most: int

    def map(self, function: Callable[..., Tensors], *indices: Tensor) -> Tensors:
        count = len(indices[0])
        padded = [F.pad(index, (0, -count % self.least)).split(self.most) for index in indices]
        outputs = zip(*map(function, *padded), strict=True)
        return tuple((torch.cat(parts) if parts[1:] else parts[0])[:count] for parts in outputs)


class Prefixes:
    """The newest level of a tree of beginnings. At first it has an empty one for each image."""

    def __init__(self, network: CaptionNetwork, sight: Sight, direction: int, tiles: Tiles) -> None:
        self._network, self._tiles, self._sight = network, tiles, sight
        self._core: Core = network.cores[direction]  # type: ignore[assignment]
        self._images = torch.arange(len(sight.summary), device=sight.summary.device)
        self._state = self._core.start(sight.summary)
        [self._summaries] = tiles.map(
            lambda images: (self._core.read(sight.summary[images]),), self._images
        )

    def extend(
        self, prefixes: Tensor, tokens: Tensor, digest: Callable[[Tensor], Tensors]
    ) -> tuple[Tensor, Tensors]:
        """Adds a token to each of `prefixes`, and forgets all others.

        Returns each one's new number, and by number what `digest` makes of the next logits.
        """
        network, core, tiles = self._network, self._core, self._tiles
        outputs, dtype = len(network.embedding), self._sight.summary.dtype
        distinct, numbers = (prefixes * outputs + tokens).unique(return_inverse=True)
        # A core's two matrix products are linear, so siblings share one and like words the other.
        parents, parent_of = (distinct // outputs).unique_consecutive(return_inverse=True)
        words, word_of = (distinct % outputs).unique(return_inverse=True)
        recalled = tiles.map(lambda rows: core.recall(_rows(self._state, rows)), parents)
        [read] = tiles.map(lambda rows: (core.read(network.embed(rows, dtype)),), words)

        def step(images: Tensor, parents: Tensor, words: Tensor) -> Tensors:
            inputs = read.index_select(0, words).add_(self._summaries.index_select(0, images))
            hidden, state = core.join(inputs, _rows(recalled, parents))
            return *state, *digest(network.logits(self._sight, hidden, images))

        self._images = self._images[distinct // outputs]
        results = tiles.map(step, self._images, parent_of, word_of)
        self._state, digested = results[: len(self._state)], results[len(self._state) :]
        return numbers, digested


def _rows(tensors: Tensors, rows: Tensor) -> Tensors:
    return tuple(tensor.index_select(0, rows) for tensor in tensors)
