"""The tutorial runs, and draws its own pictures. `python -m tests.test_tutorial` renews them."""

import os
import re

import matplotlib
import numpy as np
from PIL import Image

from tests.test_manual import ROOT, run

PAGE, IMAGES = ROOT / "docs" / "tutorial.md", ROOT / "docs" / "images"
matplotlib.use("Agg")


def test_the_code_draws_the_pictures_that_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(PAGE)
    shown = re.findall(r"\(images/(.*)\)", PAGE.read_text(encoding="utf-8"))
    assert sorted(shown) == sorted(os.listdir(tmp_path))
    for name in shown:
        # In blocks, since releases of Matplotlib differ in single pixels.
        drawn, kept = [np.asarray(Image.open(f / name).reduce(10), int) for f in (tmp_path, IMAGES)]
        assert abs(drawn - kept).mean() < 3, name


if __name__ == "__main__":
    os.chdir(IMAGES)
    run(PAGE)
