"""Each lowering is right on every call that it says it supports, whichever library chooses it."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

import transom as tr
from tests import cases
from transom.backends import numpy_backend
from transom.backends.numpy import NumpyBackend
from transom.lowering import catalog
from transom.lowering.padded import padded
from transom.ops import choice
from transom.spec.implementation import Cost, Implementation, by_operation
from transom.spec.operations import OPERATIONS, SCATTER_ADD

NAMED = [value for value in vars(catalog).values() if isinstance(value, Implementation)]
NAMED += catalog.THROUGH_FLOATS
EVERYWHERE = [each for some in catalog.EVERYWHERE.values() for each in some]
PADDED = [catalog.SLICES, catalog.OVERLAP_ADD, catalog.DIRECT, catalog.DIRECT_GRAD]
#: The public function that leads to each operation.
FUNCTIONS = {op.core or op: name for name, op in OPERATIONS.items()}
#: Only a gradient leads to `scatter_add`, so `test_derivatives.py` has its lowering.
REACHED = [each for each in dict.fromkeys(NAMED + EVERYWHERE) if each.op is not SCATTER_ADD]
LOWERINGS = [*REACHED, *map(padded, PADDED)]


@cache
def sample(function):
    integers = [] if function == "lp_pool" else cases.sample(function, 20, dtype="int32")
    return [*cases.sample(function, 80), *integers, *cases.sample(function, 5, empty=True)]


@pytest.mark.parametrize("lowering", LOWERINGS, ids=lambda each: f"{each.op} {each.name}")
def test_a_lowering_equals_the_reference_where_it_is_supported(lowering, monkeypatch):
    served, plain = [], NumpyBackend("native")

    def run(b, call, *operands):
        # On another backend, so that the simpler calls of a lowering don't come back to it.
        served.append(call)
        compute = partial(lowering.run, choice.run) if lowering.delegates else lowering.run
        return compute(plain, call, *operands)

    forced = lowering.costing(Cost.TUNED, run=run, delegates=False)
    with tr.engine("native"):
        tuning = replace(plain.tuning, implementations=by_operation([forced]))
        monkeypatch.setattr(numpy_backend(), "tuning", tuning)
        for case in sample(FUNCTIONS[lowering.op]):
            result = case.run(tr)
            case.check(result, atol=1e-4 if lowering is catalog.FFT else 0)
            for y in cases.results(result):
                assert not any(np.shares_memory(y, x) for x in case.arrays), case
    assert len(served) >= 10
