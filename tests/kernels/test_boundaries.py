"""Sizes on both sides of every vector, tile and block boundary of the compiled kernels.

Each check runs in float32 and float64, channels-first and channels-last, against one PyTorch
result in float64. The file stands alone, so it can be run again with `NUMBA_CPU_NAME` set.
"""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import transom as tr

# Vectors have 2 to 16 lanes, and a dense tile spans up to 4 of them.
CHANNELS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65, 81]
# Depthwise and few-channel kernels take about 8 vectors at a time.
RUNS = [*CHANNELS, 95, 96, 97, 127, 128, 129, 143, 145, 257]
# Relative to the largest output.
TOLERANCE = {"float32": 1e-5, "float64": 1e-13}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def fenced(array, dtype):
    """Copy `array` between NaNs, so that using a value from beyond either end shows."""
    memory = np.full(array.size + 128, np.nan, dtype)
    inner = memory[64:-64].reshape(array.shape)
    inner[...] = array
    return inner


def check(expected, op, arrays, *args, exact=False, **kwargs):
    """Compare `op` with `expected`; it and `arrays` are channels-first."""
    expected = expected.detach().numpy()
    finite = np.isfinite(expected)
    scale = np.abs(expected).max(where=finite, initial=0)
    for dtype, layout in itertools.product(TOLERANCE, ["NC*", "N*C"]):
        axis = 1 if layout == "NC*" else -1
        inputs = [fenced(np.moveaxis(array, 1, axis), dtype) for array in arrays]
        others = [fenced(a, dtype) if isinstance(a, np.ndarray) else a for a in args]
        options = {k: fenced(v, dtype) if k == "bias" else v for k, v in kwargs.items()}
        result = op(*inputs, *others, layout=layout, **options)
        actual = result if op is tr.conv_kernel_grad else np.moveaxis(result, axis, 1)

        shapes = [getattr(value, "shape", value) for value in (*arrays, *args)]
        settings = {name: value for name, value in kwargs.items() if name != "bias"}
        context = f"{op.__name__} {dtype} {layout} {shapes} {settings}"
        assert (actual.dtype, actual.shape) == (dtype, expected.shape), context
        if exact:
            assert np.array_equal(actual, expected.astype(dtype), equal_nan=True), context
        else:
            assert np.array_equal(actual[~finite], expected[~finite], equal_nan=True), context
            error = np.abs(actual[finite] - expected[finite]).max(initial=0)
            assert error <= TOLERANCE[dtype] * scale, context
        # A later result may get this memory, and must not pass by what it left unwritten.
        result[...] = np.nan


def ranked(name, x):
    return getattr(F, f"{name}{x.ndim - 2}d")


