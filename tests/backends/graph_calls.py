"""Calls, and their shapes with sizes left open, for the libraries that build graphs."""

from tests.backends.calls import LAST, make, separable
from transom.geometry.layout import Layout

STRIDED = {"stride": 2, **LAST}

#: Every operation once. Nothing in these fixes the batch or the spatial sizes of `x`.
TYPICAL = {
    "patches": lambda n, h, w: make("patches", (n, h, w, 2), 3, pad_mode="reflect", **STRIDED),
    "fold": lambda n, h, w: make("fold", (n, 3, 4, 3, 3, 2), 3, output_size=(6, 7), **STRIDED),
    "conv": lambda n, h, w: make("conv", (n, h, w, 2), [3, 3, 2, 4], bias=[4], **STRIDED),
    "conv_separable": lambda n, h, w: separable((n, h, w, 2), (3, 2), pad_mode="edge", **STRIDED),
    "conv_transpose": lambda n, h, w: make("conv_transpose", (n, h, w, 2), [3, 4, 3, 2], **STRIDED),
    "conv_kernel_grad": lambda n, h, w: make(
        "conv_kernel_grad", (n, h, w, 2), [n, -(-h // 2), -(-w // 2), 3], 3, **STRIDED
    ),
    "max_pool": lambda n, h, w: make("max_pool", (n, h, w, 2), 3, **STRIDED),
    "avg_pool": lambda n, h, w: make("avg_pool", (n, h, w, 2), 3, **STRIDED),
    "lp_pool": lambda n, h, w: make("lp_pool", (n, h, w, 2), 3, layout="NHWC", ceil=True),
    "adaptive_avg_pool": lambda n, h, w: make("adaptive_avg_pool", (n, h, w, 2), 3, layout="NHWC"),
    "adaptive_max_pool": lambda n, h, w: make(
        "adaptive_max_pool", (n, h, w, 2), (2, 5), layout="NHWC", return_indices=True
    ),
    "reduce": lambda n, h, w: make("reduce", (n, h, w, 2), 3, "median", **STRIDED),
    "max_unpool": lambda n, h, w: unpooling((n, h, w, 2)),
}


def unpooling(shape):
    case = make("max_unpool", shape, list(shape), layout="NHWC", output_size=(3, 4))
    x, indices = case.args
    return type(case)(case.op, (x, indices.astype("int64") + 5), case.kwargs)


def open_shapes(case):
    """Return the shapes of the call's arrays, with `None` for every batch and spatial size."""
    shapes = [list(array.shape) for array in case.arrays]
    if case.op == "fold":
        return [[None] * len(shapes[0])]
    for shape in shapes[: 2 if case.op in ("conv_kernel_grad", "max_unpool") else 1]:
        batch, spatial, _ = Layout.of(case.kwargs["layout"], len(shape)).split(range(len(shape)))
        for axis in (*batch, *spatial):
            shape[axis] = None
    return shapes


def with_window(op, size, window):
    """Return a call whose graph must not grow with `size`, and only slowly with `window`."""
    image, settings = (4, size, size, 2), {"stride": 1, **LAST}
    if op == "fold":
        return make(op, (1, 1, 1, window, window, 2), window, layout="NHWC", output_size=window)
    if op == "kernel for each example":
        return make("conv", image, [4, window, window, 2, 3], kernel_layout="NHWIO", **settings)
    if op == "dilated conv":
        return make("conv", image, [window, window, 2, 3], dilation=2, **settings)
    if op == "integer conv":
        return make("conv", image, [window, window, 2, 3], **settings).map(lambda a: a.astype("i"))
    if op == "conv_transpose":
        return make(op, image, [window, window, 1, 2], stride=window, groups=2, **LAST)
    if op.startswith("adaptive"):
        return make(op, image, window, layout="NHWC")
    return make(op, image, window, **settings)


WINDOWED = [
    "patches", "fold", "max_pool", "avg_pool", "adaptive_avg_pool", "adaptive_max_pool",
    "conv_transpose", "dilated conv", "integer conv", "kernel for each example",
]  # fmt: skip
