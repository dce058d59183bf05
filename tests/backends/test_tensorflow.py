"""TensorFlow's graphs, compiler and differentiation. The shared suites cover eager execution."""

import traceback

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases, reference
from tests.backends.calls import LAST, as_function, make, separable
from tests.backends.graph_calls import TYPICAL, WINDOWED, open_shapes, with_window
from tests.backends.libraries.tensorflow import LIBRARY, with_gradients
from transom.spec.epilogue import ACTIVATIONS


def trace(function, shapes, dtypes, **options):
    specs = [tf.TensorSpec(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    return tf.function(function, autograph=False, **options).get_concrete_function(*specs)


def with_its_gradient(case):
    """Return the function that gives the call's results, and then a gradient for `x`."""

    def function(x, *others):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = cases.results(as_function(case)(x, *others))
        weights = tf.reshape(tf.range(tf.size(results[0])) % 5, tf.shape(results[0]))
        return *results, tape.gradient(results[0], x, tf.cast(weights, x.dtype))

    return function


def check_traced(traced, case):
    """Compare the values with the reference, and the gradient with the eager one."""
    *results, gradient = LIBRARY.run(traced, *case.arrays)
    case.check(tuple(results))
    eager = LIBRARY.run(with_its_gradient(case), *case.arrays)[-1]
    assert_allclose(gradient, eager, rtol=1e-5, atol=1e-5, err_msg=repr(case))


def trace_open(case, function, **options):
    return trace(function, open_shapes(case), [array.dtype for array in case.arrays], **options)


@pytest.mark.parametrize("op", cases.OPS)
def test_one_trace_serves_every_batch_and_size(op):
    first, second = TYPICAL[op](2, 7, 6), TYPICAL[op](3, 4, 9)
    traced = trace_open(first, with_its_gradient(first))
    check_traced(traced, first)
    check_traced(traced, second)
    if op != "fold":  # Whose channels were left open too.
        assert traced.outputs[0].shape[-1] == first.expected[0].shape[-1]
    empty = TYPICAL[op](0, 5, 5)
    empty.check(LIBRARY.run(traced, *empty.arrays)[:-1])


@pytest.mark.parametrize("op", cases.OPS)
def test_generated_calls_with_unknown_sizes(op):
    case = cases.generate(op, 301)
    case.check(LIBRARY.run(trace_open(case, as_function(case)), *case.arrays))


@pytest.mark.parametrize("op", cases.OPS)
def test_jit_compile(op):
    case = TYPICAL[op](2, 7, 6)
    check_traced(trace_open(case, with_its_gradient(case), jit_compile=True), case)


@pytest.mark.parametrize("op", cases.OPS)
def test_forward_accumulator_is_the_adjoint_of_the_tape(op):
    case, rng = TYPICAL[op](2, 7, 6), np.random.default_rng(0)
    x, *others = case.arrays
    tangent, cotangent = [rng.normal(size=a.shape).astype("f") for a in (x, case.expected[0])]

    def function(x):
        return cases.results(as_function(case)(x, *others))[0]

    def pushed(x):
        with tf.autodiff.ForwardAccumulator(x, tf.constant(tangent)) as accumulator:
            result = function(x)
        return accumulator.jvp(result)

    (forward,) = LIBRARY.run(tf.function(pushed, autograph=False), x)
    (backward,) = LIBRARY.gradients(function, [x], cotangent)
    assert_allclose(np.vdot(forward, cotangent), np.vdot(backward, tangent), rtol=1e-4)
    if op in ("conv", "max_pool"):  # Eagerly, each operation is traced apart, which is slow.
        assert_allclose(LIBRARY.run(pushed, x)[0], forward, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("window", [3, 7])
def test_a_graph_takes_maxima_of_nan_and_minus_infinity_rightly(window, jit_compile):
    case = make("max_pool", (1, 9, 8, 2), window, stride=1, **LAST)
    shapes = [[None, 9, 8, 2]]
    traced = trace(with_its_gradient(case), shapes, ["float32"], jit_compile=jit_compile)
    check_traced(traced, case)
    check_traced(traced, case.map(lambda x: np.full_like(x, -np.inf)))
    spoilt = case.map(lambda x: np.where(np.arange(x.size).reshape(x.shape) == 40, np.nan, x))
    spoilt.check(LIBRARY.run(traced, *spoilt.arrays)[0])


@pytest.mark.parametrize("traced_first", [False, True])
def test_xla_keeps_a_nan_in_every_maximum_wherever_it_lies(traced_first):
    def maxima(x):
        pools = [(2, {}), (2, {"dilation": 2}), (9, {"stride": 1, "padding": "same"})]
        return (
            *[tr.max_pool(x, window, layout="NW", **more) for window, more in pools],
            tr.max_pool(x, 3, layout="NW", return_indices=True)[0],
            tr.adaptive_max_pool(x, 5, layout="NW"),
            *[tr.lp_pool(x, 3, layout="NW", p=p) for p in (9, np.inf)],
        )

    x = np.where(np.eye(12), np.nan, np.arange(12)).astype("float32")
    # As a loaded SavedModel is, which cannot know that XLA will compile it.
    inner = tf.function(maxima).get_concrete_function(tf.constant(x)) if traced_first else maxima
    compiled = tf.function(lambda x: inner(x), jit_compile=True, autograph=False)
    for actual, expected in zip(LIBRARY.run(compiled, x), maxima(x), strict=True):
        assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("activation", [(n, 0.1) if "leaky" in n else n for n in ACTIVATIONS])
def test_xla_keeps_a_nan_in_every_activation(activation):
    x = np.array([np.nan, -1, 7] * 9, "float32")
    step = tr.prepare(tr.conv, np.ones(1, "float32"), layout="W", activation=activation)
    (y,) = LIBRARY.run(tf.function(lambda x: step(x), jit_compile=True, autograph=False), x)
    assert_allclose(y, step(x), rtol=1e-5)


@pytest.mark.parametrize("spell", [lambda s: s, lambda s: (s[0], 6)], ids=["vector", "tuple"])
def test_output_size_may_come_from_tf_shape(spell):
    def restored(module, x, size):
        pooled, indices = module.max_pool(x, 3, stride=2, return_indices=True, **LAST)
        settings = {"stride": 2, "output_size": size, **LAST}
        return (
            module.fold(module.patches(x, 3, stride=2, **LAST), 3, reduce="mean", **settings),
            module.conv_transpose(pooled, np.ones((3, 3, 1, 2), "float32"), **settings),
            module.max_unpool(pooled, indices, layout="NHWC", output_size=size),
            module.adaptive_avg_pool(pooled, size, layout="NHWC"),
            module.adaptive_max_pool(pooled, size, layout="NHWC"),
        )

    def function(x):
        return restored(tr, x, spell(tf.shape(x)[1:3]))

    (x,) = make("patches", (2, 7, 6, 2)).arrays
    for run in (function, trace(function, [[None, None, None, 2]], ["float32"])):
        for got, want in zip(LIBRARY.run(run, x), restored(reference, x, (7, 6)), strict=True):
            assert_allclose(got, want, rtol=1e-6, strict=True)


def test_a_graph_drops_indices_that_it_cannot_refuse():
    def function(x, indices):
        return tr.max_unpool(x, indices, layout="NW", output_size=3)

    x, indices = np.array([[1, 2], [3, 4]], "float32"), np.array([[3, 1], [-1, 2]])
    traced = trace(function, [x.shape] * 2, ["float32", "int64"])
    assert_array_equal(LIBRARY.run(traced, x, indices)[0], [[0, 2, 0], [0, 0, 4]])
    with pytest.raises(ValueError, match="out of range"):
        LIBRARY.run(function, x, indices)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_variables_are_watched_and_channels_may_come_first(wrap):
    case = make("conv", (2, 3, 6, 5), [4, 3, 3, 2], bias=[4], layout="NCHW", padding=1)
    variables = [tf.Variable(array) for array in case.arrays]

    def step():
        with tf.GradientTape() as tape:
            result = as_function(case)(*variables)
        return result, *tape.gradient(result, variables)

    result, for_x, for_kernel, for_bias = map(LIBRARY.to_numpy, wrap(step)())
    case.check(result)
    (x, kernel, _), ones = case.arrays, np.ones_like(result)
    settings = {"layout": "NCHW", "padding": 1}
    assert_array_equal(for_x, reference.conv_transpose(ones, kernel, **settings))
    assert_array_equal(for_kernel, reference.conv_kernel_grad(x, ones, (3, 2), **settings))
    assert_array_equal(for_bias, ones.sum((0, 2, 3)))


def test_autograph_leaves_transom_alone():
    seen = []

    def quantize(x):
        seen.extend(frame.filename for frame in traceback.extract_stack())
        return x

    @tf.function
    def model(x):
        return tr.avg_pool(x, 2, layout="W", quantize=quantize)

    assert_array_equal(model(tf.constant([1.0, 3.0])), [2])
    # A rewritten function would run from a generated file.
    assert tr.ops.pooling.__file__ in seen


def count_nodes(case):
    function = as_function(case) if case.arrays[0].dtype.kind == "i" else with_its_gradient(case)
    graph = trace(function, [a.shape for a in case.arrays], [a.dtype for a in case.arrays]).graph
    proto = graph.as_graph_def()
    return len(proto.node) + sum(len(body.node_def) for body in proto.library.function)


@pytest.mark.parametrize("op", WINDOWED)
def test_a_graph_grows_with_neither_the_image_nor_the_taps(op):
    small, large = [count_nodes(with_window(op, size, 31)) for size in (40, 90)]
    assert small == large
    assert small < 50 * 31  # A few for each row of taps. One tap's slice alone takes several.


def test_no_constant_grows_with_the_image():
    def weight(size):
        function = with_gradients(lambda x: tr.patches(x, 5, **LAST))
        shapes = [(4, size, size, 5, 5, 1), (4, size, size, 1)]
        return trace(function, shapes, ["float32"] * 2).graph.as_graph_def().ByteSize()

    assert weight(1024) < 1.05 * weight(16)


def test_bfloat16_sums_in_single_precision():
    x = tf.cast([256.0, 1, 1, 1, 1], tf.bfloat16)  # A bfloat16 of 256 cannot take in a 1.
    total = tr.conv(x, np.ones(5, "float32"), layout="W")
    assert (total.dtype, float(total[0])) == (tf.bfloat16, 260)


def test_patches_of_strings():
    found = tr.patches(tf.constant(["a", "b"]), 2, layout="W", padding="same")
    assert found.numpy().tolist() == [[b"a", b"b"], [b"b", b""]]


@pytest.mark.parametrize("op", [op for op in cases.OPS if "unpool" not in op])
def test_five_spatial_axes(op):
    sizes, settings = (3, 2, 3, 2, 3), {"layout": "N*C", "padding": "same", "stride": 1}
    window = (2, 1, 2, 1, 2)
    if op.startswith("adaptive"):
        case = make(op, (2, *sizes, 2), 2, layout="N*C")
    elif op == "fold":
        case = make(op, (2, *sizes, *window, 2), window, output_size=sizes, **settings)
    elif op == "reduce":
        case = make(op, (2, *sizes, 2), window, "var", **settings)
    elif op == "conv_separable":
        case = separable((2, *sizes, 2), window, **settings)
    elif op == "conv_kernel_grad":
        case = make(op, (2, *sizes, 2), [2, *sizes, 2], window, **settings)
    else:
        case = make(op, (2, *sizes, 2), [*window, 2, 2] if "conv" in op else window, **settings)
    case.check(LIBRARY.run(with_its_gradient(case), *case.arrays)[0])


def test_tensors_that_cannot_serve_are_refused():
    with pytest.raises(ValueError, match=r"unknown number of axes.*ensure_shape"):
        trace(lambda x: tr.patches(x, 2, layout="W"), [None], ["float32"])
    with pytest.raises(ValueError, match="needs known channel counts"):
        trace(lambda x: tr.conv(x, np.ones((2, 1, 1)), layout="WC"), [[4, None]], ["float32"])
    with pytest.raises(TypeError, match=r"x is a RaggedTensor.*to_tensor"):
        tr.patches(tf.ragged.constant([[1, 2], [3]]), 2, layout="NW")
    with pytest.raises(TypeError, match="kernel belongs to TensorFlow, but x belongs to NumPy"):
        tr.conv(np.ones(3), tf.ones(2), layout="W")
