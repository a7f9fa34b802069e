import pytest
import torch

from bioacoustic import Context, InputError, registry
from bioacoustic.models import devices
from bioacoustic.pipeline.encoders import cnn
from bioacoustic.pipeline.padding import full


@pytest.mark.parametrize(
    ("built", "capability", "runs"),
    [
        ("sm_75 sm_80 sm_120 compute_120", (6, 1), False),
        ("sm_50 sm_90", (12, 0), False),
        ("sm_86", (8, 0), False),
        ("sm_100a compute_100a", (10, 3), False),
        ("compute_100f", (12, 0), False),
        ("sm_75 sm_86", (8, 9), True),
        ("sm_90a", (9, 0), True),
        ("sm_90 compute_90", (12, 0), True),
        ("sm_120", (12, 1), True),
        ("gfx90a gfx1100", (11, 0), True),
    ],
)
def test_a_gpu_is_used_only_if_torch_has_kernels_for_it(built, capability, runs, monkeypatch, capsys):
    answers = {"is_available": True, "get_arch_list": built.split(), "get_device_capability": capability}
    for name, answer in (answers | {"get_device_name": "Mock GPU"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.delenv("BIOACOUSTIC_DEVICE", raising=False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert {devices.choose_device().type for _ in range(2)} == {"cuda" if runs else "cpu"}
    assert capsys.readouterr().err.count("no kernels for the Mock GPU") == (not runs)
    if not runs:
        with pytest.raises(InputError, match=r"train\.device: .*no kernels"):
            devices.choose_device("cuda")


def test_on_mps_no_trained_batch_norm_gets_channels_last(monkeypatch):
    spec = {"name": "timm", "model": "test_resnet", "pretrained": False, "trainable": "last_stage"}
    encoder = registry.create("encoder", spec, Context(16_000, 16_000, 0, 8000, classes=2)).eval()
    batch, contiguous = full(torch.linspace(0, 9, 2 * 64 * 64).sin().view(2, 64, 64)), []
    for layer in encoder.tuned.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda _, inputs: contiguous.append(inputs[0].is_contiguous()))
    usual = encoder(*batch)
    assert set(contiguous) == {False}
    contiguous.clear()
    monkeypatch.setattr(cnn, "_must_be_contiguous", lambda weight: True)
    torch.testing.assert_close(encoder.to("cpu")(*batch), usual, atol=1e-4, rtol=1e-4)
    assert set(contiguous) == {True}
