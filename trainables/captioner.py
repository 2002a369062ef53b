"""Captions images with a sweep's model. It needs neither Ray nor the dataset."""

import os
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from trainables.data.images import IMAGE_SUFFIXES, read_image
from trainables.decoding.ensemble import Ensemble
from trainables.encoders.encoder import Encoder
from trainables.hardware import best_device, mixed_precision
from trainables.model_folder import read_model
from trainables.models.attention import GRID
from trainables.models.batches import Captions, make_batch
from trainables.training.examples import as_input

Source = str | os.PathLike[str] | bytes | Image.Image

READ_AHEAD = 32  # images, so that the decoder's tiles are mostly full


class Captioner:
    """On one kind of hardware, the same pixels get the same caption, whatever comes with them."""

    def __init__(self, encoder: Encoder, ensemble: Ensemble) -> None:
        self.encoder, self.ensemble = encoder, ensemble

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Captioner":
        return cls(*read_model(Path(path)))

    def caption(self, images: Source | Iterable[Source]) -> list[str]:
        """One caption for each image: a file, a folder of them, a file's bytes or a PIL image."""
        return list(self.stream(images))

    def stream(self, images: Source | Iterable[Source]) -> Iterator[str]:
        """Like `caption`, reading only a few images ahead."""
        pictures = map(read_image, list_images(images))
        depths, batches = self.ensemble.depths, -(-READ_AHEAD // self.encoder.batch_size)
        for group in batched(self.encoder.encode(pictures, depths), batches):
            activations = {depth: torch.cat([batch[depth] for batch in group]) for depth in depths}
            yield from map(" ".join, self.ensemble.caption(activations))

    @torch.no_grad()
    def attention(self, image: Source, caption: str) -> np.ndarray:
        """Where the first network looks as it writes each word, [words, GRID, GRID]."""
        network, vocabulary = self.ensemble.networks[0], self.ensemble.vocabulary
        depth, device = network.architecture.tuned_blocks, best_device()
        [activations] = self.encoder.encode(map(read_image, list_images(image)), [depth])
        words = caption.split()
        tokens = np.array([vocabulary.encode(words)], dtype=np.int64)
        batch = make_batch([Captions(tokens, np.zeros(1, int), np.ones(1))], 1, device)
        with mixed_precision(device):
            sight = network.to(device).look(as_input(activations[depth].to(device)))
            weights = network.attention.weights(network.read(sight, batch)[None], sight.keys)
        by_token = weights[0].float().mean(1).unflatten(-1, (GRID, GRID)).cpu().numpy()
        spans = [len(word) + 1 if vocabulary.characters else 1 for word in words]
        return np.array([part.mean(0) for part in np.split(by_token, np.cumsum(spans))[:-1]])


def list_images(images: Source | Iterable[Source]) -> Iterator[Path | bytes | Image.Image]:
    """Replaces each folder by the images anywhere under it, in order of their paths."""
    for source in (
        [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else images
    ):
        if isinstance(source, bytes | Image.Image):
            yield source
        elif not (path := Path(source)).is_dir():
            yield path
        else:
            for file in sorted(path.rglob("*")):
                hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
                if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file() and not hidden:
                    yield file
