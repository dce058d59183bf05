"""Whatever a setting holds, nothing but a `ValueError` or `TypeError` comes out."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import transom as tr
from tests import cases

LAYOUTS = st.lists(st.sampled_from([*"NBCHWIOhwc*(). \t1é", "..."]), max_size=9).map("".join)
ATOMS = st.one_of(
    st.integers(-3, 6),
    st.sampled_from([None, True, 2**47, 2**64, -(2**47), 10**400, b"3", object(), {}, {1}, int]),
    st.sampled_from([np.array(2), np.array([1, 2]), np.ones((2, 2)), np.array([]), range(2)]),
    st.sampled_from([*cases.NAMED_PADDINGS, *cases.PAD_MODES]),
    st.floats(),
    st.text(max_size=4),
    LAYOUTS,
)
JUNK = st.recursive(ATOMS, lambda inner: st.lists(inner, max_size=3), max_leaves=5)


@pytest.mark.parametrize("op", cases.OPS)
@settings(max_examples=60)
@given(seed=st.integers(0, 50), data=st.data())
def test_junk_in_any_setting(op, seed, data):
    case = cases.generate(op, seed).map(np.shape)
    name = data.draw(st.sampled_from(sorted(case.kwargs)))
    value = data.draw(LAYOUTS if "layout" in name and seed % 2 else JUNK)
    with contextlib.suppress(ValueError, TypeError):
        shape = tr.geometry.output_shape(op, *case.args, **case.kwargs | {name: value})
        assert all(type(size) is int and size >= 0 for size in shape)


@settings(max_examples=300)
@given(layout=LAYOUTS, patch_layout=st.none() | LAYOUTS, ndim=st.integers(0, 5))
def test_layouts_are_refused_or_invertible(layout, patch_layout, ndim):
    x = np.arange(2.0**ndim).reshape([2] * ndim)
    arguments = {"layout": layout, "patch_layout": patch_layout}
    with contextlib.suppress(ValueError):
        y = tr.fold(tr.patches(x, 2, **arguments), 2, output_size=2, **arguments)
        np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(
    ("x", "arguments", "message"),
    [
        (np.ones([1] * 20), {"layout": "*"}, "20 spatial axes"),
        (np.ones(3), {"layout": "W" * 10**7}, "limit is 256"),
        (np.ones(3), {"layout": "W", "patch_layout": "(" * 10**7}, "limit is 256"),
        (np.ones(3), {"layout": "W", "stride": [1] * 10**6}, "1000000 entries"),
        (np.ones(3), {"layout": "W", "padding": 10**5000}, "too large"),
    ],
    ids=range(5),
)
def test_absurd_settings_get_a_short_refusal(x, arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        tr.patches(x, 1, **arguments)
    assert len(str(caught.value)) < 300


def test_a_huge_signature_is_refused_with_its_length():
    with pytest.raises(ValueError, match=r"signature=.* has 4000006 characters"):
        tr.transforms.vectorize(abs, signature="(a)," * 10**6 + "()->()")
