"""The page on large data and its example run, and say what is true."""

import re
from pathlib import Path

import zarr

from examples import large_image


def test_the_code_blocks_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "large-data.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert zarr.open_array("pooled.zarr").shape == (48, 48, 48)
    assert zarr.open_array("features.zarr")[...].all()


def test_both_ways_of_the_example_agree_and_leave_no_files(tmp_path, capsys):
    large_image.main(["--side", "1101", "--folder", str(tmp_path)])
    output = capsys.readouterr().out
    assert "Dask: 4 chunks" in output
    assert float(output.split()[-1]) < 1e-5
    assert not list(tmp_path.iterdir())
