"""Frozen 3×3 convolutions with a quarter of the multiplications, and the same result but for rounding.

This is F(4×4, 3×3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). Torch's own
convolution already runs at the processor's limit, so only doing less arithmetic is quicker.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# With fewer of either, moving the tiles or the larger weights costs more than is saved.
LEAST_CHANNELS = 128
LEAST_TILES = 32


def _both_axes(*rows: list[float]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


_TILE_IN = _both_axes(
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
)  # fmt: skip
_KERNEL_IN = _both_axes([6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]) / 24**2
_TILE_OUT = _both_axes([1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1])
_SPREAD_EVENLY = 7
"""The one of a tile's 36 products that `_TILE_OUT` adds to all 16 outputs alike."""


class WinogradConv2d(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export() or not maps.is_cpu:
            return super().forward(maps)
        batch, channels, height, width = maps.shape
        rows, columns = -(-height // 4), -(-width // 4)
        if batch * rows * columns < LEAST_TILES:
            return super().forward(maps)
        edges = (0, 0, 1, 4 * columns - width + 1, 1, 4 * rows - height + 1)
        tiles = functional.pad(maps.permute(0, 2, 3, 1), edges).unfold(1, 6, 4).unfold(2, 6, 4)
        # A small product for each tile stays in the processor's cache. One long product is half as fast.
        tiles = tiles.movedim(3, -1).reshape(-1, 36, channels)
        tiles = _TILE_IN.expand(len(tiles), -1, -1).bmm(tiles)
        products = tiles.transpose(0, 1).bmm(self._kernels)
        if self.bias is not None:
            products[_SPREAD_EVENLY] += self.bias
        tiles = _TILE_OUT.expand(len(tiles), -1, -1).bmm(products.transpose(0, 1))
        joined = (
            tiles.view(batch, rows, columns, 4, -1).transpose(2, 3).reshape(batch, 4 * rows, 4 * columns, -1)
        )
        return joined[:, :height, :width].contiguous().permute(0, 3, 1, 2)

    @cached_property
    def _kernels(self) -> Tensor:
        kernels = _KERNEL_IN @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)
        return kernels.view(36, self.in_channels, self.out_channels)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        vars(self).pop("_kernels", None)
        super()._load_from_state_dict(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_kernels"}


def use_winograd(frozen: nn.Module) -> None:
    """Switch the convolutions that gain by it. Their weights must change only by `load_state_dict`."""
    for layer in frozen.modules():
        if type(layer) is nn.Conv2d and min(layer.in_channels, layer.out_channels) >= LEAST_CHANNELS:
            shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1)) and (layer.groups, layer.padding_mode) == (
                1,
                "zeros",
            ):
                layer.__class__ = WinogradConv2d