def check_conv(x, outputs, window, algorithm="auto", **settings):
    """`x` is an array or its shape."""
    x = x if isinstance(x, np.ndarray) else normal(*x)
    kernel, bias = (
        normal(outputs, x.shape[1] // settings.get("groups", 1), *window),
        normal(outputs),
    )
    expected = ranked("conv", x)(*map(torch.from_numpy, (x, kernel, bias)), **settings)
    options = {"kernel_layout": "OI*", "bias": bias, "algorithm": algorithm}
    check(expected, tr.conv, [x], kernel, **options, **settings)


def check_transpose(shape, outputs, window, **settings):
    x, bias = normal(*shape), normal(outputs)
    kernel = normal(shape[1], outputs // settings.get("groups", 1), *window)
    expected = ranked("conv_transpose", x)(*map(torch.from_numpy, (x, kernel, bias)), **settings)
    check(expected, tr.conv_transpose, [x], kernel, kernel_layout="IO*", bias=bias, **settings)


def check_kernel_grad(shape, outputs, window, **settings):
    x = normal(*shape)
    kernel_shape = (outputs, shape[1] // settings.get("groups", 1), *window)
    kernel = torch.zeros(kernel_shape, dtype=torch.float64, requires_grad=True)
    y = ranked("conv", x)(torch.from_numpy(x), kernel, **settings)
    grad = normal(*y.shape)
    y.backward(torch.from_numpy(grad))
    check(kernel.grad, tr.conv_kernel_grad, [x, grad], window, kernel_layout="OI*", **settings)


def check_pools(x, window, stride=1, dilation=1, padding=0):
    """Check the maximum and the mean of a 2-D `x`, given as an array or its shape."""
    x = x if isinstance(x, np.ndarray) else normal(*x)
    settings = {"stride": stride, "dilation": dilation, "padding": padding}
    tensor = torch.from_numpy(x)
    check(
        F.max_pool2d(tensor, window, **settings), tr.max_pool, [x], window, exact=True, **settings
    )

    def sums(values):  # PyTorch's own mean takes no dilation.
        planes = values.reshape(-1, 1, *x.shape[2:])
        y = F.conv2d(planes, torch.ones(1, 1, *window, dtype=torch.float64), **settings)
        return y.reshape(*values.shape[:2], *y.shape[2:])

    if dilation == 1:
        mean = F.avg_pool2d(tensor, window, stride, padding, count_include_pad=False)
    else:
        mean = sums(tensor) / sums(torch.ones_like(tensor[:1, :1]))
    check(mean, tr.avg_pool, [x], window, **settings)


def check_patches_and_fold(shape, window, **settings):
    x = normal(*shape)
    unfolded = F.unfold(torch.from_numpy(x), window, **settings)
    y = normal(*unfolded.shape)
    folded = F.fold(torch.from_numpy(y), shape[2:], window, **settings).numpy()
    # Where each axis of PyTorch's "N(Chw)(HW)" goes, in each of the other layouts.
    forms = [
        ("NCHW", "N(Chw)(HW)", (0, 1, 2, 3)),
        ("NCHW", "NC(HW)(hw)", (0, 1, 3, 2)),
        ("NHWC", "N(HW)(hwC)", (0, 3, 2, 1)),
        ("NHWC", "N(HW)(Chw)", (0, 3, 1, 2)),
    ]
    split = (shape[0], shape[1], math.prod(window), -1)
    for dtype, (layout, patch_layout, order) in itertools.product(TOLERANCE, forms):
        axis = layout.index("C")
        options = settings | {"layout": layout, "patch_layout": patch_layout}
        context = f"{dtype} {shape} {window} {options}"
        patches = tr.patches(fenced(np.moveaxis(x, 1, axis), dtype), window, **options)
        expected = unfolded.numpy().reshape(split).transpose(order).astype(dtype)
        assert np.array_equal(patches.reshape(expected.shape), expected), context

        source = fenced(y.reshape(split).transpose(order), dtype).reshape(patches.shape)
        result = tr.fold(source, window, output_size=shape[2:], **options)
        error = np.abs(np.moveaxis(result, axis, 1) - folded).max()
        assert error <= TOLERANCE[dtype] * np.abs(folded).max(), context
        patches[...] = result[...] = np.nan


# Vectors and register tiles.


@pytest.mark.parametrize("algorithm", ["auto", "direct"])
def test_dense_conv_across_channel_counts(algorithm):
    for outputs, inputs in zip(RUNS, itertools.cycle([1, 17, 3, 8, 33])):
        check_conv((2, inputs, 3, 7), outputs, (3, 3), algorithm, padding=1)
    for inputs in CHANNELS:
        check_conv((1, inputs, 4, 5), 19, (2, 3), algorithm, padding=(0, 1))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("window", [(1, 1), (3, 3), (2, 5)], ids=str)
def test_dense_conv_across_position_counts(window, stride):
    for width in [*range(1, 15), 23, 25]:
        shape = (1 + width % 2, 9, 2 + width % 3, width)
        check_conv(shape, 21, window, stride=stride, padding=(window[0] // 2, window[1] // 2))


def test_depthwise_conv_across_channel_counts():
    for channels in RUNS:
        check_conv((1, channels, 4, 9), channels, (3, 3), groups=channels, padding=1)
    for width in range(1, 19):
        check_conv((2, 18, 3, width), 18, (3, 5), groups=18, stride=1 + width % 2, padding=2)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 2), (2, 1), (3, 5), (4, 16), (9, 17), (1, 33)])
def test_grouped_conv(inputs, outputs):
    for groups in (2, 5, 17):
        shape, settings = (2, groups * inputs, 4, 7), {"groups": groups, "padding": 1}
        check_conv(shape, groups * outputs, (3, 3), **settings)
        check_transpose(shape, groups * outputs, (3, 4), stride=2, **settings)
        check_kernel_grad(shape, groups * outputs, (3, 2), **settings)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(1, 1, 1), (3, 1, 1), (2, 3, 1), (3, 3, 3)]
)
def test_few_channels_across_row_lengths(inputs, outputs, groups):
    for width in RUNS:
        check_conv((1, inputs, 3, width), outputs, (3, 5), padding=(1, 2), groups=groups)
    for width in (17, 130, 263):
        check_conv((2, inputs, width), outputs, (4,), stride=2, dilation=3, groups=groups)
        check_transpose((1, inputs, 2, width), outputs, (3, 4), stride=2, groups=groups)


