"""The checker of the public API accepts compatible growth, and reports every break."""

import argparse
import contextlib
import inspect
import itertools
import sys
import types

import pytest

from tests import surface

PRELUDE = """\
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
"""


def module(source):
    """The surface of a module that exports whichever of `f`, `g` and `C` the source defines."""
    made = types.ModuleType("library")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "library", made)  # Where `dataclass` looks for it.
        exec(PRELUDE + source, vars(made))
    made.__all__ = [name for name in ("f", "g", "C") if name in vars(made)]
    return surface.describe("library", made)


def function(parameters):
    return module(f"def f({parameters}): pass")


def cls(*lines, head="class C"):
    return module(f"{head}:" + "".join(f"\n    {line}" for line in (*lines, "pass")))


def data(*lines):
    return cls(*lines, head="@dataclass\nclass C")


def named_tuple(*lines):
    return cls(*lines, head="class C(NamedTuple)")


def argument(*names, **settings):
    return names, settings


def command(*arguments, names=("run",)):
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers()
    for name in names:
        subparser = commands.add_parser(name)
        for flags, settings in arguments:
            subparser.add_argument(*flags, **settings)
    return surface.describe_command("$ tool", parser)


def flag(**settings):
    return command(argument("--x", **settings))


@pytest.fixture
def record(tmp_path):
    (tmp_path / "record.txt").touch()
    return tmp_path / "record.txt"


def check(record, before, after, reason=None):
    """Records `before`, and tries to record `after`, which is a break if there is a reason."""
    surface.update(record, before)
    assert surface.read(record) == before
    if reason is None:
        assert surface.breaks(before, after) == []
        surface.update(record, after)
        assert surface.read(record) == after
    else:
        assert reason in "\n".join(surface.breaks(before, after))
        text = record.read_text(encoding="utf-8")
        with pytest.raises(SystemExit, match="Nothing was recorded"):
            surface.update(record, after)
        assert record.read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a, b=1", "a: int, b: float = 1"),
        ("a", "a, b=1"),
        ("a, *, b=1", "a, *, c=2, b=1"),
        ("a, *, b=1", "a, c=2, *, b=1"),
        ("a, *, b, c=1", "a, *, c=1, b"),
        ("a, *, b=1", "a, b=1"),
        ("a, *, b", "a, b"),
        ("a, b", "a, b=1"),
        ("*, a", "*, a=1"),
        ("a", "a, *args, **kwargs"),
        ("*args, **kwargs", "*arrays, **settings"),
        ("*args", "*args, a=1"),
        ("a, **kwargs", "a, *, b=1, **kwargs"),
        ("a, /", "b, /"),
        ("a, /", "a"),
        ("a=object(), b=lambda: 0", "a=object(), b=lambda: 0"),
        ("a={1, 9}", "a={9, 1}"),
        ("a=') [class]', b=[]", "a=') [class]', b=[], c=None"),
    ],
)
def test_a_signature_may_widen(record, before, after):
    check(record, function(before), function(after))


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("a=1", "a=2", "a had the default 1, and has 2"),
        ("a=1", "a=1.0", "default"),
        ("a=0", "a=False", "default"),
        ("a=None", "a='None'", "default"),
        ("a=int", "a=float", "default"),
        ("*, a=(1, 1)", "*, a=1", "default"),
        ("a=1, /", "b=2, /", "default"),
        ("a=None", "a", "and has none"),
        ("*, a=1", "*, a", "and has none"),
        ("a", "b", "a can no longer be passed"),
        ("*, a=1", "*, b=1", "a can no longer be passed"),
        ("a, b=1", "a", "b can no longer be passed"),
        ("a, b, /", "a, /", "b can no longer be passed"),
        ("a, *, b=1", "a, **kwargs", "b can no longer be passed"),
        ("a", "*args, **kwargs", "a can no longer be passed"),
        ("a", "a, /", "a can no longer be passed"),
        ("a, b", "b, a", "a moved"),
        ("a, b=1", "a, c=1, b=1", "b moved"),
        ("a, b=1", "a, *, b=1", "b moved"),
        ("a, b=1, *, c=1", "a, c=1, b=1", "b moved"),
        ("a, /, *, b", "b", "b moved"),
        ("a", "a, b", "b is new"),
        ("a", "a, *, b", "b is new"),
        ("a, *args", "a", "lost its * parameter"),
        ("a, **kwargs", "a, *args", "lost its ** parameter"),
        ("a, *args", "a, b=1, *args", "b takes"),
        ("*args, a=1", "a=1, *args", "a takes"),
        ("a, /, **kwargs", "a, **kwargs", "a now clashes"),
    ],
)
def test_a_signature_may_not_break(record, before, after, reason):
    check(record, function(before), function(after), reason)


