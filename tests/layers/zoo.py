"""Layers with an input for each, built in either framework and checked against the reference."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose

from tests import cases, reference

OPS = {
    "Patches": "patches",
    "Fold": "fold",
    "Conv": "conv",
    "ConvTranspose": "conv_transpose",
    "MaxPool": "max_pool",
    "AvgPool": "avg_pool",
    "AdaptiveAvgPool": "adaptive_avg_pool",
    "AdaptiveMaxPool": "adaptive_max_pool",
}
USUAL_KERNEL_LAYOUTS = {
    "keras": {"Conv": "*IO", "ConvTranspose": "*OI"},
    "torch": {"Conv": "OI*", "ConvTranspose": "IO*"},
}
#: What an open size is at each batch size. Exports see the second, and then run on the others.
OPEN_SIZES = {1: 7, 2: 12, 3: 16}


@dataclass
class Entry:
    layer: str
    #: The window, or an adaptive pool's output size.
    size: object
    #: The input's shape without its first axis, which is the batch. None is a size left open.
    shape: tuple
    settings: dict
    #: A convolution's input and output channels.
    channels: tuple = ()

    def build(self, module, **more):
        """Make the layer from `transom.layers.keras` or `transom.layers.torch`."""
        channels = self.channels if module.__name__.endswith("torch") else self.channels[1:]
        return getattr(module, self.layer)(*channels, self.size, **self.settings, **more)

    def input(self, batch):
        shape = [size or OPEN_SIZES[batch] for size in self.shape]
        return np.random.default_rng(batch).integers(-9, 10, (batch, *shape)).astype("float32")

    def expected(self, x, weights, framework):
        """The reference's results, as a tuple, given the layer's kernel and bias."""
        op = getattr(reference, OPS[self.layer])
        if not self.channels:
            return cases.results(op(x, self.size, **self.settings))
        usual = {"kernel_layout": USUAL_KERNEL_LAYOUTS[framework][self.layer]}
        return (op(x, weights[0], bias=weights[1], **usual | self.settings),)

    def check(self, results, x, weights, framework):
        expected = self.expected(x, weights, framework)
        assert [y.shape for y in results] == [y.shape for y in expected], self
        for got, want in zip(results, expected):
            assert_allclose(got, want, 1e-4, 1e-4, err_msg=repr(self))


def entry(layer, size, shape, *channels, **settings):
    return Entry(layer, size, shape, settings, channels)


#: One of each layer. The fixture files hold these, so they must not change.
BASIC = [
    entry("Patches", 3, (5, 6, 2), layout="NHWC", padding="same", stride=(1, 2), pad_value=0.5),
    entry("Fold", 3, (3, 3, 2), layout="NWC", output_size=7, stride=2, reduce="mean"),
    entry("Conv", 3, (4, 5, 6), 4, 6, layout="NCHW", padding=[(1, 0), 1], pad_mode="reflect",
          groups=2),
    entry("ConvTranspose", 3, (3, 4, 2), 2, 3, layout="NHWC", stride=2, padding="same"),
    entry("MaxPool", (2, 3), (5, 7, 2), layout="N*C", ceil=True, return_indices=True),
    entry("AvgPool", 3, (2, 8), layout="NCW", stride=2, padding=1, count_padding=True),
    entry("AdaptiveAvgPool", (3, 4), (7, 9, 2), layout="NHWC"),
    entry("AdaptiveMaxPool", 3, (2, 7, 5), layout="channels_first"),
]  # fmt: skip

#: Adds what else the frameworks' own layers cannot export.
DEPLOYED = [
    *BASIC,
    entry("Patches", 2, (5, 4, 6, 2), layout="NDHWC", dilation=2, padding="same"),
    entry("Fold", 2, (12, 12), layout="NCHW", output_size=(4, 5), patch_layout="N(Chw)(HW)"),
    entry("MaxPool", 3, (7, 6, 2), layout="NHWC", stride=2, padding="same"),
]

#: Adds settings that take other routes through a backend.
VARIED = [
    *DEPLOYED,
    entry("Fold", 3, (4, 3, 2), layout="N*C", output_size=4, padding="same", pad_mode="edge"),
    entry(
        "ConvTranspose", 3, (3, 4, 2), 2, 3, layout="N*C", padding=1, pad_mode=("constant", "wrap")
    ),
    entry("Patches", 4, (7, 9, 2), layout="NHWC", stride=(2, 3), cover="shift"),
    entry("Fold", 3, (3, 3, 2), layout="N*C", output_size=6, stride=2, cover="shift", reduce="mean",
          weights=np.array([1, 4, 2], "float32")),
    entry("Conv", 3, (9, 4), 4, 4, layout="NWC", padding="causal", dilation=2, groups=4),
    entry("ConvTranspose", 3, (2, 2, 3, 2), 2, 3, layout="NCDHW", stride=2, padding="same"),
    entry("MaxPool", 2, (2, 5, 4), layout="NCHW", stride=(2, 3), padding=1, ceil=True),
    entry("AvgPool", 3, (2, 6), layout="NCW", stride=2, padding=1, ceil=True, count_padding=True),
    entry("AdaptiveMaxPool", (3, 2), (7, 5, 2), layout="NHWC", return_indices=True),
]  # fmt: skip

#: Layers whose padding or result depends on a size that an export must leave open.
OPEN = [
    entry("Patches", 3, (None, 2), layout="NWC", stride=2, padding="same"),
    entry("Patches", 4, (None, 2), layout="NWC", stride=3, cover="shift"),
    entry("Patches", 4, (None, 2), layout="NWC", stride=3, cover="pad"),
    entry("Conv", 3, (2, None), 2, 3, layout="NCW", stride=2, padding="same"),
    entry("ConvTranspose", 3, (None, 2), 2, 3, layout="NWC", stride=2, padding="same"),
    entry("MaxPool", 3, (None, 2), layout="NWC", stride=2, padding="same"),
    entry("AvgPool", 3, (2, None), layout="NCW", stride=2, padding=1, count_padding=True),
]
#: More of them, which LiteRT's converter refuses.
OPEN_BEYOND_LITERT = [
    entry("AdaptiveAvgPool", 3, (None, 2), layout="NWC"),
    entry("AdaptiveMaxPool", 3, (2, None), layout="NCW"),
]
#: Padding that repeats an axis of open size, at some sizes more than once.
OPEN_PAD_MODES = [
    entry("Conv", 3, (2, None), 2, 3, layout="NCW", padding=1, pad_mode="wrap"),
    entry("Conv", 3, (2, None), 2, 3, layout="NCW", stride=2, padding="same", pad_mode="reflect"),
    entry("Patches", 2, (None, 2), layout="NWC", padding=[(9, -1)], pad_mode="symmetric"),
    entry("Patches", 2, (None, 2), layout="NWC", padding=2, pad_mode="edge"),
]


def inputs(entries, batch):
    """An input for each entry, under the names that exported models have."""
    return {f"x{i:02}": entry.input(batch) for i, entry in enumerate(entries)}


def outputs(results):
    """Each layer's one or two results, under the names that exported models have."""
    return {
        f"y{i:02}_{j}": y
        for i, result in enumerate(results)
        for j, y in enumerate(cases.results(result))
    }


def check(entries, named, batch, weights, framework):
    """Assert that the `outputs` for `inputs(entries, batch)` are the reference's."""
    for i, (entry, own) in enumerate(zip(entries, weights, strict=True)):
        results = [
            np.asarray(named[name]) for name in sorted(named) if name.startswith(f"y{i:02}_")
        ]
        entry.check(results, entry.input(batch), own, framework)