def test_conv_transpose_across_channel_and_position_counts():
    for channels, width in zip(CHANNELS, itertools.cycle(range(1, 14))):
        check_transpose((2, 7, 2, width), channels, (4, 4), stride=2, padding=1)
        check_transpose((1, channels, width), 10, (5,), stride=3, dilation=2)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (1, 2), (2, 1)])
def test_depthwise_kernel_grad_across_group_counts(inputs, outputs):
    for groups in (4, 8, 9, 16, 17, 40):
        shape = (2, groups * inputs, 9, 11)
        check_kernel_grad(shape, groups * outputs, (3, 3), groups=groups, padding=1)


def test_kernel_grad_across_channel_and_position_counts():
    for channels, width in zip(CHANNELS, itertools.cycle(range(1, 14))):
        check_kernel_grad((2, 7, 3, width), channels, (3, 3), padding=1)
        check_kernel_grad((2, channels, width + 4), 10, (3,), stride=2, dilation=2)
        check_kernel_grad((2, channels, 3, width), channels, (3, 3), padding=1, groups=channels)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (3, 17), (32, 33), (20, 65)])
def test_a_kernel_for_each_example(inputs, outputs):
    x, kernels = normal(3, inputs, 9, 13), normal(3, outputs, inputs, 3, 3)
    pairs = zip(torch.from_numpy(x), torch.from_numpy(kernels))
    expected = torch.stack([F.conv2d(example, kernel, padding=1) for example, kernel in pairs])
    check(expected, tr.conv, [x], kernels, kernel_layout="NOI*", padding=1)


def test_winograd_across_tile_counts():
    for height, width in itertools.product([1, 3, 4, 5, 9], [1, 2, 4, 7, 8, 13, 25]):
        check_conv((2, 5, height, width), 6, (3, 3), "winograd", padding=1)
    for padding in (0, 2, (5, 0)):
        check_conv((1, 8, 10, 11), 8, (3, 3), "winograd", padding=padding)
    check_conv((2, 6, 4, 7, 9), 18, (3, 3, 3), "winograd", padding=1)


def test_winograd_across_channel_counts():
    for inputs, outputs in zip(CHANNELS, CHANNELS[7:] + CHANNELS[:7]):
        check_conv((1, inputs, 6, 13), outputs, (3, 3), "winograd", padding=1)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(0, 0, 0, 0), (1, 30, 9, 14), (1, 63, 23, 23)], ids=str)
def test_winograd_gives_way_on_non_finite_data(value, place):
    x = normal(2, 64, 24, 24)  # Large enough for "auto" to want Winograd.
    x[place] = value
    check_conv(x, 64, (3, 3), padding=1)


def test_winograd_gives_way_where_only_its_transforms_would_overflow():
    x = np.sign(normal(2, 24, 24, 64)).astype("float32") * 3e37
    kernel = normal(3, 3, 64, 64).astype("float32") * 1e-4
    direct = tr.conv(x, kernel, layout="NHWC", algorithm="direct")
    assert np.isfinite(direct).all()
    atol = 1e-5 * np.abs(direct).max()
    np.testing.assert_allclose(tr.conv(x, kernel, layout="NHWC"), direct, rtol=0, atol=atol)


def test_patches_and_fold_across_channel_counts_and_row_lengths():
    for count in RUNS:
        check_patches_and_fold((2, count, 3, 4), (2, 3), padding=1)
        check_patches_and_fold((1, 2, 3, count), (3, 3), padding=1, stride=1 + count % 3)
    for window in (7, 8, 9, 17):  # Transposes go in blocks of 8 by 8.
        check_patches_and_fold((1, 9, 9, 2 * window), (2, window), dilation=(2, 1))


def test_pooling_across_channel_counts_and_row_lengths():
    for count in RUNS:
        check_pools((2, count, 4, 5), (3, 3), stride=2, padding=1)
        for stride in (1, 2, 3):
            check_pools((1, 2, 3, count), (2, 3), stride=stride, padding=1)


