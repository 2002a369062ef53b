"""Cross-entropy over the vocabulary, fused with the output layer."""

import torch
from torch import Tensor

from trainables.models.batches import Batch
from trainables.models.network import CaptionNetwork

CPU_CHUNK = 512  # words whose logits stay in the cache together


def cross_entropy(
    network: CaptionNetwork, states: Tensor, batch: Batch, smoothing: float = 0.0
) -> Tensor:
    """Returns [summed negative log-likelihood, words predicted right, words].

    If `states` needs a gradient, this also backpropagates the sum of each word's label-smoothed
    loss times its weight. The logits' gradient is the softmax less the target, so it is used up
    chunk by chunk, and the logits of a whole batch never exist.
    """
    learning = states.requires_grad
    with torch.no_grad():
        table, bias = network.embedding.to(states.dtype), network.token_bias.to(states.dtype)
        columns = table.T.contiguous()
        totals = states.new_zeros(3, dtype=torch.float32)
        state_gradients = []
        table_gradient = torch.zeros_like(network.embedding)
        bias_gradient = torch.zeros_like(network.token_bias)
        size = len(states) if states.is_cuda else CPU_CHUNK
        parts = (states, batch.targets, batch.weights.to(states.dtype)[:, None])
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
                    error -= smoothing / len(table)
                state_gradients.append((error @ table) * weight)
                table_gradient += error.T @ (x * weight)
                bias_gradient += (weight.T @ error)[0]
    if learning:
        torch.autograd.backward(
            [states, network.embedding, network.token_bias],
            [torch.cat(state_gradients), table_gradient, bias_gradient],
        )
    return totals
