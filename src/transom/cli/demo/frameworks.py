"""Runs a stage on each installed framework's own tensors, compiled where that is the custom."""

import logging
import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

#: Runs the stage once and waits for its result, which `numpy.asarray` can read.
Runner = Callable[[], Any]
Function = Callable[[Any], Any]


def _torch(torch: Any, function: Function, x: np.ndarray) -> Runner:
    tensor = torch.tensor(x)
    return lambda: function(tensor)


def _jax(jax: Any, function: Function, x: np.ndarray) -> Runner:
    compiled, array = jax.jit(function), jax.numpy.asarray(x)
    return lambda: compiled(array).block_until_ready()


def _tensorflow(tf: Any, function: Function, x: np.ndarray) -> Runner:
    tensor = tf.constant(x)
    graph = tf.function(function, autograph=False).get_concrete_function(tensor)
    return lambda: graph(tensor).numpy()


def _keras(keras: Any, function: Function, x: np.ndarray) -> Runner:
    symbolic = keras.Input(x.shape)
    model = keras.Model(symbolic, keras.ops.expand_dims(function(symbolic[0]), 0))
    return lambda: model.predict_on_batch(x[None])[0]


def _openvino(ov: Any, function: Function, x: np.ndarray) -> Runner:
    node = import_module("openvino.opset14").parameter(x.shape, x.dtype)
    # Left alone, it computes in bfloat16 on a CPU that has it.
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = ov.compile_model(ov.Model([function(node)], [node]), "CPU", exact)
    return lambda: compiled(x)[0]


#: By module name: the column's title, and what prepares a stage.
KNOWN: dict[str, tuple[str, Callable[[Any, Function, np.ndarray], Runner]]] = {
    "torch": ("PyTorch", _torch),
    "jax": ("JAX", _jax),
    "tensorflow": ("TensorFlow", _tensorflow),
    "keras": ("Keras", _keras),
    "openvino": ("OpenVINO", _openvino),
}


class Framework(NamedTuple):
    title: str
    prepare: Callable[[Function, np.ndarray], Runner]


def installed() -> list[str]:
    return [name for name in KNOWN if find_spec(name)]


def load(name: str) -> Framework:
    """Import a framework, which takes seconds and may raise anything if it is broken."""
    # TensorFlow's notes would split the table.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    os.environ["CI"] = "true"  # Turns OpenVINO's telemetry off: the demo uses no network.
    # Every column is a CPU's. On accelerators, convolutions round to TF32 or bfloat16 by default.
    os.environ.update(CUDA_VISIBLE_DEVICES="-1", JAX_PLATFORMS="cpu", KERAS_TORCH_DEVICE="cpu")
    module = import_module(name)
    if name == "keras" and not hasattr(module, "ops"):
        raise ImportError(f"Keras {module.__version__} is older than Keras 3")
    title, prepare = KNOWN[name]
    return Framework(title, lambda function, x: prepare(module, function, x))
