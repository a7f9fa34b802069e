import pytest
import timm
import torch

from bioacoustic import Context, InputError, registry

CONTEXT = Context(16_000, 16_000, 0, 8000, classes=2, width=32, steps=32)
CNN = {"name": "timm", "model": "test_resnet", "stage": 2, "trainable": "all"}
VIT = {"name": "vit", "model": "test_vit", "layer": 2}


def state_of(spec, **options):
    torch.manual_seed(1)
    state = timm.create_model(spec["model"], **options).state_dict()
    return {
        name: torch.rand_like(value) if value.is_floating_point() else value for name, value in state.items()
    }


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


@pytest.fixture
def load(tmp_path):
    def load(spec, checkpoint):
        torch.save(checkpoint, tmp_path / "weights.ckpt")
        return registry.create("encoder", spec | {"weights": str(tmp_path / "weights.ckpt")}, CONTEXT)

    return load


@pytest.mark.parametrize(
    ("spec", "ours", "theirs"), [(CNN, "tuned.conv1.0", "conv1.0"), (VIT, "patches", "patch_embed.proj")]
)
@pytest.mark.parametrize(
    "wrapped",
    [
        lambda state: under("module.", state),
        lambda state: {
            "epoch": 3,
            "state_dict": under("model.backbone.", state) | {"top.weight": torch.ones(1)},
        },
        lambda state: {"model_state_dict": state, "optimizer": {"state": {}}},
        lambda state: {
            k: v for k, v in state.items() if not k.startswith(("layer4", "fc", "blocks.5", "head"))
        },
    ],
)
def test_a_checkpoint_needs_only_the_used_layers_under_any_prefix(load, spec, ours, theirs, wrapped, capsys):
    state = state_of(spec, num_classes=3)
    loaded = load(spec, wrapped(state)).state_dict()
    assert " tensors that are used" in capsys.readouterr().err
    torch.testing.assert_close(loaded[f"{ours}.weight"], state[f"{theirs}.weight"].sum(1, keepdim=True))
    torch.testing.assert_close(loaded, load(spec, state).state_dict())


def test_a_network_that_was_trained_on_grey_images_loads(load):
    state = state_of(CNN, in_chans=1)
    assert torch.equal(load(CNN, state).state_dict()["tuned.conv1.0.weight"], state["conv1.0.weight"])


# The CNN has 8 convolutions, and as many batch norms of 4 tensors. The ViT has 4 tensors, and 12 a block.
@pytest.mark.parametrize(
    ("spec", "name", "used"), [(CNN, "layer2.0.bn1.running_var", 40), (VIT, "blocks.1.norm1.bias", 28)]
)
def test_a_file_that_matches_in_part_is_refused_with_the_count(load, spec, name, used):
    state = state_of(spec)
    lacking = {key: value for key, value in state.items() if key != name}
    for checkpoint in (lacking, under("model.", lacking), state | {name: torch.ones(1)}):
        with pytest.raises(InputError, match=f"{used - 1} of the {used} tensors.*{name}"):
            load(spec, checkpoint)
    for checkpoint in ({"other": torch.ones(1)}, {}):
        with pytest.raises(InputError, match=f" 0 of the {used} tensors"):
            load(spec, checkpoint)


def test_a_deeper_network_and_a_choice_of_two_are_refused(load):
    state = state_of(CNN)
    with pytest.raises(InputError, match=r"further layers, such as layer1\.1\.conv1"):
        load(CNN, state | {"layer1.1.conv1.weight": torch.ones(1)})
    with pytest.raises(InputError, match=r"several .*'student\.', 'teacher\.'"):
        load(CNN, under("teacher.", state) | under("student.", state))
