"""Cross-entropy over the vocabulary, fused with the output layer."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trainables.models.batches import Batch
from trainables.models.network import TOKEN_BLOCK, CaptionNetwork

CPU_CHUNK = 512  # words whose logits stay in the cache together
COMMON_TOKENS = 256  # the vocabulary starts with the commonest
RARE_SHARE = 1 / 8


class Shortlist(NamedTuple):
    """The tokens that a softmax runs over."""

    tokens: Tensor  # in order
    stands_for: Tensor  # how many of the vocabulary's tokens each one counts as

    @classmethod
    def of(cls, outputs: int, targets: Tensor, sampled: bool) -> "Shortlist":
        """Sampled (Jean et al. 2015), it has the targets, common tokens and some of the rest."""
        tokens = torch.arange(outputs, device=targets.device)
        if not sampled or outputs <= 2 * COMMON_TOKENS:
            return cls(tokens, torch.ones_like(tokens, dtype=torch.float32))
        certain = (tokens < COMMON_TOKENS).index_fill_(0, targets, True)
        rare = tokens[~certain]
        drawn = math.ceil(RARE_SHARE * len(rare))
        drawn += (len(rare) - drawn) % TOKEN_BLOCK  # few shapes, few kernels
        stands_for = certain.float()
        stands_for[rare[torch.randperm(len(rare))[:drawn]]] = len(rare) / max(1, drawn)
        return cls(tokens[stands_for > 0], stands_for[stands_for > 0])


def cross_entropy(
    network: CaptionNetwork,
    states: Tensor,
    batch: Batch,
    smoothing: float = 0.0,
    sampled: bool = False,
) -> Tensor:
    """Returns [summed negative log-likelihood, words predicted right, words].

    If `states` needs a gradient, this also backpropagates the sum of each word's label-smoothed
    loss times its weight. The logits' gradient is the softmax less the target, so it is used up
    chunk by chunk, and the logits of a whole batch never exist. With `sampled`, the softmax's
    sum is estimated from a shortlist.
    """
    learning = states.requires_grad
    with torch.no_grad():
        outputs = len(network.embedding)
        tokens, stands_for = Shortlist.of(outputs, batch.targets, sampled)
        table = network.embedding[tokens].to(states.dtype)
        bias = (network.token_bias[tokens] + stands_for.log()).to(states.dtype)
        smoothed = (stands_for * (smoothing / outputs)).to(states.dtype)
        columns = table.T.contiguous()
        totals = states.new_zeros(3, dtype=torch.float32)
        state_gradients = []
        table_gradient = torch.zeros_like(table, dtype=torch.float32)
        bias_gradient = torch.zeros_like(stands_for)
        size = len(states) if states.is_cuda else CPU_CHUNK
        targets = torch.searchsorted(tokens, batch.targets)
        parts = (states, targets, batch.weights.to(states.dtype)[:, None])
        for x, target, weight in zip(*(part.split(size) for part in parts), strict=True):
            chances = (x @ columns).add_(bias).softmax(1)
            # Indexing, because `scatter_` would convert the whole of a bfloat16 tensor and back.
            right = (torch.arange(len(x), device=x.device), target)
            chance = chances[right]
            totals[0] -= chance.float().clamp_min(1e-30).log().sum()
            totals[1] += (chance >= chances.amax(1)).sum()
            totals[2] += len(x)
            if learning:
                error = chances.index_put_(right, chance - (1 - smoothing))
                if smoothing:
                    error -= smoothed
                state_gradients.append((error @ table) * weight)
                table_gradient += error.T @ (x * weight)
                bias_gradient += (weight.T @ error)[0]
    if learning:
        torch.autograd.backward(
            [states, network.embedding.index_select(0, tokens), network.token_bias[tokens]],
            [torch.cat(state_gradients), table_gradient, bias_gradient],
        )
    return totals
