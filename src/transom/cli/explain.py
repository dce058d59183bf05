"""Show an operation's output size, padding, unread elements, overlaps and cost.

With --svg it also draws the windows on the grid. No existing file is overwritten.
"""

import argparse
from pathlib import Path

from transom.cli.errors import UsageError
from transom.cli.files import write_new
from transom.cli.settings import add_settings, as_json, collect, refusals_as_errors, value
from transom.porting import explain

EXAMPLES = """\
  transom explain conv 1,224,224,3 7 --layout NHWC stride=2 padding=same filters=64
  transom explain conv_transpose 1,16,4,4 3 --layout NCHW stride=2 --svg checkerboard.svg
  transom explain max_pool 10,10 3,2 --layout HW ceil=true --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", metavar="OP", help="conv, conv_transpose, max_pool, patches...")
    parser.add_argument("input_shape", type=value, metavar="SHAPE", help="such as 1,32,32,3")
    parser.add_argument("window", type=value, metavar="WINDOW", help="such as 3 or 3,5")
    add_settings(parser, "the operation's keyword arguments, and filters or dtype", EXAMPLES)
    parser.add_argument("--layout", help="one letter an axis of SHAPE, such as NHWC (required)")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="a new file for the picture")
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")


def run(options: argparse.Namespace) -> None:
    settings = collect(options.settings, layout=options.layout)
    if "layout" not in settings:
        raise UsageError("the layout is missing. Name the axes of SHAPE, as in --layout NHWC.")
    shape = options.input_shape
    shape = (shape,) if isinstance(shape, int) else shape
    with refusals_as_errors():
        found = explain(options.op, shape, options.window, **settings)
    if options.svg is not None:
        write_new(options.svg, found.to_svg().encode(), "--svg")
    print(as_json(found.to_dict()) if options.json else found)
