"""The loop under every recurrent layer."""

from collections.abc import Callable
from typing import Any

from keras import ops, tree

from transom.geometry.sizes import same_shape
from transom.legacy.arguments import check_rank, differ, is_tensor, tensor, tensors_of
from transom.legacy.native import native
from transom.legacy.native.base import Tensor, unrolled_scan
from transom.legacy.symbolic import node


@node
def rnn(
    step_function: Callable[[Any, tuple[Any, ...]], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Tensor | None = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    """Run `output, states = step_function(input, states + constants)` along time.

    Args:
        inputs: `(batch, time, ...)`, or a nest of such tensors.
        initial_states: A list of tensors `(batch, ...)`, or of nests of them.
        go_backwards: Start from the last step. The outputs come in the order of computing.
        mask: `(batch, time)` or `(batch, time, 1)`. A step at which it is 0 keeps the states and
            repeats the output before it, which is zeros at first.
        constants: Passed to every step, after the states.
        unroll: Repeat the step in the graph rather than loop; needs a known number of steps.
        input_length: A tensor with each example's length, which serves as the mask if there is
            none and the loop is not unrolled. An integer has no effect.
        time_major: Inputs, mask and outputs are `(time, batch, ...)`.
        zero_output_for_mask: A masked step outputs zeros.
        return_all_outputs: If false, the outputs hold only the last step.

    Returns:
        The last output, the outputs of all steps, and the last states.
    """

    def swapped(x: Tensor) -> Tensor:
        return x if time_major else ops.swapaxes(x, 0, 1)

    sequences = [tensor(x) for x in tree.flatten(inputs)]
    for x in sequences:
        check_rank("inputs", x, 3, or_more=True)
    sequences = [swapped(x) for x in sequences]
    if mask is not None:
        mask = tensor(mask, "bool")
        check_rank("mask", mask, 2, or_more=True)
        mask = swapped(mask)
    _check_steps(sequences, mask, unroll)

    keep = ops.flip(mask, 0) if go_backwards and mask is not None else mask
    if go_backwards:
        sequences = [ops.flip(x, 0) for x in sequences]
    if mask is None and is_tensor(input_length) and not unroll:
        keep = _mask_from_lengths(input_length, ops.shape(sequences[0])[0], go_backwards)
    initial_states = tensors_of(tuple(initial_states))
    repeats = keep is not None and (unroll or not zero_output_for_mask)

    def step(carry: tuple[Any, Any], items: list[Tensor]) -> tuple[Any, Any]:
        states, previous = carry
        item = tree.pack_sequence_as(inputs, items[: len(sequences)])
        output, new_states = step_function(item, (*states, *(constants or ())))
        output, new_states = tensors_of(output), _shaped_like(states, new_states)
        if keep is not None:
            if previous is None or not repeats:
                previous = tree.map_structure(ops.zeros_like, output)
            output = _where(items[-1], output, previous)
            new_states = _where(items[-1], new_states, states)
        return (new_states, output), (output if return_all_outputs else ())

    scan = unrolled_scan if unroll else native.scan
    masks = [] if keep is None else [keep]
    (states, last), outputs = scan(step, (initial_states, None), sequences + masks)
    if keep is not None and unroll and zero_output_for_mask:
        # Unrolled, Keras 2 zeroed by the mask as given, even when going backwards.
        last = _where(keep[-1], last, tree.map_structure(ops.zeros_like, last))
        outputs = _where(mask, outputs, tree.map_structure(ops.zeros_like, outputs))
    if not return_all_outputs:
        outputs = tree.map_structure(lambda y: ops.expand_dims(y, 0), last)
    return last, tree.map_structure(swapped, outputs), list(states) if unroll else states


def _check_steps(sequences: list[Tensor], mask: Tensor | None, unroll: bool) -> None:
    """Each tensor is time-major here."""
    steps = sequences[0].shape[0]
    lengths = [x.shape[0] for x in (sequences if mask is None else [*sequences, mask])]
    if any(differ(length, steps) for length in lengths) or (isinstance(steps, int) and not steps):
        raise ValueError(
            f"inputs{'' if mask is None else ' and mask'} have {lengths} time steps. Give each "
            "the same number, at least 1, along the axis that time_major names."
        )
    if unroll and not isinstance(steps, int):
        raise ValueError(
            "unroll=True needs a known number of time steps, but that of inputs is None. Fix it "
            "in the model's input shape, or use unroll=False."
        )


def _mask_from_lengths(lengths: Tensor, steps: Any, go_backwards: bool) -> Tensor:
    lengths = ops.reshape(tensor(lengths, "int32"), (1, -1))
    time = ops.arange(steps, dtype="int32")[:, None]
    # Backwards, Keras 2 took the longest example to fill the time axis.
    return time >= ops.max(lengths) - lengths if go_backwards else time < lengths


def _shaped_like(states: Any, new_states: Any) -> Any:
    """The new states in the nesting of the old, since steps mix up lists and tuples freely."""
    old, new = tree.flatten(states), [tensor(x) for x in tree.flatten(new_states)]
    before, after = ([tuple(x.shape) for x in leaves] for leaves in (old, new))
    if len(old) != len(new) or not all(map(same_shape, before, after)):
        raise ValueError(
            f"step_function returned states of shapes {after}, but was given {before}. Return one "
            "of the same shape for each of initial_states, and none for the constants."
        )
    return tree.pack_sequence_as(states, new)


def _where(keep: Tensor, nest: Any, otherwise: Any) -> Any:
    """Choose leaf by leaf, with `keep` along the leading axes."""

    def choose(x: Tensor, y: Tensor) -> Tensor:
        missing = len(x.shape) - len(keep.shape)
        return ops.where(keep[(..., *[None] * missing, *[0] * -missing)], x, y)

    return tree.map_structure(choose, nest, otherwise)
