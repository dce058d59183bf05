"""The porting page and example say what is true."""

import re
from pathlib import Path

import pytest

import transom as tr
from tests.porting.sweep import CHANNELS_FIRST, Call, accepted, assert_same
from tests.test_manual import run

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "porting.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (\w+) \| (\w+) \| `(.*)` \| `(.*)` \|$", PAGE, re.MULTILINE)


def test_every_row_of_the_table_is_read():
    table = PAGE.partition("| Library | Operation |")[2].partition("\n\n")[0]
    assert len(ROWS) == len(table.splitlines()) - 2 > 0


@pytest.mark.parametrize(("op", "theirs", "ours"), [r[1:] for r in ROWS if r[0] == "EnCodec"])
def test_the_causal_layers_of_encodec(op, theirs, ours):
    import torch
    from transformers.models.encodec import modeling_encodec as encodec

    kind = encodec.EncodecConv1d if op == "conv" else encodec.EncodecConvTranspose1d
    for k, s, d, n in [(7, 1, 1, 20), (4, 2, 1, 21), (10, 5, 1, 23), (3, 1, 3, 20), (8, 4, 1, 24)]:
        names = {"k": k, "s": s, "d": d, "n": n, "e": (k - 1) * d + 1}
        given, own = [eval(f"dict({text})", names) for text in (theirs, ours)]
        layer, x = kind(encodec.EncodecConfig(), 2, 3, **given), torch.randn(1, 2, n)
        y = getattr(tr, op)(x, layer.conv.weight, layout="NCW", bias=layer.conv.bias, **own)
        torch.testing.assert_close(y, layer(x))


@pytest.mark.parametrize(("library", "op", "theirs", "ours"), [r for r in ROWS if r[0].islower()])
def test_table_of_conventions(library, op, theirs, ours):
    space = "HW" if op == "patches" else "W"
    # Alone among JAX's functions, conv_transpose is channels-last by default.
    first = library in CHANNELS_FIRST and (library, op) != ("jax", "conv_transpose")

    def attempt(draw):
        k, s, d, n = [draw.randint(*span) for span in [(1, 5), (1, 4), (1, 3), (13, 16)]]
        names = {"k": k, "s": s, "d": d, "n": n, "e": (k - 1) * d + 1}
        names.update(p=draw.randint(0, k // 2), q=draw.randrange(s))
        names["cut"] = lambda t: (max(t, 0) // 2, t - max(t, 0) // 2)
        given, own = [eval(f"dict({text})", names) for text in (theirs, ours)]
        draw.sizes = [n] * len(space)
        order = own.get("kernel_layout")
        kernel = order and draw.array(*[k if letter == "W" else 2 for letter in order])
        call = Call(library, op, draw.image(2, first), kernel, given)
        return call, own, call.real()

    layout = f"NC{space}" if first else f"N{space}C"
    for call, own, expected in accepted(theirs, 6, attempt):
        assert_same(getattr(tr, op)(*call.arrays, layout=layout, **own), expected, call)


def test_the_code_blocks_run():
    namespace = run(DOCS / "porting.md")
    assert namespace["found"].to_svg() == (DOCS / "images" / "checkerboard.svg").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize("name", tr.compat.__all__)
def test_every_function_is_listed(name):
    (row,) = re.findall(rf"^\| `{name}` \| (`\w+`, .*) \|$", PAGE, re.MULTILINE)
    listed = set(re.findall(r"`([a-zA-Z]\w+)`", row))
    public = getattr(tr.compat, name).__all__
    assert listed == {re.sub(r"\dd$", "", f) if name == "torch" else f for f in public}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_ported_unet_agrees_and_the_guess_does_not(capsys):
    from examples import port_keras_to_torch

    errors = port_keras_to_torch.main(["--show"])
    assert errors["exact"] < 1e-5 < 0.05 < errors["guessed"]
    assert capsys.readouterr().out.count("def apply") == 7
