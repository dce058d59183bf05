"""`compat.tfp` against TensorFlow Probability, and beyond it against TensorFlow and PyTorch."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from tensorflow_probability.python.experimental.nn.util import convolution_util as real

from tests.libraries import STRICT
from tests.porting.sweep import Draw, accepted, assert_same
from transom.compat import tfp as compat

TRANSPOSES = [name for name in compat.__all__ if "transpose" in name]
BATCHES = [((2,), ()), ((2,), (2,)), ((), (3,)), ((2, 1), (3,)), ((3,), (2, 1))]


def test_im2row_and_its_index():
    def attempt(d):
        d.start([2])
        d.sizes = [n + 2 for n in d.sizes]
        return d.array(*d.choice([(), (2,), (2, 1)]), *d.sizes, 2), d.window, d.stride, d.dilation

    for x, block, step, dilation in accepted("im2row", 10, attempt):
        assert_same(compat.im2row(x, block, step), real.im2row(x, block, step))
        images = x.reshape(-1, *x.shape[-3:])
        same = tf.image.extract_patches(images, [1, *block, 1], [1, *step, 1], [1] * 4, "SAME")
        assert_same(compat.im2row(images, block, step, "SAME"), same)
        for transpose in (False, True):
            args = x.shape, block, 2, step, dilation, tf.int32, transpose
            for ours, theirs in zip(compat.im2row_index(*args), real.im2row_index(*args)):
                assert_same(ours, theirs, args)


@pytest.mark.parametrize("name", ["make_convolution_fn", *TRANSPOSES])
def test_sweep(name):
    def attempt(d):
        d.start([2])
        d.sizes = [n + 2 for n in d.sizes]
        strides = 1 if max(d.dilation) > 1 else d.stride[0] if "matrix" in name else d.stride
        settings = {"filter_shape": d.window, "rank": 2, "strides": strides}
        settings.update(padding=d.choice(["SAME", "VALID"]), dilations=d.dilation)
        batch, kernels = d.choice(BATCHES)
        arrays = d.array(*batch, *d.sizes, 2), d.array(*kernels, 2 * np.prod(d.window), 3)
        return settings, arrays, getattr(real, name)(**settings)(*arrays)

    for settings, arrays, expected in accepted(name, 5, attempt):
        function = getattr(compat, name)(**settings)
        assert_same(function(*arrays), expected, settings)
        assert_same(STRICT.to_numpy(function(*map(STRICT.asarray, arrays))), expected, settings)


@pytest.mark.parametrize("seed", range(12))
def test_any_rank_with_stride_and_dilation_together(seed):
    d = Draw(seed).start([1, 2, 3])
    d.sizes, d.dilation = [n + 2 * k for n, k in zip(d.sizes, d.window)], d.each(1, 2)
    extent = [(k - 1) * step + 1 for k, step in zip(d.window, d.dilation)]
    x, kernels = d.image(2, False), d.array(2, *d.window, 2, 3)
    matrices = kernels.reshape(2, -1, 3)

    def by_torch(name, axes):
        function = getattr(torch, f"{name}{d.rank}d")
        pairs = zip(torch.tensor(x).movedim(-1, 1), torch.tensor(kernels).movedim(axes, (1, 2)))
        results = [function(a[None], w, stride=d.stride, dilation=d.dilation) for a, w in pairs]
        return torch.cat(results).movedim(1, -1).numpy()

    convolve = compat.make_convolution_fn(d.window, d.rank, d.stride, "VALID", d.dilation)
    forward = by_torch("conv", (-1, -2))
    assert_same(convolve(x, matrices), forward)
    rows = compat.im2row(x, d.window, d.stride, dilations=d.dilation)
    assert_same(np.einsum("n...k,nko->n...o", rows, matrices), forward)
    indices, shape = compat.im2row_index(x.shape, d.window, d.rank, d.stride, d.dilation)
    assert_same(x.reshape(2, -1)[:, indices].reshape(shape), rows)

    tail = [(0, max(s - e, 0)) for s, e in zip(d.stride, extent)]
    full = np.pad(by_torch("conv_transpose", (-2, -1)), [(0, 0), *tail, (0, 0)])
    starts = [max(e - s, 0) // 2 for s, e in zip(d.stride, extent)]
    same = tuple(slice(a, a + n * s) for a, n, s in zip(starts, d.sizes, d.stride))
    for name in TRANSPOSES:
        for padding, expected in [("VALID", full), ("SAME", full[(slice(None), *same)])]:
            function = getattr(compat, name)(d.window, d.stride, padding, d.rank, d.dilation)
            assert_same(function(x, matrices), expected, (name, padding))


def test_refusals():
    with pytest.raises(ValueError, match="18 rows"):
        compat.make_convolution_fn(3, 2, 1, "SAME")(np.ones((4, 4, 2)), np.ones((9, 1)))
    with pytest.raises(ValueError, match="padding='FULL'"):
        compat.make_convolution_fn(3, 2, 1, "FULL")
    with pytest.raises(ValueError, match="dtype=int8"):
        compat.im2row_index((20, 20, 1), 2, dtype="int8")


@pytest.mark.parametrize("form", [tf.shape, lambda x: [*tf.unstack(tf.shape(x)[:2]), 4, 5, 2]])
def test_im2row_index_takes_a_shape_with_an_open_batch(form):
    x = Draw(0).array(2, 3, 4, 5, 2)
    spec = tf.TensorSpec((None, None, 4, 5, 2), x.dtype)
    traced = tf.function(lambda x: compat.im2row_index(form(x), (2, 3)), [spec], autograph=False)
    for ours, theirs in zip(traced(x), real.im2row_index(x.shape, (2, 3)), strict=True):
        assert_same(ours, theirs)


def test_the_helpers_for_arguments():
    for args in [(3, 2, (1, 2), "same", [1]), (tf.constant([2, 3, 4]), 3, 1, "VALID", 2)]:
        for ours, theirs in zip(compat.prepare_conv_args(*args), real.prepare_conv_args(*args)):
            assert np.array_equal(ours, theirs)
    for arg in (2, [2], (1, 2, 3), tf.constant([4, 5, 6])):
        expected = real.prepare_tuple_argument(arg, 3, "strides")
        assert compat.prepare_tuple_argument(arg, 3, "strides") == tuple(map(int, expected))
    with pytest.raises(ValueError, match="steps="):
        compat.prepare_tuple_argument((1, 2), 3, "steps")


@pytest.mark.parametrize("convert", [np.asarray, tf.constant, torch.tensor])
def test_cartesian_add(convert):
    xs = [np.array([0, 100]), np.array([[10, 20], [30, 40]]), np.array([1, 2, 3])]
    assert_same(compat.cartesian_add([xs[0], convert(xs[1]), xs[2]]), real.cartesian_add(xs))
