"""`jvp` and `vjp`, against derivatives by hand and each library's own."""

from collections import OrderedDict, namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.namespaces import load, normal
from transom.transforms import jvp, vjp

Pair = namedtuple("Pair", "first second")
X, W, B = normal(2, 3), normal(3, 4), normal(4)
DX, DW, DB = normal(2, 3, seed=1), normal(3, 4, seed=1), normal(4, seed=1)
DY = normal(2, 4)


def close(lib, actual, expected):
    assert isinstance(actual, lib.kind)
    assert_allclose(lib.numpy(actual), np.asarray(expected, "float32"), 1e-5, 1e-5, strict=True)


def layer(lib):
    def fun(x, weights):
        y = x @ weights["w"] + weights["rest"][0]
        return OrderedDict(y=lib.xp.sin(y), more=Pair(None, [2 * x]))

    return fun, (lib.array(X), {"w": lib.array(W), "rest": [lib.array(B), None]})


def test_jvp_on_nested_values(framework):
    fun, primals = layer(framework)
    # Keys in another order and a tuple for a list still match.
    y, dy = jvp(fun, primals, [DX, {"rest": (DB, None), "w": framework.array(DW)}])
    close(framework, y["y"], np.sin(X @ W + B))
    close(framework, dy["y"], np.cos(X @ W + B) * (DX @ W + X @ DW + DB))
    close(framework, dy["more"].second[0], 2 * DX)
    assert (type(dy), list(dy), dy["more"].first) == (OrderedDict, ["y", "more"], None)


def test_vjp_on_nested_values_can_be_pulled_back_twice(framework):
    fun, primals = layer(framework)
    y, pullback = vjp(fun, *primals)
    close(framework, y.pop("y"), np.sin(X @ W + B))
    for scale in 1, -2:
        dx, weights = pullback({"more": (None, [DX]), "y": framework.array(scale * DY)})
        inner = scale * DY * np.cos(X @ W + B)
        close(framework, dx, inner @ W.T + 2 * DX)
        close(framework, weights["w"], X.T @ inner)
        close(framework, weights["rest"][0], inner.sum(0))
        assert weights["rest"][1] is None


def own_derivatives(lib, fun, x, tangent, cotangent):
    if lib.name == "torch":
        functional = lib.xp.autograd.functional
        return functional.jvp(fun, x, tangent)[1], functional.vjp(fun, x, cotangent)[1]
    if lib.name == "jax":
        import jax

        return jax.jvp(fun, [x], [tangent])[1], jax.vjp(fun, x)[1](cotangent)[0]
    with lib.xp.autodiff.ForwardAccumulator(x, tangent) as forward, lib.xp.GradientTape() as tape:
        tape.watch(x)
        y = fun(x)
    return forward.jvp(y), tape.gradient(y, x, cotangent)


def test_derivatives_of_windows_match_the_librarys_own(framework):
    def fun(x):
        y = tr.conv(x, normal(3, 2, 3), layout="NWC", padding="same")
        return tr.max_pool(framework.xp.tanh(y), 2, layout="NWC")

    x, dx, dy = map(framework.array, [normal(1, 8, 2), normal(1, 8, 2, seed=1), normal(1, 4, 3)])
    forward, backward = own_derivatives(framework, fun, x, dx, dy)
    close(framework, jvp(fun, (x,), (dx,))[1], framework.numpy(forward))
    close(framework, vjp(fun, x)[1](dy)[0], framework.numpy(backward))


def test_aux_may_hold_anything(framework):
    def fun(x):
        return x * x, {"sum": x + 1, "note": "text", "count": 3, "mask": x > 0}

    x = framework.array(B)
    _, tangent, forward_aux = jvp(fun, (x,), (DB,), has_aux=True)
    _, pullback, backward_aux = vjp(fun, x, has_aux=True)
    close(framework, tangent, 2 * B * DB)
    close(framework, pullback(DB)[0], 2 * B * DB)
    for aux in forward_aux, backward_aux:
        close(framework, aux["sum"], B + 1)
        assert_array_equal(framework.numpy(aux["mask"]), B > 0)
        assert (aux["note"], aux["count"]) == ("text", 3)


@pytest.mark.parametrize("convert", [np.float16, np.int32, np.bool_, np.float64])
def test_tangents_take_their_primals_dtype(framework, convert):
    x, ones = framework.array(B), framework.array(convert([1, 1, 1, 1]))
    close(framework, jvp(lambda x: x * x, (x,), (ones,))[1], 2 * B)
    close(framework, vjp(lambda x: x * x, x)[1](ones)[0], 2 * B)


def test_what_is_unconnected_gets_zeros(framework):
    x, constant = framework.array(B), framework.array(X)

    def fun(x, unused):
        return x > 0, constant, 1.5, 3 * x

    y, dy = jvp(fun, (x, constant), (DB, DX))
    assert_array_equal(framework.numpy(y[0]), B > 0)
    assert_array_equal(framework.numpy(dy[0]), np.zeros(4, bool), strict=True)
    for actual, expected in zip(dy[1:], (0 * X, 0, 3 * DB)):
        close(framework, actual, expected)
    dx, unused = vjp(fun, x, constant)[1]((None, DX, 1, DB))
    close(framework, dx, 3 * DB)
    close(framework, unused, 0 * X)


