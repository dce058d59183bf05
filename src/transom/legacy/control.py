"""Branches and loops."""

import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from transom.backends.foreign import unconverted
from transom.legacy import scopes
from transom.legacy.arguments import alike, differ, holds, is_tensor, tensor, tensors_of
from transom.legacy.native import native
from transom.legacy.native.base import Tensor
from transom.legacy.phase import PHASE
from transom.legacy.symbolic import node


def _value(expression: Any) -> Any:
    return expression() if callable(expression) else expression


@unconverted
def switch(condition: Tensor, then_expression: Any, else_expression: Any) -> Tensor:
    """Choose between two tensors, or functions that return them.

    A scalar condition runs only the chosen function. Any other chooses element by element: a
    vector along the last axis, a condition of higher rank along the leading axes.
    """
    if condition is PHASE:
        return in_train_phase(then_expression, else_expression)
    if not isinstance(condition, keras.KerasTensor):
        truth = tensor(condition, "bool") if is_tensor(condition) else np.asarray(condition, bool)
        if len(truth.shape) == 0:
            return _branch(truth, then_expression, else_expression)
    # Symbolic tensors that a function closes over must be in the graph before it runs.
    return _select(condition, _value(then_expression), _value(else_expression))


def _branch(truth: Tensor, then: Any, otherwise: Any) -> Any:
    known = native.known(truth) if is_tensor(truth) else truth
    if known is None and not native.tracing():  # PyTorch is inferring shapes: either will do.
        known = True
    if known is not None:
        return _value(then if known else otherwise)
    if not (callable(then) or callable(otherwise) or tree.is_nested(then)):
        then, otherwise = alike(then, otherwise)
    return ops.cond(truth, lambda: tensors_of(_value(then)), lambda: tensors_of(_value(otherwise)))


@node
def _select(condition: Tensor, then: Any, otherwise: Any) -> Tensor:
    condition = tensor(condition, "bool")
    rank = len(condition.shape)
    if rank == 0:
        return tensors_of(_branch(condition, then, otherwise))
    then, otherwise = alike(then, otherwise)
    missing = len(then.shape) - rank
    if missing < 0:
        raise ValueError(
            f"condition has shape {tuple(condition.shape)}, more axes than then_expression's "
            f"{tuple(then.shape)}. Broadcast the expressions first, or use keras.ops.where."
        )
    if rank > 1:
        condition = condition[(..., *[None] * missing)]
    return ops.where(condition, then, otherwise)


@unconverted
def in_train_phase(x: Any, alt: Any, training: Any = None) -> Tensor:
    """`x` in training and `alt` otherwise; either may be a function that returns the tensor.

    By default, `training` is the flag that the enclosing layer or model was called with, or
    else the one that `set_learning_phase` has set.
    """
    if training is not None and training is not PHASE:
        return switch(training, x, alt)
    if (training := scopes.training()) is not None:
        return switch(training, x, alt)
    if (model := scopes.model_without_training_flag()) and not scopes.inferring_shapes():
        warnings.warn(
            f"{model}.call has no `training` argument, so Keras 3 never tells it that it is "
            "training, and K.in_train_phase always returns `alt`. Add `training=None` to it.",
            stacklevel=2,
        )
    alt = _value(alt)
    # A functional model learns the phase only when it runs.
    symbolic = holds(keras.KerasTensor, (x, alt))
    return _by_phase(_value(x), alt) if symbolic else alt


@node
def _by_phase(x: Any, alt: Any) -> Tensor:
    return in_train_phase(x, alt)


@unconverted
def in_test_phase(x: Any, alt: Any, training: Any = None) -> Tensor:
    """`alt` in training and `x` otherwise: the reverse of `in_train_phase`."""
    return in_train_phase(alt, x, training)


