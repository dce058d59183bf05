"""`cover` and `weights` on every library, with their gradients and under its compiler."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests import cases, reference
from tests.backends.calls import check
from tests.backends.test_gradients import check_gradients, problem

SETTINGS = {"window": 4, "layout": "NW", "stride": 3}
WEIGHTS = np.array([1, 3, 4, 2], "float32")


@pytest.mark.parametrize("op", ["patches", "fold"])
def test_generated_calls(lib, op):
    for case in cases.sample(op, max(lib.samples // 4, 3), covered=True, ranks=(1, 2)):
        check(lib, case)


def test_gradients_reach_the_patches_and_the_weights(autodiff):
    patches = np.ones((2, 3, 4), "float32")
    settings = {"layout": "NW", "stride": 3, "cover": "shift"}
    folding = {"output_size": 9, "reduce": "mean", "weights": WEIGHTS}
    check_gradients(autodiff, *problem(cases.Case("patches", (np.ones((2, 9)), 4), settings)))
    check_gradients(autodiff, *problem(cases.Case("fold", (patches, 4), settings | folding)))


def round_trip(x, size, cover, module=tr):
    patches = module.patches(x, cover=cover, **SETTINGS)
    return module.fold(patches, output_size=[size], cover=cover, weights=WEIGHTS, **SETTINGS)


@pytest.mark.parametrize(("cover", "sizes"), [("pad", [2, 4, 7, 9]), ("shift", [4, 5, 7, 9])])
def test_a_size_that_only_the_graph_knows(cover, sizes):
    import tensorflow as tf

    spec = [tf.TensorSpec([1, None])]
    graph = tf.function(lambda x: round_trip(x, tf.shape(x)[1], cover), input_signature=spec)
    for size in sizes:
        x = np.arange(1, size + 1, dtype="float32")[None]
        assert_allclose(graph(x), round_trip(x, size, cover, reference))


def test_the_kernels_under_torch_compile():
    import torch

    x = torch.arange(18.0).reshape(2, 9).requires_grad_()
    with tr.engine("kernels"):
        y = torch.compile(round_trip, fullgraph=True, backend="aot_eager")(x, 9, "shift")
    y.sum().backward()
    assert_allclose(y.detach(), round_trip(x.detach().numpy(), 9, "shift", reference))
    assert_allclose(x.grad, round_trip(np.ones((2, 9)), 9, "shift", reference))


def test_weights_alone_may_need_a_gradient():
    import torch

    weights = torch.ones(4, requires_grad=True)
    with tr.engine("kernels"):
        y = tr.fold(torch.ones(5, 2, 4), output_size=6, cover="shift", weights=weights, **SETTINGS)
    y.sum().backward()
    assert weights.grad.tolist() == [10] * 4


@pytest.mark.parametrize(("size", "hop"), [(400, 160), (256, 64)])
def test_an_inverse_stft_equals_that_of_pytorch(size, hop):
    import torch

    torch.manual_seed(0)
    window, length = torch.hann_window(size), 100 * hop
    # No signal has this spectrum, so that a round trip could not hide a wrong weighting.
    spectrum = torch.randn(2, size // 2 + 1, 101, dtype=torch.complex64)
    frames = torch.fft.irfft(spectrum.mT)
    settings = {"layout": "NT", "output_size": length, "stride": hop, "padding": size // 2}
    sums = tr.fold(frames, size, weights=window, **settings)
    envelope = tr.fold(torch.ones_like(frames), size, weights=window**2, **settings)
    expected = torch.istft(spectrum, size, hop, window=window, length=length)
    torch.testing.assert_close(sums / envelope, expected)
