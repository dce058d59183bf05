"""Laws that tie the operations together. The data are small integers, so equalities are exact."""

import numpy as np
from hypothesis import given, settings

import transom as tr
from tests import cases

examples = settings(max_examples=40)


def like(array):
    return np.random.default_rng(1).integers(-9, 10, array.shape).astype(array.dtype)


def without(kwargs, *names):
    return {name: value for name, value in kwargs.items() if name not in names}


@examples
@given(cases.strategy("fold", dtype="float64"))
def test_fold_is_the_adjoint_of_patches(case):
    y, window = case.args
    folded = case.using(reduce="sum").run(tr)
    x = like(folded)
    patches = tr.patches(x, window, **without(case.kwargs, "output_size", "reduce"))
    assert patches.shape == y.shape
    assert np.vdot(patches, y) == np.vdot(x, folded)


@examples
@given(cases.strategy("fold", dtype="float64"))
def test_mean_fold_inverts_patches_wherever_a_window_reached(case):
    y, window = case.args
    counts = case.using(reduce="sum").map(np.ones_like).run(tr)
    x = like(counts)
    y = tr.patches(x, window, **without(case.kwargs, "output_size", "reduce"))
    restored = tr.fold(y, window, **case.kwargs | {"reduce": "mean"})
    np.testing.assert_allclose(restored, np.where(counts > 0, x, 0), rtol=1e-15)


@examples
@given(cases.strategy("conv_transpose", dtype="float64"))
def test_conv_transpose_is_the_adjoint_of_conv(case):
    y, kernel = case.args
    transposed = case.using(bias=None).run(tr)
    x = like(transposed)
    kwargs = without(case.kwargs, "output_size", "bias")
    if "kernel_layout" in kwargs:  # I and O name each call's own input and result.
        kwargs["kernel_layout"] = kwargs["kernel_layout"].translate(str.maketrans("IO", "OI"))
    assert np.sum(tr.conv(x, kernel, **kwargs) * y) == np.vdot(x, transposed)


@examples
@given(cases.strategy("conv_kernel_grad", dtype="float64"))
def test_conv_kernel_grad_is_the_adjoint_of_conv_in_the_kernel(case):
    x, grad, _ = case.args
    kernel_grad = case.using(per_example=False).run(tr)
    kernel = like(kernel_grad)
    y = tr.conv(x, kernel, **without(case.kwargs, "per_example"))
    assert np.vdot(y, grad) == np.vdot(kernel, kernel_grad)


@examples
@given(cases.strategy("conv_kernel_grad", dtype="float64"))
def test_per_example_gradients_sum_to_the_gradient(case):
    total, each = (case.using(per_example=flag).run(tr) for flag in (False, True))
    np.testing.assert_array_equal(each.reshape(-1, *total.shape).sum(axis=0), total)


@examples
@given(cases.strategy("max_unpool"))
def test_max_unpool_puts_maxima_back_where_they_were(case):
    layout, sizes = case.kwargs["layout"], case.kwargs["output_size"]
    full = np.abs(like(case.run(tr))) + 1
    maxima, indices = tr.max_pool(full, 2, layout=layout, padding="same", return_indices=True)
    restored = tr.max_unpool(maxima, indices, layout=layout, output_size=sizes)
    assert np.count_nonzero(restored) == maxima.size
    np.testing.assert_array_equal(restored, np.where(restored > 0, full, 0))
    np.testing.assert_array_equal(tr.max_pool(restored, 2, layout=layout, padding="same"), maxima)