def _sequences(elems: Any) -> list[Tensor]:
    sequences = [tensor(x) for x in tree.flatten(elems)]
    shapes = [tuple(x.shape) for x in sequences]
    if not (shapes and all(shapes)) or any(differ(shape[0], shapes[0][0]) for shape in shapes):
        raise ValueError(
            f"elems has shapes {shapes}, with no first axis in common to run along. Give a tensor "
            "with at least one axis, or a nest of tensors of the same length."
        )
    return sequences


def _empty(sequences: list[Tensor]) -> bool:
    length = sequences[0].shape[0]
    return isinstance(length, int) and length == 0


@node
def map_fn(
    fn: Callable[[Any], Any], elems: Any, name: str | None = None, dtype: Any = None
) -> Tensor:
    """Stack `fn` of each slice along the first axis. The results keep the dtype `fn` gives them."""

    def step(carry: Any, items: list[Tensor]) -> tuple[Any, Any]:
        return carry, tensors_of(fn(tree.pack_sequence_as(elems, items)))

    sequences = _sequences(elems)
    if not _empty(sequences):
        return native.scan(step, (), sequences)[1]
    _, sample = step((), [ops.zeros(x.shape[1:], x.dtype) for x in sequences])  # For its shape.
    return tree.map_structure(lambda y: y[None][:0], sample)


def _fold(fn: Callable[[Any, Any], Any], elems: Any, initializer: Any, *, backwards: bool) -> Any:
    def step(total: Any, items: list[Tensor]) -> tuple[Any, Any]:
        item = tree.pack_sequence_as(elems, items)
        return (item if total is None else tensors_of(fn(total, item))), ()

    sequences = [ops.flip(x, 0) if backwards else x for x in _sequences(elems)]
    start = None if initializer is None else tensors_of(initializer)
    if not _empty(sequences):
        return native.scan(step, start, sequences)[0]
    if start is None:
        raise ValueError("elems is empty, so there is nothing to start from. Give an initializer.")
    return start


@node
def foldl(
    fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None, name: str | None = None
) -> Tensor:
    """Apply `fn(total, item)` along the first axis, from `initializer` or the first item."""
    return _fold(fn, elems, initializer, backwards=False)


@node
def foldr(
    fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None, name: str | None = None
) -> Tensor:
    """`foldl` from the last item to the first."""
    return _fold(fn, elems, initializer, backwards=True)


@node
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds.

    A single loop variable comes back by itself, unless `return_same_structure` is set.
    """

    def proceeds(count: Any, state: Any) -> Any:
        within = maximum_iterations is None or count < maximum_iterations
        return cond(*state) if within is True else cond(*state) & within

    def step(count: Any, state: Any) -> tuple[Any, Any]:
        leaves = [_loop_value(x) for x in tree.flatten(body(*state))]
        return count + 1, tree.pack_sequence_as(state, leaves)

    start = 0, tree.map_structure(_loop_value, loop_vars)
    if scopes.inferring_shapes() and shape_invariants is None:
        _, last = step(*start)  # The condition may need values, and one step shows every shape.
    else:
        invariants = shape_invariants and (tensor(0).shape, shape_invariants)
        _, last = native.while_loop(proceeds, step, start, invariants)
    last = tree.map_structure(lambda x: tensor(x) if np.isscalar(x) else x, last)
    if not back_prop:
        last = tree.map_structure(lambda x: ops.stop_gradient(x) if is_tensor(x) else x, last)
    return last[0] if len(last) == 1 and not return_same_structure else last


def _loop_value(x: Any) -> Any:
    """A number stays one, so that JAX can count with it; a `tf.TensorArray` stays as it is too."""
    return tensor(x) if is_tensor(x) or isinstance(x, np.ndarray) else x


@unconverted
def cond(
    pred: Tensor, true_fn: Any = None, false_fn: Any = None, strict: bool = False, name: Any = None
) -> Any:
    """`switch`, under TensorFlow's name."""
    return switch(pred, true_fn, false_fn)
