"""A factor averaged over the steps of training."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from transom.backends import backend_of, companion, leaders
from transom.curvature.checks import check_finite, read_array, read_factor, real_number
from transom.geometry.arguments import show
from transom.spec.backend import Array, Backend

_VERSION = 1
_WEIGHT_REMEDY = "Pass a positive, finite number, such as the batch's size."


class RunningFactor:
    """An exponential moving average of factors, without start-up bias.

    After updates with factors `Fᵢ` of weights `wᵢ`, the value is `Σ cᵢ Fᵢ / Σ cᵢ`, where `cᵢ` is
    `wᵢ` times `decay` for every later update. It stays in the factors' library, in at least single
    precision; a Dask factor is computed. A call that raises leaves the state as it was.

    Args:
        decay: From 0, which keeps the last factor alone, to 1, which forgets nothing.

    Examples:
        >>> running = tr.curvature.RunningFactor(0.5)
        >>> running.update(np.array([[[4.0]]]))
        >>> running.update(np.array([[[1.0]]]))
        >>> running.value
        array([[[2.]]])
    """

    def __init__(self, decay: float) -> None:
        self._decay = real_number("decay", decay, 0, 1, "Pass one from 0 to 1, such as 0.95.")
        self._mean: Array = None
        self._weight = 0.0

    def __repr__(self) -> str:
        shape = None if self._mean is None else tuple(self._mean.shape)
        return f"<RunningFactor decay={self._decay} weight={self._weight:g} shape={shape}>"

    @property
    def decay(self) -> float:
        return self._decay

    @property
    def weight(self) -> float:
        """The sum of the decayed weights; 0 before the first update."""
        return self._weight

    @property
    def value(self) -> Any:
        """The average so far, as a new array."""
        if self._mean is None:
            raise ValueError("This RunningFactor has no value yet. Call update(factor) first.")
        return self._mean * 1

    def update(self, factor: Any, weight: float = 1.0) -> None:
        """Decay the average by one step, and add `factor`.

        Args:
            weight: How much this factor counts. If batches differ in size, pass the size.
        """
        weight = real_number("weight", weight, sys.float_info.min, math.inf, _WEIGHT_REMEDY)
        b, factor = read_factor("factor", factor)
        if not b.eager:
            raise TypeError(
                f"factor={show(factor)} is being traced, and the average would keep the tracer. "
                "Return the factor from the compiled function, and update outside it."
            )
        check_finite(b, "factor", factor, "The average is unchanged: skip this batch.")
        self._mix("factor", b, b.constant(factor), weight, self._decay * self._weight)

    def merge(self, other: "RunningFactor") -> None:
        """Add another worker's average, by the weights of both. Nothing decays."""
        if not isinstance(other, RunningFactor):
            raise TypeError(
                f"other={show(other)} is not a RunningFactor. For a factor, call update instead."
            )
        if other._decay != self._decay:
            raise ValueError(
                f"other has decay={other._decay}, but this average has decay={self._decay}, so "
                "their weights don't compare. Give all workers the same decay."
            )
        if other._mean is not None:
            self._mix("other", *backend_of("other", other._mean), other._weight, self._weight)

    def _mix(self, name: str, b: Backend, new: Array, weight: float, old_weight: float) -> None:
        total = old_weight + weight
        if total == math.inf:
            raise ValueError(f"weight={weight} makes the total overflow. Use smaller weights.")
        if self._mean is not None:
            old, new = self._align(name, b, new)
        if old_weight == 0:
            self._mean = new * 1
        else:
            # A step towards `new`, so that rounding cannot make a constant factor drift.
            self._mean = old + (new * (weight / total) - old * (weight / total))
        self._weight = total

    def _align(self, name: str, b: Backend, new: Array) -> tuple[Array, Array]:
        """The average and a newcomer in one library and dtype. NumPy goes with any other."""
        own, old = backend_of("the average", self._mean)
        if b.shape(new) != own.shape(old):
            raise ValueError(
                f"{name} has shape {show(b.shape(new))}, but the average so far has "
                f"{show(own.shape(old))}. Keep one RunningFactor for each factor of each layer."
            )
        if leading := leaders([("the average", old), (name, new)]):
            _, own, _ = leading[0]
        clash = (
            f"the average so far to {own.name}. Convert it, or move the average with "
            "RunningFactor.from_state_dict(average.state_dict())."
        )
        old, new = companion(own, "the average", old), companion(own, name, new, clash)
        dtype = max(own.dtype(old), own.dtype(new))  # "float64" sorts after "float32".
        return own.cast(old, dtype), own.cast(new, dtype)

    def state_dict(self) -> dict[str, np.ndarray]:
        """The state as NumPy arrays, fit for `numpy.savez`. Every later version can load it."""
        b, mean = backend_of("x", np.zeros(0, "float32") if self._mean is None else self._mean)
        return {
            "version": np.array(_VERSION, "int64"),
            "decay": np.array(self._decay, "float64"),
            "weight": np.array(self._weight, "float64"),
            "value": np.array(b.to_numpy(mean)),
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "RunningFactor":
        """Restore what `state_dict` gave. The value is NumPy's until another library's update."""
        remedy = "Pass what RunningFactor.state_dict() returned."
        if not isinstance(state, Mapping):
            raise TypeError(f"state={show(state)} is not a dict. {remedy}")

        def entry(key: str) -> Any:
            if key not in state:
                raise ValueError(
                    f"state has the keys {show(list(state))}, but no {key!r}. {remedy}"
                )
            return state[key]

        version = real_number("state['version']", entry("version"), 1, math.inf, remedy)
        if version != _VERSION:
            raise ValueError(
                f"state has version {version:g}, but this Transom reads version {_VERSION}. "
                "Upgrade Transom to load it."
            )
        running = cls(entry("decay"))
        weight = real_number("state['weight']", entry("weight"), 0, math.inf, remedy)
        b, value, _ = read_array("state['value']", entry("value"))
        check_finite(b, "state['value']", value, remedy)
        if weight:
            running._mean, running._weight = b.constant(value), weight
        elif b.shape(value) != (0,):
            raise ValueError(f"state has a value, but its weight is 0. {remedy}")
        return running
