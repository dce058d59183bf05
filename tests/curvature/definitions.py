"""The curvature functions by their definitions, on the plain-loop reference's patches."""

import random

import numpy as np

from tests import cases, reference

OPS = ("input_factor", "output_factor", "diagonal_factor", "per_example_norms")


def patches(x, window, *, layout, kernel_layout=None, groups=1, bias=False, **geometry):
    """Return (examples, positions, groups, D), in the order of the kernel's axes."""
    inner, names, sizes = reference._enter(x, layout)
    rank = len(sizes)
    inner = inner.reshape(*sizes, -1, inner.shape[-1]).astype("float64")
    cut = reference.patches(np.moveaxis(inner, -2, 0), window, layout="N*C", **geometry)
    cut = cut.reshape(len(cut), -1, *cut.shape[rank + 1 : -1], groups, cut.shape[-1] // groups)
    spatial = reference._spatial(names)
    kernel = reference._names(reference._kernel_layout(layout, kernel_layout, "IO"), 0, spatial)
    wanted = ["n", "t", "g", *[name for name in kernel if name != "O"]]
    a = reference._arrange(cut, ["n", "t", *spatial, "g", "I"], wanted)
    a = a.reshape(*a.shape[:3], -1)
    return np.concatenate([a, np.ones((*a.shape[:3], 1))], -1) if bias else a


def input_factor(x, window, *, approximation="expand", positions="mean", **settings):
    a = patches(x, window, **settings)
    examples, count = a.shape[:2]
    if approximation == "reduce":
        a, count = a.sum(1, keepdims=True), count**2
    a = a.reshape(-1, *a.shape[2:]).transpose(1, 0, 2)
    return a.transpose(0, 2, 1) @ a / examples / (count if positions == "mean" else 1)


def output_factor(grad, *, positions="sum", **settings):
    return input_factor(grad, 1, positions=positions, **settings)


def gradients(x, grad, window, *, layout, groups=1, **settings):
    """Return each example's gradient as (examples, groups, D, O)."""
    a = patches(x, window, layout=layout, groups=groups, **settings)
    return np.einsum("ntgd,ntgo->ngdo", a, patches(grad, 1, layout=layout, groups=groups))


def diagonal_factor(*args, **settings):
    return (gradients(*args, **settings) ** 2).mean(0)


def per_example_norms(*args, **settings):
    return np.sqrt((gradients(*args, **settings) ** 2).sum((1, 2, 3)))


def generate(op, seed, **options):
    """Return a `Case` of a curvature function, made from one of `conv_kernel_grad`."""
    case, choose = cases.generate("conv_kernel_grad", seed, **options), random.Random(seed).choice
    (x, grad, window), settings = case.args, case.kwargs | {"bias": choose([False, True])}
    settings.pop("per_example", None)
    if op in ("diagonal_factor", "per_example_norms"):
        return cases.Case(op, (x, grad, window), settings)
    scaling = {
        "approximation": choose(["expand", "expand", "reduce"]),
        "positions": choose(["mean", "sum"]),
    }
    if op == "input_factor":
        return cases.Case(op, (x, window), settings | scaling)
    shared = {name: settings[name] for name in ("layout", "groups") if name in settings}
    return cases.Case(op, (grad,), shared | scaling)


def check(case, result, dtype="float32"):
    """Assert that a NumPy result is the definition's. The cases' sums are exact."""
    expected = globals()[case.op](*case.args, **case.kwargs)
    assert (result.shape, result.dtype) == (expected.shape, dtype), case
    rtol = max(4 * np.finfo(dtype).eps, 1e-6 if dtype == "float32" else 0)
    np.testing.assert_allclose(result, expected, rtol=rtol, err_msg=repr(case))
    if case.op in ("input_factor", "output_factor"):
        np.testing.assert_array_equal(result, result.transpose(0, 2, 1), err_msg=repr(case))
