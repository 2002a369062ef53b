"""Dropout that doesn't spend its time drawing random numbers."""

import torch
from torch import Tensor
from torch.nn import functional as F


def dropout(x: Tensor, rate: float) -> Tensor:
    """On a CPU each 64-bit draw decides eight units, so the rate is rounded to 1/256."""
    if x.is_cuda or not rate:
        return F.dropout(x, rate)
    threshold = min(255, round(256 * rate))
    draws = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    noise = draws.view(torch.uint8)[: x.numel()].view(x.shape).to(x.dtype)
    # Arithmetic, since comparisons make booleans, which are slow to convert back.
    mask = noise.sub_(threshold - 1).clamp_(0, 1)
    return x * mask * (256 / (256 - threshold))
