"""Parses the command line, and turns a user's mistake into one message and a non-zero exit."""

import argparse
import sys
from functools import partial
from typing import Any

from absl import app
from absl.flags import argparse_flags

from liquid_tf.base.errors import InputError
from liquid_tf.cli import checking, planning, writing


def make_parser() -> argparse.ArgumentParser:
    parser = argparse_flags.ArgumentParser(
        prog="liquid-tf",
        description="Stores images as a dataset in a mix of formats, which liquid_tf loads fast.",
        epilog="Start with `liquid-tf convert --input=photos --output=data`. Each command has a "
        "--help of its own.",
    )
    # An abbreviation that works today would break when a flag is added.
    exact: Any = partial(argparse.ArgumentParser, allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=exact)
    for module in (writing, planning, checking):
        module.add_commands(commands)
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = make_parser()
    parsed, others = parser.parse_known_args(argv[1:])
    if others and not getattr(parsed, "runner", None):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if others:
        parsed.beam_options = others + parsed.beam_options
    return parsed


def _main(parsed: argparse.Namespace) -> None:
    import tensorflow as tf

    arguments = vars(parsed)
    if arguments.get("device", "cpu") == "cpu":
        tf.config.set_visible_devices([], "GPU")  # Or TensorFlow takes all of their memory.
    try:
        arguments.pop("run")(**arguments)
    except (InputError, OSError) as error:
        sys.exit(f"liquid-tf: {error}")
    except tf.errors.OpError as error:
        sys.exit(f"liquid-tf: {error.message}")
    except KeyboardInterrupt:
        sys.exit(130)


def run() -> None:
    app.run(_main, flags_parser=_parse)
