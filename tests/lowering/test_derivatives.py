"""The rules that the frameworks' autodiff is given, against finite differences on NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests.spec.test_operations import calls
from transom.backends import numpy_backend
from transom.lowering import batching, derivatives
from transom.ops.choice import run
from transom.spec.call import INDICES
from transom.spec.operations import OPERATIONS


def with_operands(name, count):
    """Calls with all their operands, whose values are distinct so that no maximum is tied."""
    rng = np.random.default_rng(0)
    for call, arrays in calls(name, count):
        forms = call.op.operands.values()
        yield call, [arrays[f] if f is INDICES else rng.normal(size=f.shape(call)) for f in forms]


@pytest.mark.parametrize("engine", ["auto", "native"])
@pytest.mark.parametrize("name", [n for n in OPERATIONS if n not in ("reduce", "conv_separable")])
def test_tangents_and_gradients(name, engine):
    rng, checked = np.random.default_rng(1), 0
    with tr.engine(engine):
        b = numpy_backend()
    for call, operands in with_operands(name, 30):
        if derivatives.unsupported(call):
            continue
        indices = run(b, replace(call, return_indices=True), *operands)[1] if call.op.selects else 0
        for i, x in enumerate(operands):
            if x.dtype.kind == "i":
                continue
            direction, grad = rng.normal(size=x.shape), rng.normal(size=call.result_shape)
            above, below = [
                np.nan_to_num(run(b, call, *operands[:i], x + h * direction, *operands[i + 1 :]))
                for h in (1e-7, -1e-7)
            ]
            tangents = [direction if j == i else None for j in range(len(operands))]
            tangent = derivatives.tangent(run, b, call, operands, tangents, indices)
            assert_allclose(tangent, (above - below) / 2e-7, 1e-5, 1e-5, err_msg=repr(call))
            gradient = derivatives.gradient(run, b, call, i, operands, grad, indices)
            assert gradient.shape == x.shape
            assert_allclose(np.vdot(gradient, direction), np.vdot(grad, tangent), 1e-9, 1e-9)
            checked += 1
    assert checked >= 5


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_mapped_call_is_a_loop_of_calls(name):
    def loop(function, *stacks):
        return np.stack(list(map(function, *stacks)))

    b, rng = numpy_backend(), np.random.default_rng(2)
    for call, operands in with_operands(name, 24):
        varies = rng.permutation([True, *(rng.random(len(operands) - 1) < 0.5)]).tolist()
        stacks = [np.stack([x, np.flip(x), x]) if own else x for x, own in zip(operands, varies)]
        each = [[x[i] if own else x for x, own in zip(stacks, varies)] for i in range(3)]
        expected = np.stack([run(b, call, *arrays) for arrays in each])
        assert_allclose(
            batching.mapped(run, b, call, 3, stacks, varies, loop), expected, 1e-9, 1e-9
        )
