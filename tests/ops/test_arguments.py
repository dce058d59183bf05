"""The ways to spell an argument, and the refusal of bad ones."""

import inspect
import re

import array_api_strict as strict
import numpy as np
import pytest

import transom as tr
from tests import reference
from tests.cases import OPS, Case
from tests.libraries import NUMPY, each_library


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


X = np.arange(2 * 7 * 9 * 4, dtype="float32").reshape(2, 7, 9, 4) % 11
VALID = {
    "patches": {"x": X, "window": 3},
    "fold": {"patches": ones(2, 5, 7, 3, 3, 4), "window": 3, "output_size": (7, 9)},
    "conv": {"x": X, "kernel": ones(3, 3, 4, 6)},
    "conv_separable": {"x": X, "taps": [ones(3), ones(3)]},
    "conv_transpose": {"x": X, "kernel": ones(3, 3, 6, 4)},
    "conv_kernel_grad": {"x": X, "grad": ones(2, 5, 7, 6), "window": 3},
    "max_pool": {"x": X, "window": 3},
    "avg_pool": {"x": X, "window": 3},
    "lp_pool": {"x": X, "window": 3},
    "max_unpool": {"x": X, "indices": ones(*X.shape, dtype="int64"), "output_size": (14, 18)},
    "adaptive_avg_pool": {"x": X, "output_size": 3},
    "adaptive_max_pool": {"x": X, "output_size": 3},
    "reduce": {"x": X, "window": 3, "reduction": "mean"},
}
POOLS = ("max_pool", "avg_pool", "lp_pool")


def call(op, **changes):
    """Return a valid call of `op` on NHWC data, with some arguments changed."""
    return Case(op, (), VALID[op] | {"layout": "NHWC"} | changes)


def taking(name):
    return [op for op in OPS if name in inspect.signature(getattr(reference, op)).parameters]


