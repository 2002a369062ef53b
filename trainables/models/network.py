"""The captioning network.

A Bi-LSTM that read whole captions would see the word that it should predict. So, after Wang et
al. (2016), one core writes left to right and another right to left, sharing everything else.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.models.attention import GRID, GridAttention
from trainables.models.batches import Batch
from trainables.models.cores import LSTM, CausalConvolutions, Core, PeepholeLSTM
from trainables.models.decoders import DECODERS
from trainables.models.dropout import dropout

CELLS: dict[str, type[Core]] = {"standard": LSTM, "peephole": PeepholeLSTM}
POOLINGS = ("mean", "max")
TOKEN_BLOCK = 64  # the output is padded to whole blocks, for decoding to search block by block


@dataclass(frozen=True)
class Architecture:
    tokens: int
    feature_size: int
    hidden_size: int = 256
    decoder: str = "bilstm"
    cell: str = "standard"
    pooling: str = "mean"
    tuned_blocks: int = 0
    self_critical: bool = False  # whether it was trained on CIDEr last


class Sight(NamedTuple):
    """What the network takes from some images, before it writes a word."""

    summary: Tensor  # [images, width]
    keys: Tensor  # [images, width, heads × cells]
    values: Tensor  # [images, heads × cells, width]


class CaptionNetwork(nn.Module):
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(
        self, architecture: Architecture, top: nn.Module | None = None, dropout_rate: float = 0.0
    ) -> None:
        super().__init__()
        self.architecture, self.dropout_rate = architecture, dropout_rate
        width, features = architecture.hidden_size, architecture.feature_size
        decoder = DECODERS[architecture.decoder]
        core = CausalConvolutions if decoder.convolutional else CELLS[architecture.cell]
        outputs = -(-architecture.tokens // TOKEN_BLOCK) * TOKEN_BLOCK

        self.top = top or nn.Identity()  # the encoder's blocks that are tuned
        self.register_buffer("feature_mean", torch.zeros(1 + GRID**2, features))
        self.register_buffer("feature_scale", torch.ones(1 + GRID**2, features))
        self.read_image = nn.Linear(features, width)
        self.read_cells = nn.Linear(features, width)
        self.cell_positions = nn.Parameter(torch.zeros(GRID**2, width))
        self.attention = GridAttention(width)
        self.cores = nn.ModuleList(core(width) for _ in range(decoder.directions))
        self.mix = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.embedding = nn.Parameter(torch.randn(outputs, width) * 0.5 * width**-0.5)  # tied
        self.token_bias = nn.Parameter(torch.zeros(outputs))

    @torch.no_grad()
    def standardise_like(self, features: Tensor) -> None:
        """Sets the input's mean and scale from a sample, [images, 1 + cells, channels]."""
        pooled = self._pool(features.float())
        for part in (slice(0, 1), slice(1, None)):
            spread, mean = torch.std_mean(pooled[:, part], dim=(0, 1), correction=0)
            self.feature_mean[part] = mean
            # The floor keeps a channel that the sample left silent from deafening the rest.
            self.feature_scale[part] = 1 / (spread + 0.1 * spread.mean() + 1e-6)

    def look(self, activations: Tensor) -> Sight:
        features = self._pool(self.top(activations))
        mean, scale = self.feature_mean.to(features.dtype), self.feature_scale.to(features.dtype)
        features = self._drop((features - mean).mul_(scale))
        cells = self.read_cells(features[:, 1:].contiguous())
        cells = F.gelu(cells) + self.cell_positions.to(cells.dtype)
        cells = F.layer_norm(cells, cells.shape[-1:])
        summary = self.read_image(features[:, 0])
        return Sight(F.layer_norm(summary, summary.shape[-1:]), *self.attention.prepare(cells))

    def forward(self, sight: Sight, batch: Batch) -> Tensor:
        """The state that predicts each of `batch.targets`, given the tokens before it."""
        hidden = self.read(sight, batch)
        by_image = hidden.index_select(0, batch.by_image.flatten()).view(*batch.by_image.shape, -1)
        seen = self.attention(by_image, sight.keys, sight.values).flatten(0, 1)
        return self._combine(hidden.index_select(0, batch.real), seen.index_select(0, batch.slots))

    def read(self, sight: Sight, batch: Batch) -> Tensor:
        """The cores' outputs at every position of every bucket, [positions, width]."""
        tokens = torch.cat([bucket.inputs.flatten() for bucket in batch.buckets])
        embedded = self._drop(self.embed(tokens, sight.summary.dtype))
        outputs = []
        sizes = [bucket.inputs.numel() for bucket in batch.buckets]
        for bucket, words in zip(batch.buckets, embedded.split(sizes), strict=True):
            images = self._drop(sight.summary.index_select(0, bucket.images))
            inputs = words.view(*bucket.inputs.shape, -1) + images
            outputs.append(self.cores[bucket.direction](inputs).flatten(0, 1))
        return torch.cat(outputs)

    def embed(self, tokens: Tensor, dtype: torch.dtype) -> Tensor:
        return F.embedding(tokens, self.embedding).to(dtype) * self.embedding.shape[1] ** 0.5

    def logits(self, sight: Sight, hidden: Tensor, images: Tensor) -> Tensor:
        """From a core's outputs, and whose image each is, to [rows, outputs]."""
        seen = self.attention.attend(hidden, images, sight.keys, sight.values)
        logits = F.linear(self._combine(hidden, seen), self.embedding)
        return logits.add_(self.token_bias.to(logits.dtype))  # quicker than within `linear`

    def _pool(self, features: Tensor) -> Tensor:
        if self.architecture.pooling == "mean":
            return features
        return torch.cat([features[:, 1:].amax(1, keepdim=True), features[:, 1:]], dim=1)

    def _combine(self, hidden: Tensor, seen: Tensor) -> Tensor:
        return self._drop(self.norm(self.mix(hidden) + seen))

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout_rate) if self.training else x
