"""The `transom` command.

A subcommand is a module with a docstring, `add_arguments(parser)` and `run(options)`, named in
`COMMANDS`. Exit codes: 0 for success, 1 for a `CommandError`, 2 for wrong usage, 130 for Ctrl-C.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from transom.cli.errors import CommandError

__all__ = ["main"]

COMMANDS = ("demo", "warmup", "translate", "explain")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="transom", description="Sliding windows at any rank.")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit code."""
    options = _build_parser().parse_args(arguments)
    try:
        options.run(options)
        sys.stdout.flush()
    except CommandError as error:
        print(f"transom {options.command}:", *str(error).splitlines(), file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print(f"\ntransom {options.command}: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again on its final flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0
