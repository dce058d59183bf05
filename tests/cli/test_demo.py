"""The command line: `transom demo` with its files, and `transom warmup`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import transom as tr
from transom import kernels
from transom.cli import main
from transom.cli.demo import photo, picture

RGB = np.random.default_rng(0).integers(0, 256, (23, 37, 3), dtype="uint8")
GREY = RGB[..., 0]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("transom.cli.demo.SETTLING_SECONDS", 0)  # No test reads the times.
    monkeypatch.setattr("transom.cli.demo.frameworks.installed", list)  # They have their own tests.


def saved(image, name="photo.png", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(name, **options)
    return Path(name)


def refusal(capsys, *arguments):
    """Run a command that must fail, and return its one line."""
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


def run_without(modules, *arguments):
    """Run `python -m transom` in a new process that cannot import these modules."""
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({modules!r})); "
        "runpy.run_module('transom', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("size", [(23, 37), (1, 1), (1, 30), (17, 2)])
@pytest.mark.parametrize("pixels", [RGB, GREY], ids=["rgb", "grey"])
def test_demo_checks_every_stage_at_any_size(pixels, size, capsys):
    assert main(["demo", str(saved(pixels[: size[0], : size[1]]))]) == 0
    assert capsys.readouterr().out.count("  ok\n") == 10
    with Image.open("transom-demo.png") as sheet:
        corner = sheet.getpixel((picture.MARGIN, picture.CAPTION))
    assert_array_equal(corner, pixels[0, 0])


def test_demo_needs_no_extra():
    done = run_without(
        ["PIL", "torch", "jax", "tensorflow", "keras", "openvino", "skimage"], "demo"
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("  ok\n") == 10
    with Image.open("transom-demo.png") as sheet:
        assert np.asarray(sheet).std() > 30


def test_a_photo_without_pillow_names_the_extra():
    done = run_without(["PIL"], "demo", str(saved(RGB)))
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert '".[images]"' in line


def test_demo_fails_on_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(tr, "max_pool", tr.avg_pool)
    assert main(["demo", str(saved(RGB))]) == 1
    assert "max_pool (7x7, stride 2) differs" in capsys.readouterr().err


def test_demo_overwrites_nothing(capsys):
    mine = saved(RGB, "transom-demo.png")
    before = mine.read_bytes()
    assert "exists" in refusal(capsys, "demo", str(mine), "--output", f"./{mine}")
    assert main(["demo", str(mine)]) == 0
    assert mine.read_bytes() == before
    assert Path("transom-demo-2.png").exists()


@pytest.mark.parametrize(("output", "cause"), [("out.jpg", ".png"), ("no/out.png", "folder")])
def test_a_bad_output_is_refused(output, cause, capsys):
    line = refusal(capsys, "demo", "--output", output)
    assert output in line
    assert cause in line


@pytest.mark.parametrize("name", ["absent.png", "folder", "empty.png", "text.jpg", "cut.png"])
def test_an_unreadable_photo_is_one_line(name, capsys):
    Path("folder").mkdir()
    Path("empty.png").touch()
    Path("text.jpg").write_text("no picture", encoding="utf-8")
    Path("cut.png").write_bytes(saved(RGB).read_bytes()[:500])
    assert f"cannot read {name!r}" in refusal(capsys, "demo", name)
    assert not Path("transom-demo.png").exists()


@pytest.mark.parametrize("arguments", [[], ["dmeo"], ["demo", "--fast"]])
def test_wrong_usage_is_one_line(arguments, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize(
    ("dtype", "scale", "name"),
    [
        ("<u2", 257, "a.png"),
        (">u2", 16, "a.tif"),
        ("int32", 1000, "a.tif"),
        ("float32", 0.5, "a.tif"),
    ],
)
def test_deep_grey_keeps_its_shades(dtype, scale, name):
    image = photo.read(saved((GREY * np.float64(scale)).astype(dtype), name))
    assert image.dtype == np.float32
    assert_allclose(image[..., 0], GREY / GREY.max(), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float64", {}),
        ("float16", {"planarconfig": "separate"}),
        (">f4", {"bigtiff": True, "tile": (16, 16)}),
        ("float32", {"compression": "lzw", "predictor": True}),
        ("uint16", {"compression": "zlib"}),
    ],
)
def test_a_scientists_tiff_keeps_its_bands(dtype, options):
    pixels = np.moveaxis(RGB, -1, 0) if "planarconfig" in options else RGB
    tifffile.imwrite("a.TIFF", pixels.astype(dtype) * 4, photometric="rgb", **options)
    assert_allclose(photo.read(Path("a.TIFF")), RGB / RGB.max(), atol=1e-6)


def test_a_stack_shows_its_first_page_and_no_data_is_black():
    stack = np.array([[[-9999, -1, 1, 3]], [[5, 5, 5, 5]]], "float64")
    no_data = ("GDAL_NODATA", "s", 0, "-9999", True)
    tifffile.imwrite("a.tif", stack, photometric="minisblack", extratags=[no_data])
    assert_array_equal(photo.read(Path("a.tif")).ravel(), [0, 0, 0.5, 1])


def test_non_finite_pixels_become_black():
    image = photo.read(saved(np.array([[np.nan, np.inf, 1, 2]], "float32"), "a.tif"))
    assert_array_equal(image.ravel(), [0, 0, 0.5, 1])


@pytest.mark.parametrize("pixels", [RGB, GREY[..., None]], ids=["rgba", "la"])
def test_transparency_shows_white(pixels):
    opaque = np.arange(37) % 2 == 0
    alpha = np.broadcast_to(opaque * np.uint8(255), GREY.shape)
    image = photo.read(saved(np.dstack([pixels, alpha])))
    assert_allclose(image, np.where(opaque[:, None], pixels / 255, 1), atol=1e-6)


@pytest.mark.parametrize(("mode", "name"), [("P", "a.gif"), ("CMYK", "a.tif"), ("1", "a.bmp")])
def test_other_modes_read_as_they_look(mode, name):
    original = Image.fromarray(RGB).convert(mode)
    image = np.broadcast_to(photo.read(saved(original, name)), RGB.shape)
    assert_allclose(255 * image, original.convert("RGB"), atol=1e-3)


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: turn a quarter clockwise.
    assert_allclose(photo.read(saved(RGB, exif=exif)), np.rot90(RGB, -1) / 255, atol=1e-6)


def test_a_large_photo_is_shrunk_with_a_note(capsys):
    assert photo.read(saved(np.zeros((2, 5000), "uint8"))).shape == (1, 1667, 1)
    assert "Shrinking 5000 x 2" in capsys.readouterr().out


def test_png_is_read_back_exactly():
    Path("a.png").write_bytes(picture.encode_png(RGB))
    with Image.open("a.png") as image:
        assert_array_equal(image, RGB)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to another process")
def test_demo_says_when_it_compiles_and_stops_on_ctrl_c(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "transom", "demo", "--framework", "none"],
        env=os.environ | {"TRANSOM_CACHE_DIR": str(tmp_path / "empty")},
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores SIGINT, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        first = demo.stderr.readline()
        demo.send_signal(signal.SIGINT)
        rest = demo.stderr.read()
    assert "compiling" in first.lower()
    assert (demo.returncode, rest.split()[-1]) == (130, "interrupted.")


def test_warmup_fills_the_cache_and_shows_progress(tmp_path):
    # One real step stands for all, which would take too long to compile.
    script = (
        "from transom import cli, kernels; steps = kernels.warmup_steps()[:1]; "
        "kernels.warmup_steps = lambda: steps; raise SystemExit(cli.main(['warmup']))"
    )
    environment = os.environ | {"TRANSOM_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert "] 0/1 " in done.stderr
    assert "#] 1/1 done" in done.stderr
    assert str(tmp_path) in done.stdout
    assert any(path.is_file() for path in tmp_path.rglob("*"))


def test_warmup_refuses_to_compile_for_nothing(monkeypatch, capsys):
    monkeypatch.setattr(kernels, "cache_folder", lambda: None)
    assert "TRANSOM_CACHE_DIR" in refusal(capsys, "warmup")
