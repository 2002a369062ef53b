"""EfficientNet-B0 on efficientnet-pytorch, with timm's weights."""

from collections.abc import Mapping

from efficientnet_pytorch import EfficientNet
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

# Each convolution with the batch norm after it, by efficientnet-pytorch's names.
_NORMED = {
    "_conv_stem": "_bn0",
    "_expand_conv": "_bn0",
    "_depthwise_conv": "_bn1",
    "_project_conv": "_bn2",
    "_conv_head": "_bn1",
}


def efficientnet_b0(timm_weights: Mapping[str, Tensor]) -> nn.Sequential:
    """The stem, the sixteen blocks and the head, with batch norms folded into the convolutions."""
    network = EfficientNet.from_name("efficientnet-b0", batch_norm_epsilon=1e-5).eval()
    del network._fc
    # The two libraries name their tensors differently, but list them in the same order.
    network.load_state_dict(dict(zip(network.state_dict(), timm_weights.values(), strict=True)))
    for module in (network, *network._blocks):
        _streamline(module)
    stem = nn.Sequential(network._conv_stem, network._swish)
    head = nn.Sequential(network._conv_head, network._swish)
    return nn.Sequential(stem, *network._blocks, head)


def _streamline(module: nn.Module) -> None:
    for name, child in list(module.named_children()):
        if not isinstance(child, nn.Conv2d):
            continue
        # timm's weights were trained with symmetric padding, not TensorFlow's.
        size = child.kernel_size[0]
        convolution = nn.Conv2d(
            child.in_channels,
            child.out_channels,
            size,
            child.stride[0],
            padding=size // 2,
            groups=child.groups,
        ).eval()
        convolution.weight, convolution.bias = child.weight, child.bias
        if name in _NORMED:
            convolution = fuse_conv_bn_eval(convolution, getattr(module, _NORMED[name]))
            setattr(module, _NORMED[name], nn.Identity())
        setattr(module, name, convolution)
    module._swish = nn.SiLU(inplace=True)
