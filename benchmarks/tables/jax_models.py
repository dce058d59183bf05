"""The gradients of whole Keras models on JAX, accelerated and not, both under `jit`."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

import transom as tr

from ..rows import Contest, Cost, Runner, compare, normal
from ..timing import Effort

IMAGES = (4, 96, 96, 3)
TARGETS = {"ResNet50": 1.4, "VGG16": 1.4, "MobileNetV2": 3, "ConvNeXtTiny": 3}


@lru_cache(maxsize=1)  # A model's two rows come one after the other.
def programs(name: str) -> tuple[Any, Any, tuple]:
    """The compiled gradient of a model, accelerated and native, and their arguments."""
    os.environ["KERAS_BACKEND"] = "jax"
    import jax
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(
        weights=None, include_top=False, input_shape=IMAGES[1:]
    )

    def loss(weights: list, statistics: list, images: Any) -> Any:
        features, _ = model.stateless_call(weights, statistics, images)
        return (features**2).mean()

    variables = model.trainable_variables, model.non_trainable_variables
    arguments = *[[v.value for v in each] for each in variables], jax.device_put(normal(*IMAGES))
    functions = tr.accelerate(jax.grad(loss)), jax.grad(loss)
    ours, theirs = [jax.jit(function).lower(*arguments).compile() for function in functions]
    return ours, theirs, arguments


def contest(name: str) -> Contest:
    import jax

    ours, theirs, arguments = programs(name)

    def runner(compiled: Callable) -> Runner:
        return Runner(
            lambda: jax.block_until_ready(compiled(*arguments)),
            lambda gradients: np.concatenate([np.ravel(each) for each in gradients]),
        )

    # Rounding moves a few of the millions of inputs to a ReLU or a maximum to its other side.
    return Contest(runner(ours), {"JAX": runner(theirs)}, tolerance=1e-2)


def memory(name: str, effort: Effort) -> float:
    """What XLA sets aside for arguments, results and temporaries, over the native program's."""
    ours, theirs = [
        each.argument_size_in_bytes + each.output_size_in_bytes + each.temp_size_in_bytes
        for each in [compiled.memory_analysis() for compiled in programs(name)[:2]]
    ]
    return ours / theirs


ROWS = [
    row
    for name, target in TARGETS.items()
    for row in (
        compare(f"{name}, gradient, 4x96x96x3", target, contest, name),
        Cost(f"{name}, peak memory of the gradient", partial(memory, name), "x JAX", at_most=1.1),
    )
]
