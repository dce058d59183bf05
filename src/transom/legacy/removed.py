"""Functions that stood on TensorFlow's global graph. Each shows its replacement."""

from typing import Any, NoReturn

_PHASE_REMEDY = (
    "Pass the flag instead: model(x, training=True). A layer takes it as "
    "`def call(self, x, training=None)`, and K.in_train_phase(x, alt) finds it unaided."
)


def function(
    inputs: Any, outputs: Any, updates: Any = None, name: Any = None, **kwargs: Any
) -> NoReturn:
    """Refuse: a model does this now."""
    raise NotImplementedError(
        "K.function evaluated part of a global graph, which Keras 3 does not have. Use a model: "
        "keras.Model(inputs, outputs).predict_on_batch(values)."
    )


def placeholder(
    shape: Any = None,
    ndim: Any = None,
    dtype: Any = None,
    sparse: bool = False,
    name: Any = None,
    ragged: bool = False,
) -> NoReturn:
    """Refuse: `keras.Input` does this now."""
    raise NotImplementedError(
        "K.placeholder fed a global graph, which Keras 3 does not have. "
        f"Use keras.Input(batch_shape={shape or (None,) * (ndim or 1)})."
    )


def get_session(op_input_list: Any = ()) -> NoReturn:
    """Refuse: there are no sessions."""
    raise NotImplementedError(
        "K.get_session has no meaning in Keras 3, which has no sessions. Read a tensor with "
        "K.eval(x), and run a model with model(x) or model.predict(x)."
    )


def learning_phase() -> NoReturn:
    """Refuse: the `training` argument does this now."""
    raise NotImplementedError(f"Keras 3 has no global K.learning_phase. {_PHASE_REMEDY}")


def set_learning_phase(value: Any) -> NoReturn:
    """Refuse: the `training` argument does this now."""
    raise NotImplementedError(f"Keras 3 has no global learning phase to set. {_PHASE_REMEDY}")
