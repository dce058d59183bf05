"""The example on filters does what it says, and draws the pictures of the manual."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data, measure

from examples import filters

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def test_all_the_coins_are_found():
    *_, coins = filters.photo_steps(filters.damaged(data.coins())).values()
    areas = np.bincount(measure.label(coins).ravel())[1:]
    assert np.sum(areas > 500) == 24


def test_the_median_ignores_wild_readings_and_a_long_gap_stays_one():
    seasons, readings = filters.temperatures()
    steps = filters.series_steps(readings)
    errors = {name: np.nanmax(abs(steps[name] - seasons)) for name in ("median", "mean")}
    assert errors["median"] < 2 < 5 < errors["mean"]
    assert np.isnan(steps["median"][310:340]).all() and not np.isnan(steps["median"][:290]).any()


def test_it_draws_the_pictures_of_the_manual_and_overwrites_none(tmp_path):
    filters.main(["--folder", str(tmp_path)])
    for name in ("filtered-photo.png", "filtered-series.png"):
        # In blocks, since releases of Matplotlib differ in single pixels.
        drawn, kept = [
            np.asarray(Image.open(folder / name).convert("L").reduce(20), int)
            for folder in (tmp_path, IMAGES)
        ]
        assert abs(drawn - kept).mean() < 3, name
    with pytest.raises(SystemExit):
        filters.main(["--folder", str(tmp_path)])
