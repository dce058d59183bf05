"""What `translate` and `explain` share: shapes and NAME=VALUE settings from the command line."""

import argparse
import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from transom.cli.errors import CommandError
from transom.geometry.arguments import show

_LONGEST = 1000
_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "-inf": -float("inf")}


def add_settings(parser: argparse.ArgumentParser, help: str, examples: str) -> None:
    """Take any number of NAME=VALUE arguments, and end the help with examples."""
    parser.add_argument("settings", nargs="*", type=setting, metavar="NAME=VALUE", help=help)
    parser.epilog = f"examples:\n{examples}"
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parse = parser.parse_known_args

    # argparse fills a list of positionals only once, so it leaves over any that follow an option.
    def parse_in_any_order(args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        options, rest = parse(args, namespace)
        late = [text for text in rest if "=" in text and not text.startswith("-")]
        try:
            options.settings = [*options.settings, *map(setting, late)]
        except argparse.ArgumentTypeError as error:
            parser.error(str(error))
        if unknown := [text for text in rest if text not in late]:
            parser.error(f"{show(unknown[0])} is not known; settings are written as stride=2")
        return options, []

    parser.parse_known_args = parse_in_any_order  # type: ignore[method-assign]


def value(text: str) -> Any:
    """A number, a list such as 2,2 or 3x3 or [(0,1)], True, False, None, or else a string."""
    if len(text) > _LONGEST:
        raise argparse.ArgumentTypeError(f"{show(text)} is longer than {_LONGEST} characters")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    listed = re.fullmatch(r"(\d+|None)(x(\d+|None))+", text)
    try:
        return ast.literal_eval(text.replace("x", ",") if listed else text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text


def setting(text: str) -> tuple[str, Any]:
    name, equals, rest = text.partition("=")
    if not (equals and name):
        raise argparse.ArgumentTypeError(f"{show(text)} is not NAME=VALUE, as stride=2 is")
    return name.replace("-", "_"), value(rest)


def collect(settings: Sequence[tuple[str, Any]], **options: Any) -> dict[str, Any]:
    """Merge the settings with those options that were given, refusing any name given twice."""
    found = {name: given for name, given in options.items() if given is not None}
    for name, given in settings:
        if name in found:
            raise CommandError(f"{show(name)} is given twice. Give it once.")
        found[name] = given
    return found


def as_json(found: Any) -> str:
    """Strict JSON, which has no such numbers as "-Infinity" and "NaN": they become strings."""
    return json.dumps(json.loads(json.dumps(found), parse_constant=str))


@contextmanager
def refusals_as_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise CommandError(str(error)) from error
