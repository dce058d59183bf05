"""The page on large data and its example run, and say what is true."""

import zarr

from examples import large_image
from tests.test_manual import ROOT, run


def test_the_code_blocks_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(ROOT / "docs" / "large-data.md")
    assert zarr.open_array("pooled.zarr").shape == (48, 48, 48)
    assert zarr.open_array("features.zarr")[...].all()


def test_both_ways_of_the_example_agree_and_leave_no_files(tmp_path, capsys):
    large_image.main(["--side", "1101", "--folder", str(tmp_path)])
    output = capsys.readouterr().out
    assert "Dask: 4 chunks" in output
    assert float(output.split()[-1]) < 1e-5
    assert not list(tmp_path.iterdir())
