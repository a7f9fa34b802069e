import pytest
import torch

from bioacoustic.pipeline.dropout import QuickDropout


@pytest.mark.parametrize("share", [0.1, 0.4, 0.9])
def test_it_drops_its_share_everywhere_and_keeps_the_mean(share):
    torch.manual_seed(0)
    values = QuickDropout(share)(torch.ones(20_001, 4))
    assert (values == 0).float().mean(0).tolist() == pytest.approx([share] * 4, abs=0.01)
    assert float(values.mean()) == pytest.approx(1, abs=0.03)
    assert torch.equal(QuickDropout(share).eval()(values), values)
