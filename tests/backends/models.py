"""Functions of one NHWC image with 4 channels, for tracing with unknown batch and spatial sizes."""

import numpy as np

import transom as tr
from tests import reference

rng = np.random.default_rng(0)
DENSE, DEPTHWISE = [rng.integers(-3, 4, (3, 3, i, 4)).astype("float32") for i in (4, 1)]
PLAIN, SAME = {"layout": "NHWC"}, {"layout": "NHWC", "padding": "same"}


def _round_trip(m, x, **settings):
    patches = m.patches(x, 3, **settings)
    return m.fold(patches, 3, output_size=x.shape[1:3], reduce="mean", **settings)


def _unpool(m, x):
    values, indices = m.max_pool(x, 2, return_indices=True, **SAME)
    return m.max_unpool(values, indices, output_size=x.shape[1:3], **PLAIN)


def _autoencode(m, x):
    code = m.conv(x, DENSE, stride=2, **SAME)
    return m.conv_transpose(code, DENSE, stride=2, output_size=x.shape[1:3], **SAME)


def _own_kernels(m, x):
    kernels = m.conv_kernel_grad(x, x, 2, per_example=True, **SAME)
    return m.conv(x, kernels, kernel_layout="NHWIO", **SAME)


#: Each takes the module that computes, Transom or the reference, and the image.
MODELS = {
    "patches": lambda m, x: m.patches(x, 3, stride=2, patch_layout="N(HW)(Chw)", **SAME),
    "fold": lambda m, x: _round_trip(m, x, **SAME),
    "strided fold": lambda m, x: _round_trip(m, x, stride=2, pad_mode="reflect", **SAME),
    "conv": lambda m, x: m.conv(x, DENSE, bias=DENSE[0, 0, 0], **PLAIN),
    "depthwise": lambda m, x: m.conv(x, DEPTHWISE, groups=4, stride=3, **SAME),
    "conv_transpose": lambda m, x: m.conv_transpose(x, DENSE, stride=2, **SAME),
    "autoencoder": _autoencode,
    "own kernels": _own_kernels,
    "max_pool": lambda m, x: m.max_pool(x, 3, stride=2, padding=1, **PLAIN),
    "avg_pool": lambda m, x: m.avg_pool(x, 3, stride=2, ceil=True, **PLAIN),
    "lp_pool": lambda m, x: m.lp_pool(x, 3, stride=2, **SAME),
    "max_unpool": _unpool,
    "adaptive_avg_pool": lambda m, x: m.adaptive_avg_pool(x, (3, 1), **PLAIN),
    "adaptive_max_pool": lambda m, x: m.adaptive_max_pool(x, 3, **PLAIN),
}

#: Even and odd sizes, with every remainder by 3. PyTorch ties together any that start out equal.
SHAPES = [(7, 13, 14, 4), (2, 12, 17, 4), (5, 20, 15, 4)]

#: Functions whose graphs must stay small: each takes an NHWC image and a window's size.
SLIDERS = {
    "patches": lambda x, size: tr.patches(x, size, **SAME),
    "tiles": lambda x, size: tr.patches(x, size, stride=size, **SAME),
    "max_pool": lambda x, size: tr.max_pool(x, size, stride=1, **SAME),
    "avg_pool": lambda x, size: tr.avg_pool(x, size, stride=1, **SAME),
    "adaptive": lambda x, size: tr.adaptive_max_pool(x, size, **PLAIN),
}


def check_model(name, run, shapes=SHAPES):
    """Assert that `run`, from a NumPy array to one, computes the model at each shape."""
    for shape in shapes:
        x = np.random.default_rng(shape).integers(-5, 6, shape).astype("float32")
        np.testing.assert_allclose(run(x), MODELS[name](reference, x), rtol=1e-5, strict=True)
