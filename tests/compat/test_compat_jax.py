"""`compat.jax` against `jax.lax`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.backends.libraries.jax import jit
from tests.libraries import STRICT
from tests.porting.sweep import Draw, accepted, assert_same
from transom.compat import jax as compat


def real(name, arrays, *args, **kwargs):
    return np.asarray(jit(lambda *xs: getattr(lax, name)(*xs, *args, **kwargs))(*arrays))


def draw_call(name, d):
    """Axes in any order, every kind of group, and results that may be empty."""
    space = "XYZ"[: d.rank]
    specs = ["".join(d.sample(head + space, d.rank + 2)) for head in ("NC", "OI", "NC")]
    order = [letter for letter in specs[1] if letter in space]
    image, kernel = dict(zip(order, d.sizes), N=2, C=2), dict(zip(order, d.window), I=2, O=3)
    # No pair both crops and pads: XLA may then read the next example's elements.
    padding = d.choice(["SAME", "SAME_LOWER", "VALID", d.pairs(-1, 0), d.pairs()])
    kwargs = {"rhs_dilation": d.dilation, "dimension_numbers": tuple(specs)}
    if name == "conv_transpose":
        kwargs.update(transpose_kernel=d.flag(), use_consistent_padding=d.flag())
        kernel.update({"I": 3, "O": 2} if kwargs["transpose_kernel"] else {})
    elif not isinstance(padding, str) and d.flag():
        kwargs["lhs_dilation"] = d.each(1, 3)
    if name == "conv_general_dilated":
        kind, axis = d.choice([("feature_group_count", "C"), ("batch_group_count", "N")])
        kwargs[kind], kernel["O"], image[axis] = d.groups, 3 * d.groups, 2 * d.groups
    arrays = [d.array(*map(sizes.get, spec)) for sizes, spec in zip((image, kernel), specs)]
    if d.random() < 0.3:
        kwargs["dimension_numbers"] = lax.conv_dimension_numbers(*[a.shape for a in arrays], specs)
    if name.endswith("patches"):
        return arrays[:1], (d.window, d.stride, padding), kwargs
    return arrays, (d.stride, padding), kwargs


@pytest.mark.parametrize("name", compat.__all__)
def test_sweep(name):
    def attempt(d):
        arrays, args, kwargs = draw_call(name, d)
        return arrays, args, kwargs, real(name, arrays, *args, **kwargs)

    for arrays, args, kwargs, expected in accepted(name, 16, attempt):
        function, about = getattr(compat, name), ([a.shape for a in arrays], args, kwargs)
        assert_same(function(*arrays, *args, **kwargs), expected, about)
        strict = function(*map(STRICT.asarray, arrays), *args, **kwargs)
        assert_same(STRICT.to_numpy(strict), expected, about)


@pytest.mark.parametrize(
    ("name", "shapes", "args", "kwargs"),
    [
        ("conv_general_dilated", [(2, 3, 6, 5), (4, 3, 2, 3)], [(2, 1), "SAME"], {}),
        ("conv_general_dilated", [(2, 3, 2), (4, 3, 5)], [(1,), "VALID"], {}),
        ("conv_general_dilated", [(2, 3), (4, 3)], [(), "VALID"], {}),
        ("conv_general_dilated_patches", [(2, 3, 6, 5)], [(2, 3), (2, 1), "SAME"], {}),
        ("conv_transpose", [(2, 6, 5, 3), (2, 3, 3, 4)], [(2, 4), "VALID"], {}),
        ("conv_transpose", [(2, 3), (3, 4)], [(), "VALID"], {}),
        ("conv_transpose", [(2, 3), (4, 3)], [(), "SAME"], {"transpose_kernel": True}),
    ],
)
def test_default_layouts_and_degenerate_shapes(name, shapes, args, kwargs):
    arrays = [Draw(i).array(*shape) for i, shape in enumerate(shapes)]
    assert_same(
        getattr(compat, name)(*arrays, *args, **kwargs), real(name, arrays, *args, **kwargs)
    )


@pytest.mark.parametrize(
    ("dtype", "preferred"), [("int8", jnp.int32), ("int32", None), ("float16", "float32")]
)
def test_preferred_element_type(dtype, preferred):
    arrays = [(10 * Draw(i).array(1, 4, size)).astype(dtype) for i, size in enumerate((9, 3))]
    args, kwargs = [(1,), "SAME"], {"preferred_element_type": preferred}
    expected = real("conv_general_dilated", arrays, *args, **kwargs)
    assert_same(compat.conv_general_dilated(*arrays, *args, **kwargs), expected)


@pytest.mark.parametrize(
    ("kwargs", "words"),
    [
        ({"lhs_dilation": [2]}, "lhs_dilation"),
        ({"dimension_numbers": ("NCW", "OIH", "NCW")}, "dimension_numbers"),
        ({"batch_group_count": 2}, "batch_group_count=2"),
        ({"out_sharding": "x"}, "out_sharding"),
    ],
)
def test_refusals(kwargs, words):
    with pytest.raises(ValueError, match=words):
        compat.conv_general_dilated(np.ones((3, 1, 4)), np.ones((2, 1, 2)), [1], "SAME", **kwargs)


@pytest.mark.parametrize("precision", ["float32", lax.Precision.HIGHEST, ("default", "highest")])
@pytest.mark.parametrize("size", [9, 64], ids=["native", "kernels"])
def test_precision_reaches_every_product_and_those_of_the_gradients(precision, size):
    def loss(x, k):
        y = compat.conv_general_dilated(x, k, (1, 1), "VALID", precision=precision)
        numbers = ("NCHW", "OIHW", "NCHW")
        y = compat.conv_transpose(y, k, (2, 2), "VALID", None, numbers, precision=precision)
        return (y * y).sum()

    arrays = np.ones((1, 8, size, size), "float32"), np.ones((8, 8, 3, 3), "float32")
    exported = jax.export.export(jax.jit(jax.grad(loss, (0, 1))), platforms=["cuda"])(*arrays)
    lines = exported.mlir_module().splitlines()
    products = [line for line in lines if "hlo.convolution" in line or "hlo.dot_general" in line]
    assert len(products) >= 6 and all("HIGHEST" in line for line in products)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="precision='best'"):
        compat.conv_general_dilated(
            np.ones((1, 1, 3)), np.ones((1, 1, 3)), [1], "VALID", precision="best"
        )
