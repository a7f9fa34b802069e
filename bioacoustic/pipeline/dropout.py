"""Dropout that is quick on a CPU."""

import torch
from torch import Tensor, nn


class QuickDropout(nn.Dropout):
    """Takes four decisions from each random number. Torch draws one for each value, on one thread."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.device.type == "cpu"):
            return super().forward(values)
        draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: values.numel()].view(values.shape) >= int(self.p * 2**16) - 2**15
        return values * (kept.to(values.dtype) / (1 - self.p))
