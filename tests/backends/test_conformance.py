"""Every library gives the plain-loop reference's results on the same generated calls."""

import pytest

from tests import cases
from tests.backends.calls import TUNED, check, name_of


@pytest.mark.parametrize("op", cases.OPS)
def test_generated_calls(lib, op):
    for case in cases.sample(op, lib.samples):
        check(lib, case)


@pytest.mark.parametrize("op", cases.OPS)
def test_other_dtypes(lib, op):
    dtypes = [name for name in lib.dtypes if name != "float32"]
    if "max" in op:
        dtypes = [name for name in dtypes if "complex" not in name]
    for i, dtype in enumerate(dtypes * max(lib.samples // 30, 1)):
        check(lib, cases.generate(op, 1000 + i, dtype=dtype, ranks=(1, 2)))


@pytest.mark.parametrize("op", cases.OPS)
def test_empty_batch(lib, op):
    for case in cases.sample(op, max(lib.samples // 8, 1), empty=True):
        check(lib, case)


@pytest.mark.parametrize(
    ("op", "algorithm"),
    [
        ("conv", "direct"),
        ("conv", "im2row"),
        ("conv_transpose", "direct"),
        ("conv_transpose", "dilation"),
        ("conv_transpose", "subkernels"),
        ("conv_transpose", "subkernel_matrix"),
    ],
)
def test_named_algorithms(lib, op, algorithm):
    for case in cases.sample(op, max(lib.samples // 5, 1), ranks=(1, 2, 3)):
        check(lib, case.using(algorithm=algorithm))


@pytest.mark.parametrize("case", TUNED, ids=name_of)
def test_calls_that_are_tuned_for_speed(lib, case):
    check(lib, case)