def test_indices_and_adaptive_pooling_across_channel_counts_and_row_lengths():
    def indices(x, *args, **kwargs):
        return tr.max_pool(x, *args, return_indices=True, **kwargs)[1].astype(x.dtype)

    for count in CHANNELS:
        for x in (normal(2, count, 5, 7).round(), normal(1, 2, 4, 2 * count).round()):
            tensor = torch.from_numpy(x)
            expected = F.max_pool2d(tensor, 3, 2, 1, return_indices=True)[1].double()
            check(expected, indices, [x], 3, stride=2, padding=1, exact=True)
            for size in (1, (3, 5)):
                check(F.adaptive_avg_pool2d(tensor, size), tr.adaptive_avg_pool, [x], size)
                check(F.adaptive_max_pool2d(tensor, size), tr.adaptive_max_pool, [x], size)


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (5, 1), (1, 2), (2, 3)])
def test_pooling_across_window_widths(stride, dilation):
    for width in [*range(2, 19), 23, 31, 32, 33, 40]:
        size, padding = width * dilation + 37, width // 2 * (width % 3 > 0)
        check_pools((1, 3, 2, size), (1, width), stride, dilation, (0, padding))
        check_pools((1, 5, size, 4), (width, 2), stride, dilation, (padding, 0))
    check_pools((1, 17, 40, 45), (13, 13), stride, dilation, 6)


