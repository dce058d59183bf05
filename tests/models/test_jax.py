"""An accelerated JAX function computes what the function does, with its windows on the kernels."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import reference
from tests.backends.libraries.jax import jit
from tests.backends.test_jax_kernels import assert_all_equal, integers, kernels_in
from transom import accelerate

NATIVE = re.compile(r"stablehlo\.(?:convolution|reduce_window|select_and_scatter)")
LAST = ("NHWC", "HWIO", "NHWC")
X, KERNEL = integers(2, 6, 7, 3), integers(3, 3, 3, 3)


@pytest.fixture(autouse=True)
def _kernels():
    with tr.engine("kernels"):
        yield


def conv(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=LAST)


def with_gradients(function):
    def both(*arrays):
        y, pull_back = jax.vjp(function, *arrays)
        return y, pull_back(jnp.arange(y.size, dtype=y.dtype).reshape(y.shape) % 3 - 1)

    return both


def check(ours, theirs, *arrays):
    """The arrays hold small integers, so that the results are exact."""
    program = jit(ours).lower(*arrays)
    assert kernels_in(program)
    assert not NATIVE.findall(program.as_text())
    assert_all_equal(program.compile()(*arrays), jit(theirs)(*arrays))


def check_on_both_sides_of_grad(function, *arrays, equal=None):
    native = with_gradients(equal or function)
    check(accelerate(with_gradients(function)), native, *arrays)
    check(with_gradients(accelerate(function)), native, *arrays)


def drawn_convolution(seed):
    """Any layouts and any settings, of which the low bits of the seed choose the kind."""
    rng = np.random.default_rng(seed)
    rank, groups = rng.integers(1, 4), int(rng.choice([1, 1, 2, 3]))
    strides, spread, dilation = [rng.integers(1, n, rank).tolist() for n in (4, 4, 3)]
    strides, spread = strides if seed & 1 else [1] * rank, spread if seed & 2 else [1] * rank
    window, (batch, depth, width) = rng.integers(1, 4, rank), rng.integers(1, 4, 3)
    by_batch = seed & 4
    shapes = [
        (batch * groups, depth) if by_batch else (batch, depth * groups),
        (width * groups, depth),
    ]
    shapes = (*shapes[0], *rng.integers(7, 10, rank)), (*shapes[1], *window)
    numbers = [tuple(rng.permutation(rank + 2).tolist()) for _ in range(3)]
    function = partial(
        lax.conv_general_dilated,
        window_strides=strides,
        padding=rng.integers(-1, 4, (rank, 2)).tolist(),
        lhs_dilation=spread,
        rhs_dilation=dilation,
        dimension_numbers=lax.ConvDimensionNumbers(*numbers),
        **{"batch_group_count" if by_batch else "feature_group_count": groups},
    )
    return function, *[integers(*s).transpose(np.argsort(n)) for s, n in zip(shapes, numbers)]


def padded_first(function, x, kernel):
    """XLA's own convolution reads past its input under some negative paddings."""
    settings = function.keywords
    spatial = settings["dimension_numbers"].lhs_spec[2:]
    pads = [(*pad, n - 1) for pad, n in zip(settings["padding"], settings["lhs_dilation"])]
    pads = [pads[spatial.index(i)] if i in spatial else (0, 0, 0) for i in range(x.ndim)]
    return function(lax.pad(x, 0.0, pads), kernel, padding="VALID", lhs_dilation=None)


@pytest.mark.parametrize("seed", range(24))
def test_convolutions_in_all_their_forms(seed):
    function, *arrays = drawn_convolution(seed)
    check_on_both_sides_of_grad(function, *arrays, equal=partial(padded_first, function))


def test_a_convolution_against_the_reference():
    expected = reference.conv(X, KERNEL, layout="NHWC", padding="same")
    assert_array_equal(accelerate(conv)(X, KERNEL), expected)


@pytest.mark.parametrize("axes", [(0,), (0, 1), (1, 3)])
def test_a_kernel_that_the_function_reverses(axes):
    check_on_both_sides_of_grad(lambda x, kernel: conv(x, lax.rev(kernel, axes)), X, KERNEL)


