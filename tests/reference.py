"""Every operation as plain loops over positions and taps, sharing no code with `transom`.

The functions have the public signatures, take and return NumPy arrays, and assume valid input.
They compute in double precision (or `int64`) and round once. Inside, an array is arranged as
`(*spatial, *batch, channels)`, so one position indexes every example and channel there.
"""

import math
import re
from fractions import Fraction
from itertools import product

import numpy as np

# Layouts. Each axis gets a name: "N0", "N1"... for batch axes, else its letter or, under *, "S0"...


def _tokens(layout):
    text = layout.replace(" ", "").upper()
    text = {"CHANNELS_FIRST": "NC*", "CHANNELS_LAST": "N*C"}.get(text, text)
    return re.findall(r"\.\.\.|.", text)


def _numbered(prefix, count):
    return [f"{prefix}{i}" for i in range(count)]


def _names(layout, ndim, star=None):
    tokens = _tokens(layout)
    named = sum(token not in ("...", "*") for token in tokens)
    if star is None or "*" not in tokens:
        star = _numbered("S", ndim - named) if "*" in tokens else []
    batch = _numbered("N", ndim - named - len(star))
    meaning = {"...": batch, "*": star, "N": ["N0"], "B": ["N0"]}
    return [name for token in tokens for name in meaning.get(token, [token])]


def _batch(names):
    return [name for name in names if name[0] == "N"]


def _spatial(names):
    return [name for name in names if name[0] not in "NCIO"]


def _arrange(array, names, wanted):
    """Reorder the axes from `names` to `wanted`, adding or dropping axes of size one."""
    array = array.squeeze(tuple(i for i, name in enumerate(names) if name not in wanted))
    names = [name for name in names if name in wanted]
    array = array.transpose([names.index(name) for name in wanted if name in names])
    return np.expand_dims(array, tuple(i for i, name in enumerate(wanted) if name not in names))


def _inner(names):
    return [*_spatial(names), *_batch(names), "C"]


def _enter(x, layout):
    """Return `x` in the inner arrangement, its axes' names and its spatial sizes."""
    x = np.asarray(x)
    names = _names(layout, x.ndim)
    x = _arrange(x, names, _inner(names))
    return x, names, x.shape[: len(_spatial(names))]


def _leave(y, names, dtype):
    with np.errstate(over="ignore"):
        return _arrange(y, _inner(names), names).astype(dtype, order="C")


def _kernel_layout(layout, kernel_layout, channels):
    """Fill in the default; `channels` is the channels-last order, "IO" or "OI"."""
    tokens = _tokens(layout)
    if kernel_layout is not None:
        return kernel_layout
    if "C" not in tokens:
        return "*"
    return "*" + channels if tokens[-1] == "C" else channels[::-1] + "*"


def _patch_groups(patch_layout, names):
    """List, for each axis of the patches, the names merged into it. Offsets are small letters."""
    if patch_layout is None:
        spatial = _spatial(names)
        cut = names.index(spatial[-1]) + 1
        return [[name] for name in names[:cut] + [s.lower() for s in spatial] + names[cut:]]
    groups = []
    for token in re.findall(r"\.\.\.|\(.*?\)|.", patch_layout.replace(" ", "")):
        if token == "...":
            groups += [[name] for name in _batch(names)]
        else:
            groups.append(["N0" if letter in "NB" else letter for letter in token.strip("()")])
    return groups


def _inner_patches(names):
    spatial = _spatial(names)
    return [*spatial, *(name.lower() for name in spatial), *_batch(names), "C"]


# Geometry.


def _each(value, rank):
    return [int(value)] * rank if np.ndim(value) == 0 else [int(item) for item in value]


