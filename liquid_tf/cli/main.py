"""Parses the command line, and turns a user's mistake into one message and a non-zero exit."""

import argparse
import sys

import tensorflow as tf
from absl import app
from absl.flags import argparse_flags

from liquid_tf.cli import checking, gpu, planning, writing
from liquid_tf.errors import InputError
from liquid_tf.gpu import build


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse_flags.ArgumentParser(
        prog="liquid-tf",
        description="Stores images as a mix of formats, for fast loading.",
    )
    commands = parser.add_subparsers(
        required=True, metavar="COMMAND", parser_class=argparse.ArgumentParser
    )
    for module in (writing, planning, checking, gpu):
        module.add_commands(commands)
    parsed, others = parser.parse_known_args(argv[1:])
    if others and not getattr(parsed, "runner", None):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if others:
        parsed.beam_options = others + parsed.beam_options
    return parsed


def _main(parsed: argparse.Namespace) -> None:
    arguments = vars(parsed)
    if arguments.get("device", "cpu") == "cpu":
        tf.config.set_visible_devices([], "GPU")  # Or TensorFlow takes all of their memory.
    try:
        arguments.pop("run")(**arguments)
    except (InputError, build.BuildError, OSError) as error:
        sys.exit(f"liquid-tf: {error}")
    except tf.errors.OpError as error:
        sys.exit(f"liquid-tf: {error.message}")
    except KeyboardInterrupt:
        sys.exit(130)


def run() -> None:
    app.run(_main, flags_parser=_parse)
