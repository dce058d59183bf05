"""Both sides of every row of the manual's tables of other libraries' calls agree."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import xarray
from scipy import ndimage

import transom.xarray

PAGE = (Path(__file__).parents[1] / "docs" / "coming-from.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `(.*)` \| `(.*)` \|$", PAGE, re.MULTILINE)


@pytest.fixture(scope="module")
def names():
    rng = np.random.default_rng(0)
    x, w, b = [torch.tensor(rng.normal(size=s)) for s in ((2, 3, 10, 12), (3, 3, 3, 3), 3)]
    series = np.where(rng.random((30, 3)) < 0.1, np.nan, rng.normal(size=(30, 3)))
    return {
        **{"np": np, "tr": transom, "F": torch.nn.functional, "ndimage": ndimage, "cv2": cv2},
        **{"x": x, "w": w, "b": b, "columns": torch.nn.functional.unfold(x, 3)},
        "a": rng.normal(size=(11, 14)),
        "k": rng.normal(size=(3, 3)),
        "t": np.float32([0.1, 0.2, 0.4, 0.25, 0.05]),
        "disk": np.hypot(*np.mgrid[-2:3, -2:3]) <= 2,
        "rgb": rng.integers(0, 256, (11, 14, 3), dtype="uint8"),
        "da": xarray.DataArray(series, dims=("time", "station")),
    }


def test_every_row_is_read():
    assert len(ROWS) == PAGE.count("\n| ") - PAGE.count("\n|---") > 0


@pytest.mark.parametrize(("theirs", "ours"), ROWS, ids=[row[0] for row in ROWS])
def test_both_sides_agree(theirs, ours, names):
    expected, actual = [np.asarray(eval(side, names)) for side in (theirs, ours)]
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    fixed_point = theirs.startswith("cv2.sepFilter2D")
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1 if fixed_point else 1e-9)
