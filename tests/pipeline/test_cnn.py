import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch.nn import functional

from bioacoustic import Context, InputError, load_recipe, registry
from bioacoustic.pipeline.padding import full, pad

CONTEXT = Context(16_000, 16_000, 0, 8000, classes=4)


@pytest.mark.parametrize("trainable", ["none", "last_block", "all"])
@torch.no_grad()
def test_several_stages_are_timms_maps_averaged_to_one_size(trainable, tmp_path):
    torch.manual_seed(0)
    model, path = timm.create_model("resnet10t", zero_init_last=False).eval(), tmp_path / "resnet.safetensors"
    safetensors.torch.save_file(model.state_dict(), path)
    spec = {"name": "timm", "model": "resnet10t", "weights": str(path), "first_stage": 1, "bands": None}
    encoder = registry.create("encoder", spec | {"stage": 3, "trainable": trainable}, CONTEXT).eval()
    image = torch.randn(1, 64, 96)
    image = (image - image.mean()) / image.std(correction=0)
    stages = model.forward_intermediates(image.expand(1, 3, -1, -1), [1, 2, 3], intermediates_only=True)
    expected = torch.cat([functional.adaptive_avg_pool2d(maps, (4, 6)) for maps in stages], dim=1)
    np.testing.assert_allclose(encoder(*full(image))[0], expected.permute(0, 3, 2, 1).flatten(2), atol=1e-3)

    together, lengths = encoder(*pad([image[0], image[0, :, :40]]))
    assert lengths.tolist() == [6, 3]
    np.testing.assert_allclose(together[1:, :3], encoder(*full(image[..., :40]))[0], atol=1e-4)


def test_the_first_stage_must_not_follow_the_last():
    with pytest.raises(InputError, match=r"encoder\.first_stage.*which is 2"):
        load_recipe("crnn", ["encoder.first_stage=3"])
