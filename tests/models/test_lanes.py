import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from bioacoustic import Context, Encoder, load_recipe
from bioacoustic.models.embedder import LEAST_FOR_LANES
from bioacoustic.models.lanes import in_lanes
from bioacoustic.models.network import Network
from bioacoustic.pipeline.encoders.hugging_face import Transformers

pytestmark = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="lanes need a build with MKL")

WINDOWS = [
    np.random.default_rng(seed).normal(size=1000 + seed * 997 % 7000).astype(np.float32)
    for seed in range(LEAST_FOR_LANES + 1)
]


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def network():
    recipe = load_recipe("crnn", ["encoder.pretrained=false", "frontend.bands=32", "frontend.hop=128"])
    return Network(recipe.pipeline, Context(8000, 8000, 0, 4000, classes=2))


def threads_used(network):
    return set(network.map_windows(lambda waves: [threading.current_thread()] * len(waves.lengths), WINDOWS))


def test_lanes_run_together_on_half_the_threads_and_give_them_back():
    both = threading.Barrier(2, timeout=60)

    def meet(item):
        both.wait()
        return item, torch.get_num_threads()

    assert in_lanes(meet, "abcd", 2) == [(item, 1) for item in "abcd"]
    with pytest.raises(ZeroDivisionError):
        in_lanes(lambda item: 1 / item, [1, 0], 2)
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_each_window_gets_its_own_embedding_and_the_same_every_time(network):
    assert threading.current_thread() not in threads_used(network)
    shared = network.embed_windows(WINDOWS)
    assert torch.equal(network.embed_windows(WINDOWS), shared) and not shared.requires_grad
    torch.set_num_threads(1)
    alone = torch.cat([network.embed_windows([window]) for window in WINDOWS])
    torch.testing.assert_close(shared, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [type("Mine", (Encoder,), {"__module__": "mine"}), Transformers])
def test_others_code_is_never_run_by_two_threads(network, kind):
    network.encoder.__class__ = kind
    assert threads_used(network) == {threading.current_thread()}
