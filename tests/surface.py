"""Describes what programs can depend on, and tells compatible growth from a break.

A surface maps each name to an entry. The record holds one entry a line:

    transom.geometry.Window.of(window, *, rank, stride=1) [classmethod]
    transom.geometry.Window.extent [property]
    $ transom demo --output {'action': 'Store', 'flags': ['--output', '-o']}
"""

import argparse
import ast
import dataclasses
import functools
import inspect
import re
import types
from inspect import Parameter

#: The special methods that give an object a syntax of its own.
PROTOCOLS = {f"__{name}__" for name in ("call", "enter", "exit", "getitem", "iter", "len")}
#: The other kinds that can do all that each kind could.
WIDER_KINDS = {
    "function": {"class"},
    "class": {"tuple"},
    "property": {"attribute", "field", "settable property"},
}
#: These go without saying in the record.
_USUAL_KINDS = ("function", "attribute")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_VARIADIC = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


@dataclasses.dataclass(frozen=True)
class Name:
    """A name in Python. An instance method has the kind "function", and keeps its `self`."""

    kind: str
    signature: str = ""

    def __str__(self):
        return self.signature + ("" if self.kind in _USUAL_KINDS else f" [{self.kind}]")

    def breaks(self, new):
        """The ways in which `new` would fail a program that was written for this entry."""
        if new.kind != self.kind and new.kind not in WIDER_KINDS.get(self.kind, ()):
            yield f"its kind changed from {self.kind} to {new.kind}"
        elif self.signature:
            before, after = _parameters(self.signature), _parameters(new.signature)
            yield from _signature_breaks(before, after)
            if self.kind == "tuple" and len(before) != len(after):
                yield "its length changed, so it no longer unpacks"


@dataclasses.dataclass(frozen=True)
class Argument:
    """A subcommand, a flag, or a positional argument of the command line."""

    traits: dict

    def __str__(self):
        return f" {self.traits}" if self.traits else ""

    def breaks(self, new):
        """The ways in which `new` would fail a script that was written for this entry."""
        before, after = self.traits, new.traits
        fixed = ["action", "shown as", "const"] + ([] if "required" in before else ["default"])
        for trait in fixed:
            if before.get(trait) != after.get(trait):
                yield f"{trait!r} changed from {before.get(trait)} to {after.get(trait)}"
        if "required" in after and "required" not in before:
            yield "it became required"
        counts = before.get("nargs"), after.get("nargs")
        if counts[0] != counts[1] and counts not in ((None, "?"), ("+", "*")):
            yield f"'nargs' changed from {counts[0]} to {counts[1]}"
        for flag in sorted({*before.get("flags", ())} - {*after.get("flags", ())}):
            yield f"it no longer means the same as {flag}"
        if "choices" in after and "choices" not in before:
            yield "it is now limited to choices"
        elif "choices" in after:
            for choice in sorted({*before["choices"]} - {*after["choices"]}):
                yield f"the choice {choice} is gone"


def describe(path, value):
    """The entries of `value`, of what it exports if it is a module, and of a class's members."""
    if isinstance(value, types.ModuleType):
        found = {path: Name("module")}
        for name in value.__all__:
            found |= describe(f"{path}.{name}", getattr(value, name))
        return found
    if isinstance(value, type):
        kind = "tuple" if issubclass(value, tuple) else "class"
        return {path: Name(kind, _signature(value)), **describe_members(path, value)}
    return {path: Name("function", _signature(value)) if callable(value) else Name("attribute")}


def describe_members(path, cls):
    """The entries of a class's fields, and of the members that its own package defines."""
    package = cls.__module__.partition(".")[0]
    ours = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == package]
    fields = list(cls._fields) if issubclass(cls, tuple) else []
    if dataclasses.is_dataclass(cls):
        fields = [field.name for field in dataclasses.fields(cls)]
    return {
        f"{path}.{name}": Name("field") if name in fields else _member(cls, name)
        for name in {*fields, *(name for base in ours for name in vars(base))}
        if not name.startswith("_") or name in PROTOCOLS
    }


def _member(cls, name):
    stored, value = inspect.getattr_static(cls, name), getattr(cls, name)
    if isinstance(stored, property):
        return Name("settable property" if stored.fset else "property")
    if isinstance(stored, functools.cached_property):
        return Name("property")
    if not callable(value):
        return Name("attribute")
    if isinstance(stored, classmethod):
        return Name("classmethod", _signature(value))
    binds = hasattr(type(stored), "__get__") and not isinstance(stored, staticmethod)
    return Name("function" if binds else "staticmethod", _signature(value))


def describe_command(path, parser):
    """The entries of a parser and its subcommands. Positional arguments go by their number."""
    found, position = {path: Argument({})}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                found |= describe_command(f"{path} {name}", command)
        elif action.option_strings:
            found |= {f"{path} {flag}": _argument(action) for flag in action.option_strings}
        else:
            position += 1
            found[f"{path} #{position}"] = _argument(action)
    return found


def _argument(action):
    flags = sorted(action.option_strings)
    traits = {
        "action": type(action).__name__.strip("_").removesuffix("Action"),
        "flags": flags if len(flags) > 1 else None,
        "shown as": None if flags else action.metavar or action.dest,
        "nargs": action.nargs,
        # Python's versions disagree on whether a positional list that may be empty is required.
        "required": (action.required if flags else action.nargs not in ("?", "*")) or None,
        "choices": None if action.choices is None else sorted(map(str, action.choices)),
        "const": None if action.const is None else _source(action.const),
        "default": None if action.default in (None, argparse.SUPPRESS) else _source(action.default),
    }
    return Argument({name: value for name, value in traits.items() if value is not None})