def pads(padding, axis, size, extent, stride):
    """Return the `(low, high)` that `padding` means on one spatial axis."""
    if isinstance(padding, str):
        total = max((math.ceil(size / stride) - 1) * stride + extent - size, 0)
        return {
            "valid": (0, 0),
            "same": (total // 2, total - total // 2),
            "same_lower": (total - total // 2, total // 2),
            "full": (extent - 1, extent - 1),
            "causal": (extent - 1, 0),
        }[padding.lower()]
    return tuple(_each(padding if np.isscalar(padding) else padding[axis], 2))


class _Sweep:
    """Which input element each tap of each window reads."""

    PADDING, OVERHANG = -1, -2

    def __init__(
        self, sizes, window, stride, dilation, padding, pad_mode="constant", ceil=False, cover=None
    ):
        rank = len(sizes)
        self.window = tuple(_each(window, rank))
        strides = _each(window if stride is None else stride, rank)
        self.tables = []  # tables[axis][position][tap]
        for axis, (n, k, s, d) in enumerate(
            zip(sizes, self.window, strides, _each(dilation, rank))
        ):
            extent = (k - 1) * d + 1
            low, high = pads(padding, axis, n, extent, s)
            while cover == "pad" and low + n + high - extent not in range(0, 2**60, s):
                high += 1
            mode = pad_mode if isinstance(pad_mode, str) else pad_mode[axis]
            fill = {"constant_values": self.PADDING} if mode == "constant" else {}
            line = np.pad(np.arange(n), (max(low, 0), max(high, 0)), mode, **fill).tolist()
            line = line[max(-low, 0) : len(line) + min(high, 0)]
            count = (math.ceil if ceil else math.floor)((len(line) - extent) / s) + 1
            if ceil and (count - 1) * s >= low + n + min(high, 0):
                count -= 1
            starts = [i * s for i in range(count)]
            if cover == "shift" and starts[-1] + extent < len(line):
                starts.append(len(line) - extent)
            line += [self.OVERHANG] * s
            self.tables.append([[line[start + j * d] for j in range(k)] for start in starts])
        self.shape = tuple(len(table) for table in self.tables)

    def taps(self, position):
        """Yield `(tap, source)` in row-major order; a negative coordinate is outside the input."""
        sources = product(*(table[i] for table, i in zip(self.tables, position)))
        return zip(product(*map(range, self.window)), sources)

    def sources(self, position):
        return [source for _, source in self.taps(position) if min(source) >= 0]

    def reads(self):
        """Yield `(position, tap, source)` for every tap that lands on an input element."""
        for position in np.ndindex(self.shape):
            for tap, source in self.taps(position):
                if min(source) >= 0:
                    yield position, tap, source


class _Bins:
    """Which input elements each adaptive bin holds."""

    def __init__(self, sizes, output_size):
        self.sizes, self.shape = sizes, tuple(_each(output_size, len(sizes)))

    def sources(self, position):
        bins = zip(position, self.sizes, self.shape)
        return list(product(*(range(i * n // m, -(-(i + 1) * n // m)) for i, n, m in bins)))


# Dtypes.


def _is_exact(array):
    return array.dtype.kind in "biu"


def _widen(array):
    if _is_exact(array):
        return array.astype(np.int64)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _sum_dtype(*arrays):
    inexact = [array.dtype.newbyteorder("=") for array in arrays if not _is_exact(array)]
    if any(dtype.kind == "c" for dtype in inexact):
        return np.result_type(inexact[0], np.complex64)
    return inexact[0] if inexact else np.dtype(np.int64)


def _mean_dtype(x):
    if _is_exact(x):
        return np.dtype(np.float32 if x.dtype.itemsize < 4 else np.float64)
    return x.dtype.newbyteorder("=")


def _lowest(dtype):
    if dtype.kind == "b":
        return False
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


# Patches.


def patches(
    x, window, *, layout, stride=1, dilation=1, padding="valid", pad_mode="constant",
    pad_value=0, patch_layout=None, cover=None,
):  # fmt: skip
    x, names, sizes = _enter(x, layout)
    sweep = _Sweep(sizes, window, stride, dilation, padding, pad_mode, cover=cover)
    out = np.zeros(sweep.shape + sweep.window + x.shape[len(sizes) :], x.dtype.newbyteorder("="))
    if not (isinstance(pad_value, int) and pad_value == 0):
        out[...] = pad_value
    for position, tap, source in sweep.reads():
        out[position + tap] = x[source]
    groups = _patch_groups(patch_layout, names)
    size_of = dict(zip(_inner_patches(names), out.shape))
    out = _arrange(out, _inner_patches(names), [name for group in groups for name in group])
    return out.reshape([math.prod(size_of[name] for name in group) for group in groups]).copy()


def fold(
    patches, window, *, layout, output_size, stride=1, dilation=1, padding="valid",
    pad_mode="constant", patch_layout=None, reduce="sum", cover=None, weights=None,
):  # fmt: skip
    patches = np.asarray(patches)
    # The result's rank is the one whose patches would have as many axes as these.
    candidates = (_names(layout, ndim) for ndim in range(1, 16))
    names = next(
        names
        for names in candidates
        if _spatial(names) and len(_patch_groups(patch_layout, names)) == patches.ndim
    )
    sizes = tuple(_each(output_size, len(_spatial(names))))
    sweep = _Sweep(sizes, window, stride, dilation, padding, pad_mode, cover=cover)
    weights = np.ones(sweep.window, bool) if weights is None else np.asarray(weights)
    dtype, factors = _sum_dtype(patches, weights), _widen(weights)

    groups = _patch_groups(patch_layout, names)
    size_of = dict(zip(_inner_patches(names), sweep.shape + sweep.window))
    shape = []
    for group, merged in zip(groups, patches.shape):
        rest = merged // math.prod(size_of.get(name, 1) for name in group)
        shape += [size_of.get(name, rest) for name in group]
    flat = [name for group in groups for name in group]
    values = _widen(_arrange(patches.reshape(shape), flat, _inner_patches(names)))

    out = np.zeros(sizes + values.shape[2 * len(sizes) :], np.result_type(values, factors))
    total = np.zeros(out.shape, factors.dtype)
    with np.errstate(invalid="ignore"):
        for position, tap, source in sweep.reads():
            out[source] += values[position + tap] * factors[tap]
            total[source] += factors[tap]
    if reduce == "mean":
        means = np.where(total == 0, 0, out / np.where(total == 0, 1, total))
        products = patches if weights.dtype == bool else np.empty(0, dtype)
        return _leave(means, names, _mean_dtype(products))
    return _leave(out, names, dtype)


# Convolution.


def _enter_kernel(kernel, kernel_layout, names):
    """Arrange a kernel as `(*window, *batch, I, O)`."""
    kernel = np.asarray(kernel)
    own = _names(kernel_layout, kernel.ndim, _spatial(names))
    return _arrange(kernel, own, [*_spatial(names), *_batch(own), "I", "O"])


def _blocks(channels, groups):
    return [slice(g * channels // groups, (g + 1) * channels // groups) for g in range(groups)]


def written(sums, dtype):
    """Sums as the setting `dtype` converts them."""
    if np.dtype(dtype).kind not in "biu":
        with np.errstate(over="ignore"):
            return sums.astype(dtype)
    values = [saturate(value, np.dtype(dtype)) for value in sums.ravel().tolist()]
    return np.array(values, dtype).reshape(sums.shape)


def _accumulate(x, kernel, bias, layout, shape, channels, links, matrices, dtype=None):
    """Add `x[read] @ matrix` to `out[write]` for each `(write, tap, read)` in `links`.

    `matrices(kernel[tap])` lists one `(*batch, inputs, outputs)` matrix for each group.
    """
    rank, natural = len(shape), _sum_dtype(x, kernel, np.asarray(0 if bias is None else bias))
    x, kernel = _widen(x), _widen(kernel)
    batch = np.broadcast_shapes(x.shape[rank:-1], kernel.shape[rank:-2])
    out = np.zeros((*shape, *batch, channels), np.result_type(x, kernel))
    with np.errstate(invalid="ignore"):
        for write, tap, read in links:
            parts = matrices(kernel[tap])
            blocks = zip(parts, _blocks(x.shape[-1], len(parts)), _blocks(channels, len(parts)))
            for matrix, inputs, outputs in blocks:
                out[write][..., outputs] += (x[read][..., inputs, None] * matrix).sum(axis=-2)
    if bias is not None:
        out = out + _widen(np.asarray(bias))
    out = out if dtype is None else written(out, dtype)
    return _leave(out, _names(layout, out.ndim - ("C" not in _tokens(layout))), dtype or natural)


def conv(
    x, kernel, *, layout, kernel_layout=None, stride=1, dilation=1, padding="valid",
    pad_mode="constant", groups=1, bias=None, algorithm="auto", dtype=None,
):  # fmt: skip
    x, names, sizes = _enter(x, layout)
    kernel = _enter_kernel(kernel, _kernel_layout(layout, kernel_layout, "IO"), names)
    sweep = _Sweep(sizes, kernel.shape[: len(sizes)], stride, dilation, padding, pad_mode)
    channels = kernel.shape[-1]

    def matrices(tap):
        return [tap[..., block] for block in _blocks(channels, groups)]

    links = sweep.reads()
    return _accumulate(x, kernel, bias, layout, sweep.shape, channels, links, matrices, dtype)


def conv_separable(
    x, taps, *, layout, stride=1, dilation=1, padding="valid", pad_mode="constant", dtype=None
):
    x, names, sizes = _enter(x, layout)
    taps = [np.ones(1, int) if vector is None else np.asarray(vector) for vector in taps]
    sweep = _Sweep(sizes, [len(vector) for vector in taps], stride, dilation, padding, pad_mode)
    natural, x, taps = _sum_dtype(x, *taps), _widen(x), [_widen(vector) for vector in taps]
    out = np.zeros(sweep.shape + x.shape[len(sizes) :], np.result_type(x, *taps))
    with np.errstate(invalid="ignore"):
        for position, tap, source in sweep.reads():
            out[position] += x[source] * math.prod(vector[i] for vector, i in zip(taps, tap))
    return _leave(out if dtype is None else written(out, dtype), names, dtype or natural)


def transposed_size(padding, axis, size, extent, stride):
    """Return the default length of `conv_transpose`'s result on one spatial axis."""
    if isinstance(padding, str) and padding.lower() in ("same", "same_lower"):
        return size * stride
    return (size - 1) * stride + extent - sum(pads(padding, axis, size, extent, stride))


def conv_transpose(
    x, kernel, *, layout, kernel_layout=None, stride=1, dilation=1, padding="valid",
    pad_mode="constant", output_size=None, groups=1, bias=None, algorithm="auto",
):  # fmt: skip
    x, names, sizes = _enter(x, layout)
    kernel = _enter_kernel(kernel, _kernel_layout(layout, kernel_layout, "OI"), names)
    rank = len(sizes)
    window = kernel.shape[:rank]
    if output_size is None:
        axes = enumerate(zip(sizes, window, _each(stride, rank), _each(dilation, rank)))
        output_size = [
            transposed_size(padding, axis, n, (k - 1) * d + 1, s) for axis, (n, k, s, d) in axes
        ]
    shape = tuple(_each(output_size, rank))
    sweep = _Sweep(shape, window, stride, dilation, padding, pad_mode)
    assert sweep.shape == sizes, "conv would not map output_size to the size of x"
    links = ((source, tap, position) for position, tap, source in sweep.reads())

    def matrices(tap):
        return [tap[..., block, :] for block in _blocks(x.shape[-1], groups)]

    return _accumulate(x, kernel, bias, layout, shape, kernel.shape[-1] * groups, links, matrices)


def conv_kernel_grad(
    x, grad, window, *, layout, kernel_layout=None, stride=1, dilation=1, padding="valid",
    pad_mode="constant", groups=1, per_example=False,
):  # fmt: skip
    x, names, sizes = _enter(x, layout)
    grad = _enter(grad, layout)[0]
    sweep = _Sweep(sizes, window, stride, dilation, padding, pad_mode)
    rank, dtype = len(sizes), _sum_dtype(x, grad)
    x, grad = _widen(x), _widen(grad)
    shape = (*sweep.window, *x.shape[rank:-1], x.shape[-1] // groups, grad.shape[-1])
    out = np.zeros(shape, np.result_type(x, grad))
    blocks = list(zip(_blocks(x.shape[-1], groups), _blocks(grad.shape[-1], groups)))
    with np.errstate(invalid="ignore"):
        for position, tap, source in sweep.reads():
            for inputs, outputs in blocks:
                outer = x[source][..., inputs, None] * grad[position][..., None, outputs]
                out[tap][..., outputs] += outer
        if not per_example:
            out = out.sum(axis=tuple(range(rank, out.ndim - 2)))
    batch, spatial = _batch(names) if per_example else [], _spatial(names)
    wanted = _names(_kernel_layout(layout, kernel_layout, "IO"), 0, spatial)
    return _arrange(out, [*spatial, *batch, "I", "O"], batch + wanted).astype(dtype, order="C")


# Pooling.


def _maxima(x, names, sizes, windows, return_indices):
    shape = windows.shape + x.shape[len(sizes) :]
    dtype = x.dtype.newbyteorder("=")
    out, indices = np.full(shape, _lowest(dtype), dtype), np.full(shape, -1)
    for position in np.ndindex(windows.shape):
        best, index = out[position], indices[position]
        for source in windows.sources(position):
            value = x[source]
            first_nan = (value != value) & (best == best)
            wins = (index < 0) | (value > best) | first_nan
            best[wins] = value[wins]
            index[wins] = np.ravel_multi_index(source, sizes)
    out = _leave(out, names, dtype)
    return (out, _leave(indices, names, np.int64)) if return_indices else out


def _reduce(x, names, sizes, windows, function):
    """Fill each output with `function(position, values)`, given its window's input elements."""
    dtype = _mean_dtype(x)
    x = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    out = np.zeros(windows.shape + x.shape[len(sizes) :], x.dtype)
    with np.errstate(invalid="ignore"):
        for position in np.ndindex(windows.shape):
            if values := [x[source] for source in windows.sources(position)]:
                out[position] = function(position, values)
    return _leave(out, names, dtype)


def max_pool(
    x, window, *, layout, stride=None, dilation=1, padding="valid", ceil=False,
    return_indices=False,
):  # fmt: skip
    x, names, sizes = _enter(x, layout)
    sweep = _Sweep(sizes, window, stride, dilation, padding, ceil=ceil)
    return _maxima(x, names, sizes, sweep, return_indices)


def avg_pool(
    x, window, *, layout, stride=None, dilation=1, padding="valid", ceil=False,
    count_padding=False, quantize=None,
):  # fmt: skip
    x, names, sizes = _enter(x, layout)
    sweep = _Sweep(sizes, window, stride, dilation, padding, ceil=ceil)
    quantize = quantize or (lambda value: value)

    def mean(position, values):
        count = len(values)
        if count_padding:
            count = sum(sweep.OVERHANG not in source for _, source in sweep.taps(position))
        return quantize(quantize(sum(values)) / count)

    return _reduce(x, names, sizes, sweep, mean)


def lp_pool(x, window, *, layout, p=2, stride=None, dilation=1, padding="valid", ceil=False):
    x, names, sizes = _enter(x, layout)
    sweep = _Sweep(sizes, window, stride, dilation, padding, ceil=ceil)

    def norm(_, values):
        if p == math.inf:
            return np.abs(values).max(axis=0)
        return sum(abs(value) ** p for value in values) ** (1 / p)

    return _reduce(x, names, sizes, sweep, norm)


def max_unpool(x, indices, *, layout, output_size):
    x, names, sizes = _enter(x, layout)
    indices = _enter(indices, layout)[0]
    shape = tuple(_each(output_size, len(sizes)))
    out = np.zeros(shape + x.shape[len(sizes) :], x.dtype)
    for element in np.ndindex(x.shape):
        out[np.unravel_index(int(indices[element]), shape) + element[len(sizes) :]] = x[element]
    return _leave(out, names, x.dtype.newbyteorder("="))


def adaptive_avg_pool(x, output_size, *, layout):
    x, names, sizes = _enter(x, layout)
    bins = _Bins(sizes, output_size)
    return _reduce(x, names, sizes, bins, lambda _, values: sum(values) / len(values))


def adaptive_max_pool(x, output_size, *, layout, return_indices=False):
    x, names, sizes = _enter(x, layout)
    return _maxima(x, names, sizes, _Bins(sizes, output_size), return_indices)


# Any reduction.


def _statistic(values, reduction, ddof, q):
    """Of a list of Python numbers, in which integers are exact."""
    if reduction == "sum":
        return sum(values)
    if any(value != value for value in values):
        return math.nan
    if reduction in ("min", "max"):
        return min(values) if reduction == "min" else max(values)
    if reduction in ("median", "quantile"):
        place = Fraction(0.5 if q is None else q).limit_denominator(10**9) * (len(values) - 1)
        low, high = sorted(values)[math.floor(place)], sorted(values)[math.ceil(place)]
        return low if low == high else low * float(1 - place % 1) + high * float(place % 1)
    if reduction == "mean":
        return sum(values) / len(values)
    values = [1.0 * value - values[0] for value in values]  # A large mean would be rounded.
    mean = sum(values) / len(values)
    squares = sum(abs(value - mean) * abs(value - mean) for value in values)
    variance = squares / (len(values) - ddof) if len(values) > ddof else math.nan
    return variance if reduction == "var" else math.sqrt(variance)


def saturate(value, dtype):
    """A Python number as the setting `dtype` writes it."""
    if dtype.kind not in "biu":
        return value
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return 0 if value != value else round(min(max(value, low), high))


def reduce(
    x, window, reduction, *, layout, stride=1, dilation=1, padding="valid", pad_mode="ignore",
    pad_value=0, skip_nan=False, min_count=1, ddof=0, q=None, dtype=None,
):  # fmt: skip
    masked = np.ma.isMaskedArray(x)
    hidden = _enter(np.ma.getmaskarray(x), layout)[0]
    x, names, sizes = _enter(x, layout)
    rank, footprint = len(sizes), np.asarray(window)
    if footprint.dtype != bool and footprint.ndim < 2:
        footprint = np.ones(_each(window, rank), bool)
    modes = [pad_mode] * rank if isinstance(pad_mode, str) else list(pad_mode)
    filling = ["constant" if mode == "ignore" else mode for mode in modes]
    sweep = _Sweep(sizes, footprint.shape, stride, dilation, padding, filling)
    if dtype is None and reduction in ("min", "max"):
        dtype = x.dtype.newbyteorder("=")
    dtype = np.dtype(dtype or (_sum_dtype(x) if reduction == "sum" else _mean_dtype(x)))
    out = np.zeros(sweep.shape + x.shape[rank:], dtype)
    short = np.zeros(out.shape, bool)
    for position, rest in product(np.ndindex(sweep.shape), np.ndindex(x.shape[rank:])):
        values = []
        for tap, source in sweep.taps(position):
            if not footprint[tap] or any(i < 0 and m == "ignore" for i, m in zip(source, modes)):
                continue
            if min(source) < 0:
                values.append(pad_value)
            elif not hidden[source + rest]:
                values.append(x[source + rest].item())
        values = [value for value in values if value == value or not skip_nan]
        if len(values) < max(min_count, 0 if reduction == "sum" else ddof + 1):
            value, short[position + rest] = math.nan, True
        elif callable(reduction):
            value = reduction(np.array(values, x.dtype), 0).item()
        else:
            value = _statistic(values, reduction, ddof, q)
        with np.errstate(over="ignore"):
            out[position + rest] = saturate(value, dtype)
    out = _leave(out, names, dtype)
    return np.ma.array(out, mask=_leave(short, names, bool)) if masked else out


ACTIVATIONS = (
    "relu",
    "relu6",
    "silu",
    "gelu",
    "hardswish",
    "sigmoid",
    "tanh",
    ("leaky_relu", 0.25),
)


def activate(x, activation):
    """An activation by its textbook formula, one element at a time, in double precision."""

    def sigmoid(v):
        return 1 / (1 + math.exp(-v)) if v > -700 else 0.0

    name, slope = activation if isinstance(activation, tuple) else (activation, None)
    formula = {
        None: lambda v: v,
        "relu": lambda v: max(v, 0),
        "relu6": lambda v: min(max(v, 0), 6),
        "silu": lambda v: v * sigmoid(v),
        "gelu": lambda v: v * math.erfc(-v / math.sqrt(2)) / 2,
        "hardswish": lambda v: v * min(max(v + 3, 0), 6) / 6,
        "sigmoid": sigmoid,
        "tanh": math.tanh,
        "leaky_relu": lambda v: v if v >= 0 else slope * v,
    }[name]
    values = [v if v != v else formula(v) for v in np.asarray(x, "float64").ravel().tolist()]
    return np.array(values, "float64").reshape(np.shape(x))
