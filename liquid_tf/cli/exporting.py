"""The command `export`."""

from typing import Any

from liquid_tf.jobs.export import export


def add_commands(commands: Any) -> None:
    command = commands.add_parser(
        "export",
        help="write a dataset as ordinary image files",
        description="Writes a dataset as image files and annotations, which convert reads back.",
        epilog="Example: liquid-tf export data files",
    )
    command.set_defaults(run=export)
    command.add_argument("dataset", help="the dataset's folder")
    command.add_argument("output", help="a new or empty folder")
    command.add_argument("--split", help="write only this split")
