"""Names that stood on TensorFlow's global graph, or on Keras 1. Each shows its replacement."""

from typing import Any, NoReturn

_NO_GRAPH = (
    "Keras 3 has no sessions and no global graph. Read a tensor with K.eval(x), and run a model "
    "with model(x), model.predict(x) or K.function."
)
_DATA_FORMAT = "Use K.image_data_format and K.set_image_data_format."
_FLAT = "Its functions are those of K itself."

#: Old code asks `hasattr` for these, so they must not exist.
_REPLACEMENTS = {
    "common": _FLAT,
    "tensorflow_backend": _FLAT,
    "theano_backend": _FLAT,
    "tf": "Import tensorflow itself, or use keras.ops on any backend.",
    "get_graph": _NO_GRAPH,
    "control_dependencies": "Operations run in the order in which they are written.",
    "image_dim_ordering": _DATA_FORMAT,
    "set_image_dim_ordering": _DATA_FORMAT,
    "normalize_data_format": "Use `data_format or K.image_data_format()`.",
    "get_variable_shape": "Use K.int_shape.",
    "symbolic_learning_phase": "Use K.learning_phase.",
    "RandomGenerator": "Use keras.random.SeedGenerator.",
}


def missing(name: str) -> NoReturn:
    """Refuse a name that `backend` lacks."""
    remedy = _REPLACEMENTS.get(name, "It was no public name of keras.backend; see keras.ops.")
    raise AttributeError(f"transom.legacy.backend has no attribute {name!r}. {remedy}")


def get_session(op_input_list: Any = ()) -> NoReturn:
    """Refuse: there are no sessions."""
    raise NotImplementedError(f"K.get_session has no meaning. {_NO_GRAPH}")


def set_session(session: Any) -> NoReturn:
    """Refuse: there are no sessions."""
    raise NotImplementedError(
        "K.set_session has no meaning, since Keras 3 has no sessions. Set devices, memory and "
        "threads in the library itself, as with tf.config.experimental.set_memory_growth."
    )


def manual_variable_initialization(value: bool) -> None:
    """Do nothing: a variable gets its first value when it is made, and never again."""
