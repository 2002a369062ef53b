"""Captions by one network's beam search alone, which is quick enough to score every epoch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from trainables.decoding.search import Writer
from trainables.hardware import mixed_precision
from trainables.models.network import CaptionNetwork, Sight
from trainables.training.examples import in_batches
from trainables.vocabulary import Vocabulary

BEAMS = 3
IMAGES_AT_ONCE = 256
CPU_GLANCE = 32  # images whose features stay in the cache while the network looks at them


@torch.no_grad()
def beam_captions(
    network: CaptionNetwork,
    activations: Callable[[np.ndarray], Tensor],
    count: int,
    vocabulary: Vocabulary,
    longest: int,
    width: int = BEAMS,
) -> list[tuple[str, ...]]:
    """For each of `count` images, the beam of either direction with the best mean log-chance."""
    device = network.embedding.device
    glance = CPU_GLANCE if device.type == "cpu" else IMAGES_AT_ONCE
    captions: list[tuple[str, ...]] = []
    with mixed_precision(device):
        for images in in_batches(np.arange(count), IMAGES_AT_ONCE):
            glances = [network.look(activations(few)) for few in in_batches(images, glance)]
            sight = Sight(*map(torch.cat, zip(*glances, strict=True)))
            captions += map(vocabulary.decode, _best_beams(network, sight, longest, width).tolist())
    return captions


def _best_beams(network: CaptionNetwork, sight: Sight, longest: int, width: int) -> Tensor:
    drafts = [Writer(network, sight, d, longest).beams(width) for d in range(len(network.cores))]
    best = torch.cat([d.mean_log_chances() for d in drafts], dim=1).argmax(1)
    tokens = [d.tokens.flip(-1) if backward else d.tokens for backward, d in enumerate(drafts)]
    return torch.cat(tokens, dim=1)[range(len(best)), best]
