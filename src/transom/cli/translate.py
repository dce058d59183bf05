"""Print code that computes one library's operation exactly in another.

Shapes are channels-first for torch, jax and onnx, and channels-last for the others.
"""

import argparse
from dataclasses import asdict

from transom.cli.settings import add_settings, as_json, collect, refusals_as_errors, value
from transom.porting import translate
from transom.porting.request import CONVENTIONS, TRANSLATABLE

EXAMPLES = """\
  transom translate conv_transpose keras torch --kernel-shape 3,3,8,16 strides=2 padding=same
  transom translate avg_pool keras torch --input-shape 1,32,32,3 pool_size=3 strides=2 padding=same
  transom translate max_pool torch jax kernel_size=3 stride=2 padding=1 --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    libraries = ", ".join(CONVENTIONS)
    parser.add_argument("op", choices=TRANSLATABLE, metavar="OP", help=", ".join(TRANSLATABLE))
    parser.add_argument("source", choices=CONVENTIONS, metavar="SOURCE", help=libraries)
    parser.add_argument("target", choices=CONVENTIONS, metavar="TARGET", help="one of the same")
    add_settings(parser, "the source's keyword arguments, such as stride=2,1", EXAMPLES)
    parser.add_argument(
        "--kernel-shape", type=value, metavar="SHAPE", help="of the source's kernel array"
    )
    parser.add_argument(
        "--input-shape", type=value, metavar="SHAPE", help="asked for where the answer needs it"
    )
    parser.add_argument("--json", action="store_true", help="print the arguments too, as JSON")


def run(options: argparse.Namespace) -> None:
    shapes = {"kernel_shape": options.kernel_shape, "input_shape": options.input_shape}
    settings = collect(options.settings, **shapes)
    with refusals_as_errors():
        translation = translate(options.op, options.source, options.target, **settings)
    print(as_json(asdict(translation)) if options.json else translation.code.rstrip())
