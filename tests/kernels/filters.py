"""Calls of `reduce` and of pools on narrow dtypes that fill vectors, for the fuzzer."""

import numpy as np

from tests import cases

DTYPES = ("float32", "float64", "uint8", "uint16", "int8", "int16", "float16", "bool", "int32")
NETWORKS = ([3, 3], [5, 5], [3, 3, 3])
#: The reference reads about so many taps for most calls.
TAPS = 12_000


def values(data, shape, dtype, spoiled):
    """Integers from all over the dtype's range, or small ones as floats."""
    if dtype == "bool":
        return data.random(shape) < 0.3
    if "float" not in dtype:
        return data.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    x = data.integers(-300, 300, shape).astype(dtype) / 4
    for value, share in zip([np.nan, np.inf, -np.inf], spoiled):
        x[data.random(shape) < share] = value
    return x


def filter_case(rng):
    data, dtype = np.random.default_rng(rng.randrange(2**32)), rng.choice(DTYPES)
    reduction = rng.choice([*cases.REDUCTIONS, "median", "median"])
    network = reduction == "median" and rng.random() < 0.6
    rank = rng.choice([1, 2, 2, 3])
    window = [rng.choice([1, 2, 3, 6, 7, [70, 13, 3][rank - 1]]) for _ in range(rank)]
    window = rng.choice(NETWORKS) if network else window
    channels, sizes = rng.choice([1, 1, 1, 3, 37, 140]), [rng.randint(1, 9) for _ in window]
    batch, longest = rng.randint(1, 2), rng.choice([-1, -1, 0])
    sizes[longest] = rng.randint(1, 300)
    budget, tall = TAPS, not network and rng.random() < 0.3
    if tall:  # A box that can be taken in bands.
        window = [rng.randint(12, 24), *[rng.choice([1, 2, 7]) for _ in window[1:]]]
        sizes, budget = [rng.randint(1, 40), *[rng.randint(5, 70) for _ in window[1:]]], 5 * TAPS
    while batch * channels * np.prod(sizes) * np.prod(window) > budget and max(sizes) > 1:
        sizes[rng.randrange(len(sizes))] //= 2
        sizes = [max(size, 1) for size in sizes]

    first, floats = rng.random() < 0.5, "float" in dtype
    shape = (batch, channels, *sizes) if first else (batch, *sizes, channels)
    spoiled = rng.choice([(), (0.003,), (0.3,), (0.01, 0.01, 0.01)])
    modes = [rng.choice(["ignore", "ignore", *cases.PAD_MODES]) for _ in window]
    settings = {
        "layout": "NC*" if first else "N*C",
        "stride": [rng.choice([1, 1, 1, 1, 2, 5]) for _ in window],
        "dilation": [rng.choice([1, 1, 1, 1, 2, 3]) for _ in window],
        "padding": rng.choice(["same", "same_lower", "causal"]),
        "pad_mode": modes if rng.random() < 0.3 else modes[0],
        "pad_value": rng.choice([0, 1]),
        "skip_nan": not network and rng.random() < 0.4,
        "min_count": rng.choice([1, 1, 1, 4]),
        "dtype": rng.choice([None, None, dtype, dtype, "float32"]),
    }
    if tall:
        settings["stride"][0] = settings["dilation"][0] = 1
    if reduction in ("var", "std"):
        settings |= {"ddof": rng.randint(0, 1), "dtype": None}  # A tie would depend on rounding.
    if reduction == "quantile":
        settings["q"] = rng.choice([0, 0.125, 0.75, 1])
    if not (network or tall) and rng.random() < 0.3:
        window = data.random(window) < rng.choice([0.5, 0.95])
        window.flat[rng.randrange(window.size)] = True
    if not floats and reduction in ("sum", "min", "max") and settings["dtype"] != "float32":
        settings |= {"min_count": 1, "pad_mode": rng.choice(cases.PAD_MODES)}
        if isinstance(window, list) and rng.random() < 0.5:  # Then no window is empty.
            settings |= {"pad_mode": "ignore", "padding": "causal"}
    window = window if isinstance(window, list) else window.tolist()
    x = values(data, shape, dtype, spoiled)
    return cases.Case("reduce", (x, window, reduction), settings)
