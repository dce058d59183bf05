"""`transom translate` and `transom explain`."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import transom as tr
from transom.cli import main

PAGE = Path(__file__).parents[2] / "docs" / "porting.md"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("command", ["translate", "explain"])
def test_the_examples_in_the_help_and_the_docs_run(run, command):
    text = run(f"{command} --help")[1].partition("examples:")[2] + PAGE.read_text(encoding="utf-8")
    examples = re.findall(rf"^[ $] transom ({command} .*)", text, re.MULTILINE)
    assert len(examples) >= 4
    for example in examples:
        code, out, err = run(example)
        assert (code, err) == (0, "") and out


def test_translate_prints_the_code(run):
    line = "translate conv keras torch strides=2,1 --kernel-shape 3x3x2x4 padding=same"
    line += " --input-shape None,8,8,2"
    settings = {"kernel_shape": (3, 3, 2, 4), "input_shape": (None, 8, 8, 2), "padding": "same"}
    expected = tr.translate("conv", "keras", "torch", strides=(2, 1), **settings)
    assert run(line) == (0, expected.code, "")
    found = json.loads(run(line + " --json")[1])
    assert (found["code"], found["arguments"]["stride"]) == (expected.code, [2, 1])


def test_json_has_no_bare_infinity(run):
    out = run("translate patches transom transom window=2 padding=1 pad_value=-inf --json")[1]
    assert json.loads(out, parse_constant=pytest.fail)["arguments"]["pad_value"] == "-Infinity"


def test_explain_writes_a_new_picture_and_overwrites_none(run):
    line = "explain max_pool 7,8 3 --layout HW 'padding=[(0,1),0]' --svg out.svg"
    expected = tr.explain("max_pool", (7, 8), 3, layout="HW", padding=[(0, 1), 0])
    code, out, _ = run(line + " --json")
    assert code == 0 and json.loads(out)["axes"][1]["unread"] == [6, 7]
    code, out, err = run(line.replace("7,8", "9,9"))
    assert (code, out) == (1, "") and "out.svg" in err
    assert Path("out.svg").read_text(encoding="utf-8") == expected.to_svg()


@pytest.mark.parametrize(
    ("line", "expected", "words"),
    [
        (
            "translate conv keras torch --kernel-shape 3,1,1 strides=2 padding=same",
            1,
            "input_shape",
        ),
        ("translate max_pool torch jax kernel_size=2 kernel_size=3", 1, "twice"),
        ("translate max_pool torch jax op=conv", 1, "op"),
        ("translate conv keras caffe", 2, "caffe"),
        ("translate max_pool torch jax 3", 2, "NAME=VALUE"),
        ("explain conv 9 3 --layout W --stride 2", 2, "stride=2"),
        ("explain conv 9 3", 2, "--layout"),
        ("explain conv 2 3 --layout W", 1, "axis W"),
        ("explain conv 9 3 --layout W --svg absent/out.svg", 1, "absent"),
    ],
)
def test_errors_take_one_line(run, line, expected, words):
    code, out, err = run(line)
    assert (code, out, err.count("\n")) == (expected, "", 1)
    assert words in err


def test_the_porting_tools_load_on_first_use_and_without_a_framework():
    code = """if True:
        import sys, transom as tr
        assert not {"transom.compat", "transom.porting"} & set(sys.modules)
        tr.compat.torch.avg_pool1d([[1, 2]], 2)
        tr.translate("max_pool", "torch", "tensorflow", kernel_size=2)
        tr.explain("conv", (9,), 3, layout="W")
        assert not {"torch", "tensorflow", "keras", "jax", "onnx"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
