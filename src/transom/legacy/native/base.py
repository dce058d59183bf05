"""The interface to a library, with the behaviour of one that runs each operation at once."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops, tree

from transom.legacy.beam_search import search_batch

Tensor: TypeAlias = Any
#: Takes the carry and one slice of each sequence; returns the next carry and a nest of outputs.
Step: TypeAlias = Callable[[Any, list[Tensor]], tuple[Any, Any]]

#: More integers than any shape has are data.
LONGEST_SHAPE = 8

VJP_REMEDY = (
    "Take the gradients of symbolic tensors, and run them with K.function. Or differentiate a "
    "function:\n"
    "    value, pullback = transom.transforms.vjp(lambda x: loss_of(x), x)\n"
    "    (gradient,) = pullback(K.ones_like(value))"
)

#: While it is set, the source of every fresh seed.
PINNED_STREAM: ContextVar[np.random.Generator | None] = ContextVar("pinned_stream", default=None)


def print_values(values: Any, message: str, summarize: int) -> None:
    """Show the first and last `summarize` entries along each axis, or all for -1."""
    limit = np.size(values) if summarize < 0 else 0
    print(message, np.array2string(np.asarray(values), threshold=limit, edgeitems=abs(summarize)))


def unrolled_scan(step: Step, carry: Any, sequences: list[Tensor]) -> tuple[Any, Any]:
    """`Native.scan` as a Python loop, for sequences of a known length."""
    outputs = []
    # Indexing at each step would make each step's gradient as large as the whole sequence.
    for items in zip(*[ops.unstack(sequence) for sequence in sequences]):
        carry, output = step(carry, list(items))
        outputs.append(output)
    return carry, tree.map_structure(lambda *steps: ops.stack(list(steps)), *outputs)


class Native:
    """A subclass overrides what its library does differently."""

    #: The class of the variables that `K.variable` makes.
    variable_class: type = keras.Variable

    def __init__(self) -> None:
        self.streams: dict[int, np.random.Generator] = {}

    def tracing(self) -> bool:
        """Whether operations are being recorded rather than run."""
        return False

    def is_unknown_size(self, value: Any) -> bool:
        """Whether `value` is a symbol, and no tensor, that stands for a size in a shape."""
        return False

    def known(self, x: Tensor) -> np.ndarray | None:
        """The values of `x`, or None if it has none yet."""
        return ops.convert_to_numpy(x)

    def read(self, x: Tensor) -> Tensor:
        """`x` as a plain tensor, if the library has variables or gradients that are not."""
        return x

    def stored(self, variable: keras.Variable) -> np.ndarray:
        """The values that a variable has now, even if operations are being recorded."""
        return variable.numpy()

    def lacks_rank(self, x: Any) -> bool:
        """Whether `x` is a tensor of the library with an unknown rank, or the shape of one."""
        return False

    def at_any_rank(self, name: str) -> Callable[..., Any] | None:
        """The library's own function of this name, for tensors that lack a rank."""
        return None

    def operand(self, x: np.ndarray) -> Any:
        """A NumPy array in the form that best mixes with tensors in arithmetic."""
        return x

    def reversible(self, x: Tensor) -> Tensor:
        """A vector of sizes in a form that takes `[::-1]`."""
        return x

    def print(self, x: Tensor, message: str, summarize: int) -> None:
        """`print_values`, each time that even compiled code runs."""
        print_values(self.known(x), message, summarize)

    def writes(self, x: Tensor) -> int:
        """How often `x` has been changed in place, as far as the library tells."""
        return 0

    def held(self, dtype: str) -> str:
        """The dtype in which the library holds values of `dtype`."""
        return dtype

    def sizes_stay_on_host(self) -> bool:
        """Whether a size that went into a tensor now could no longer serve as a size."""
        return False

    def shape(self, x: Tensor) -> Tensor:
        """The shape of `x` as an int32 vector."""
        return ops.convert_to_tensor(np.array(x.shape, "int32"))

    def size(self, name: str, value: Tensor) -> Any:
        """A scalar tensor in the form that the library takes for the length of an axis."""
        return int(value)

    def scan(self, step: Step, carry: Any, sequences: list[Tensor]) -> tuple[Any, Any]:
        """Run `step` along the first axis, which is not empty, and stack its outputs.

        The first step runs outside any compiled loop. So it may build layers, and its carry
        may differ in structure from those that follow.
        """
        return unrolled_scan(step, carry, sequences)

    def while_loop(
        self, cond: Callable[..., Any], body: Callable[..., Any], state: Any, shape_invariants: Any
    ) -> Any:
        """Replace the sequence `state` by `body(*state)` for as long as `cond(*state)` holds."""
        while cond(*state):
            state = body(*state)
        return state

    def stream(self, seed: int | None) -> np.random.Generator:
        """The generator behind `fresh_seed`. `keras.utils.set_random_seed` fixes unseeded ones."""
        if (pinned := PINNED_STREAM.get()) is not None:
            return pinned
        if seed is None:
            return np.random.default_rng(random.getrandbits(64))
        return self.streams.setdefault(seed, np.random.default_rng(seed % 2**64))

    @contextmanager
    def pinned_draws(self, key: int) -> Iterator[None]:
        """A context whose fresh seeds follow from `key`, so that its draws can be repeated."""
        token = PINNED_STREAM.set(np.random.default_rng(key))
        try:
            yield
        finally:
            PINNED_STREAM.reset(token)

    def fresh_seed(self, seed: int | None) -> Tensor:
        """Two integers for `keras.random`, new each time that even compiled code runs."""
        return self.stream(seed).integers(2**30, size=2, dtype="uint32")

    def beam_search(
        self, scores: Tensor, lengths: Tensor, width: int, paths: int
    ) -> tuple[Tensor, Tensor]:
        """`search_batch` on tensors."""
        scores, lengths = ops.convert_to_numpy(scores), ops.convert_to_numpy(lengths)
        labels, totals = search_batch(scores, lengths, width, paths)
        return ops.convert_to_tensor(labels), ops.convert_to_tensor(totals)

    def gradients(self, losses: list[Tensor], variables: list[Tensor]) -> list[Tensor | None]:
        """The gradient of the sum of `losses`; None for a variable that it does not depend on."""
        raise NotImplementedError(
            f"K.gradients cannot work on the {keras.backend.backend()} backend, where a tensor "
            f"keeps no record of how it was computed. {VJP_REMEDY}"
        )

    def differentiate(
        self, function: Callable[[list[Tensor]], Tensor], points: list[Tensor]
    ) -> list[Tensor]:
        """The gradients of a scalar `function(points)`, which can be differentiated in turn."""
        return ops.grad(function)(points)

    def inference(self) -> AbstractContextManager[Any]:
        """A context that keeps no record for gradients, except within `differentiate`."""
        return nullcontext()

    def is_sparse(self, x: Any) -> bool:
        return False

    def to_dense(self, x: Tensor) -> Tensor:
        return ops.convert_to_tensor(x, sparse=False)

    def sparse(self, indices: Tensor, values: Tensor, shape: Any) -> Tensor:
        """A sparse tensor from one row of `indices` for each value."""
        raise NotImplementedError(
            f"Keras has no sparse tensors on the {keras.backend.backend()} backend. Use a dense "
            "one: matrix.toarray() for SciPy's; K.ctc_batch_cost takes dense labels and lengths."
        )

    def sparse_where(self, keep: Tensor, x: Tensor) -> Tensor:
        """The elements of `x` at which `keep` holds, as a sparse tensor."""
        return self.sparse(None, None, x.shape)
