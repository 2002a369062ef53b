"""A frozen EfficientNet for CPUs: oneDNN applies each SiLU within its convolution."""

import torch
from efficientnet_pytorch.model import MBConvBlock
from torch import Tensor, nn


def fuse(module: nn.Module) -> nn.Module:
    """The same function, which can no longer be trained or moved. It takes `module` apart."""
    if isinstance(module, MBConvBlock):
        return _Block(module)
    match list(module.children()):
        case [nn.Conv2d() as convolution, nn.SiLU()]:
            return _Convolution(convolution, "swish")
    for name, child in list(module.named_children()):
        setattr(module, name, fuse(child))
    return module


class _Convolution(nn.Module):
    def __init__(self, convolution: nn.Conv2d, activation: str) -> None:
        super().__init__()
        self.weight, self.bias, self._activation = convolution.weight, convolution.bias, activation
        self._geometry = convolution.padding, convolution.stride, (1, 1), convolution.groups
        self._packed: dict[torch.Size, Tensor] = {}  # the weights, laid out for an input's shape

    def forward(self, x: Tensor) -> Tensor:
        onednn, geometry = torch.ops.mkldnn, self._geometry
        if x.shape not in self._packed:
            self._packed[x.shape] = onednn._reorder_convolution_weight(
                self.weight, *geometry, x.shape
            )
        return onednn._convolution_pointwise(
            x, self._packed[x.shape], self.bias, *geometry, self._activation, [], ""
        )


class _Block(nn.Module):
    def __init__(self, block: MBConvBlock) -> None:
        super().__init__()
        spreading = [getattr(block, "_expand_conv", None), block._depthwise_conv]
        self.spread = nn.Sequential(*(_Convolution(c, "swish") for c in spreading if c))
        self.gate = nn.Sequential(
            _Convolution(block._se_reduce, "swish"), _Convolution(block._se_expand, "sigmoid")
        )
        self.project = _Convolution(block._project_conv, "none")

    def forward(self, maps: Tensor) -> Tensor:
        x = self.spread(maps)
        x = self.project(x.mul_(self.gate(x.mean((2, 3), keepdim=True))))
        return x.add_(maps) if x.shape == maps.shape else x
