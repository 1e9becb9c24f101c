"""Parses the command line, and turns a user's mistake into one message and a non-zero exit."""

import argparse
import importlib.metadata
import os
import select
import signal
import sys
from functools import partial
from typing import Any, cast

from absl import app
from absl.flags import argparse_flags

from liquid_tf.base.errors import DamageError, InputError, printable
from liquid_tf.base.imports import when_imported
from liquid_tf.base.tf_compat import imported_tensorflow

# The module and the summary of each. Importing all the modules would double the time to start.
_COMMANDS = {
    "convert": ("writing", "store images as a dataset"),
    "profile": ("planning", "find this machine's bottleneck, and the best mix for it"),
    "remix": ("planning", "store a dataset again under another mix"),
    "export": ("exporting", "write a dataset as ordinary image files"),
    "inspect": ("checking", "show a dataset's features, mix and class counts"),
    "verify": ("checking", "read every byte of a dataset, and list any damage"),
}
_CLOSED_OUTPUT = 128 + signal.SIGPIPE  # The status that a shell gives other programs then.


def _version() -> str:
    try:
        return importlib.metadata.version("liquid_tf")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def make_parser(first_word: str | None = None) -> argparse.ArgumentParser:
    """It has only the commands that a line which starts with `first_word` can need."""
    parser = argparse_flags.ArgumentParser(
        prog="liquid-tf",
        description="Stores images as a dataset in a mix of formats, which liquid_tf loads fast.",
        epilog="Start with `liquid-tf convert photos data`. Each command has a --help of its own.",
    )
    parser.add_argument("--version", action="version", version=f"liquid-tf {_version()}")
    # An abbreviation that works today would break when a flag is added.
    exact: Any = partial(argparse.ArgumentParser, allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=exact)
    if first_word in ("-h", "--help", "--version"):
        for name, (_, summary) in _COMMANDS.items():
            commands.add_parser(name, help=summary)
        return parser
    needed = [first_word] if first_word in _COMMANDS else _COMMANDS
    for module in dict.fromkeys(_COMMANDS[name][0] for name in needed):
        importlib.import_module(f"liquid_tf.cli.{module}").add_commands(commands)
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = make_parser(*argv[1:2])
    parsed, others = parser.parse_known_args(argv[1:])
    if others and not getattr(parsed, "runner", None):
        parser.error(printable(f"unrecognized arguments: {' '.join(others)}"))
    if others:
        parsed.beam_options = others + parsed.beam_options
    return parsed


def _hide_gpus() -> None:
    """Or TensorFlow, which some inputs need, would take all of their memory."""
    imported_tensorflow().config.set_visible_devices([], "GPU")


def _output_is_closed() -> bool:
    output = select.poll()
    output.register(1, 0)  # It then reports nothing but errors.
    return bool(output.poll(0))


def _main(parsed: argparse.Namespace) -> None:
    arguments = vars(parsed)
    if arguments.get("device", "cpu") == "cpu":
        when_imported("tensorflow", _hide_gpus)
    try:
        arguments.pop("run")(**arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        tf = imported_tensorflow()
        if isinstance(error, BrokenPipeError) and _output_is_closed():
            sys.exit(_CLOSED_OUTPUT)
        if isinstance(error, (DamageError, tf.errors.OpError) if tf else DamageError):
            sys.exit(f"liquid-tf: {printable(cast(DamageError, error).message)}")
        if isinstance(error, InputError | OSError):
            sys.exit(f"liquid-tf: {printable(str(error))}")
        raise


def run() -> None:
    try:
        app.run(_main, flags_parser=_parse)
    finally:
        if _output_is_closed():  # As by `| head`. Python would complain of what it cannot flush.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