def test_a_function_with_no_floating_output(framework):
    x = framework.array(B)
    assert not framework.numpy(jvp(lambda x: x > 0, (x,), (DB,))[1]).any()
    close(framework, vjp(lambda x: x > 0, x)[1](np.ones(4, bool))[0], 0 * B)
    close(framework, vjp(lambda x: framework.array(X), x)[1](DX)[0], 0 * B)


def test_one_array_in_several_places_is_several_values(framework):
    x = framework.array(B)

    def fun(a, b):
        y = a + 2 * b + 4 * x
        return y, y

    close(framework, jvp(fun, (x, x), (DB, None))[1][1], DB)
    da, db = vjp(fun, x, x)[1]((DB, 10 * DB))
    close(framework, da, 11 * DB)
    close(framework, db, 22 * DB)


def test_numpy_arrays_and_floats_may_accompany(framework):
    _, dy = jvp(lambda a, s, b: a * s + b, (B, 2.0, framework.array(B)), (DB, 1, DB))
    close(framework, dy, 3 * DB + B)


def test_complex_vjp_is_the_adjoint_of_jvp(framework):
    z, dz, dy = [np.complex64(normal(3, seed=i) + 1j * normal(3, seed=i + 5)) for i in range(3)]
    forward = jvp(lambda z: z * z, (framework.array(z),), (dz,))[1]
    (backward,) = vjp(lambda z: z * z, framework.array(z))[1](dy)
    assert_allclose(framework.numpy(forward), 2 * z * dz, 1e-5)
    assert_allclose(framework.numpy(backward), np.conj(2 * z) * dy, 1e-5)


@pytest.mark.parametrize("traced", [False, True])
def test_transforms_nest(framework, traced):
    def second_derivatives(x):
        def gradient(x):
            return vjp(lambda x: x * x * x, x)[1](framework.xp.ones_like(x))[0]

        return jvp(gradient, (x,), (x,))[1], vjp(gradient, x)[1](x)[0]

    fun = framework.trace(second_derivatives) if traced else second_derivatives
    for result in fun(framework.array(B)):
        close(framework, result, 6 * B * B)


def test_torch_takes_expanded_primals():
    lib = load("torch")
    close(lib, jvp(lambda x: x * x, (lib.array(B).expand(2, 4),), (DY,))[1], 2 * B * DY)


def test_tensorflow_takes_variables_and_gives_dense_gradients():
    lib = load("tensorflow")
    variable = lib.xp.Variable(B)
    close(lib, vjp(lambda v: lib.xp.gather(v, [1, 1]), variable)[1]([1, 2])[0], [0, 3, 0, 0])
    close(lib, jvp(lambda v: v * v, (variable,), (DB,))[1], 2 * B * DB)


def test_tensorflow_with_unknown_sizes():
    lib = load("tensorflow")

    @lib.xp.function(input_signature=[lib.xp.TensorSpec([None, None])])
    def fun(x):
        return jvp(lib.xp.sin, (x,), (x,))[1], vjp(lib.xp.sin, x)[1](x)[0]

    for result in fun(X):
        close(lib, result, X * np.cos(X))


@pytest.mark.parametrize("name", ["numpy", "array_api_strict"])
def test_a_library_without_autodiff_says_so(name):
    x = load(name).array(B)
    with pytest.raises(TypeError, match="no automatic differentiation"):
        jvp(abs, (x,), (x,))
    with pytest.raises(TypeError, match="no automatic differentiation"):
        vjp(abs, x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: jvp(abs, x, x), TypeError, "not a tuple or list"),
        (lambda x: jvp(None, (x,), (x,)), TypeError, "fun=None is not callable"),
        (lambda x: jvp(abs, (x,), (x, x)), ValueError, "tangents is a tuple of length 2"),
        (lambda x: jvp(abs, ({"a": x},), ({"b": x},)), ValueError, r"tangents\[0\] .* \['b'\]"),
        (lambda x: jvp(abs, (x,), (x[:2],)), ValueError, r"tangents\[0\] has shape \(2,\)"),
        (lambda x: jvp(abs, (x,), (1j * B,)), TypeError, "imaginary"),
        (lambda x: vjp(abs), ValueError, "holds no array"),
        (lambda x: vjp(pow, x, 2), TypeError, r"primals\[1\] has dtype int"),
        (lambda x: vjp(abs, x, has_aux=True), TypeError, "not a pair"),
        (lambda x: vjp(lambda x: "text", x), TypeError, "output='text'"),
        (lambda x: vjp(abs, x)[1](1.0), ValueError, r"cotangent has shape \(\)"),
        (lambda x: vjp(lambda x: (x, x), x)[1](x), ValueError, "output is a tuple of length 2"),
    ],
)
def test_refusals(framework, call, error, message):
    with pytest.raises(error, match=message):
        call(framework.array(B))


def test_two_frameworks_are_refused():
    with pytest.raises(TypeError, match=r"primals\[1\] belongs to JAX, but primals\[0\] .*PyTorch"):
        vjp(max, load("torch").array(B), load("jax").array(B))


def test_jax_carries_registered_classes_in_aux():
    import jax

    lib = load("jax")
    state = jax.tree_util.register_dataclass(make_dataclass("State", ["mean"]))
    *_, aux = vjp(lambda x: (x, state(2 * x)), lib.array(B), has_aux=True)
    close(lib, aux.mean, 2 * B)