@pytest.mark.parametrize("op", OPS)
def test_signature(op):
    def describe(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert describe(getattr(tr, op)) == describe(getattr(reference, op))
    assert op in tr.__all__


@pytest.mark.parametrize(
    "changes",
    [
        {"window": np.int64(3), "stride": np.uint8(2), "dilation": np.int32(2)},
        {"window": [np.int8(2), 3], "stride": np.array([2, 1]), "dilation": range(1, 3)},
        {"padding": np.int16(1)},
        {"padding": (1, 2)},
        {"padding": [[1, 2], 0]},
        {"padding": np.array([[1, 2], [0, -1]])},
        {"padding": "Same_Lower", "window": 2},
        {"layout": "b h w c"},
        {"layout": "...HWC"},
        {"layout": "channels_last"},
        {"layout": "NXYZ"},
        {"patch_layout": "N (H W) (h w C)"},
    ],
    ids=str,
)
def test_spellings(changes):
    NUMPY.check(call("patches", **changes))


def test_a_pair_is_two_axes_and_a_list_of_one_pair_is_one():
    assert tr.patches(ones(4, 4), 1, layout="HW", padding=(1, 2)).shape == (6, 8, 1, 1)
    assert tr.patches(ones(4), 1, layout="W", padding=[(1, 2)]).shape == (7, 1)
    with pytest.raises(ValueError, match="padding"):
        tr.patches(ones(4), 1, layout="W", padding=(1, 2))


def test_pad_mode_sees_the_whole_axis_even_if_its_other_end_is_cropped():
    y = tr.patches(np.arange(4), 1, layout="W", padding=[(-2, 3)], pad_mode="wrap")
    assert y.ravel().tolist() == [2, 3, 0, 1, 2]


def test_changing_a_list_or_a_kernel_between_calls_changes_the_result():
    stride, kernel = [1, 1], ones(3, 3, 4, 6)
    for _ in range(2):
        NUMPY.check(call("conv", kernel=kernel, stride=stride))
        kernel[0] *= 2
        NUMPY.check(call("conv", kernel=kernel, stride=stride))
        stride[0] += 1


# Each row: the operations, the bad arguments, the error, and what its message must mention.
EITHER = (ValueError, TypeError)
REFUSALS = [
    (OPS, {"layout": "NW"}, ValueError, ["layout"]),
    (OPS, {"layout": "NTDHWC"}, ValueError, ["layout"]),
    (OPS, {"layout": "NHHC"}, ValueError, ["layout", "NHHC"]),
    (OPS, {"layout": "NHIC"}, ValueError, ["layout", "NHIC"]),
    (OPS, {"layout": "NH2C"}, ValueError, ["layout", "NH2C"]),
    (OPS, {"layout": "N**C"}, ValueError, ["layout"]),
    (OPS, {"layout": "...C"}, ValueError, ["layout", "spatial"]),
    (OPS, {"layout": ""}, ValueError, ["layout"]),
    (OPS, {"layout": None}, TypeError, ["layout", "None"]),
    *(
        row
        for name in ("window", "stride", "dilation", "output_size")
        for row in [
            (taking(name), {name: 0}, ValueError, [name, "0"]),
            (taking(name), {name: (3, -2)}, ValueError, [name, "-2"]),
            (taking(name), {name: 2.5}, TypeError, [name, "2.5"]),
            (taking(name), {name: (3, 3.0)}, TypeError, [name, "3.0"]),
            (taking(name), {name: "3"}, TypeError, [name, "3"]),
            (taking(name), {name: (3, 3, 3)}, ValueError, [name, "3, 3, 3"]),
        ]
    ),
    (taking("window"), {"window": None}, TypeError, ["window", "None"]),
    # Equal to the valid call's values, so a cached plan must not let them through.
    (taking("window"), {"window": 3.0}, TypeError, ["window", "3.0"]),
    (taking("dilation"), {"dilation": 1.0}, TypeError, ["dilation", "1.0"]),
    (taking("groups"), {"groups": 1.0}, TypeError, ["groups", "1.0"]),
    (taking("padding"), {"padding": "sane"}, ValueError, ["padding", "sane", "same"]),
    (taking("padding"), {"padding": 0.5}, TypeError, ["padding", "0.5"]),
    (taking("padding"), {"padding": [(1, 0.5), 1]}, TypeError, ["padding", "0.5"]),
    (taking("padding"), {"padding": (1, 1, 1)}, ValueError, ["padding", "1, 1, 1"]),
    (taking("padding"), {"padding": [(1, 1, 1), 1]}, EITHER, ["padding", "1, 1, 1"]),
    (taking("pad_mode"), {"pad_mode": "mirror"}, ValueError, ["pad_mode", "mirror", "reflect"]),
    # An empty output names the axis, its size and the window's extent.
    (["patches", *POOLS], {"window": (3, 10)}, ValueError, [r"\bW\b", "9", "10"]),
    (["patches", "conv", *POOLS], {"dilation": (5, 1)}, ValueError, [r"\bH\b", "7", "11"]),
    (["patches", "conv", *POOLS], {"padding": (-3, 0)}, ValueError, [r"\bH\b", "7"]),
    (["patches", "conv", *POOLS], {"padding": (-20, 0)}, ValueError, [r"\bH\b", "7"]),
    (["patches", "conv", "conv_transpose", *POOLS, "adaptive_avg_pool", "adaptive_max_pool"],
     {"x": ones(2, 0, 9, 4)}, ValueError, [r"\bH\b", "0"]),
    (["conv_transpose"], {"padding": (5, 0)}, ValueError, ["padding", r"\bH\b"]),
    (taking("patch_layout"), {"patch_layout": "NHWhC"}, ValueError, ["patch_layout", "NHWhC"]),
    (taking("patch_layout"), {"patch_layout": "NHWhwwC"}, ValueError, ["patch_layout"]),
    (taking("patch_layout"), {"patch_layout": "NHWhwdC"}, ValueError, ["patch_layout"]),
    (taking("patch_layout"), {"patch_layout": "NHW(hwC"}, ValueError, ["patch_layout"]),
    (taking("patch_layout"), {"layout": "N*C", "patch_layout": "NHWhwC"}, ValueError, ["layout"]),
    (["patches"], {"x": ones(2, 7, 9, 4, dtype="uint8"), "padding": 1, "pad_value": -1},
     EITHER, ["pad_value", "-1"]),
    (["patches"], {"x": ones(2, 7, 9, 4, dtype="int32"), "padding": 1, "pad_value": np.nan},
     EITHER, ["pad_value", "nan"]),
    (["fold"], {"output_size": (7, 12)}, ValueError, ["output_size", "12"]),
    (["fold"], {"window": (3, 2), "output_size": (7, 8)}, ValueError, ["window"]),
    (["fold"], {"patches": ones(2, 35, 35), "patch_layout": "N(Chw)(HW)"}, ValueError, ["35"]),
    (["fold"], {"patches": ones(2, 36, 34), "patch_layout": "N(Chw)(HW)"}, ValueError, ["34"]),
    (["fold"], {"reduce": "max"}, ValueError, ["reduce", "max", "mean"]),
    (["conv"], {"kernel": ones(3, 3, 5, 6)}, ValueError, ["kernel", "4", "5"]),
    (["conv_transpose"], {"kernel": ones(3, 3, 6, 5)}, ValueError, ["kernel", "4", "5"]),
    (taking("kernel"), {"kernel": ones(3, 4, 4)}, ValueError, ["kernel"]),
    (taking("kernel"), {"kernel": ones(0, 3, 4, 4)}, ValueError, ["kernel|window", "0"]),
    (taking("kernel"), {"kernel": ones(3, 3, 3, 4, 4), "kernel_layout": "NHWIO"},
     ValueError, ["kernel", "3", "2"]),
    (taking("kernel"), {"kernel": None}, TypeError, ["kernel"]),
    (taking("kernel_layout"), {"kernel_layout": "HWII"}, ValueError, ["kernel_layout", "HWII"]),
    (taking("kernel_layout"), {"kernel_layout": "HDIO"}, ValueError, ["kernel_layout", "HDIO"]),
    (taking("groups"), {"groups": 3}, ValueError, ["groups", "3", "4"]),
    (taking("groups"), {"groups": 0}, ValueError, ["groups", "0"]),
    (["conv"], {"groups": 2}, ValueError, ["groups", "kernel"]),
    (["conv"], {"groups": 2, "kernel": ones(3, 3, 2, 5)}, ValueError, ["groups", "5"]),
    (["conv_kernel_grad"], {"groups": 4}, ValueError, ["groups", "6"]),
    (taking("bias"), {"bias": ones(5)}, ValueError, ["bias", "5", "6"]),
    (taking("bias"), {"bias": ones(2, 3)}, ValueError, ["bias", "6"]),
    (taking("algorithm"), {"algorithm": "ntt"}, ValueError, ["algorithm", "ntt", "auto"]),
    (["conv"], {"algorithm": "subkernels"}, ValueError, ["algorithm", "subkernels"]),
    (["conv_transpose"], {"algorithm": "winograd"}, ValueError, ["algorithm", "winograd"]),
    (["conv"], {"algorithm": "winograd", "stride": 2}, ValueError, ["winograd"]),
    (["conv"], {"algorithm": "winograd", "dilation": 2}, ValueError, ["winograd"]),
    (["conv"], {"algorithm": "winograd", "kernel": ones(5, 5, 4, 6)}, ValueError, ["winograd"]),
    (["conv_transpose"], {"padding": "causal"}, ValueError, ["causal", "output_size"]),
    (["conv_transpose"], {"stride": 2, "output_size": (17, 19)},
     ValueError, ["output_size", "17", "15", "16"]),
    (["conv_kernel_grad"], {"grad": ones(2, 5, 8, 6)}, ValueError, ["grad", "8", "7"]),
    (["conv_kernel_grad"], {"grad": ones(3, 5, 7, 6)}, ValueError, ["grad", "3", "2"]),
    (["conv_kernel_grad"], {"grad": ones(5, 7, 6)}, ValueError, ["grad"]),
    (["avg_pool"], {"quantize": 8}, TypeError, ["quantize", "8"]),
    (["lp_pool"], {"p": 0}, ValueError, [r"\bp\b", "0"]),
    (["lp_pool"], {"p": -1.5}, ValueError, [r"\bp\b", "-1.5"]),
    (["lp_pool"], {"p": np.nan}, ValueError, [r"\bp\b", "nan"]),
    (["lp_pool"], {"p": "2"}, EITHER, [r"\bp\b"]),
    (["max_unpool"], {"indices": np.full(X.shape, 252)}, ValueError, ["indices", "252"]),
    (["max_unpool"], {"indices": np.full(X.shape, -1)}, ValueError, ["indices", "-1"]),
    (["max_unpool"], {"indices": ones(*X.shape)}, TypeError, ["indices", "float32"]),
    (["max_unpool"], {"indices": ones(2, 7, 8, 4, dtype="int64")}, ValueError, ["indices", "8"]),
    (taking("x"), {"x": None}, TypeError, [r"\bx\b"]),
]  # fmt: skip


def label(changes):
    return ",".join(f"{name}={getattr(value, 'shape', value)}" for name, value in changes.items())


@each_library
@pytest.mark.parametrize(
    ("ops", "changes", "error", "mentions"), REFUSALS, ids=[label(row[1]) for row in REFUSALS]
)
def test_refusal(lib, ops, changes, error, mentions):
    for op in ops:
        if lib is NUMPY:
            call(op).run(tr)  # Whatever this caches must not spare the bad call its checks.
        with pytest.raises(error) as refusal:
            call(op, **changes).run(tr, lib.asarray)
            pytest.fail(f"{op} accepted it")
        for pattern in mentions:
            assert re.search(pattern, str(refusal.value)), f"{op}: {refusal.value}"


@pytest.mark.parametrize("op", [op for op in taking("x") if op not in ("patches", "max_unpool")])
def test_arithmetic_on_text_is_refused(op):
    with pytest.raises(TypeError, match="x has dtype"):
        call(op, x=np.full(X.shape, "a")).run(tr)


def test_a_long_value_is_abbreviated():
    with pytest.raises(ValueError, match="window") as refusal:
        call("patches", window=[2] * 1000).run(tr)
    assert len(str(refusal.value)) < 500


def test_a_kernel_from_another_library_is_refused():
    import torch

    with pytest.raises(TypeError, match="kernel"):
        tr.conv(strict.asarray(X), torch.ones(3, 3, 4, 6), layout="NHWC")
