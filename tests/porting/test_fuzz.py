"""Whatever they are given, the parsers raise only ValueError or TypeError, and no text gets out."""

import ast
import inspect
import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import transom as tr
from tests.porting.sweep import LIBRARIES, OPERATIONS, SCALE
from transom.cli import main
from transom.porting.request import CONVENTIONS

MARK = "intruder"


class Text(str):
    """A valid name that spells itself as something else."""

    def __repr__(self):
        return MARK

    __str__ = __repr__

    def __format__(self, _):
        return MARK


class Number(int):
    def __repr__(self):
        return MARK

    __str__ = __repr__


LOOP = []
LOOP.append(LOOP)
SANE = [1, 1, 2, 2, 3, (2, 2), [1, 2], "same", "SAME", "VALID", None, True, 0, [(1, 0), (0, 1)]]
ODD = [
    *(-1, 2**31, 2**48, 2**49, 10**5000, 1.5, float("nan"), float("inf"), 1j, Number(2)),
    *("", f'"); {MARK}("', f"<{MARK}>", f"same\n{MARK}", "x" * 10**5, b"VALID", b"\xff"),
    *(Text("same"), Text("SAME"), Text("NHWC"), Text("reflect"), "N\x1cHW\u2028C", "N*C", "...HWC"),
    *("reflect", "wrap", "causal", "full", "SAME_UPPER", "NCHW", "channels_last", "N(Chw)(HW)"),
    *((), [[]], [None, 1], [[[1]]], LOOP, {}, {1: 2}, {1, 2}, range(2), range(10**20), object()),
    *([1] * 4, [1] * 3, [2] * 99, [1, 1, 2, 2], [(0, 0)] * 4, [(-9, 9)] * 2, [MARK, MARK], int),
    *(np.array([2, 2]), np.array(1.5), np.array([MARK]), np.ones((2, 2), int), np.bool_(True)),
    *(("NCHW", "OIHW", "NCHW"), ("NCHW", MARK, 1), [[0, 1, 2, 3]] * 3, (1, None, None, 2)),
    *((1, 8, 8, 2), (2, 2, 2), (1, 2**40, 2**40, 2), (1, 0, 8, 2)),
]


def settings_for(rng, names, usual):
    settings = dict(usual)
    for name in rng.sample(names, rng.randint(0, min(3, len(names)))):
        settings[name] = rng.choice(rng.choice([SANE, ODD]))
    return settings


@pytest.mark.parametrize("source", LIBRARIES)
def test_translate(source):
    rng, written = random.Random(source), 0
    for _ in range(round(700 * SCALE)):
        op = rng.choice([*OPERATIONS, "depthwise_conv"])
        reader = getattr(CONVENTIONS[source], op.removeprefix("depthwise_"))
        _, *parameters = inspect.signature(reader).parameters.values()
        required = {"padding": "SAME", "output_shape": (1, 4, 4, 2)}
        usual = {p.name: required.get(p.name, (2, 2)) for p in parameters if p.default is p.empty}
        usual["kernel_shape"] = (2,) * (4 if "conv" in op else 2)
        usual["input_shape"] = rng.choice([None, (1, 2, 2, 2)])
        names = [*[p.name for p in parameters], "kernel_shape", "input_shape"]
        settings = settings_for(rng, names, usual)
        try:
            found = tr.translate(op, source, rng.choice(LIBRARIES), **settings)
        except (ValueError, TypeError) as error:
            cause = re.split(r"(?<=[^.]\.) (?=[A-Z])", str(error))[0]
            assert set(re.findall(r"(?<!, )\b([a-z_]+)=", cause)) <= {*settings, "target"}, error
            assert len(str(error)) < 700
        else:
            ast.parse(found.code)
            assert MARK not in found.code and len(found.code) < 10**5
            written += 1
    assert written > 100


def test_explain():
    rng, drawn = random.Random(0), 0
    names = ["op", "input_shape", "window", "layout", "stride", "dilation", "padding", "dtype"]
    for _ in range(round(700 * SCALE)):
        op = rng.choice([*OPERATIONS, "fold", "adaptive_avg_pool", "conv_kernel_grad", "lp_pool"])
        own = inspect.signature(getattr(tr, op)).parameters.values()
        more = [p.name for p in own if p.kind is p.KEYWORD_ONLY] + ["filters", "like"]
        usual = {"op": op, "input_shape": (1, 4, 3, 2), "window": 2, "layout": "NHWC"}
        if op == "fold":
            usual.update(input_shape=(1, 3, 3, 2, 2, 1), output_size=4)
        try:
            found = tr.explain(**settings_for(rng, names + more, usual))
        except (ValueError, TypeError) as error:
            assert len(str(error)) < 700
        else:
            picture = found.to_svg()
            tags = {element.tag.partition("}")[2] for element in ElementTree.fromstring(picture)}
            assert tags <= {"rect", "text", "title", "circle"}
            assert MARK not in picture + str(found)
            drawn += 1
    assert drawn > 100


def test_the_commands(capsys):
    rng = random.Random(0)
    pieces = [*"0123(),[]x-=.'\" \\\n\0{}*j", "None", "same", "(" * 300, "9" * 900, "__import__"]
    for _ in range(round(100 * SCALE)):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 5)))
        arguments = rng.choice(
            [
                ["translate", "max_pool", "torch", "jax", f"kernel_size={text}"],
                ["explain", "conv", "9", "3", "--layout", "W", f"padding={text}"],
                ["explain", "conv", "9", "3", "--layout", "W", f"a{text}=1"],
            ]
        )
        try:
            code = main(arguments)
        except SystemExit as stop:
            code = stop.code
        assert capsys.readouterr().err.count("\n") == (code != 0), arguments
