"""Pins the public names and signatures. `python -m tests.test_public_api` records new ones."""

import importlib
import inspect
import subprocess
import sys
import types
from pathlib import Path

RECORD = Path(__file__).with_name("public_api.txt")
#: Whatever these export is public, and so is whatever the modules among it export.
ROOTS = ["transom", "transom.layers.torch", "transom.layers.keras", "transom.legacy.backend"]


def signature(function):
    """The parameters' names, kinds and defaults. Annotations may change."""
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def describe(path, value):
    if isinstance(value, types.ModuleType):
        for name in value.__all__:
            yield from describe(f"{path}.{name}", getattr(value, name))
    elif callable(value):
        yield path + signature(value)
    else:
        yield path
    if isinstance(value, type):
        ours = [base for base in value.__mro__ if base.__module__.startswith("transom")]
        for name in sorted({name for base in ours for name in vars(base) if name[0] != "_"}):
            member = getattr(value, name)
            yield f"{path}.{name}" + (signature(member) if inspect.isroutine(member) else "")


def surface():
    return {line for root in ROOTS for line in describe(root, importlib.import_module(root))}


def test_the_public_names_and_signatures_are_those_on_record():
    recorded, found = set(RECORD.read_text().splitlines()), surface()
    assert not recorded - found, "these were public, and programs may depend on them"
    assert not found - recorded, "record these if they are meant to be public for good"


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
        "tr.conv(x, x, layout=3)  # type: ignore[arg-type]\n"
    )
    command = [sys.executable, "-m", "mypy", "src", str(tmp_path / "user.py")]
    done = subprocess.run(command, cwd=RECORD.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(surface())))
