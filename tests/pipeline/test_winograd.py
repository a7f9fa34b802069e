import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from bioacoustic.pipeline.encoders.winograd import use_winograd


def pair(*arguments, **options):
    torch.manual_seed(0)
    plain = nn.Conv2d(*arguments, **options).requires_grad_(False)
    use_winograd(quick := copy.deepcopy(plain))
    return plain, quick


@settings(max_examples=15)
@given(st.integers(1, 13), st.integers(1, 13), st.booleans())
def test_any_size_of_map_gives_torchs_answer(height, width, bias):
    plain, quick = pair(128, 130, 3, padding=1, bias=bias)
    maps = torch.randn(32, 128, height, width)
    torch.testing.assert_close(quick(maps), plain(maps), atol=1e-4, rtol=0)
    assert not torch.equal(quick(maps), plain(maps)), "other arithmetic rounds otherwise"


@pytest.mark.parametrize(
    "option", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}]
)
def test_other_convolutions_are_left_alone(option):
    plain, quick = pair(128, 128, 3, **{"padding": 1} | option)
    maps = torch.randn(8, 128, 8, 8)
    assert torch.equal(quick(maps), plain(maps))


def test_weights_that_are_loaded_after_use_are_the_ones_used():
    plain, quick = pair(128, 128, 3, padding=1)
    maps = torch.randn(8, 128, 8, 8)
    quick(maps)
    plain.weight.neg_()
    quick.load_state_dict(plain.state_dict())
    torch.testing.assert_close(quick(maps), plain(maps), atol=1e-4, rtol=0)
