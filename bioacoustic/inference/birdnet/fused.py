"""BirdNET's layers made faster for x86 processors. They give the same scores, but cannot learn or be saved."""

import torch
from torch import Tensor, nn

from bioacoustic.pipeline.encoders.birdnet_layers import Conv, Mel

_ONEDNN_NAMES = {None: "none", "silu": "swish", "relu": "relu", "sigmoid": "sigmoid"}
# Below 3 kHz, a hop of 278 samples has no more degrees of freedom than this, to float32's precision.
_LOW_RANK = 64


def can_fuse(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def fuse(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, Conv):
            setattr(module, name, _FusedConv(child))
        elif isinstance(child, Mel):
            kernels = _low_rank(child.kernel) if name == "low" else [child.kernel]
            setattr(module, name, _FusedMel(child, kernels))
        else:
            fuse(child)


class _FusedConv(nn.Module):
    """Convolution and activation in one pass, with the weights packed once: what `torch.compile` would call."""

    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.weight = conv.weight.detach().contiguous(memory_format=torch.channels_last)
        self.bias, self.activation = conv.bias.detach(), _ONEDNN_NAMES[conv.activation]
        self.geometry = list(conv.padding), [conv.stride] * 2, [1, 1], conv.groups

    def forward(self, maps: Tensor) -> Tensor:
        if not (weight := self.weight).is_mkldnn:  # The best packing depends on the size of the maps.
            weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, list(maps.shape))
            self.weight = weight
        return torch.ops.mkldnn._convolution_pointwise(
            maps, weight, self.bias, *self.geometry, self.activation, [], ""
        )


class _FusedMel(Mel):
    """A spectrogram that applies these kernels in turn."""

    def __init__(self, mel: Mel, kernels: list[Tensor]) -> None:
        super().__init__(mel.size, mel.hop)
        self.load_state_dict(mel.state_dict())
        self.convolutions = nn.Sequential()
        for kernel in kernels:
            outputs, inputs, _, taps = kernel.shape
            conv = Conv(inputs, outputs, size=(1, taps))
            conv.weight.copy_(kernel)
            self.convolutions.append(_FusedConv(conv))

    def project(self, hops: Tensor) -> Tensor:
        return self.convolutions(hops)


def _low_rank(kernel: Tensor) -> list[Tensor]:
    """Two kernels that do the same in a third of the work. The first reduces each hop to a few numbers."""
    rows = kernel.permute(0, 2, 3, 1).double()
    flat = rows.flatten(0, 2)
    basis = torch.linalg.eigh(flat.T @ flat).eigenvectors[:, -_LOW_RANK:]
    return [basis.T[..., None, None], (rows @ basis).permute(0, 3, 1, 2)]