@pytest.mark.parametrize("width", [2, 3, 7, 13, 40])
def test_nan_and_inf_stay_in_their_windows_in_every_lane(width):
    x = normal(1, 35, 44, 83) if width < 40 else normal(1, 18, 44, 83)
    for channel in range(x.shape[1]):
        x[0, channel, channel, 2 * channel] = np.nan
        x[0, channel, -1 - channel, -1 - channel] = np.inf if channel % 2 else -np.inf
    for stride in (1, 2):
        check_pools(x, (min(width, 9), width), stride, padding=(1, width // 2))


# Work is cut into boxes of some 100 KB, and kernels into slabs of about 1 MB.


@pytest.mark.parametrize(
    ("shape", "outputs", "window", "settings"),
    [
        ((3, 35, 61, 67), 37, (3, 3), {"padding": 1}),
        ((2, 3, 211, 197), 20, (7, 7), {"stride": 2, "padding": 3}),
        ((2, 300, 9, 10), 270, (3, 3), {"padding": 1}),
        ((1, 260, 9, 9), 200, (3, 3), {"stride": 2}),
        ((2, 1100, 7, 9), 530, (1, 1), {}),
        ((1, 13, 19, 22, 25), 18, (3, 3, 3), {"padding": 1}),
        ((1, 6, 70001), 9, (5,), {"stride": 2, "padding": 2}),
        ((700, 10, 5, 6), 12, (2, 2), {}),
        ((1, 1, 613, 701), 1, (3, 4), {"padding": 2}),
        ((1, 1, 5000), 1, (1500,), {}),
        ((2, 50, 47, 53), 50, (5, 5), {"groups": 50, "padding": 2}),
        ((1, 20, 130, 140), 18, (3, 3), {"dilation": (60, 45), "padding": (10, 45)}),
        ((1, 9, 5, 6), 17, (3, 3), {"dilation": 150, "padding": 152}),
        ((1, 4, 3, 3), 5, (2, 2), {"padding": 120}),
        ((1, 8, 300, 310), 16, (2, 2), {"stride": (97, 45)}),
    ],
    ids=str,
)
def test_large_convolutions(shape, outputs, window, settings):
    check_conv(shape, outputs, window, **settings)
    check_kernel_grad(shape, outputs, window, **settings)


@pytest.mark.parametrize(
    ("shape", "outputs"), [((2, 35, 61, 67), 37), ((1, 300, 9, 10), 270), ((1, 16, 5, 1500), 8)]
)
def test_large_winograd(shape, outputs):
    check_conv(shape, outputs, (3, 3), "winograd", padding=1)


@pytest.mark.parametrize(
    ("shape", "outputs", "window", "settings"),
    [
        ((2, 33, 37, 41), 19, (4, 4), {"stride": 2, "padding": 1}),
        ((1, 290, 5, 6), 260, (3, 3), {"stride": 2}),
        ((1, 5, 30011), 3, (7,), {"stride": 3}),
        ((1, 9, 9, 10, 11), 10, (3, 2, 4), {"stride": (2, 3, 2), "padding": 1}),
        ((1, 6, 4, 5), 7, (3, 3), {"stride": (40, 2), "dilation": (3, 90)}),
    ],
    ids=str,
)
def test_large_transposed_convolutions(shape, outputs, window, settings):
    check_transpose(shape, outputs, window, **settings)


@pytest.mark.parametrize(
    ("shape", "window", "settings"),
    [
        ((2, 19, 45, 51), (3, 3), {"padding": 1}),
        ((1, 1, 301, 403), (2, 3), {"padding": 1}),
        ((1, 530, 19, 23), (3, 3), {"stride": 2, "padding": 1}),
        ((1, 2, 2, 40003), (2, 4), {"stride": (1, 2)}),
        ((1500, 3, 6, 7), (2, 2), {"stride": 2}),
        ((1, 9, 150, 160), (3, 2), {"dilation": (70, 99), "padding": 1}),
    ],
    ids=str,
)
def test_large_patches_folds_and_pools(shape, window, settings):
    check_patches_and_fold(shape, window, **settings)
    check_pools(shape, window, **settings)


def test_large_pools():
    x = normal(2, 37, 75, 83)
    check_pools(x, (3, 3), stride=2, padding=1)
    check_pools(x[:1], (11, 9), padding=4)
    for size in (1, (6, 7)):
        check(F.adaptive_avg_pool2d(torch.from_numpy(x), size), tr.adaptive_avg_pool, [x], size)


@pytest.mark.parametrize("pad_mode", ["reflect", "symmetric", "edge", "wrap"])
def test_pad_modes_in_an_input_of_many_boxes(pad_mode):
    x, kernel = normal(1, 18, 70, 90), normal(20, 18, 3, 3)
    padded = np.pad(x, [(0, 0), (0, 0), (75, 2), (0, 9)], pad_mode)[..., 3:]
    expected = F.conv2d(torch.from_numpy(padded), torch.from_numpy(kernel))
    options = {"kernel_layout": "OI*", "padding": [(75, 2), (-3, 9)], "pad_mode": pad_mode}
    check(expected, tr.conv, [x], kernel, **options)


def test_a_long_float32_mean_does_not_drift():
    x = np.full((1, 1500, 1500, 1), 0.1, "float32")
    np.testing.assert_allclose(tr.adaptive_avg_pool(x, 1, layout="NHWC"), 0.1, rtol=1e-4)


# Threads.


@pytest.fixture
def restore_threads():
    before = tr.get_num_threads()
    yield
    tr.set_num_threads(before)


THREADED = {
    "patches": lambda x, k, **kw: tr.patches(x, 3, stride=2, **kw),
    "fold": lambda x, k, **kw: tr.fold(
        tr.patches(x, 3, stride=2, **kw), 3, stride=2, output_size=(57, 61), **kw
    ),
    "direct": lambda x, k, **kw: tr.conv(x, k, kernel_layout="HWIO", algorithm="direct", **kw),
    "auto": lambda x, k, **kw: tr.conv(x, k, kernel_layout="HWIO", **kw),
    "winograd": lambda x, k, **kw: tr.conv(x, k, kernel_layout="HWIO", algorithm="winograd", **kw),
    "depthwise": lambda x, k, **kw: tr.conv(x, k[:, :, :1], kernel_layout="HWIO", groups=40, **kw),
    "one output": lambda x, k, **kw: tr.conv(x, k[..., :1], kernel_layout="HWIO", **kw),
    "transpose": lambda x, k, **kw: tr.conv_transpose(x, k, kernel_layout="HWIO", stride=2, **kw),
    "kernel grad": lambda x, k, **kw: tr.conv_kernel_grad(x, x, 3, padding=1, **kw),
    "narrow mean": lambda x, k, **kw: tr.avg_pool(x, 3, stride=2, **kw),
    "wide mean": lambda x, k, **kw: tr.avg_pool(x, 25, stride=1, padding="same", **kw),
    "wide maximum": lambda x, k, **kw: tr.max_pool(x, 25, stride=1, padding="same", **kw),
    "global mean": lambda x, k, **kw: tr.adaptive_avg_pool(x, 1, **kw),
}


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("name", THREADED)
def test_results_do_not_depend_on_the_thread_count(name):
    kernel = normal(3, 3, 40, 40).astype("float32")
    for layout, shape in [("NHWC", (3, 57, 61, 40)), ("NCHW", (1, 40, 57, 61))]:
        x, outcomes = normal(*shape).astype("float32"), set()
        for count in (1, 2, 3, 7):
            tr.set_num_threads(count)
            outcomes.add(THREADED[name](x, kernel, layout=layout).tobytes())
        assert len(outcomes) == 1, layout
