"""The command `convert`."""

from typing import Any

from liquid_tf.jobs.convert import convert
from liquid_tf.sources.read import LAYOUTS


def add_reading_flags(command: Any) -> None:
    flag = command.add_argument_group("reading the input").add_argument
    flag("--layout", choices=LAYOUTS, help="how the files are arranged (default: detect it)")
    flag("--masks", help="a folder with each image's mask under the same name")
    flag("--labels", help="a CSV of labels, or a COCO JSON file")
    flag("--color_map", help="a file that gives each class's colour, for masks in colour")
    flag("--channels", type=int, help="by default those that all images share, or RGB")
    flag("--dtype", choices=("uint8", "uint16"), help="by default all images must share one")
    flag("--noexif", dest="exif", action="store_false", help="do not turn images upright")


def add_mix_flags(command: Any) -> None:
    flag = command.add_argument_group("choosing formats").add_argument
    flag("--mix", default="auto", help="auto, a format, or shares such as source:0.6,packed:0.4")
    flag("--profile", help="a saved profile to plan for (default: this machine)")
    flag("--disk_budget", help="the most that the dataset may take, such as 50GB")


def add_commands(commands: Any) -> None:
    command = commands.add_parser(
        "convert",
        help="store images as a dataset",
        description="Stores images as a dataset. If it is interrupted, run it again to resume.",
    )
    command.set_defaults(run=convert)
    flag = command.add_argument
    flag("--input", required=True, help="a folder, an archive, an annotation file or TFRecords")
    flag("--output", required=True, help="the dataset's folder")
    flag("--val_fraction", type=float, help="the share of each class to put in a split named val")
    flag(
        "--on_error",
        choices=("fail", "skip"),
        default="fail",
        help="stop at bad files, or skip them",
    )
    flag("--overwrite", action="store_true", help="replace the dataset in the output folder")
    flag("--append", action="store_true", help="add the images that the dataset lacks")

    add_reading_flags(command)
    add_mix_flags(command)
    flag = command.add_argument_group("on Apache Beam").add_argument
    flag("--runner", help="the runner that writes the shards, such as DataflowRunner")
    flag("beam_options", nargs="*", metavar="-- OPTION", help="Beam's own options")
