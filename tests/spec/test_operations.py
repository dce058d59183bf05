"""What the definitions say of each operation is true of what the operations compute."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests import cases
from transom.backends import numpy_backend
from transom.ops.choice import run
from transom.spec import operations
from transom.spec.call import BIAS, INDICES
from transom.spec.operations import OPERATIONS

LINEAR = [(op.name, operand) for op in OPERATIONS.values() for operand in op.adjoints]


def calls(name, count=12, **options):
    """Some canonical calls of an operation, each with its operands by form."""
    rng = np.random.default_rng(0)
    for case in cases.sample(name, count, **options):
        shaped = case.map(lambda array: array.shape)
        call = operations.plan_from_shapes(OPERATIONS[name], *shaped.args, **shaped.kwargs).call
        forms = [form for form in call.op.operands.values() if form is not BIAS]
        arrays = {form: rng.integers(-4, 5, form.shape(call)).astype(float) for form in forms}
        if INDICES in arrays:
            arrays[INDICES] = rng.integers(0, np.prod(call.sizes), INDICES.shape(call))
        yield replace(call, return_indices=False), arrays


def test_the_definitions_are_those_of_the_public_operations():
    assert set(OPERATIONS) == set(cases.OPS) <= set(tr.__all__)


@pytest.mark.parametrize(("name", "operand"), LINEAR)
def test_each_adjoint_is_one(name, operand):
    checked = 0
    for call, arrays in calls(name, 30):
        y = run(numpy_backend(), call, *arrays.values())
        grad = np.random.default_rng(1).integers(-4, 5, y.shape).astype(float)
        adjoint, forms = operations.adjoint(call, operand)
        given = {**arrays, call.op.result: grad}
        back = run(numpy_backend(), adjoint, *[given[form] for form in forms])
        assert np.vdot(y, grad) == np.vdot(arrays[call.op.operands[operand]], back), call
        checked += 1
    assert checked >= 5


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_batching_rule_holds(name):
    for call, arrays in calls(name):
        one, parts = replace(call, batch=1), []
        for i in range(call.batch):
            own = [x[i : i + 1] if form.batched(call) else x for form, x in arrays.items()]
            parts.append(run(numpy_backend(), one, *own))
        whole = np.concatenate(parts) if call.op.result.batched(call) else sum(parts)
        assert whole.shape == call.result_shape
        assert_allclose(run(numpy_backend(), call, *arrays.values()), whole, 1e-12, 1e-12)
