"""Multi-head attention from each word to the image's grid."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GRID = 4  # cells along each side
HEADS = 4


class GridAttention(nn.Module):
    """Ordinary multi-head attention, rearranged for many words and few cells.

    The query and output projections are folded into each image's keys and values, once, which
    leaves two small matrix products for each word.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        head_width = -(-width // HEADS)
        self.key_and_value = nn.Linear(width, 2 * HEADS * head_width)
        self.query = nn.Parameter(torch.randn(HEADS, head_width, width) * width**-0.5)
        self.output = nn.Parameter(torch.randn(HEADS, head_width, width) * width**-0.5)

    def prepare(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """[images, cells, width] to a `Sight`'s keys and values."""
        keys, values = self.key_and_value(cells).unflatten(-1, (2, HEADS, -1)).unbind(2)
        keys = torch.einsum("hdw,ichd->iwhc", self.query, keys * keys.shape[-1] ** -0.5)
        values = torch.einsum("ichd,hdw->ihcw", values, self.output)
        return keys.flatten(2), values.flatten(1, 2)

    @staticmethod
    def weights(words: Tensor, keys: Tensor) -> Tensor:
        """[images, words, width] to [images, words, heads, cells]."""
        return (words @ keys).unflatten(-1, (HEADS, -1)).softmax(-1)

    def forward(self, words: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.weights(words, keys).flatten(2) @ values

    @staticmethod
    def attend(words: Tensor, images: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """`forward` for decoding, where each of `words`, [rows, width], names its image."""
        scores = _weighted_rows(keys, images, words).unflatten(-1, (HEADS, -1))
        return _weighted_rows(values, images, scores.softmax(-1).flatten(1))


def _weighted_rows(tables: Tensor, images: Tensor, weights: Tensor) -> Tensor:
    """Sums the rows of each image's table, with no padding, and alike in any batch."""
    size = tables.shape[1]
    rows = size * images.int()[:, None] + torch.arange(size, device=images.device).int()
    weights = weights.to(tables.dtype)
    return F.embedding_bag(rows, tables.flatten(0, 1), mode="sum", per_sample_weights=weights)
