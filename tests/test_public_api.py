"""The public names, signatures and commands may grow, but never break.

`python -m tests.test_public_api` records new names and widened signatures. It refuses a break.
"""

import subprocess
import sys
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from tests import surface
from transom import cli

RECORD = Path(__file__).with_name("public_api.txt")
#: Whatever these export is public, and so is whatever the modules among it export.
MODULES = [
    "transom",
    "transom.curvature.opacus",
    "transom.curvature.torch",
    "transom.keras",
    "transom.layers.keras",
    "transom.layers.torch",
    "transom.legacy.backend",
    "transom.xarray",
]
#: Nothing exports these classes, but saved models hold their names and arguments.
SAVED = [
    "transom.compat._keras_node.CompatCall",
    "transom.keras.WindowOperation",
    "transom.legacy.symbolic.BackendCall",
]
#: Public functions return these, so their members are public. Their constructors are not.
RESULTS = [
    "transom.porting.Explanation",
    "transom.porting.Translation",
    "transom.porting.explanation.AxisReport",
]


@cache
def current():
    found = surface.describe_command("$ transom", cli._build_parser())
    for path in MODULES + SAVED:
        found |= surface.describe(path, resolve_name(path))
    for path in RESULTS:
        found |= surface.describe_members(path, resolve_name(path))
    return found


def test_whatever_is_on_record_still_works():
    broken = surface.breaks(surface.read(RECORD), current())
    assert not broken, "\n".join(["Programs may depend on these:", *broken])


def test_every_public_name_is_on_record():
    new = sorted(current().keys() - surface.read(RECORD).keys())
    advice = "If these are meant to be public for good, run `python -m tests.test_public_api`:"
    assert not new, "\n".join([advice, *new])


def test_type_checkers_see_the_array_type_come_out(tmp_path):
    (tmp_path / "user.py").write_text(
        "from typing import assert_type\n"
        "import transom as tr\n"
        "class Tensor: ...\n"
        "x = Tensor()\n"
        "assert_type(tr.conv(x, x, layout='W', padding=[(1, 2)]), Tensor)\n"
        "assert_type(tr.patches(x, (2, 3), layout='HW'), Tensor)\n"
        "assert_type(tr.max_pool(x, 2, layout='W'), Tensor)\n"
        "assert_type(tr.max_pool(x, 2, layout='W', return_indices=True), tuple[Tensor, Tensor])\n"
        "assert_type(tr.curvature.input_factor(x, 3, layout='W'), Tensor)\n"
        "tr.conv(x, x, layout=3)  # type: ignore[arg-type]\n",
        encoding="utf-8",
    )
    command = [sys.executable, "-m", "mypy", "src", str(tmp_path / "user.py")]
    done = subprocess.run(command, cwd=RECORD.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    surface.update(RECORD, current())