class _Verbatim(str):
    __repr__ = str.__str__


def _source(value):
    """An expression that stands for `value`, and is the same in every process."""
    text = repr(value)
    if isinstance(value, set | frozenset) and value:
        text = f"{type(value).__name__}({{{', '.join(sorted(map(_source, value)))}}})"
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return f"opaque({re.sub(r' at 0x[0-9a-fA-F]+', '', text)!r})"
    return text


def _signature(function):
    """The parameters' names, kinds and defaults. Annotations may change."""
    parameters = []
    for p in inspect.signature(function).parameters.values():
        default = p.empty if p.default is p.empty else _Verbatim(_source(p.default))
        parameters.append(Parameter(p.name, p.kind, default=default))
    return str(inspect.Signature(parameters))


def _parameters(signature):
    """Reads what `_signature` wrote. Defaults stay text, so that 1, 1.0 and True all differ."""
    tree = ast.parse(f"def f{signature}: pass").body[0].args

    def parameter(node, kind, default=None):
        return Parameter(
            node.arg, kind, default=ast.unparse(default) if default else Parameter.empty
        )

    positional = [(node, Parameter.POSITIONAL_ONLY) for node in tree.posonlyargs]
    positional += [(node, Parameter.POSITIONAL_OR_KEYWORD) for node in tree.args]
    defaults = [None] * (len(positional) - len(tree.defaults)) + tree.defaults
    found = [parameter(node, kind, default) for (node, kind), default in zip(positional, defaults)]
    for node, default in zip(tree.kwonlyargs, tree.kw_defaults):
        found.append(parameter(node, Parameter.KEYWORD_ONLY, default))
    for node, kind in zip((tree.vararg, tree.kwarg), _VARIADIC):
        if node:
            found.append(parameter(node, kind))
    return found


def _signature_breaks(before, after):
    old_kinds, new_kinds = {p.kind for p in before}, {p.kind for p in after}
    for kind, stars in _VARIADIC.items():
        if kind in old_kinds - new_kinds:
            yield f"it lost its {stars} parameter"

    positions = [p for p in after if p.kind in _POSITIONAL]
    keywords = {p.name: p for p in after if p.kind in _BY_NAME}
    count = sum(p.kind in _POSITIONAL for p in before)
    if Parameter.VAR_POSITIONAL in old_kinds and len(positions) > count:
        yield f"{positions[count].name} takes what went to the * parameter"

    matched = set()
    # The positional parameters come first, so `index` is their position.
    for index, old in enumerate(p for p in before if p.kind not in _VARIADIC):
        at_index = positions[index] if index < len(positions) else None
        new = at_index if old.kind is Parameter.POSITIONAL_ONLY else keywords.get(old.name)
        if new is None:
            yield f"{old.name} can no longer be passed as it was"
            continue
        if new.name in matched or (old.kind in _POSITIONAL and new is not at_index):
            yield f"{old.name} moved"
        matched.add(new.name)
        if old.default is not old.empty and new.default != old.default:
            now = "none" if new.default is new.empty else new.default
            yield f"{old.name} had the default {old.default}, and has {now}"
        gained_name = old.kind is Parameter.POSITIONAL_ONLY and new.kind is not old.kind
        if gained_name and Parameter.VAR_KEYWORD in old_kinds:
            yield f"{new.name} now clashes with a keyword of that name"

    for new in after:
        if new.kind not in _VARIADIC and new.name not in matched and new.default is new.empty:
            yield f"{new.name} is new, and has no default"


def breaks(recorded, found):
    """A line for each way in which the surface `found` fails to keep the promises of `recorded`."""
    lines = []
    for path, entry in recorded.items():
        reasons = entry.breaks(found[path]) if path in found else ["it is gone"]
        lines += [f"{path}: {reason}" for reason in reasons]
    for path in found.keys() - recorded.keys():
        required = isinstance(found[path], Argument) and "required" in found[path].traits
        if required and path.rpartition(" ")[0] in recorded:
            lines.append(f"{path}: it is new, and required")
    return sorted(lines)


def read(record):
    surface = {}
    for line in record.read_text(encoding="utf-8").splitlines():
        if line.startswith("$"):
            path, traits = re.fullmatch(r"(.*?)(?: (\{.*\}))?", line).groups()
            surface[path] = Argument(ast.literal_eval(traits or "{}"))
        else:
            path, signature, kind = re.fullmatch(r"([\w.]+)(\(.*\)|)(?: \[(.*)\])?", line).groups()
            surface[path] = Name(kind or ("function" if signature else "attribute"), signature)
    return surface


def update(record, found):
    """Adds to the record and widens its entries. On a break it exits, having written nothing."""
    recorded = read(record)
    if lines := breaks(recorded, found):
        raise SystemExit(
            "\n".join(["Nothing was recorded, since this would break programs:", *lines])
        )
    record.write_text("".join(f"{path}{found[path]}\n" for path in sorted(found)), encoding="utf-8")
    for path in sorted(found):
        if found[path] != recorded.get(path):
            print("widened" if path in recorded else "added", f"{path}{found[path]}")
