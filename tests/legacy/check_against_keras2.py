"""Signatures, values, dtypes and gradients, beside those of the real Keras 2.

Compiling every case takes minutes, so by default TensorFlow and JAX get one for each function, and
only a sample become functional models. `ALL_LEGACY_CASES=1` runs everything everywhere.
"""

import inspect
import os
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.legacy.cases import CASES, cotangent
from tests.legacy.running import BACKEND, differentiated, loose_shapes, to_numpy
from transom.legacy import backend as K

NAMES, SIGNATURES, OUTCOMES = pickle.loads(Path(os.environ["KERAS2_RESULTS"]).read_bytes())

EVERYTHING = bool(os.environ.get("ALL_LEGACY_CASES"))
TRAINED = [name for name in CASES if EVERYTHING or BACKEND == "torch" or name.endswith("-0")]
SYMBOLIC = [name for i, name in enumerate(CASES) if EVERYTHING or i % 12 == 0 or "shape" in name]
WITH_VARIABLES = SYMBOLIC if BACKEND == "jax" else list(CASES)


def assert_same(results, expected, tolerance):
    for got, want in zip(results, expected, strict=True):
        dtype = "int32" if BACKEND == "jax" and want.dtype == "int64" else want.dtype
        assert (got.shape, got.dtype) == (want.shape, dtype)
        assert_allclose(got, want, tolerance, tolerance)


def test_every_public_name_exists():
    of_keras_3 = [name for name in vars(keras.backend) if not name.startswith("_")]
    assert {*NAMES, *of_keras_3} <= {*K.__all__}


def test_signatures():
    for name in {*K.__all__} & {*SIGNATURES}:
        parameters = inspect.signature(getattr(K, name)).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        assert str(bare) == SIGNATURES[name], name


@pytest.mark.parametrize("name", TRAINED)
def test_in_a_training_step(name):
    case, (values, gradients) = CASES[name], OUTCOMES[name]
    floating = [i for i, x in enumerate(case.arrays) if x.dtype.kind == "f" and case.gradient]
    got = differentiated(lambda *tensors: case.run(K, *tensors), case.arrays, floating)
    assert_same(got[0], values, case.tolerance)
    assert_same(got[1], gradients, 5 * case.tolerance)


@pytest.mark.parametrize("name", WITH_VARIABLES)
def test_on_variables(name):
    case, (values, _) = CASES[name], OUTCOMES[name]
    results = case.run(K, *[K.variable(x, x.dtype) for x in case.arrays])
    assert_same([K.eval(y) for y in keras.tree.flatten(results)], values, case.tolerance)


@pytest.mark.parametrize("name", [name for name in SYMBOLIC if CASES[name].gradient])
def test_symbolic_gradients_for_an_input_and_variables(name):
    case, (values, gradients) = CASES[name], OUTCOMES[name]
    first, *others = case.arrays
    x = K.placeholder(first.shape, dtype=first.dtype)
    arguments = [x, *[K.variable(array, array.dtype) for array in others]]
    results = keras.tree.flatten(case.run(K, *arguments))
    terms = [K.sum(y * cotangent(value.shape)) for y, value in zip(results, values)]
    total = sum(terms, K.sum(K.zeros_like(x, "float32")))  # Symbolic, even if no term is.
    found = K.gradients(total, [x for x in arguments if "float" in K.dtype(x)])
    found = [np.zeros_like(want) if got is None else got for got, want in zip(found, gradients)]
    assert_same(K.function([x], found)([first]), gradients, 5 * case.tolerance)


@pytest.mark.parametrize("name", SYMBOLIC)
def test_eagerly_as_a_functional_model(name):
    case, (values, _) = CASES[name], OUTCOMES[name]
    inputs = [
        keras.Input(batch_shape=shape, dtype=x.dtype.name)
        for shape, x in zip(loose_shapes(case.arrays), case.arrays)
    ]
    outputs = keras.tree.flatten(case.run(K, *inputs))
    if not inputs:
        assert_same(to_numpy(outputs), values, case.tolerance)
        return
    results = to_numpy(
        keras.Function(inputs, outputs)([*map(keras.ops.convert_to_tensor, case.arrays)])
    )
    assert_same(results, values, case.tolerance)
    for spec, y in zip(outputs, results):
        assert spec.dtype == y.dtype.name
        assert all(size in (None, n) for size, n in zip(spec.shape, y.shape, strict=True))
        assert spec.shape.count(None) <= 1  # Only the batch size was unknown.
