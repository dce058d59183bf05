"""What release 0.1 pickled still loads. A pickle names the module that defined each thing.

The file was written once, by that release, and must never be written again. It holds a pickle of
each public function and class that needs no Keras, by its public name, and of some instances.
"""

import pickle
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from transom.geometry import Axis, Bins, Window

STORED = pickle.loads(Path(__file__).with_name("pickles-0.1.pickle").read_bytes())


def load(name):
    return pickle.loads(STORED["instances"][name])


@pytest.mark.parametrize("path", STORED["references"])
def test_a_function_or_class_is_the_public_one(path):
    assert pickle.loads(STORED["references"][path]) is resolve_name(path)


def test_a_partial_call():
    assert load("partial")(np.array([1, 5, 2, 4, 9])).tolist() == [5, 4, 9]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("same window", Window.of((3, 5), rank=2, stride=2, dilation=(1, 2), padding="same")),
        ("padded window", Window.of(3, rank=2, padding=[(0, 1), (2, 1)], ceil=True)),
        ("axis", Axis("H", 12, 3, stride=2, dilation=3, pad=(1, 3), ceil=True)),
        ("bins", Bins("W", 10, 4)),
    ],
)
def test_geometry_equals_what_is_made_today(name, expected):
    found = load(name)
    assert found == expected and hash(found) == hash(expected)


def test_geometry_still_computes():
    assert [axis.output_size for axis in load("same window").bind((9, 12))] == [5, 6]
    assert [axis.output_size for axis in load("padded window").bind((9, 12))] == [8, 13]
    assert (load("axis").extent, load("axis").output_size) == (7, 6)
    assert load("bins").bounds(1) == (2, 5)


def test_a_running_factor_goes_on_where_it_stopped():
    running = load("running factor")  # It has seen 4 and then 1.
    assert (running.decay, running.weight, running.value.tolist()) == (0.5, 1.5, [[[2.0]]])
    running.update(np.array([[[9.0]]]))
    assert_allclose(running.value, [[[6.0]]])


def test_a_running_factor_that_has_seen_nothing():
    running = load("empty running factor")
    running.update(np.array([[[3.0]]]))
    assert (running.decay, running.weight, running.value.tolist()) == (0.9, 1.0, [[[3.0]]])


def test_a_decomposition():
    values, vectors = found = load("decomposition")
    assert type(found) is tr.curvature.Decomposition
    assert_allclose(values, [[1, 3]])
    assert_allclose((vectors[0] * values[0]) @ vectors[0].T, [[2, 1], [1, 2]])


@pytest.mark.parametrize(
    ("op", "window", "settings", "output_shape"),
    [
        ("conv", 3, {"stride": 2, "padding": "same", "filters": 4}, (1, 4, 5, 4)),
        ("conv_transpose", 3, {"stride": 2, "filters": 4}, (1, 17, 19, 4)),
        ("adaptive_avg_pool", 3, {}, (1, 3, 3, 2)),
    ],
)
def test_an_explanation(op, window, settings, output_shape):
    found = load(f"explanation of {op}")
    today = tr.explain(op, (1, 8, 9, 2), window, layout="NHWC", **settings)
    assert found.output_shape == output_shape
    # Which algorithm runs is up to the release and the machine.
    expected = replace(today, algorithm=found.algorithm)
    assert found == expected
    assert found.to_dict() == expected.to_dict()
    assert (repr(found), found.to_svg()) == (repr(expected), expected.to_svg())


def test_a_translation():
    found = load("translation")  # Of a strided convolution, from Keras to PyTorch.
    assert (found.op, found.source, found.target) == ("conv", "keras", "torch")
    assert found.direct and found.arguments["stride"] == (2, 1)
    assert str(found) == found.code and "def apply(x, kernel)" in found.code
    kernel = np.arange(48.0).reshape(3, 2, 2, 4)
    assert_array_equal(found.convert_kernel(kernel), kernel.transpose(3, 2, 0, 1))


def test_tensorflows_maxima_with_their_places():
    found = load("max_pool_with_argmax")
    assert (found.output.ravel().tolist(), found.argmax.ravel().tolist()) == ([7.0], [2])
