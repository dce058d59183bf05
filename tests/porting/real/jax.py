from math import prod

import jax.numpy as jnp
from jax import lax

from tests.backends.libraries.jax import jit

asarray = jnp.asarray


def draw(op, d):
    named = d.choice(["SAME", "SAME_LOWER", "VALID", None, None])
    padding = named or d.choice([d.pairs(), d.pairs(-1, 0)])  # XLA may misread a mixed pair.
    x = d.image(2 * d.groups, True)
    shared = {"window_strides": d.stride, "padding": padding, "rhs_dilation": d.dilation}
    if op == "conv":
        return x, d.array(3 * d.groups, 2, *d.window), {**shared, "feature_group_count": d.groups}
    if op == "patches":
        return x, None, {**shared, "filter_shape": d.window}
    if op == "conv_transpose":
        space, transposed = "XYZ"[: d.rank], d.flag()
        order = d.choice([space + "IO", "OI" + space])
        size = dict(zip(space + ("OI" if transposed else "IO"), (*d.window, x.shape[1], 3)))
        settings = {
            "strides": d.stride,
            "padding": padding,
            "rhs_dilation": d.dilation,
            "dimension_numbers": ("NC" + space, order, "NC" + space),
            "transpose_kernel": transposed,
            "use_consistent_padding": d.flag()
            and (bool(named) or max(map(max, padding)) < min(d.extent)),
        }
        return x, d.array(*[size[letter] for letter in order]), settings
    settings = {
        "window_dimensions": (1, 1, *d.window),
        "window_strides": (1, 1, *d.stride),
        "padding": named or [(0, 0), (0, 0), *d.pairs()],
        "window_dilation": (1, 1, *d.dilation),
    }
    return x, None, settings


def name(call):
    return {"conv": "conv_general_dilated", "patches": "conv_general_dilated_patches"}.get(
        call.op, call.op
    )


def run(call):
    def compute(*arrays):
        if call.op == "max_pool":
            return lax.reduce_window(*arrays, -jnp.inf, lax.max, **call.settings)
        if call.op == "avg_pool":
            sums = lax.reduce_window(*arrays, 0.0, lax.add, **call.settings)
            return sums / prod(call.settings["window_dimensions"])
        return getattr(lax, name(call))(*arrays, **call.settings)

    return jit(compute)(*call.arrays)
