"""A batch that is sharded over several devices stays so, and is never gathered."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import transom as tr
from tests.frameworks.libraries.jax import jit
from tests.frameworks.models import DENSE, MODELS, SAME, check_model

COLLECTIVES = re.compile("all-gather|all-to-all|all-reduce|collective-permute")
SHAPE = (4, 6, 7, 4)


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def by_batch(request):
    assert jax.device_count("cpu") == 2
    mesh = jax.make_mesh((2,), ("batch",), (request.param,), devices=jax.devices("cpu"))
    return NamedSharding(mesh, PartitionSpec("batch"))


@pytest.mark.parametrize(
    "name", ["patches", "fold", "autoencoder", "own kernels", "max_unpool", "adaptive_max_pool"]
)
def test_each_device_works_on_its_own_examples(name, by_batch):
    def forward_and_back(x):
        y, pull_back = jax.vjp(partial(MODELS[name], tr), x)
        return y, pull_back(y)[0]

    example = jax.ShapeDtypeStruct(SHAPE, "float32", sharding=by_batch)
    compiled = jit(forward_and_back).lower(example).compile()
    assert not COLLECTIVES.findall(compiled.as_text())

    def run(x):
        results = compiled(jax.device_put(x, by_batch))
        assert all(y.sharding.is_equivalent_to(by_batch, y.ndim) for y in results)
        return np.asarray(results[0])

    check_model(name, run, [SHAPE])


def test_a_kernel_gradient_only_adds_up_the_devices_parts(by_batch):
    x = np.random.default_rng(0).integers(-5, 6, (*SHAPE[:-1], 16)).astype("float32")
    kernel = np.tile(DENSE, (1, 1, 4, 4))

    def both_ways(x):
        (by_autodiff,) = jax.vjp(lambda kernel: tr.conv(x, kernel, **SAME), kernel)[1](x)
        return by_autodiff, tr.conv_kernel_grad(x, x, 3, **SAME)

    sharded = jax.device_put(x, by_batch)
    with jax.set_mesh(by_batch.mesh):
        compiled = jit(both_ways).lower(sharded).compile()
    assert set(COLLECTIVES.findall(compiled.as_text())) == {"all-reduce"}
    for gradient in compiled(sharded):
        np.testing.assert_array_equal(gradient, tr.conv_kernel_grad(x, x, 3, **SAME))
