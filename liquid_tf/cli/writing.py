"""The command `convert`."""

from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.jobs.convert import convert
from liquid_tf.sources.read import LAYOUTS


def add_reading_flags(command: Any) -> None:
    flag = command.add_argument_group("reading the input").add_argument
    flag("--layout", choices=LAYOUTS, help="how the files are arranged (default: detect it)")
    flag("--masks", help="a folder with each image's mask under the same name")
    flag(
        "--images",
        action="append",
        metavar="NAME=FOLDER[,target]",
        help="another image of each example, paired by name, such as right=photos/right",
    )
    flag(
        "--maps",
        action="append",
        metavar="NAME=FOLDER[,kind=KIND][,fill=NUMBER]",
        help="depth, disparity or ids for each example, such as depth=photos/depth",
    )
    flag("--labels", help="a CSV of labels, or a COCO JSON file")
    flag("--split", help="put every example into this split, such as val")
    flag(
        "--columns",
        help="which column has which role, such as image=file,label=kind,split=fold",
    )
    flag("--encoding", help="the encoding of text files, such as gbk or cp1251")
    flag("--color_map", help="a file that gives each class's colour, for masks in colour")
    flag("--channels", type=int, help="convert images to this many (default: theirs, or 3)")
    flag("--dtype", choices=("uint8", "uint16", "float32"), help="convert images to this depth")
    flag("--noexif", dest="exif", action="store_false", help="do not turn images upright")
    flag("--max_size", type=int, help="shrink the images whose longer side is above this")
    flag("--quality", type=int, help="store the shrunken images as JPEG data, such as 90")


def add_mix_flags(command: Any) -> None:
    flag = command.add_argument_group("choosing formats").add_argument
    flag("--mix", default="auto", help="auto, a format, or shares such as source:0.6,packed:0.4")
    flag("--profile", help="a saved profile to plan for (default: stay near the files' size)")
    flag("--disk_budget", help="the most that the dataset may take, such as 50GB")


def _run(first: str | None, second: str | None, rest: list[str], **flags: Any) -> None:
    """Bare words give the input and the output, where no flag does. Any others are for Beam."""
    words = [word for word in (first, second, *rest) if word is not None]
    for name in ("input", "output"):
        if flags[name] is None:
            if not words or words[0].startswith("--"):
                raise InputError(f"The {name} is missing. Run: liquid-tf convert INPUT OUTPUT")
            flags[name] = words.pop(0)
    if words and flags["runner"] is None and not words[0].startswith("-"):
        raise InputError(f"convert takes one input and one output, but also got {words[0]}.")
    flags["beam_options"] = [word for word in flags["beam_options"] + words if word != "--"]
    convert(**flags)


def add_commands(commands: Any) -> None:
    command = commands.add_parser(
        "convert",
        help="store images as a dataset",
        usage="liquid-tf convert INPUT OUTPUT [flags]",
        description="Stores images as a dataset. If it is interrupted, run it again to resume.",
        epilog="Example: liquid-tf convert photos data --val_fraction=0.1",
    )
    command.set_defaults(run=_run, beam_options=[])
    flag = command.add_argument
    paths = (
        flag(
            "first", metavar="INPUT", help="a folder, an archive, annotations, TFRecords or Parquet"
        ),
        flag("second", metavar="OUTPUT", help="the dataset's folder"),
    )
    for path in paths:
        path.required = False  # With nargs="?", no flag could stand between them.
    flag("--input", help="another way to give INPUT")
    flag("--output", help="another way to give OUTPUT")
    flag("--dry_run", action="store_true", help="show how the input is read, and write nothing")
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
    flag("rest", nargs="*", default=[], metavar="-- OPTION", help="Beam's own options")