@pytest.mark.parametrize(
    ("start", "combine"), [(-np.inf, lax.max), (0.0, lax.add)], ids=["max", "sum"]
)
@pytest.mark.parametrize(
    ("window", "strides", "padding"),
    [
        ((1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        ((1, 1, 2, 2), (1, 1, 2, 1), "VALID"),
        ((2, 1, 3, 1), (1, 1, 1, 1), [(1, 0), (0, 0), (2, 1), (0, 0)]),
    ],
)
def test_window_reductions_and_their_derivatives(start, combine, window, strides, padding):
    def pool(x):
        return lax.reduce_window(x, start, combine, window, strides, padding)

    check_on_both_sides_of_grad(pool, X)
    distinct = np.random.default_rng(0).permutation(X.size).reshape(X.shape).astype("float32")
    check(*[f(lambda x: jax.jvp(pool, [x], [X])) for f in (accelerate, lambda f: f)], distinct)


@jax.custom_jvp
def with_jvp(x, kernel):
    return conv(x, kernel)


with_jvp.defjvp(lambda xs, ts: (conv(*xs), 2 * conv(ts[0], xs[1]) + conv(xs[0], ts[1])))


@jax.custom_vjp
def with_vjp(x, kernel):
    return x + kernel.sum()


# Its only convolution is in a rule that JAX calls after the accelerated function has returned.
with_vjp.defvjp(lambda x, k: (with_vjp(x, k), k), lambda k, grad: (conv(grad, k), k))

CONTAINERS = {
    "jit": jax.jit(conv),
    "scan": lambda x, kernel: lax.scan(lambda y, _: (conv(y, kernel), None), x, length=2)[0],
    "cond": lambda x, kernel: lax.cond(x.sum() > 0, conv, lambda *a: -conv(*a), x, kernel),
    "checkpoint": jax.checkpoint(lambda x, kernel: conv(conv(x, kernel), kernel)),
    "custom_jvp": with_jvp,
    "custom_vjp": with_vjp,
    "jit of custom_jvp": jax.jit(with_jvp),
    "jit of custom_vjp": jax.jit(with_vjp),
    "vmap": lambda x, kernel: jax.vmap(conv, (0, None))(x[:, None], kernel),
    "twice": accelerate(jax.jit(accelerate(conv))),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_inside_transformations_and_control_flow(name):
    check_on_both_sides_of_grad(CONTAINERS[name], X, KERNEL)


def test_inside_a_while_loop():
    def loop(x):
        return lax.while_loop(lambda y: jnp.abs(y).max() < 500, lambda y: conv(y, KERNEL), x)

    check(accelerate(loop), loop, X)


def test_inside_shard_map():
    mesh, by_batch = jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,)), jax.P("d")
    mapped = jax.shard_map(conv, mesh=mesh, in_specs=(by_batch, jax.P()), out_specs=by_batch)
    check_on_both_sides_of_grad(jax.jit(mapped), X, KERNEL)


def test_second_order():
    def curvature(function):
        gradient = jax.grad(lambda kernel: (function(X, kernel) ** 2).sum())
        return lambda kernel: jax.jvp(gradient, [kernel], [kernel])

    check(accelerate(curvature(conv)), curvature(conv), KERNEL)
    check(curvature(accelerate(conv)), curvature(conv), KERNEL)


def test_arguments_results_control_flow_and_side_effects_are_pythons():
    calls, state = [], {"scale": 1}

    def function(arrays, name, *, repeats):
        calls.append(name)
        y = arrays["x"]
        for _ in range(repeats):
            y = conv(y, arrays["kernel"]) * state["scale"]
        return {name: y, "positive": "yes" if y.sum() > 0 else "no"}, None

    fast, arrays = accelerate(function), {"x": X, "kernel": KERNEL}
    for state["scale"], repeats in [(1, 1), (-1, 1), (-1, 2)]:
        assert_all_equal(fast(arrays, "y", repeats=repeats), function(arrays, "y", repeats=repeats))
    assert len(calls) == 6
    assert fast.__name__ == "function"


def test_other_callers_are_unaffected_and_direct_keeps_winograd_out():
    """Winograd's rounding shows which of the two has run, even in an eager call."""
    x, kernel, shared = integers(2, 24, 24, 64), integers(3, 3, 64, 64), jax.jit(conv)
    exact = shared(x, kernel)
    for _ in range(2):
        rounded = accelerate(shared)(x, kernel)
        assert not np.array_equal(rounded, exact)
        assert_allclose(rounded, exact, atol=1e-5 * np.abs(exact).max())
        assert_array_equal(shared(x, kernel), exact)
    assert not kernels_in(shared.lower(x, kernel))
    assert_array_equal(accelerate(accelerate(shared), algorithm="direct")(x, kernel), exact)
    with tr.engine("native"):
        assert_array_equal(accelerate(shared)(x, kernel), exact)


def test_an_eager_call_compiles_only_once():
    events, fast = [], accelerate(jax.jit(lambda x: jax.nn.relu(conv(x, KERNEL))))
    fast(X)

    def listen(event, *args, **kwargs):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    fast(X)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "compile_duration" in event or "mlir" in event]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: conv(x.astype("int32"), KERNEL.astype("int32")),
        lambda x: conv(x * 1j, KERNEL * np.complex64(1)),
        lambda x: conv(x[:0], KERNEL),
        lambda x: jax.default_matmul_precision("F32_F32_F32")(conv)(x, KERNEL),
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 9, 2, 1), (1,) * 4, "VALID"),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1,) * 4, "VALID", (1, 2, 2, 1)),
    ],
)
def test_what_no_kernel_computes_stays_native(function):
    program = jit(accelerate(function)).lower(X)
    assert not kernels_in(program)
    assert_array_equal(program.compile()(X), jit(function)(X))