def test_an_accepted_change_binds_every_old_call_as_before():
    """Python's own calls are the oracle, on every pair of small signatures."""
    parts = ["a", "b", "a=1", "b=1", "/", "*", "*args", "**kwargs"]
    calls = [
        (values, {name: name.upper() for name in names})
        for values in ((), (10,), (10, 20), (10, 20, 30))
        for names in ("", "a", "b", "ab", "z", "az", "bz", "abz")
    ]
    signatures = []
    for chosen in itertools.chain(*(itertools.permutations(parts, n) for n in range(4))):
        try:
            f = eval(f"lambda {', '.join(chosen)}: locals()")
        except SyntaxError:
            continue
        outcomes = {}
        for index, (args, kwargs) in enumerate(calls):
            with contextlib.suppress(TypeError):
                outcomes[index] = f(*args, **kwargs)
        signatures.append((inspect.signature(f), surface.describe("f", f), outcomes))

    accepted = 0
    for (old, recorded, before), (new, found, after) in itertools.product(signatures, repeat=2):
        if surface.breaks(recorded, found):
            continue
        accepted += old != new
        assert before.keys() <= after.keys(), f"{old} to {new}"
        for position, p in enumerate(old.parameters.values()):
            name = [*new.parameters][position] if p.kind is p.POSITIONAL_ONLY else p.name
            # A new keyword may take over a name that `**kwargs` used to receive.
            if p.kind is not p.VAR_KEYWORD:
                assert all(before[i][p.name] == after[i][name] for i in before), f"{old} to {new}"
    assert accepted > 100


METHOD = "def m(self): pass"
PROPERTY = ("@property", METHOD)
SETTABLE = (*PROPERTY, "@m.setter", "def m(self, value): pass")
STATIC = ("@staticmethod", "def m(self): pass")
CLASS = ("@classmethod", "def m(cls, self): pass")

