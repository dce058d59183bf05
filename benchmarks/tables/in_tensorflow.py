"""Inside TensorFlow: each operation, forward and backward, beside the library's own."""

from collections.abc import Callable
from importlib import import_module

from ..rows import Comparison, Contest, compare
from ..tracing import tracing_row

MAPS = (8, 56, 56, 64)
LARGE_MAPS = (8, 112, 112, 64)


def contest(name: str, *args, backward: bool) -> Contest:
    return getattr(import_module("..tensorflow_contests", __package__), name)(*args, backward)


def both(work: str, targets: tuple[float | None, float | None], *args) -> list[Comparison]:
    return [
        compare(f"{work}, {way}", target, contest, *args, backward=way == "backward")
        for way, target in zip(("forward", "backward"), targets)
    ]


def trace_gradient(function: Callable, shape: tuple[int, ...]) -> None:
    import tensorflow as tf

    def gradient(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(function(x))
        return tape.gradient(total, x)

    tf.function(gradient, autograph=False).get_concrete_function(tf.TensorSpec(shape))


ROWS = [
    *both("conv 3x3, 8x56x56x64 to 64", (0.9, None), "conv", MAPS, 3, 64),
    *both("patches 5x5, 4x512x512x1", (None, 2), "patches", (4, 512, 512, 1), 5),
    *both("patches 3x3, 8x56x56x64", (None, None), "patches", MAPS, 3),
    *both("adaptive_avg_pool 8x112x112x64 to 6x6", (2, None), "adaptive_avg_pool", LARGE_MAPS, 6),
    *both(
        "a 3x3 kernel for each example, 16x32x32x64 to 64",
        (3, None),
        *("conv_per_example", (16, 32, 32, 64), 3, 64),
    ),
    *both(
        "max_pool 3x3, stride 2, 8x112x112x64", (None, None), "pool", "max_pool", LARGE_MAPS, 3, 2
    ),
    *both("max_pool 13x13, 8x56x56x64", (None, None), "pool", "max_pool", MAPS, 13, 1),
    *both("avg_pool 13x13, 8x56x56x64", (None, None), "pool", "avg_pool", MAPS, 13, 1),
    tracing_row(trace_gradient),
]
