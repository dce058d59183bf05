"""Valid calls of every operation, drawn from a seed or by Hypothesis, for any array library.

    for case in cases.sample("conv", 50):
        case.check(case.run(tr, torch.from_numpy), lambda tensor: tensor.numpy())

The arrays hold small integers, so sums are exact in any order and maxima often tie.
"""

import math
import random
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from hypothesis import strategies

from tests import reference

OPS = (
    "patches", "fold", "conv", "conv_transpose", "conv_kernel_grad", "max_pool", "avg_pool",
    "lp_pool", "max_unpool", "adaptive_avg_pool", "adaptive_max_pool", "reduce", "conv_separable",
)  # fmt: skip
REDUCTIONS = ("mean", "max", "median", "std", "sum", "min", "var", "quantile")
RANKS = (1, 2, 3, 4)
NAMED_PADDINGS = ("valid", "same", "same_lower", "full", "causal")
PAD_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")


@dataclass(frozen=True, repr=False)
class Case:
    """One call: `getattr(transom, op)(*args, **kwargs)`, with NumPy arrays."""

    op: str
    args: tuple
    kwargs: dict

    def __repr__(self):
        def show(value):
            if isinstance(value, np.ndarray):
                return f"{value.dtype}{list(value.shape)}"
            return f"[{', '.join(map(show, value))}]" if _holds_arrays(value) else repr(value)

        keywords = [f"{name}={show(value)}" for name, value in self.kwargs.items()]
        return f"{self.op}({', '.join([*map(show, self.args), *keywords])})"

    @property
    def arrays(self):
        """Every array of the call, `x` first and `bias` last."""
        found = []
        self.map(found.append)
        return found

    def using(self, **kwargs):
        """Return the call with some keyword arguments changed."""
        return replace(self, kwargs=self.kwargs | kwargs)

    def map(self, convert):
        """Return the call with `convert` applied to each of its arrays."""

        def each(value):
            if _holds_arrays(value):
                return list(map(each, value))
            return convert(value) if isinstance(value, np.ndarray) else value

        args = tuple(map(each, self.args))
        return Case(self.op, args, {name: each(value) for name, value in self.kwargs.items()})

    def run(self, module, convert=None):
        """Make the call on `module`, with the arrays converted to another library if asked."""
        case = self.map(convert) if convert else self
        return getattr(module, self.op)(*case.args, **case.kwargs)

    @cached_property
    def expected(self):
        """The reference's result, as a tuple of arrays."""
        return results(self.run(reference))

    def check(self, result, to_numpy=np.asarray, *, dtype=True, atol=0):
        """Assert that `result` has the reference's shapes, values and, if asked, dtypes."""
        actual = [to_numpy(array) for array in results(result)]
        assert len(actual) == len(self.expected), self
        for got, want in zip(actual, self.expected):
            assert got.shape == want.shape, f"shape {got.shape}, not {want.shape}: {self}"
            assert not dtype or got.dtype == want.dtype, f"{got.dtype}, not {want.dtype}: {self}"
            if want.dtype.kind in "fc":
                # Sums are exact; only a division or a power rounds, in at least single precision.
                ulps = 1 if want.dtype == np.float16 else 32
                rtol = ulps * float(np.finfo(want.dtype).eps)
                np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=repr(self))
            else:
                np.testing.assert_array_equal(got, want, err_msg=repr(self))


def _holds_arrays(value):
    return isinstance(value, list) and any(isinstance(item, np.ndarray) for item in value)


def results(result):
    """Return an operation's one or two arrays as a tuple."""
    return result if isinstance(result, tuple) else (result,)


def generate(op, seed, **options):
    """Return the call of `op` that `seed` stands for.

    Options: `dtype` of the data ("float32"); `ranks` to draw from (1 to 4); `empty=True` for a
    batch of no examples; `covered=True` for patches with a `cover`, and folds with `weights` too.
    """
    return _Draft(random.Random(f"{op} {seed}").randint, **options).build(op)


def sample(op, count, **options):
    """Return the calls of seeds 0 to `count - 1`."""
    return [generate(op, seed, **options) for seed in range(count)]


@strategies.composite
def strategy(draw, op, **options):
    """Let Hypothesis make the choices of `generate`, so that a failure shrinks."""
    return _Draft(lambda low, high: draw(strategies.integers(low, high)), **options).build(op)


def square(value):
    """A `quantize` that needs only `*`, and shows where and how often it was applied."""
    return value * value


