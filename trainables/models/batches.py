"""Lays captions out so that the network spends little on padding.

Captions of like length share a bucket, for the cores. Their words are then regrouped by image,
for attention, and the padding is dropped before the output layer, which costs the most.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainables.hardware import to_device
from trainables.vocabulary import END, PAD, START


class Captions(NamedTuple):
    tokens: np.ndarray  # [captions, longest] in writing order, then PAD; no START or END
    images: np.ndarray  # [captions]: whose caption each is, counted within the batch
    weights: np.ndarray  # [captions]: what each of its words counts for in the loss
    cut_at: int | None = None  # captions of this length were cut short, so no END follows them

    def reversed(self) -> "Captions":
        return self._replace(tokens=reverse(self.tokens))


class Bucket(NamedTuple):
    direction: int
    inputs: Tensor  # [steps, captions]
    images: Tensor  # [captions]


class Batch(NamedTuple):
    buckets: list[Bucket]
    real: Tensor  # [words]: each word's position among all buckets' positions
    by_image: Tensor  # [images, most words]: the same positions, padded
    slots: Tensor  # [words]: each word's place in `by_image`
    targets: Tensor  # [words]
    weights: Tensor  # [words]


def reverse(tokens: np.ndarray) -> np.ndarray:
    """Turns each row round, and leaves its padding at the end."""
    sources = (tokens != PAD).sum(-1, keepdims=True) - 1 - np.arange(tokens.shape[-1])
    return np.take_along_axis(tokens, sources, axis=-1)  # negative sources fall on padding


def make_batch(directions: Sequence[Captions], images: int, device: torch.device) -> Batch:
    def tensor(array: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(np.ascontiguousarray(array)), device)

    buckets, targets, owners, weights = [], [], [], []
    for direction, captions in enumerate(directions):
        lengths = (captions.tokens != PAD).sum(1)
        framed = np.pad(captions.tokens.astype(np.int64), ((0, 0), (1, 1)))
        framed[:, 0] = START
        framed[np.arange(len(framed)), lengths + 1] = np.where(lengths == captions.cut_at, PAD, END)
        for rows in _bucket_rows(lengths, device):
            steps = framed[rows, : lengths[rows[0]] + 2].T
            buckets.append(Bucket(direction, tensor(steps[:-1]), tensor(captions.images[rows])))
            targets.append(steps[1:].flatten())
            owners.append(np.tile(captions.images[rows], len(steps) - 1))
            weights.append(np.tile(captions.weights[rows], len(steps) - 1))

    target, owner = np.concatenate(targets), np.concatenate(owners)
    real = np.flatnonzero(target != PAD)
    real = real[np.argsort(owner[real], kind="stable")]
    counts = np.bincount(owner[real], minlength=images)
    used = np.arange(-(-counts.max() // 16) * 16) < counts[:, None]  # few shapes, few kernels
    by_image = np.zeros(used.shape, dtype=np.int64)
    by_image[used] = real
    weight = np.concatenate(weights)[real].astype(np.float32)
    arrays: list[np.ndarray] = [real, by_image, np.flatnonzero(used), target[real], weight]
    return Batch(buckets, *map(tensor, arrays))


def _bucket_rows(lengths: np.ndarray, device: torch.device) -> list[np.ndarray]:
    """Longest first. On a GPU, or with few captions, another call costs more than the padding."""
    order = np.argsort(-lengths, kind="stable")
    if device.type == "cuda" or len(order) < 48:
        return [order]
    shares = (0, 0.3, 1) if len(order) < 128 else (0, 0.15, 0.5, 1)
    return [order[round(a * len(order)) : round(b * len(order))] for a, b in pairwise(shares)]