GROWTH = {
    "a new name": (module("f = 1"), module("f = g = 1")),
    "a function becomes a class": (function(""), module("class f: pass")),
    "a new method": (cls(), cls(METHOD)),
    "a method widens": (cls(METHOD), cls("def m(self, a=1): pass")),
    "a method moves to a base": (cls(METHOD), module(f"class B:\n {METHOD}\nclass C(B): pass")),
    "a private method goes": (cls("def _m(self): pass"), cls()),
    "a property is cached": (cls(*PROPERTY), cls("@cached_property", METHOD)),
    "a property gains a setter": (cls(*PROPERTY), cls(*SETTABLE)),
    "a property becomes a field": (data(*PROPERTY), data("m: int = 1")),
    "a new field with a default": (data("a: int"), data("a: int", "b: int = 1")),
    "a new subcommand": (
        command(argument("a")),
        command(argument("a"), names=("run", "walk")),
    ),
    "a new flag": (command(), flag()),
    "a new alias": (flag(), command(argument("-x", "--x"))),
    "a new optional argument": (command(), command(argument("a", nargs="?"))),
    "an argument becomes optional": (
        command(argument("a")),
        command(argument("a", nargs="?", default="1")),
    ),
    "a flag becomes optional": (flag(required=True), flag(default=1)),
    "a new choice": (flag(choices="ab"), flag(choices="cba")),
    "any choice": (flag(choices="ab"), flag()),
    "other help": (flag(help="old", dest="a"), flag(help="new", dest="b")),
}
BREAKS = {
    "a name goes": (module("f = g = 1"), module("f = 1"), "library.g: it is gone"),
    "a function becomes a value": (function(""), module("f = 1"), "function to attribute"),
    "a value becomes a function": (module("f = 1"), function(""), "attribute to function"),
    "a class becomes a function": (cls(), module("def C(): pass"), "class to function"),
    "a constructor narrows": (cls(), cls("def __init__(self, a): pass"), "a is new"),
    "a method goes": (cls(METHOD), cls(), "C.m: it is gone"),
    "a method narrows": (cls(METHOD), cls("def m(self, a): pass"), "a is new"),
    "instances stop being callable": (cls("def __call__(self): pass"), cls(), "__call__"),
    "instance to static": (cls(METHOD), cls(*STATIC), "function to staticmethod"),
    "instance to class": (cls(METHOD), cls(*CLASS), "function to classmethod"),
    "static to instance": (cls(*STATIC), cls(METHOD), "staticmethod to function"),
    "static to class": (cls(*STATIC), cls(*CLASS), "staticmethod to classmethod"),
    "class to instance": (cls(*CLASS), cls(METHOD), "classmethod to function"),
    "class to static": (cls(*CLASS), cls(*STATIC), "classmethod to staticmethod"),
    "method to property": (cls(METHOD), cls(*PROPERTY), "function to property"),
    "property to method": (cls(*PROPERTY), cls(METHOD), "property to function"),
    "a property goes": (cls(*PROPERTY), cls(), "C.m: it is gone"),
    "a setter goes": (cls(*SETTABLE), cls(*PROPERTY), "settable property to property"),
    "a class attribute needs an instance": (cls("m = 1"), cls(*PROPERTY), "attribute to property"),
    "a field goes": (data("a: int"), cls("def __init__(self, a): pass"), "C.a: it is gone"),
    "field to property": (data("m: int"), data(*PROPERTY), "field to property"),
    "fields swap": (data("a: int", "b: int"), data("b: int", "a: int"), "a moved"),
    "a tuple grows": (named_tuple("a: int"), named_tuple("a: int", "b: int = 1"), "unpacks"),
    "tuple to dataclass": (named_tuple("a: int"), data("a: int"), "tuple to class"),
    "a subcommand goes": (command(), command(names=("walk",)), "$ tool run: it is gone"),
    "a flag goes": (flag(), command(), "--x: it is gone"),
    "an alias goes": (command(argument("-x", "--x")), flag(), " -x: it is gone"),
    "an alias changes sides": (
        command(argument("-x", "--x"), argument("--y")),
        command(argument("--x"), argument("-x", "--y")),
        "no longer means the same as --x",
    ),
    "a flag becomes required": (flag(), flag(required=True), "became required"),
    "a new required flag": (command(), flag(required=True), "new, and required"),
    "a new required argument": (command(), command(argument("a")), "new, and required"),
    "an argument becomes required": (
        command(argument("a", nargs="?")),
        command(argument("a")),
        "became required",
    ),
    "arguments swap": (
        command(argument("a"), argument("b")),
        command(argument("b"), argument("a")),
        "changed from a to b",
    ),
    "a switch takes a value": (flag(action="store_true"), flag(), "'action'"),
    "a flag stops repeating": (flag(action="append"), flag(), "'action'"),
    "a flag takes two values": (flag(), flag(nargs=2), "'nargs'"),
    "a default changes": (flag(default=1), flag(default=2), "'default'"),
    "a constant changes": (flag(nargs="?", const=1), flag(nargs="?", const=2), "'const'"),
    "a choice goes": (flag(choices="ab"), flag(choices="ac"), "the choice b is gone"),
    "choices appear": (flag(), flag(choices="ab"), "limited to choices"),
}


@pytest.mark.parametrize("change", GROWTH)
def test_names_and_commands_may_grow(record, change):
    check(record, *GROWTH[change])


@pytest.mark.parametrize("change", BREAKS)
def test_names_and_commands_may_not_break(record, change):
    check(record, *BREAKS[change])


def test_recording_says_what_it_added_and_widened(record, capsys):
    record.write_text("library [module]\nlibrary.f(a)\n", encoding="utf-8")
    surface.update(record, module("def f(a, b=1): pass\ng = 1"))
    assert capsys.readouterr().out == "widened library.f(a, b=1)\nadded library.g\n"
    assert record.read_text(encoding="utf-8") == "library [module]\nlibrary.f(a, b=1)\nlibrary.g\n"
