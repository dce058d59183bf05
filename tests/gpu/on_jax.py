"""JAX on a real GPU, outside `jit` and beside the CPU."""

import jax
import numpy as np
import pytest

import transom as tr
from tests import cases
from tests.backends.calls import LAST
from tests.backends.libraries.jax_cuda import LIBRARY


@pytest.mark.parametrize("op", cases.OPS)
def test_eager_calls(op):
    with jax.default_matmul_precision("highest"):
        for case in cases.sample(op, 3):
            case.check(case.run(tr, jax.device_put), LIBRARY.to_numpy, dtype=False)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_result_stays_on_the_device_of_its_input(platform, wrap):
    rng, device = np.random.default_rng(0), jax.devices(platform)[0]
    x, kernel = [
        rng.integers(-3, 4, s).astype("float32") for s in ((4, 32, 32, 32), (3, 3, 32, 32))
    ]
    y = wrap(lambda x: tr.conv(x, kernel, **LAST))(jax.device_put(x, device))
    assert y.devices() == {device}
    np.testing.assert_allclose(y, tr.conv(x, kernel, algorithm="direct", **LAST), atol=0.01)


def test_an_accelerated_function_gives_the_same_values():
    def pooled(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    x = jax.random.normal(jax.random.key(0), (4, 64, 64, 16))
    np.testing.assert_array_equal(jax.jit(tr.accelerate(pooled))(x), pooled(x))
