"""`lp_pool` at high powers, at zeros, and piece by piece."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests import cases, libraries
from tests.backends.calls import as_function
from transom.lowering import pieces

#: Windows of three, most of whose powers leave the range of float32, and some that of float64.
ROWS = np.array(
    [[200, -190, 3], [1e30, 1e30, -1e-30], [1e-25, 0, 2e-25], [0, 0, 0], [0.02, 0, -0.01]], "f4"
)
ZEROS = np.array([[0, 0, 0], [0, 3, 0], [-3, 0, 4]], "float32")


def norms_and_slopes(rows, p):
    rows = rows.astype("float64")
    largest = abs(rows).max(1, keepdims=True)
    units = np.where(largest > 0, largest, 1)
    norms = largest * np.linalg.norm(rows / units, p, axis=1, keepdims=True)
    shares = np.where(rows != 0, abs(rows), 1) / np.where(norms > 0, norms, 1)
    return norms, np.sign(rows) * np.where(rows != 0, shares, 1) ** (p - 1)


def pooling(p):
    return lambda x: tr.lp_pool(x, 3, layout="NW", p=p)


@pytest.mark.parametrize("p", [3, 20, 500.5, 1e300])
def test_high_powers_neither_overflow_nor_vanish(lib, p):
    assert_allclose(lib.run(pooling(p), ROWS)[0], norms_and_slopes(ROWS, p)[0], rtol=2e-6)


@libraries.each_library
@pytest.mark.parametrize("p", [1.5, 2, 3, 20, 500.5])
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1), ("f8", 1e250), ("f8", 1e-250)])
def test_no_power_overflows_where_values_can_be_read(lib, p, dtype, scale):
    for row in ROWS[:, None].astype(dtype) * scale:
        y = lib.to_numpy(pooling(p)(lib.asarray(row)))
        assert_allclose(y, norms_and_slopes(row, p)[0], rtol=2e-6 if dtype == "f4" else 1e-13)


def test_high_powers_compile_into_one_graph():
    import torch

    compiled = torch.compile(pooling(20), fullgraph=True, backend="aot_eager")
    y = compiled(torch.tensor(ROWS, requires_grad=True))
    assert_allclose(y.detach(), norms_and_slopes(ROWS, 20)[0], rtol=2e-6)


def test_nan_and_inf_stay_in_their_windows(lib):
    x = np.array([[np.inf, -np.inf, 1], [np.inf, np.nan, 0], [np.nan, 1, 2], [0, 1e30, 0]], "f4")
    assert_allclose(lib.run(pooling(9), x)[0].ravel(), [np.inf, np.nan, np.nan, 1e30], rtol=1e-6)


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 3, np.inf])
def test_the_gradient_by_a_zero_is_zero(autodiff, p):
    (gradient,) = autodiff.gradients(pooling(p), [ZEROS], np.ones((3, 1), "float32"))
    assert_allclose(gradient, norms_and_slopes(ZEROS, p)[1], rtol=1e-5)


def test_the_gradient_at_a_high_power(autodiff):
    (gradient,) = autodiff.gradients(pooling(20), [ROWS], np.ones((5, 1), "float32"))
    assert_allclose(gradient, norms_and_slopes(ROWS, 20)[1], rtol=1e-5, atol=1e-12)


def test_scaled_norms_under_any_settings(lib):
    for case in cases.sample("lp_pool", lib.samples // 2):
        case = case.using(p=7)
        (y,) = lib.run(as_function(case), case.args[0] * np.float32(2.0**40))
        assert_allclose(y, case.expected[0] * 2.0**40, rtol=4e-6, err_msg=repr(case))


def test_torch_func_follows_the_scaled_norms():
    import torch

    x = torch.tensor([[[200.0, -190, 150]], [[1, 2, 3]]], dtype=torch.float64)
    hessians = [
        torch.func.vmap(torch.func.hessian(lambda x, norm=norm: norm(x).sum()))(x)
        for norm in (pooling(5), lambda x: torch.linalg.vector_norm(x, 5))
    ]
    assert_allclose(*hessians, rtol=1e-9)


def test_float32_needs_no_float64():
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(pooling(20))(torch.from_numpy(ROWS))
    dtypes = {getattr(node.meta.get("val"), "dtype", None) for node in graph.graph.nodes}
    assert torch.float32 in dtypes and torch.float64 not in dtypes


@pytest.mark.parametrize("elements", [6, 40])
def test_pieces_give_the_same_norms(monkeypatch, elements):
    monkeypatch.setattr(pieces, "_PIECE_ELEMENTS", elements)
    with tr.engine("native"):  # Scheduling a kernel for every piece would take long.
        for case in cases.sample("lp_pool", 60, ranks=(1, 2, 3)):
            libraries.NUMPY.check(case)


@pytest.mark.parametrize("window", [3, 300])
def test_pieces_of_a_large_tensor(window):
    import torch

    x = torch.randn(2, 3, 300, 310, generator=torch.Generator().manual_seed(0))
    x[0, 0, 0, 0] = 1e6  # So that one piece needs scaling.
    expected = torch.nn.functional.lp_pool2d(x.double().abs(), 9, window, 2)
    assert_allclose(tr.lp_pool(x, window, layout="NCHW", stride=2, p=9), expected, rtol=1e-6)
