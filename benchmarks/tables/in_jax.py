"""Transom on JAX arrays beside JAX's own operations, under `jit`, forward and backward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import transom as tr

from ..rows import Comparison, Contest, Runner, compare, normal
from ..tracing import tracing_row

MAPS = (8, 56, 56, 64)


def contest(
    ours: Callable, theirs: Callable, shapes: list[tuple[int, ...]], backward: bool
) -> Contest:
    """`theirs` takes the module `jax` first. Backward times both passes, for every array."""
    import jax

    arrays = [jax.device_put(normal(*shape)) for shape in shapes]
    cotangent = jax.device_put(normal(*jax.eval_shape(ours, *arrays).shape))

    def runner(function: Callable) -> Runner:
        def step(cotangent: Any, *arrays: Any) -> tuple:
            if not backward:
                return (function(*arrays),)
            y, pull_back = jax.vjp(function, *arrays)
            return y, *pull_back(cotangent)

        compiled = jax.jit(step)
        return Runner(
            lambda: jax.block_until_ready(compiled(cotangent, *arrays)),
            lambda results: np.concatenate([np.ravel(result) for result in results]),
        )

    return Contest(runner(ours), {"JAX": runner(partial(theirs, jax))})


def convolve(jax: Any, x: Any, kernel: Any, *, axes: tuple[str, ...], groups: int = 1) -> Any:
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=axes, feature_group_count=groups
    )


def rows(layout: str) -> list[Comparison]:
    first = layout == "NCHW"
    kernel_layout = "OIHW" if first else "HWIO"
    axes = (layout, kernel_layout, layout)
    same = {"layout": layout, "padding": "same"}
    merged = same | {"patch_layout": layout.replace("C", "(Chw)")}

    def image(*shape: int) -> tuple[int, ...]:
        return tuple(shape["NHWC".index(letter)] for letter in layout)

    def kernel(*shape: int) -> tuple[int, ...]:
        return tuple(shape["HWIO".index(letter)] for letter in kernel_layout)

    def patches(jax: Any, x: Any) -> Any:
        return jax.lax.conv_general_dilated_patches(x, (3, 3), (1, 1), "SAME", None, None, axes)

    def fold(jax: Any, given: Any) -> Any:
        like = jax.ShapeDtypeStruct(image(*MAPS), "float32")
        return jax.linear_transpose(partial(patches, jax), like)(given)[0]

    def max_pool(jax: Any, x: Any) -> Any:
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, image(1, 13, 13, 1), (1,) * 4, "SAME")

    def conv_transpose(jax: Any, x: Any, kernel: Any) -> Any:
        return jax.lax.conv_transpose(x, kernel, (2, 2), "SAME", None, axes, transpose_kernel=True)

    def per_example(jax: Any, x: Any, kernels: Any) -> Any:
        return jax.vmap(partial(convolve, jax, axes=axes))(x[:, None], kernels)[:, 0]

    work = {
        "conv 3x3, 8x56x56x64 to 64": (
            1.5,
            partial(tr.conv, **same),
            partial(convolve, axes=axes),
            [image(*MAPS), kernel(3, 3, 64, 64)],
        ),
        "patches 3x3, 8x56x56x64": (
            1.5,
            partial(tr.patches, window=3, **merged),
            patches,
            [image(*MAPS)],
        ),
        "fold 3x3, 8x56x56x64": (
            50,
            partial(tr.fold, window=3, output_size=56, **merged),
            fold,
            [image(8, 56, 56, 64 * 9)],
        ),
        "max_pool 13x13, 8x56x56x64": (
            10,
            partial(tr.max_pool, window=13, stride=1, **same),
            max_pool,
            [image(*MAPS)],
        ),
        "depthwise 7x7, 8x56x56x64": (
            10,
            partial(tr.conv, groups=64, **same),
            partial(convolve, axes=axes, groups=64),
            [image(*MAPS), kernel(7, 7, 1, 64)],
        ),
        "conv_transpose 4x4, stride 2, 8x32x32x128 to 64": (
            1.4,
            partial(tr.conv_transpose, stride=2, **same),
            conv_transpose,
            [image(8, 32, 32, 128), kernel(4, 4, 64, 128)],
        ),
        "a 3x3 kernel for each example, 16x32x32x64 to 64": (
            4,
            partial(tr.conv, kernel_layout="N" + kernel_layout, **same),
            per_example,
            [image(16, 32, 32, 64), (16, *kernel(3, 3, 64, 64))],
        ),
    }
    found = []
    for name, (target, *settings) in work.items():
        found.append(compare(f"{name}, {layout}", target, contest, *settings, False))
        if not first:  # JAX's own backward passes take seconds, so one layout has to do.
            target = 1.3 if name.startswith("conv 3x3") else None
            found.append(
                compare(f"{name}, {layout}, with backward", target, contest, *settings, True)
            )
    return found


def trace_gradient(function: Callable, shape: tuple[int, ...]) -> None:
    import jax

    jax.jit(jax.grad(lambda x: function(x).sum())).lower(jax.ShapeDtypeStruct(shape, "float32"))


ROWS = [*rows("NHWC"), *rows("NCHW"), tracing_row(trace_gradient)]
