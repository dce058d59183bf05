"""`vectorize`, against `numpy.vectorize`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests.cases import results
from tests.namespaces import load, normal
from transom.transforms import vectorize, vjp


def close(lib, actual, expected):
    assert isinstance(actual, tuple) == isinstance(expected, tuple)
    for got, want in zip(results(actual), results(expected), strict=True):
        assert isinstance(got, lib.kind)
        assert_allclose(lib.numpy(got), want, 1e-5, 1e-5, strict=True)


def matvec(a, x):
    return (a @ x[:, None])[:, 0]


@pytest.mark.parametrize(
    ("fun", "signature", "shapes"),
    [
        (lambda a, b: a * b + a, None, [(3, 1), (4,)]),
        (lambda a, b: (a + b, a > b), None, [(), (2, 1)]),
        (lambda a: -a, None, [()]),
        (lambda a: 2 * a, None, [(1,)]),
        (matvec, "(m,n),(n)->(m)", [(2, 3), (3,)]),
        (matvec, " (m, n), (n) -> (m) ", [(4, 1, 2, 3), (5, 3)]),
        (matvec, "(rows,3),(3)->(rows)", [(1, 2, 3), (2, 1, 3)]),
        (lambda x, s: (x[0], x[1:] * s), "(n),()->(),(k)", [(2, 4), (2,)]),
        (lambda x, y: x, "(n),()->(n)", [(3,), (2,)]),
    ],
)
def test_matches_numpy(lib, fun, signature, shapes):
    arrays = [normal(*shape) for shape in shapes]
    expected = np.vectorize(fun, signature=signature and signature.replace("3", "n"))(*arrays)
    close(lib, vectorize(fun, signature=signature)(*map(lib.array, arrays)), expected)


def test_keywords_are_vectorized_and_none_passes(lib):
    def fun(a, nothing, b=None, c=None):
        assert nothing is None and c is None
        return a - b

    a, b = normal(2, 1), normal(3)
    for signature in None, "(),(),(),()->()":
        close(lib, vectorize(fun, signature=signature)(lib.array(a), None, c=None, b=b), a - b)


@pytest.mark.parametrize("excluded", [{1, 2}, {"table", "key"}, [1, "key"]])
def test_excluded_arguments_arrive_whole_however_they_are_passed(lib, excluded):
    table = {"w": lib.array(normal(5))}

    def fun(x, table, key):
        return x * table[key]

    mapped, x = vectorize(fun, excluded=excluded, signature="()->(k)"), normal(3)
    close(lib, mapped(lib.array(x), table, "w"), np.outer(x, normal(5)))
    close(lib, mapped(key="w", table=table, x=lib.array(x)), np.outer(x, normal(5)))


def test_python_numbers_and_lists_accompany_a_framework(framework):
    x = normal(2, 3)
    mapped = vectorize(lambda v, i, s, t: v[i] * s + t, signature="(n),(),(),()->()")
    close(
        framework, mapped(framework.array(x), 1, 0.5, [1.0, 2.0]), x[:, 1] / 2 + np.float32([1, 2])
    )


def test_an_empty_batch(lib):
    mapped = vectorize(matvec, signature="(m,n),(n)->(m)")
    close(lib, mapped(lib.array(normal(0, 2, 3)), lib.array(normal(3))), normal(0, 2))


def test_a_constant_output_is_spread_over_the_batch(lib):
    assert lib.numpy(vectorize(lambda x: 7)(lib.array(normal(2)))).tolist() == [7, 7]


def test_a_framework_calls_the_function_once(framework):
    calls = []
    vectorize(lambda x: calls.append(x) or x)(framework.array(normal(4, 5)))
    assert len(calls) == 1


def test_numpy_may_branch_and_keeps_every_results_precision():
    assert vectorize(lambda x: x if x > 0 else 0)([-1, 0.5]).tolist() == [0, 0.5]


def test_numpy_may_return_strings():
    assert vectorize(str.upper)(["a", "bc"]).tolist() == ["A", "BC"]


def test_under_tracing_and_differentiation(framework):
    a, x = normal(4, 2, 3), normal(3)
    mapped = vectorize(matvec, signature="(m,n),(n)->(m)")
    arrays = framework.array(a), framework.array(x)
    close(framework, framework.trace(mapped)(*arrays), a @ x)
    close(framework, vjp(mapped, *arrays)[1](np.ones((4, 2)))[1], a.sum((0, 1)))


def test_over_an_operation_of_transom(lib):
    def convolve(x, kernel):
        return tr.conv(x, kernel, layout="W")

    x, kernels = normal(2, 1, 6), normal(3, 2)
    mapped = vectorize(convolve, signature="(n),(k)->(m)")
    expected = np.vectorize(np.correlate, signature="(n),(k)->(m)")(x, kernels)
    close(lib, mapped(lib.array(x), lib.array(kernels)), expected)


def test_tensorflow_broadcasts_sizes_that_it_learns_at_run_time():
    lib = load("tensorflow")
    specs = [lib.xp.TensorSpec([None, None, 3]), lib.xp.TensorSpec([None, None])]
    mapped = vectorize(matvec, signature="(m,n),(n)->(m)")
    traced = lib.xp.function(lambda a, x: mapped(a, x), input_signature=specs)
    for batches in (4, 4), (1, 4), (4, 1):
        a, x = normal(batches[0], 2, 3), normal(batches[1], 3)
        close(lib, traced(a, x), (a @ x[..., None])[..., 0])


def test_the_name_and_docstring_stay():
    assert (vectorize(normal).__name__, vectorize(load).__doc__) == ("normal", load.__doc__)


@pytest.mark.parametrize(
    "text", ["", "(n)", "n->n", "(n)->", "(n,)->()", "(n)(m)->()", "(a b)->()"]
)
def test_bad_signatures_are_refused_at_once(text):
    with pytest.raises(ValueError, match="not a valid gufunc signature"):
        vectorize(abs, signature=text)


@pytest.mark.parametrize(
    ("excluded", "error"),
    [("axis", TypeError), (1, TypeError), ({1.0}, TypeError), ({-1}, ValueError)],
)
def test_bad_exclusions_are_refused_at_once(excluded, error):
    with pytest.raises(error, match="excluded="):
        vectorize(abs, excluded=excluded)


@pytest.mark.parametrize(
    ("signature", "shapes", "error", "message"),
    [
        ("(n),(n)->(n)", [(2, 3), (4,)], ValueError, "3 in argument 0, but 4 in argument 1"),
        ("(n,n)->(n,n)", [(2, 3)], ValueError, "core dimension n"),
        ("(2)->(2)", [(3,)], ValueError, "2 in the signature, but 3"),
        ("(m,n)->(m,n)", [(3,)], ValueError, "too few axes"),
        ("(n),(n)->(n)", [(3,)], TypeError, "has 2 inputs, but the call has 1"),
        ("(n),(n)->(n)", [(3,), None], ValueError, "argument 1 is None"),
        (None, [(2,), (3,)], ValueError, r"do not broadcast: \(2,\) of argument 0"),
        ("(n)->(n),(n)", [(2, 3)], ValueError, "has 2 outputs, but fun returned 1"),
        ("(n)->()", [(2, 3)], ValueError, r"output 0 of fun has shape \(3,\)"),
        ("(n),(m)->(m)", [(2, 3), (4,)], ValueError, "4 in argument 1, but 3 in output 0"),
    ],
)
def test_calls_that_break_the_signature(lib, signature, shapes, error, message):
    arrays = [shape and lib.array(normal(*shape)) for shape in shapes]
    with pytest.raises(error, match=message):
        vectorize(lambda x, *rest: x, signature=signature)(*arrays)


def test_results_of_unequal_sizes_are_refused():
    with pytest.raises(ValueError, match="inconsistent sizes"):
        vectorize(np.arange, signature="()->(k)")([1, 2])


@pytest.mark.parametrize("x", [[0, 1], [1, 0]])
def test_a_changing_number_of_outputs_is_refused(x):
    with pytest.raises(ValueError, match="1 outputs for one element and 2 for another"):
        vectorize(lambda a: (a, a) if a else a)(np.array(x))


@pytest.mark.parametrize("signature", [None, "(n)->(n),(n)"])
def test_a_list_is_several_outputs(lib, signature):
    x = normal(2, 3)
    outputs = vectorize(lambda a: [a - 1, a + 1], signature=signature)(lib.array(x))
    assert isinstance(outputs, list)
    assert_allclose([lib.numpy(y) for y in outputs], [x - 1, x + 1], 1e-6)


def test_a_list_is_one_output_where_the_signature_says_so(lib):
    x = normal(2, 3)
    assert vectorize(lambda a: [a[2], a[0]], signature="(n)->(m)")(x).shape == (2, 2)
    (only,) = vectorize(lambda a: [-a], signature="(n)->(n)")(lib.array(x))
    assert_allclose(lib.numpy(only), -x)