class _Draft:
    """Draws a call through `integer(low, high)`; the lowest draw is always the plainest choice."""

    def __init__(self, integer, dtype="float32", ranks=RANKS, empty=False, covered=False):
        self.integer, self.dtype, self.covered = integer, np.dtype(dtype), covered
        self.rng = np.random.default_rng(integer(0, 999))
        self.rank = self.choice(ranks)
        self.letters = list(self.choice(["TDHW", "UXYZ"])[-self.rank :])
        self.kwargs = {}
        self.draw_layout(empty)

    def build(self, op):
        args = getattr(self, op)()
        return Case(op, args, self.kwargs)

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]

    def one_in(self, n):
        return self.integer(1, n) == n

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.integer(0, len(items) - 1)) for _ in range(len(items))]

    def maybe(self, name, value, default):
        if value != default:
            self.kwargs[name] = value

    def spell(self, values):
        """Write per-axis values in one of the accepted ways."""
        if len(set(values)) == 1 and not self.one_in(3):
            return values[0]
        return self.choice([tuple, list])(values)

    def values(self, shape):
        low, high = {"b": (0, 1), "u": (0, 9)}.get(self.dtype.kind, (-5, 5))
        values = self.rng.integers(low, high + 1, shape)
        if self.dtype.kind == "c":
            values = values + 1j * self.rng.integers(low, high + 1, shape)
        return values.astype(self.dtype)

    # Layouts are lists of tokens: "N", "B", "...", "C", "*" or a spatial letter.

    def draw_layout(self, empty):
        batch = self.choice(["N", "N", "N", "B", "..."] + ([] if empty else [""]))
        star = batch != "..." and self.one_in(5)
        channel = "" if self.one_in(6) else "C"
        spatial = ["*"] if star else self.letters
        tokens = self.choice([[batch, *spatial, channel], [batch, channel, *spatial]])
        if self.one_in(5):
            tokens = self.shuffled(tokens)
        self.tokens = [token for token in tokens if token]
        self.spatial = [token for token in self.tokens if token in spatial]
        self.batch_token, self.has_channels = batch, bool(channel)
        count = self.integer(int(empty), 2) if batch == "..." else len(batch)
        self.batch = [self.integer(1, 3) for _ in range(count)]
        if empty:
            self.batch[0] = 0
        self.channels = self.integer(1, 4) if channel else 1
        text = "".join(self.tokens)
        alias = {"NC*": "channels_first", "N*C": "channels_last"}.get(text, text)
        self.kwargs["layout"] = self.choice(
            [text, text, alias, text.lower(), " ".join(self.tokens)]
        )

    def shape(self, tokens, batch, sizes, **channels):
        size_of = {letter: [size] for letter, size in zip(self.spatial, sizes)}
        size_of |= {"N": batch, "B": batch, "...": batch, "*": sizes}
        size_of |= {letter: [size] for letter, size in channels.items()}
        return [size for token in tokens for size in size_of[token]]

    def data_shape(self, sizes, channels=None):
        return self.shape(self.tokens, self.batch, sizes, C=channels or self.channels)

    def data(self, sizes, channels=None):
        return self.values(self.data_shape(sizes, channels))

    def draw_patch_layout(self):
        if "*" in self.tokens or self.one_in(3):
            return
        batch, channel = [self.batch_token], ["C"] * self.has_channels
        positions, offsets = self.spatial, [letter.lower() for letter in self.spatial]
        style = self.integer(0, 3)
        if style == 0:
            groups = [batch, channel + offsets, positions]
        elif style == 1:
            groups = [batch, *([letter] for letter in positions), offsets + channel]
        elif style == 2:
            groups = [batch, *([letter] for letter in positions), channel + offsets]
        else:
            groups = []
            for token in self.shuffled(self.tokens + offsets):
                merged = [*groups[-1], token] if groups else ["..."]
                # `fold` can work out only one size of a merged axis.
                unknown = sum(name in ("N", "B", "C") for name in merged)
                if "..." not in merged and unknown < 2 and self.one_in(2):
                    groups[-1] = merged
                else:
                    groups.append([token])
        texts = [f"({''.join(group)})" if len(group) > 1 else "".join(group) for group in groups]
        self.kwargs["patch_layout"] = "".join(texts)

    def draw_kernel_layout(self, channels, batched):
        """Return the kernel's tokens and batch; `channels` is its default channels-last order."""
        if not self.has_channels:
            tokens = self.spatial
        elif self.tokens[-1] == "C":
            tokens = [*self.spatial, *channels]
        else:
            tokens = [*channels[::-1], *self.spatial]
        batch = []
        batched = batched and self.batch_token and self.one_in(4)
        if batched or self.one_in(3):
            tokens = self.shuffled(tokens) if self.one_in(2) else tokens
            if batched:
                trailing = self.batch[self.integer(0, max(len(self.batch) - 1, 0)) :]
                batch = [1 if self.one_in(4) else size for size in trailing]
                if 1 in self.batch and self.one_in(2):  # Then x is the one that broadcasts.
                    batch = [2 if size == 1 else size for size in self.batch]
                tokens = ["N" if len(batch) == 1 and not self.one_in(3) else "...", *tokens]
                if tokens[0] == "..." and "*" in tokens:
                    tokens[0] = "N"
            self.kwargs["kernel_layout"] = "".join(tokens)
        return tokens, batch

    # Geometry.

    def draw_axes(self, low, high):
        if self.one_in(3):
            return [self.integer(low, high)] * self.rank
        return [self.integer(low, high) for _ in range(self.rank)]

    def draw_padding(self):
        most = (5, 3, 2, 1)[self.rank - 1]
        style = self.integer(0, 5)
        if style == 0:
            return "valid"
        if style <= 2:
            name = self.choice(NAMED_PADDINGS)
            return name.upper() if self.one_in(5) else name

        def amount():
            return -self.integer(1, 2) if self.one_in(4) else self.integer(0, most)

        if style == 3:
            return self.spell([amount() for _ in range(self.rank)])
        return [amount() if self.one_in(5) else (amount(), amount()) for _ in range(self.rank)]

    def draw_geometry(self, pooling=False, pad_modes=True):
        """Draw the window and its settings, then input sizes that leave some output."""
        self.window = self.draw_axes(1, (5, 4, 3, 2)[self.rank - 1])
        self.stride = self.window if pooling else [1] * self.rank
        if not self.one_in(3):
            self.stride = self.draw_axes(1, (5, 4, 3, 3)[self.rank - 1])
            self.kwargs["stride"] = self.spell(self.stride)
        dilation = self.draw_axes(1, 3 if self.rank < 3 else 2) if self.one_in(2) else [1]
        self.maybe("dilation", self.spell(dilation) if max(dilation) > 1 else 1, 1)
        self.extent = [(k - 1) * d + 1 for k, d in zip(self.window, dilation * self.rank)]
        self.padding = self.draw_padding()
        self.maybe("padding", self.padding, "valid")
        if pad_modes and self.one_in(2):
            modes = [self.choice(PAD_MODES) for _ in range(self.rank)]
            self.kwargs["pad_mode"] = self.spell(modes if self.one_in(2) else modes[:1] * self.rank)
        if pooling and self.one_in(2):
            self.kwargs["ceil"] = True

        self.sizes, self.positions = [], []
        for axis, (extent, stride) in enumerate(zip(self.extent, self.stride)):
            low, high = reference.pads(self.padding, axis, 1, extent, stride)
            size = max(extent - low - high, 1 - min(low, 0) - min(high, 0))
            size += self.integer(0, (12, 6, 3, 2)[self.rank - 1])
            low, high = reference.pads(self.padding, axis, size, extent, stride)
            self.sizes.append(size)
            self.positions.append((size + low + high - extent) // stride + 1)
        return self.spell(self.window)

    def draw_cover(self):
        if not self.covered:
            return
        self.kwargs["cover"] = self.choice(["shift", "shift", "pad"])
        if self.kwargs["cover"] == "pad" and self.one_in(3):
            self.sizes = [self.integer(1, size) for size in self.sizes]

    def draw_groups(self):
        """Return the groups, and the input and output channels of each."""
        if not self.has_channels:
            return 1, 1, 1
        groups = self.choice([1, 1, 2, 3])
        self.maybe("groups", groups, 1)
        return groups, self.integer(1, 3), self.integer(1, 3)

    def draw_bias(self, channels):
        if self.one_in(3):
            self.kwargs["bias"] = self.values(channels)

    def draw_bins(self):
        most = (13, 7, 4, 3)[self.rank - 1]
        return self.data(self.draw_axes(1, most)), self.spell(self.draw_axes(1, most))

    # The operations. Each returns the positional arguments.

    def patches(self):
        window = self.draw_geometry()
        self.draw_cover()
        self.draw_patch_layout()
        if "constant" in self.kwargs.get("pad_mode", "constant") and self.one_in(2):
            self.kwargs["pad_value"] = True if self.dtype.kind == "b" else 77
        return self.data(self.sizes), window

    def fold(self):
        window = self.draw_geometry()
        self.draw_cover()
        self.draw_patch_layout()
        shape = reference.patches(
            np.zeros(self.data_shape(self.sizes)), window, **self.kwargs
        ).shape
        self.kwargs["output_size"] = self.spell(self.sizes)
        self.maybe("reduce", self.choice(["sum", "sum", "mean"]), "sum")
        if self.covered and not self.one_in(3):
            self.kwargs["weights"] = abs(self.values(self.window)).astype(self.dtype)
        return self.values(shape), window

    def conv(self):
        self.draw_geometry()
        groups, inputs, outputs = self.draw_groups()
        tokens, batch = self.draw_kernel_layout("IO", batched=True)
        self.draw_bias(groups * outputs)
        shape = self.shape(tokens, batch, self.window, I=inputs, O=groups * outputs)
        return self.data(self.sizes, groups * inputs), self.values(shape)

    def conv_separable(self):
        self.draw_geometry()
        taps = [None if size == 1 and self.one_in(2) else self.values(size) for size in self.window]
        if self.dtype.itemsize == 2 and self.dtype.kind == "f":  # Else sums would pass its range.
            taps = [vector if vector is None else np.sign(vector) for vector in taps]
        return self.data(self.sizes), taps

    def conv_transpose(self):
        self.draw_geometry()
        groups, inputs, outputs = self.draw_groups()
        tokens, batch = self.draw_kernel_layout("OI", batched=True)
        self.draw_bias(groups * outputs)
        if not self.has_default_size() or self.one_in(2):
            self.kwargs["output_size"] = self.spell(self.sizes)
        shape = self.shape(tokens, batch, self.window, I=groups * inputs, O=outputs)
        return self.data(self.positions, groups * inputs), self.values(shape)

    def has_default_size(self):
        """Whether `conv_transpose` can do without `output_size`."""
        for axis, settings in enumerate(zip(self.positions, self.extent, self.stride)):
            size = reference.transposed_size(self.padding, axis, *settings)
            if size + sum(min(pad, 0) for pad in reference.pads(self.padding, axis, *settings)) < 1:
                return False
        return str(self.padding).lower() != "causal"

    def conv_kernel_grad(self):
        window = self.draw_geometry()
        groups, inputs, outputs = self.draw_groups()
        self.draw_kernel_layout("IO", batched=False)
        self.maybe("per_example", self.one_in(3), False)
        x = self.data(self.sizes, groups * inputs)
        return x, self.data(self.positions, groups * outputs), window

    def pool(self):
        window = self.draw_geometry(pooling=True, pad_modes=False)
        return self.data(self.sizes), window

    def max_pool(self):
        self.maybe("return_indices", self.one_in(2), False)
        return self.pool()

    def avg_pool(self):
        self.maybe("count_padding", self.one_in(2), False)
        if self.dtype.name in ("float32", "float64") and self.one_in(6):
            self.kwargs["quantize"] = square
        return self.pool()

    def lp_pool(self):
        self.maybe("p", self.choice([2, 1, 3, 1.5, 0.5, math.inf]), 2)
        return self.pool()

    def max_unpool(self):
        x, self.kwargs["output_size"] = self.draw_bins()
        count = math.prod(np.broadcast_to(self.kwargs["output_size"], self.rank))
        return x, self.rng.integers(0, count, x.shape)

    def adaptive_avg_pool(self):
        return self.draw_bins()

    def adaptive_max_pool(self):
        self.maybe("return_indices", self.one_in(2), False)
        return self.draw_bins()

    def reduce(self):
        exact, unordered = self.dtype.kind in "biu", self.dtype.kind == "c"
        reduction = self.choice(["mean", "std", "sum", "var"] if unordered else REDUCTIONS)
        window = self.draw_geometry(pad_modes=False)
        if self.one_in(3):
            footprint = self.rng.random(self.window) < 0.6
            footprint.flat[self.integer(0, footprint.size - 1)] = True
            window = footprint.tolist()
        # An integer result has no NaN for a window that falls short, and so may meet none.
        whole = exact and reduction in ("sum", "min", "max")
        modes = PAD_MODES if whole else ("ignore", "ignore", "ignore", *PAD_MODES)
        per_axis = [self.choice(modes) for _ in range(self.rank)]
        self.maybe("pad_mode", per_axis if self.one_in(3) else per_axis[0], "ignore")
        if "constant" in per_axis and self.one_in(2):
            self.kwargs["pad_value"] = True if self.dtype.kind == "b" else 7
        self.maybe("skip_nan", self.one_in(3), False)
        self.maybe("min_count", 1 if whole else self.choice([1, 1, 2, 3]), 1)
        if reduction in ("var", "std"):
            self.maybe("ddof", self.integer(0, 1), 0)
        if reduction == "quantile":
            self.kwargs["q"] = self.choice([0.25, 0, 1, 0.875])
        return self.data(self.sizes), window, reduction
