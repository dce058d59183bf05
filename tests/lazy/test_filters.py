"""The FFT and the setting `dtype` of convolutions on Dask arrays."""

import dask.array as da
import pytest

import transom as tr
from tests import cases
from tests.lazy.chunking import computed, some_chunked


@pytest.mark.parametrize("op", ["conv", "conv_separable"])
@pytest.mark.parametrize("given", ["uint8", "float32"])
def test_each_chunk_is_converted(op, given):
    for seed, case in enumerate(cases.sample(op, 6, dtype=given, ranks=(1, 2))):
        case = case.using(dtype="int8")
        case.check(computed(some_chunked(case, seed).run(tr)))


def test_the_fft_in_any_chunks():
    for seed, case in enumerate(cases.sample("conv", 10, ranks=(1, 2))):
        case = case.using(algorithm="fft", dtype="int32")
        case.check(computed(some_chunked(case, seed).run(tr)))


def test_bad_calls_are_refused_before_any_chunk_is_computed():
    x = da.ones(9, dtype="int32", chunks=4)
    with pytest.raises(ValueError, match="integers are summed exactly"):
        tr.conv(x, [1, 2], layout="W", algorithm="fft", dtype="float32")
    with pytest.raises(TypeError, match="is real"):
        tr.conv_separable(x, [[1j]], layout="W", dtype="float32")
