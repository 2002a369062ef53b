"""Turns images into features: one vector for the whole image, then one for each cell of a grid."""

import copy
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.encoders.efficientnet import efficientnet_b0
from trainables.encoders.fused import fuse
from trainables.hardware import best_device, fast_dtype, to_device
from trainables.models.attention import GRID

# Part of the cache key: raise it with any change to how pixels become features.
PREPROCESSING_VERSION = 1
MOST_TUNED_BLOCKS = 4


@dataclass(frozen=True)
class EncoderSpec:
    architecture: str  # timm's name
    size: int  # the whole image is resized to this square, so nothing is cropped away
    mean: Sequence[float]
    std: Sequence[float]


class Grid(nn.Module):
    """[images, channels, height, width] to [images, 1 + GRID², channels], the mean first."""

    def forward(self, maps: Tensor) -> Tensor:
        cells = F.adaptive_avg_pool2d(maps, GRID).flatten(2).transpose(1, 2)
        return torch.cat([maps.mean((2, 3))[:, None], cells], dim=1)


class EfficientNetEnd(nn.Module):
    """The head's channels, then those that enter the last block.

    The head is tuned to ImageNet's classes. The earlier channels keep more of the rest, and make
    a caption's words markedly easier to predict.
    """

    def __init__(self, last_block: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.last_block, self.head, self.grid = last_block, head, Grid()

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([self.grid(self.head(self.last_block(maps))), self.grid(maps)], dim=2)


class TimmFeatures(nn.Module):
    """Any timm network, whichever way round it lays out its features."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, self.grid = network, Grid()

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.network.forward_features(pixels)
        if features.ndim == 4:
            channels_first = features.shape[1] == self.network.num_features
            return self.grid(features if channels_first else features.permute(0, 3, 1, 2))
        side = math.isqrt(features.shape[1])
        pooled = self.grid(features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side)))
        if getattr(self.network, "global_pool", None) == "token":
            pooled[:, 0] = features[:, 0]
        return pooled


class Encoder:
    def __init__(
        self, spec: EncoderSpec, weights: dict[str, Tensor], text_weights: Path | None = None
    ) -> None:
        self.spec, self.weights = spec, weights
        self.text_weights = text_weights  # a file on this machine with CLIP's other half

    def __reduce__(self) -> tuple[Any, ...]:
        # Each process builds the network for its own hardware.
        return Encoder, (self.spec, self.weights)

    @property
    def tunable(self) -> bool:
        """Whether its last blocks can be trained."""
        return self.spec.architecture.partition(".")[0] == "efficientnet_b0"

    @property
    def batch_size(self) -> int:
        """On a CPU, few enough that the activations stay in its cache."""
        return 64 if best_device().type == "cuda" else 2 if self._fused else 8

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the weights or the preprocessing."""
        digest = hashlib.sha256(json.dumps([PREPROCESSING_VERSION, asdict(self.spec)]).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].contiguous().numpy().tobytes())
        return digest.hexdigest()[:16]

    @property
    def _fused(self) -> bool:
        device = best_device()
        float32_cpu = device.type == "cpu" and fast_dtype(device) == torch.float32
        return self.tunable and float32_cpu and torch.backends.mkldnn.is_available()

    @cached_property
    def _stages(self) -> nn.Sequential:
        network = timm.create_model(self.spec.architecture, num_classes=0).eval()
        network.load_state_dict(self.weights)
        if self.tunable:
            *body, last_block, head = efficientnet_b0(network.state_dict())
            return nn.Sequential(*body, EfficientNetEnd(last_block, head))
        return nn.Sequential(TimmFeatures(network))

    @cached_property
    def _fast_stages(self) -> nn.Sequential:
        device = best_device()
        stages = copy.deepcopy(self._stages).to(device)
        # EfficientNet's stem and first block stay in float32: they cause most of its rounding.
        stages[2 if self.tunable else 0 :].to(fast_dtype(device))
        stages.to(memory_format=torch.channels_last)
        return nn.Sequential(*map(fuse, stages)) if self._fused else stages

    def top(self, blocks: int) -> nn.Module:
        """A trainable copy of the last blocks: it finishes what `encode` gives at that depth."""
        return copy.deepcopy(self._stages[-blocks:]).requires_grad_() if blocks else nn.Identity()

    def pixels(self, image: Image.Image) -> np.ndarray:
        size = self.spec.size
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3))

    def encode(
        self, images: Iterable[Image.Image], depths: Iterable[int] = (0,)
    ) -> Iterator[dict[int, Tensor]]:
        """Yields batches of float16 activations by depth, for RGB images.

        Depth 0 is the features. Depth n is the input of the last n blocks.
        """
        size = self.batch_size
        for batch in batched(map(self.pixels, images), size):
            # Kernels round by the batch's shape: with one shape, equal pixels give equal features.
            padded = np.stack(batch + batch[:1] * (size - len(batch)))
            activations = self._run(torch.from_numpy(padded))
            yield {depth: activations[depth][: len(batch)].half().cpu() for depth in depths}

    @torch.no_grad()
    def _run(self, pixels: Tensor) -> dict[int, Tensor]:
        device = best_device()
        # Repeated along a whole row, since broadcasting over three channels isn't vectorised.
        mean, std = (
            255 * torch.tensor(v, device=device).repeat(self.spec.size, 1)
            for v in (self.spec.mean, self.spec.std)
        )
        x = to_device(pixels, device).float().sub_(mean).div_(std).permute(0, 3, 1, 2)
        activations = {}
        for position, stage in enumerate(self._fast_stages):
            blocks_left = len(self._fast_stages) - position
            if blocks_left <= MOST_TUNED_BLOCKS:
                activations[blocks_left] = x
            x = stage(x.to(next(stage.parameters()).dtype))
        return activations | {0: x}
