"""Compares the kernels with the reference, with every array against an inaccessible page.

    python -m tests.kernels.fuzz --count 5000 --seed 1 [--vector 64]

A read or write outside an input, a result or the workspace crashes the process. Most calls are
scheduled for a cache of a few hundred bytes, so that small arrays are cut into many tiles, and a
convolution is run on every kernel that can serve it, plainly and prepared with an epilogue.
Many convolutions and folds read and write other dtypes than they compute in, or complex numbers.
Arrays of 16 bits often come in swapped byte order.
`--vector 64` compiles the AVX-512 microtiles for this CPU, on which LLVM splits them, so that
they are tested on any machine.
"""

import argparse
import ctypes
import faulthandler
import mmap
import random
import types

import ml_dtypes
import numpy as np

import transom as tr
from tests import cases, reference
from tests.kernels.filters import DTYPES, filter_case, values
from transom.kernels.cpu import target as target_module

LIBC = ctypes.CDLL(None, use_errno=True)
INTEGERS = ["bool", *[f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]]
STORED = [*INTEGERS, "float16", ml_dtypes.bfloat16, "float32", "float64"]


def guarded(shape, dtype, at_end):
    """An array of NaN bits that starts or ends at an inaccessible page."""
    size, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inside = -(-size // page) * page
    pages = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    pages[:] = 255
    for start in (0, page + inside):
        address = ctypes.c_void_p(pages.ctypes.data + start)
        assert LIBC.mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (inside - size) * at_end
    return pages[start : start + size].view(dtype).reshape(shape)


def wide_case(op, rng):
    """A call with enough channels or columns to fill vectors, which `cases` seldom draws."""
    if op == "reduce":
        return filter_case(rng)
    data, dtype = np.random.default_rng(rng.randrange(2**32)), rng.choice(["float32", "float64"])
    rank, first = rng.choice([1, 2, 2, 2, 3]), rng.random() < 0.5
    sizes = [rng.randint(1, 40 // rank**2 + 4) for _ in range(rank - 1)]
    sizes.append(rng.randint(1, [150, 36, 9][rank - 1]))
    batch, groups = rng.randint(1, 3), rng.choice([1, 1, 2, 9, 16, 33])
    depth, filters = [rng.choice([1, 1, 2, 3] if groups > 2 else [1, 3, 8, 17, 70]) for _ in "io"]
    if "conv" in op and rng.random() < 0.3:  # Groups that have a lane for each channel, or panels.
        depth = filters = rng.choice([1, 2, 4, 8, 16, 32])
        groups = rng.choice([16, 32, 32, 48, 40]) // depth or 1
    elif "conv" in op and rng.random() < 0.25:  # Whole vectors of channels at one end.
        groups, (depth, filters) = 1, rng.sample([rng.choice([16, 32, 48]), rng.randint(1, 3)], 2)
    window = [
        rng.choice([1, 2, 3, 3, 4, 5, [40, 11, 2][rank - 1], [9, 7, 3][rank - 1]]) for _ in sizes
    ]
    window = [1] * rank if "conv" in op and rng.random() < 0.15 else window
    settings = {
        "layout": "NC*" if first else "N*C",
        "stride": [rng.choice([1, 1, 1, 2, 3]) for _ in sizes],
        "dilation": [rng.choice([1, 1, 1, 2, 7]) for _ in sizes],
        "padding": rng.choice(["same", "same_lower", "causal"][: 2 + (op != "conv_transpose")]),
    }
    positions = [-(-size // stride) for size, stride in zip(sizes, settings["stride"])]

    def array(*shape):
        return data.integers(-4, 5, shape).astype(dtype)

    def image(space, channels):
        return array(batch, channels, *space) if first else array(batch, *space, channels)

    x = image(sizes, groups * depth)
    if op.endswith(("max_pool", "avg_pool")) and rng.random() < 0.5:
        x = values(data, x.shape, rng.choice(DTYPES), ())
    if op in ("conv", "conv_separable", "conv_kernel_grad") and rng.random() < 0.3:
        x.flat[rng.choice([0, -1, rng.randrange(x.size)])] = np.nan
    kernel = (
        array(groups * filters, depth, *window)
        if first
        else array(*window, depth, groups * filters)
    )
    if op in ("patches", "fold") or "conv" in op:
        modes = [rng.choice(["constant", *cases.PAD_MODES]) for _ in sizes]
        settings["pad_mode"] = rng.choice(["constant", modes[0], modes])
    if op == "conv_separable":
        x = x[:, :5] if first and rng.random() < 0.5 else x
        return cases.Case(op, (x, [array(size) for size in window]), settings)
    if "conv" in op:
        settings["groups"] = groups
    if op == "max_unpool":
        x = image(positions, groups * depth)
        indices = data.integers(0, np.prod(sizes), x.shape)
        return cases.Case(op, (x, indices), {"layout": settings["layout"], "output_size": sizes})
    if "max" in op:
        settings["return_indices"] = rng.random() < 0.5
    if op == "conv":
        return cases.Case(op, (x, kernel), settings | {"bias": array(groups * filters)})
    if op == "conv_transpose":
        args = image(positions, groups * filters), kernel
        return cases.Case(
            op, args, settings | {"output_size": sizes, "bias": array(groups * depth)}
        )
    if op == "conv_kernel_grad":
        args = x, image(positions, groups * filters), window
        return cases.Case(op, args, settings | {"per_example": rng.random() < 0.3})
    if op in ("patches", "fold") and rng.random() < 0.5:
        settings |= {"cover": "shift", "padding": "full"}
        cut = {name: value for name, value in settings.items() if name != "pad_mode"}
        positions = [len(starts) for starts in tr.geometry.starts(x.shape, window, **cut)]
    if op == "fold":
        settings["weights"] = rng.choice([None, array(*window)])
        args = image([*positions, *window], min(groups * depth, 17)), window
        return cases.Case(op, args, settings | {"output_size": sizes})
    if "adaptive" in op:
        kept = {name: settings[name] for name in ("layout", "return_indices") if name in settings}
        return cases.Case(op, (x, [rng.randint(1, 7) for _ in sizes]), kept)
    return cases.Case(op, (x, window), settings)


def as_dtype(x, dtype):
    if dtype in INTEGERS:
        x = np.nan_to_num(x).astype(int)
        x = abs(x) if dtype.startswith("u") else x
    return x.astype(dtype)


def in_other_dtypes(case, rng):
    """The call on an `x` of another dtype and, where it can be, into yet another."""
    x, weights, *others = case.args
    if case.op in ("fold", "conv_transpose", "conv_kernel_grad") and rng.random() < 0.5:
        dtypes = [*INTEGERS, "float16"]  # Two integer arrays give an integer result.
        return case.map(lambda array: as_dtype(array, rng.choice(dtypes)))
    if rng.random() < 0.25:
        case = case.map(lambda array: array + 1j * np.flip(array) if rng.random() < 0.6 else array)
        return case.map(lambda array: array.astype(np.result_type(array, x)))
    takes_dtype = case.op in ("conv", "conv_separable")
    dtype = rng.choice(STORED if takes_dtype else [*INTEGERS, "float16"])
    case = cases.Case(case.op, (as_dtype(x, dtype), weights, *others), case.kwargs)
    if not takes_dtype or (dtype != ml_dtypes.bfloat16 and rng.random() < 0.2):
        return case
    return case.using(dtype=rng.choice(STORED))


def check_prepared(case, rng, fence, atol):
    """The convolution with packed weights, and any of a residual, an activation and `out`."""
    (x, *others), written = case.args, case.expected[0].dtype
    plain = x.dtype == written and x.dtype in ("float32", "float64")
    # Where the result is rounded, the sums and the activation must be exact.
    activation = rng.choice([None, *reference.ACTIVATIONS] if plain else [None, "relu", "relu6"])
    activation = None if written.kind == "c" else activation
    wide = case.map(lambda array: array.astype(complex if array.dtype.kind == "c" else float))
    expected = (wide.using(dtype=None) if "dtype" in case.kwargs else wide).expected[0]
    step = tr.prepare(getattr(tr, case.op), *others, activation=activation, **case.kwargs)
    residual = out = None
    if rng.random() < 0.6:
        added = np.random.default_rng(0).integers(0, 5, expected.shape)
        dtypes = ["uint8", "int32", *["float16"] * any(a.dtype.kind in "fV" for a in case.arrays)]
        added = added.astype(written if plain else rng.choice(dtypes))
        residual = fence(added) if rng.random() < 0.7 else fence(added.T).T
        expected = expected + added
    if rng.random() < 0.5:
        shared = plain and rng.random() < 0.5
        out = residual if shared else fence(np.zeros(expected.shape, written)).view(written)
    found = step(fence(x), residual=residual, out=out)
    tolerance = 1e-5 if written == np.float32 else 1e-12
    expected = reference.activate(expected, activation) if activation else expected
    expected = reference.written(expected, written)
    np.testing.assert_allclose(
        found.astype(complex), expected.astype(complex), tolerance, tolerance + atol
    )


def fuzz(count, seed, vector, ops):
    real = target_module.target()
    if vector:
        real = real._replace(vector=vector, panel_vectors=4)
    state = types.SimpleNamespace(target=real, at_end=True, swaps=False)
    target_module.target = lambda: state.target
    from transom.backends.numpy import tuning
    from transom.backends.numpy.bridge import NumpyBridge
    from transom.kernels.cpu.conv import choice, folding
    from transom.kernels.cpu.patches import patches
    from transom.kernels.cpu.reduce import bands, passes, ranks
    from transom.kernels.cpu.reduce import choice as reductions
    from transom.kernels.cpu.reduce import problem as parts
    from transom.kernels.cpu.runtime import memory
    from transom.spec.cache import recall

    def empty(shape, dtype):
        return guarded(shape, dtype, state.at_end)

    def fence(array):
        swaps = state.swaps and array.dtype in ("int16", "uint16", "float16")
        copy = empty(array.shape, array.dtype.newbyteorder() if swaps else array.dtype)
        copy[...] = array
        return copy

    def borrow(size):
        workspace = empty((size,), np.uint8)
        return workspace, workspace.ctypes.data

    NumpyBridge.empty = lambda _, like, shape, dtype=None: empty(shape, dtype or like.dtype)
    memory.borrow, memory.aligned = borrow, lambda size: empty((size,), np.uint8)
    tuning._LARGE = 0  # So that integers go to the kernels too.
    usual, usual_gradient = choice.choose, choice.choose_gradient
    kernels = {
        "conv": choice.KERNELS,
        "conv_transpose": {**choice.KERNELS, "folding": None, "upsampling": None},
        "conv_kernel_grad": choice.GRADIENT_KERNELS,
        "reduce": dict.fromkeys(["packed", "histogram"]),
        **{op: dict.fromkeys(["packed", "in place"]) for op in ("max_pool", "avg_pool", "lp_pool")},
    }
    for i in range(seed * count, (seed + 1) * count):
        rng, op = random.Random(i), ops[i % len(ops)]
        dtype = rng.choice(["float32", "float64"])
        case = wide_case(op, rng) if rng.random() < 0.5 else cases.generate(op, i, dtype=dtype)
        mixed = ("conv" in op or op == "fold") and rng.random() < 0.5
        case = in_other_dtypes(case, rng) if mixed else case
        for name, kernel in kernels.get(op, {None: None}).items():

            def choose(problem, algorithm, name=name, kernel=kernel):
                taken = name in choice.KERNELS and kernel.serves(problem) and algorithm != "direct"
                # Only the runs of Winograd's kernels allow for its rounding.
                exact = algorithm == "auto" and name not in choice.WINOGRAD_RANKS
                return name if taken else usual(problem, "direct" if exact else algorithm)

            def choose_gradient(problem, name=name, kernel=kernel):
                return name if kernel.serves(problem) else usual_gradient(problem)

            choice.choose, choice.choose_gradient = choose, choose_gradient
            choice.folds = lambda problem, _, name=name: (
                name == "folding" and folding.serves(problem)
            )
            choice.upsamples = lambda problem, _, name=name: (
                name == "upsampling" and choice._can_upsample(problem)
            )
            folding._PATCH_BYTES = rng.choice([1 << 11, 1 << 14, 1 << 23])
            patches._CONVERTED_BYTES = rng.choice([8, 200, 16 << 10])
            parts._LARGE, parts._MOSTLY = rng.choice([(1, 0), (1 << 15, 0.7)])
            passes._LONG, passes._FILLED = rng.choice([(2, 0), (25, 0.7)])
            bands._GAIN, rows = rng.choice([np.inf, np.inf, 0.85]), rng.choice([5, 5, 7])
            bands._band_rows = lambda *_, rows=rows: rows
            ranks._histogram_cycles = lambda _, name=name: 0 if name == "histogram" else np.inf
            reductions._packing_pays = lambda *_, name=name: name == "packed"
            state.at_end = rng.random() < 0.7
            state.swaps = op != "patches" and rng.random() < 0.3  # Patches keep the byte order.
            state.target = real._replace(cache=rng.choice([256, 4096, 32768, real.cache]))
            recall.cache_clear()
            scale = 0
            if name in choice.WINOGRAD_RANKS:
                if case.expected[0].dtype in ("float16", "bfloat16"):
                    continue  # Its error would decide ties, by a whole step of such a dtype.
                scale = np.nanmax(np.abs(case.expected[0].astype(complex)), initial=16)
            try:
                case.check(case.run(tr, fence), atol=1e-5 * scale)
                if op in ("conv", "conv_transpose"):
                    check_prepared(case, rng, fence, 1e-5 * scale)
            except Exception as error:
                error.add_note(f"call {i}, kernel {name}, cache {state.target.cache}: {case}")
                raise
    print(f"{count} calls agree with the reference")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--vector", type=int, choices=[16, 32, 64])
    parser.add_argument("--ops", nargs="+", choices=cases.OPS, default=cases.OPS)
    faulthandler.enable()
    fuzz(**vars(parser.parse_args()))
