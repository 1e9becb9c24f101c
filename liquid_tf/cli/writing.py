"""The command `convert`."""

from typing import Any

from liquid_tf.writing.convert import convert


def add_commands(commands: Any) -> None:
    command = commands.add_parser("convert", help="store a folder of images as a dataset")
    command.set_defaults(run=convert)
    flag = command.add_argument
    flag("--input", required=True, help="a folder of images, or of class folders")
    flag("--output", required=True, help="the dataset's folder")
    flag("--mix", default="auto", help="auto, a format, or shares such as source:0.6,packed:0.4")
    flag("--masks", help="a folder with each image's mask under the same name")
    flag("--channels", type=int, help="1 to 4; by default those that all images share, or RGB")
    flag("--val_fraction", type=float, help="the share of each class to put in a split named val")
    flag("--overwrite", action="store_true", help="replace the dataset in the output folder")