def test_half_precision_is_summed_in_float32():
    check(accelerate(conv), conv, X.astype(jnp.bfloat16), KERNEL.astype(jnp.bfloat16))


@pytest.mark.parametrize("batch", ["2", "b"])
def test_an_export_holds_no_kernel(batch):
    function = with_gradients(conv)
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{batch}, 6, 7, 3"), "float32")
    exported = jax.export.export(jax.jit(accelerate(function)))(x, KERNEL)
    assert "@transom" not in exported.mlir_module()
    assert_all_equal(exported.call(X, KERNEL), function(X, KERNEL))


IMAGES = np.random.default_rng(0).normal(size=(4, 12, 12, 3)).astype("float32")


def test_the_loss_of_a_flax_model_follows_the_native_one():
    from flax import linen

    class Network(linen.Module):
        @linen.compact
        def __call__(self, x):
            y = linen.max_pool(linen.relu(linen.Conv(8, (3, 3))(x)), (2, 2), (2, 2))
            y = linen.avg_pool(
                linen.Conv(8, (3, 3), feature_group_count=8)(y), (2, 2), padding="SAME"
            )
            return linen.ConvTranspose(3, (4, 4), (2, 2))(y)

    def train(weights):
        def loss(weights):
            return ((Network().apply(weights, IMAGES) - IMAGES) ** 2).mean()

        def update(weights, _):
            value, gradients = jax.value_and_grad(loss)(weights)
            return jax.tree.map(lambda w, g: w - 0.2 * g, weights, gradients), value

        return lax.scan(update, weights, length=20)[1]

    weights = jit(Network().init)(jax.random.key(0), IMAGES)
    program = jit(accelerate(train)).lower(weights)
    assert not NATIVE.findall(program.as_text())
    losses = program.compile()(weights)
    assert losses[-1] < 0.9 * losses[0]
    assert_allclose(losses, jit(train)(weights), rtol=1e-4)


def test_a_flax_module_may_change_its_state():
    from flax import nnx

    def statistics(transform):
        rngs = nnx.Rngs(0)
        layer = nnx.Conv(3, 4, (3, 3), kernel_init=lambda _, s, __: integers(*s), rngs=rngs)
        norm = nnx.BatchNorm(4, rngs=rngs)
        transform(lambda layer, norm: norm(layer(IMAGES)))(layer, norm)
        return norm.var[...]

    expected = statistics(nnx.jit)
    for transform in (lambda f: accelerate(nnx.jit(f)), lambda f: nnx.jit(accelerate(f))):
        assert_allclose(statistics(transform), expected, rtol=1e-5)
