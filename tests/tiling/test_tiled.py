"""`tiled` on arrays in memory, against weighted sums written out in loops."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases
from tests.libraries import NUMPY, STRICT, each_library

BLENDS = ("mean", "gaussian", "hann", "crop")
each_blend = pytest.mark.parametrize("blend", BLENDS)


def identity(tiles):
    return tiles


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype="float32")


def draw(seed):
    """An input and settings, at any rank and with the axes in any order."""
    rng = random.Random(seed)
    spatial = "TDHW"[-rng.choice([1, 1, 2, 2, 3, 4]) :]
    layout = [*spatial, *rng.choice(["", "C", "N", "NC"])]
    rng.shuffle(layout)
    most = (30, 13, 7, 4)[len(spatial) - 1]
    x = normal(*[rng.randint(1, most if letter in spatial else 3) for letter in layout])
    window = [rng.randint(1, 1 + most // 2) for _ in spatial]
    overlap = [rng.randrange(size) for size in window]
    align = [rng.randint(1, size - shared) for size, shared in zip(window, overlap)]
    settings = {"window": window, "overlap": overlap, "align": align, "layout": "".join(layout)}
    return x, settings | {"batch_size": rng.randint(1, 5)}


@each_blend
@pytest.mark.parametrize("lib, count", [(NUMPY, 100), (STRICT, 10)], ids=repr)
def test_the_identity_returns_the_input_exactly(lib, count, blend):
    for seed in range(count):
        x, settings = draw(seed)
        settings["pad_mode"] = [None, *cases.PAD_MODES][seed % 6] if seed % 4 else None
        x.flat[[0, x.size // 3, x.size // 2]] = np.inf, np.nan, -np.inf
        with np.errstate(invalid="ignore" if lib is STRICT else "raise"):
            result = lib.to_numpy(tr.tiled(identity, lib.asarray(x), blend=blend, **settings))
        assert_array_equal(result, x, strict=True, err_msg=str(settings))


def starts_of(size, window, overlap, align):
    starts = [0]
    while starts[-1] + window < size:
        starts.append(starts[-1] + (window - overlap) // align * align)
    while len(starts) > 1 and starts[-1] - align + window >= size:
        starts[-1] -= align
    return starts


def by_loops(fn, x, window, overlap, align, blend, pad_mode=None):
    """Stitch an array without batch or channels through full maps of sums and weights."""
    per_axis, sizes = [], x.shape
    for axis, mode in enumerate(pad_mode or ()):
        x = np.pad(x, [(0, window[i] * (i == axis)) for i in range(x.ndim)], mode)
    sums, weights = np.zeros(x.shape), np.zeros(x.shape)
    for size, width, shared, unit in zip(sizes, window, overlap, align):
        width = width if pad_mode else min(width, size)
        starts, entries = starts_of(size, width, shared, unit), []
        seams = [0, *[(a + width + b) // 2 for a, b in itertools.pairwise(starts)], size]
        for i, start in enumerate(starts):
            at = np.arange(start, start + width if pad_mode else min(start + width, size))
            profile = {
                "mean": np.ones(len(at)),
                "gaussian": np.exp(-32 * ((at - start + 0.5) / width - 0.5) ** 2),
                "hann": np.hanning(width + 2)[1 : len(at) + 1],
                "crop": (seams[i] <= at) & (at < seams[i + 1]),
            }
            entries.append((at, profile[blend if isinstance(blend, str) else "mean"]))
        per_axis.append(entries)
    for tile in itertools.product(*per_axis):
        box = np.ix_(*[at for at, _ in tile])
        weight = np.prod(np.meshgrid(*[profile for _, profile in tile], indexing="ij"), axis=0)
        if not isinstance(blend, str):
            weight = blend[tuple(map(slice, weight.shape))]
        sums[box] += weight * fn(x[box][None])[0]
        weights[box] += weight
    return sums[tuple(map(slice, sizes))] / weights[tuple(map(slice, sizes))]


def centred(tiles):
    """A function on which overlapping tiles disagree."""
    xp = tiles.__array_namespace__()
    return tiles - xp.mean(tiles, axis=tuple(range(1, tiles.ndim)), keepdims=True)


@pytest.mark.parametrize("blend", [*BLENDS, "an array"])
@pytest.mark.parametrize("way", ["in place", "buffered", "by joins"])
def test_blends_are_the_weighted_means(way, blend):
    lib = STRICT if way == "by joins" else NUMPY
    for seed in range(20 if lib is STRICT else 60):
        _, settings = draw(seed)
        rank = len(settings["window"])
        x = normal(*[max((3, 3, 1, 3, 2)[seed % 5] * n - seed % 3, 1) for n in settings["window"]])
        if x.size > 400:
            continue
        modes = random.Random(seed).choices(cases.PAD_MODES, k=rank) if seed % 2 else None
        weights = 0.1 + abs(normal(*settings["window"])) if blend == "an array" else blend
        settings |= {"layout": "TDHW"[-rank:], "blend": weights, "pad_mode": modes}
        given = [settings[name] for name in ("window", "overlap", "align", "blend", "pad_mode")]
        out = np.full(x.shape, np.nan) if way == "buffered" else None
        result = lib.to_numpy(tr.tiled(centred, lib.asarray(x), out=out, **settings))
        assert_allclose(result, by_loops(centred, x, *given), atol=1e-5)


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_channels_are_blended_alike(layout):
    planes = normal(3, 17, 20)
    settings = {"window": 8, "overlap": 5, "blend": "gaussian"}
    expected = [tr.tiled(np.fliplr, plane, layout="HW", **settings) for plane in planes]
    x = np.moveaxis(planes, 0, layout.index("C"))
    result = tr.tiled(lambda t: np.flip(t, 1 + layout.index("H")), x, layout=layout, **settings)
    assert_allclose(np.moveaxis(result, layout.index("C"), 0), expected, atol=1e-6)


def network(x):
    """Two convolutions of total stride 2, which see 3 elements to each side."""
    hidden = tr.conv(x, normal(3, 3, 2, 4), layout="...HWC", padding=1, stride=2)
    return tr.conv(abs(hidden), normal(3, 3, 4, 5), layout="...HWC", padding="same")


@each_library
@pytest.mark.parametrize("size", [(40, 44), (37, 41), (9, 50)])
def test_crop_gives_a_networks_whole_image_result(lib, size):
    x = normal(2, *size, 2)
    settings = {"layout": "NHWC", "overlap": 8, "align": 2, "blend": "crop", "batch_size": 3}
    result = lib.to_numpy(tr.tiled(network, lib.asarray(x), 20, **settings))
    assert_allclose(result, network(x), atol=1e-4)


@each_library
@each_blend
@pytest.mark.parametrize("ceil", [False, True])
def test_an_odd_end_is_rounded_as_fn_rounds_it(lib, blend, ceil):
    def pool(tiles):
        return tr.max_pool(tiles, 4, layout="NHW", ceil=ceil)

    x = normal(2, 27, 30)
    settings = {"window": 12, "layout": "NHW", "overlap": 3, "align": 4, "blend": blend}
    assert_array_equal(lib.to_numpy(tr.tiled(pool, lib.asarray(x), **settings)), pool(x))
    assert_array_equal(tr.tiled(pool, x, out=np.empty(pool(x).shape), **settings), pool(x))


@each_blend
def test_fn_may_enlarge_each_axis_by_its_own_factor(blend):
    def enlarge(tiles):
        return tiles.repeat(2, axis=-2).repeat(3, axis=-1)

    x = normal(2, 3, 11, 13)
    result = tr.tiled(enlarge, x, (4, 5), layout="...HW", overlap=1, blend=blend, batch_size=4)
    assert_array_equal(result, enlarge(x))


def test_fn_gets_full_batches_of_aligned_tiles_behind_one_batch_axis():
    seen = []

    def note(tiles):
        seen.append((tiles.shape, tiles[:, 0, 0].tolist()))
        return tiles

    x = np.arange(21)[None, :, None] + np.array([0, 100])
    tr.tiled(note, x, 8, layout="CWN", overlap=1, align=2, batch_size=2)
    one = [((2, 1, 8), [0, 6]), ((1, 1, 8), [12]), ((1, 1, 7), [14])]
    assert seen == one + [(shape, [100 + n for n in starts]) for shape, starts in one]


@pytest.mark.parametrize(
    "dtype, blend, expected",
    [
        ("uint8", "mean", "float32"),
        ("int64", "gaussian", "float64"),
        ("uint8", "crop", "uint8"),
        ("bool", "crop", "bool"),
        ("float16", "gaussian", "float16"),
        ("complex64", "gaussian", "complex64"),
    ],
)
def test_dtypes(dtype, blend, expected):
    x = (abs(normal(9, 11)) * 50).astype(dtype)
    result = tr.tiled(identity, x, 4, layout="HW", overlap=2, blend=blend)
    assert_array_equal(result, x.astype(expected), strict=True)


@each_library
def test_an_empty_batch_has_the_shape_that_fn_gives(lib):
    x = lib.asarray(normal(0, 30, 40, 2))
    assert tr.tiled(network, x, 20, layout="NHWC", align=2).shape == (0, 15, 20, 5)


@each_blend
def test_fn_may_change_its_tiles_and_reuse_its_result(blend):
    x, buffer = normal(10, 10), np.empty((1, 4, 4), "float32")

    def double(tiles):
        buffer[...] = 2 * tiles
        tiles[...] = 0
        return buffer

    assert_array_equal(tr.tiled(double, x, 4, layout="HW", overlap=1, blend=blend), 2 * x)
    assert_array_equal(x, normal(10, 10))


@each_library
def test_an_element_without_weight_does_not_count(lib):
    def spoil(tiles):
        return tiles + lib.asarray(np.array([0, 0, 0, np.nan], "float32"))

    x, settings = normal(9), {"layout": "W", "blend": [1, 2, 1, 0], "overlap": 1, "align": 3}
    result = tr.tiled(spoil, lib.asarray(x), 4, pad_mode="edge", **settings)
    assert_allclose(lib.to_numpy(result), x, 1e-6)


@each_library
def test_each_channel_may_have_its_own_weights(lib):
    x, weights = normal(11, 2), 1 + abs(normal(4, 2))
    result = tr.tiled(lambda t: t - t[:, :1, :], lib.asarray(x), 4, layout="WC", blend=weights)
    for i in range(2):
        expected = by_loops(lambda t: t - t[:, :1], x[:, i], [4], [0], [1], weights[:, i])
        assert_allclose(lib.to_numpy(result)[:, i], expected, atol=1e-6)


@pytest.mark.parametrize(
    "overlap, step", [(0.0, 10), (0.25, 7), (0.3, 7), (0.7, 3), (np.float32(0.8), 2), (0.99, 1)]
)
def test_a_fractional_overlap_is_rounded_up(overlap, step):
    seen = []
    tr.tiled(lambda t: seen.append(t[0, 0]) or t, np.arange(40), 10, layout="W", overlap=overlap)
    assert seen[:2] == [0, step]


def test_an_exception_in_fn_leaves_the_input_untouched():
    def fail(tiles):
        tiles[...] = 0
        raise KeyError("from fn")

    x = normal(4, 4)
    with pytest.raises(KeyError, match="from fn"):
        tr.tiled(fail, x, 8, layout="HW")
    assert_array_equal(x, normal(4, 4))


def test_the_progress_bar_counts_tiles_only_when_asked(capsys):
    tr.tiled(identity, normal(8, 12), 4, layout="HW")
    assert capsys.readouterr() == ("", "")
    tr.tiled(identity, normal(8, 12), 4, layout="HW", batch_size=4, progress=True)
    out, err = capsys.readouterr()
    assert not out and "0/6 tiles" in err and "100%" in err and "6/6 tiles" in err


@pytest.mark.parametrize(
    "fn, shapes",
    [
        (lambda t: t[0], r"\(8, 8\) .* \(2, 8, 8\)"),
        (lambda t: t[:1], r"\(1, 8, 8\) .* \(2, 8, 8\)"),
        (lambda t: t[..., None], r"\(2, 8, 8, 1\) .* \(2, 8, 8\)"),
        (lambda t: t[:, 1:-1], r"\(2, 6, 8\) .* \(2, 8, 8\).* pad"),
        (lambda t: t[:, :0], r"\(2, 0, 8\) .* \(2, 8, 8\)"),
        (lambda t: t[:, :, ::2], r"\(2, 8, 4\) .* \(2, 8, 8\).* align"),
        (lambda t: t if len(t) == 2 else t[:, ::2], r"\(1, 4, 8\) .* \(1, 8, 8\)"),
    ],
)
def test_a_wrong_result_is_refused_with_both_shapes(fn, shapes):
    with pytest.raises(ValueError, match=f"fn returned shape {shapes}"):
        tr.tiled(fn, normal(24, 21), 8, layout="HW", batch_size=2)


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"overlap": 4}, ValueError, "overlap=4 is not less than window=4"),
        ({"overlap": -1}, ValueError, "overlap=-1 must be at least 0"),
        ({"overlap": 1.0}, ValueError, "overlap=1.0 is no fraction of the window"),
        ({"overlap": (0.5, -0.1)}, ValueError, "is no fraction of the window"),
        ({"overlap": "1"}, TypeError, "overlap='1'"),
        ({"overlap": 1, "align": 4}, ValueError, "align=4 .* at least 5"),
        ({"blend": "max"}, ValueError, "blend='max'"),
        ({"batch_size": 0}, ValueError, "batch_size=0"),
        ({"window": (4, 4, 4)}, ValueError, "3 entries"),
        ({"x": np.zeros((0, 8))}, ValueError, "axis H of x has 0 elements"),
        ({"fn": None}, TypeError, "fn=None is not callable"),
        ({"fn": lambda t: None}, TypeError, "fn returned a NoneType"),
        ({"fn": lambda t: {}}, TypeError, "fn returned a dict without any array"),
        ({"pad_mode": "zeros"}, ValueError, "Use pad_mode='constant'"),
        ({"pad_mode": ["edge"]}, ValueError, "has 1 entries"),
        ({"trim": -1}, ValueError, "trim=-1 must be at least 0"),
        ({"trim": [0, (1, 1, 1)]}, ValueError, "trim=.* has an entry of 3 values"),
        ({"trim": (0, 2)}, ValueError, "from axis W, which leaves nothing of window=4"),
        ({"trim": 4, "window": 16}, ValueError, "leaves nothing of the 8 that x has"),
        ({"trim": 1, "overlap": 2}, ValueError, "not less than window=4 less the 2 elements"),
        ({"scale": 0}, ValueError, "scale=0 is not a positive number"),
        ({"scale": "half"}, TypeError, "scale='half' is not a positive number"),
        ({"blend": None}, TypeError, "blend=None"),
        ({"blend": np.ones((4, 3))}, ValueError, r"weights of shape \(4, 3\), .* \(4, 4\)"),
        ({"blend": np.ones((5, 5))}, ValueError, r"weights of shape \(5, 5\)"),
        ({"blend": np.ones(4)}, ValueError, r"weights of shape \(4,\)"),
        ({"blend": np.full((4, 4), np.nan)}, ValueError, "NaN or infinite"),
        ({"blend": np.ones((4, 4), complex)}, TypeError, "blend has dtype complex128"),
        ({"blend": np.tri(4)}, ValueError, r"sum to zero at \(0, 1\) of the result"),
        ({"blend": np.ones((4, 1)) * [1, 1, -1, 1], "overlap": 2}, ValueError, r"zero at \(0, 2"),
        ({"fn": lambda t: t if t.any() else t.astype(int)}, TypeError, "float64 after int64"),
    ],
)
def test_refusals(change, error, message):
    arguments = {"fn": identity, "x": np.fliplr(np.eye(8)), "window": 4, "layout": "HW"}
    with pytest.raises(error, match=message):
        tr.tiled(**arguments | change)
