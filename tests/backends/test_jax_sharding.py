"""A batch that is sharded over several devices stays so, and is never gathered."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import transom as tr
from tests import reference
from tests.backends.libraries.jax import jit
from tests.backends.models import DENSE, MODELS, SAME, check_model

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


@pytest.mark.parametrize("split", ["examples", "channels", "filters"])
def test_inside_shard_map_a_kernel_gradient_is_each_devices_own(split):
    mesh = jax.make_mesh((2,), ("d",), (AxisType.Auto,), devices=jax.devices("cpu"))
    x, grad = np.random.default_rng(0).integers(-5, 6, (2, *SHAPE)).astype("float32")
    whole, first, last = PartitionSpec(), PartitionSpec("d"), PartitionSpec(None, None, None, "d")
    specs = {"examples": (first, first), "channels": (last, whole), "filters": (whole, last)}[split]

    def own(library, x, grad):
        return library.conv_kernel_grad(x, grad, 3, **SAME)[None]

    def halves(array, spec):
        return np.split(array, 2, len(spec) - 1) if len(spec) else [array] * 2

    mapped = jax.shard_map(partial(own, tr), mesh=mesh, in_specs=specs, out_specs=first)
    expected = map(partial(own, reference), *map(halves, (x, grad), specs))
    np.testing.assert_array_equal(jit(mapped)(x, grad), np.concatenate([*expected]))


def test_a_kernel_for_each_example_on_an_explicit_mesh_of_one_device():
    mesh = jax.make_mesh((1,), ("batch",), (AxisType.Explicit,), devices=jax.devices("cpu")[:1])
    rng, settings = np.random.default_rng(0), {"kernel_layout": "NHWIO", **SAME}
    arrays = [rng.integers(-5, 6, shape).astype("float32") for shape in (SHAPE, (4, 3, 3, 4, 2))]
    sharded = jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("batch")))
    expected = reference.conv(*arrays, **settings)
    np.testing.assert_array_equal(tr.conv(*sharded, **settings), expected)
