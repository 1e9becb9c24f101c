"""The commands `profile` and `remix`."""

import argparse
import re
from pathlib import Path
from typing import Any

from liquid_tf.base.errors import InputError
from liquid_tf.base.paths import locate
from liquid_tf.cli.writing import add_mix_flags, add_reading_flags
from liquid_tf.jobs.profile import profile
from liquid_tf.jobs.remix import remix
from liquid_tf.loading.geometry import CROPS, INTERPOLATIONS
from liquid_tf.planning.result import plot_format


def _image_size(text: str) -> int | list[int]:
    match = re.fullmatch(r"\W*(\d+)(?:\s*[xX×, ]\s*(\d+))?\W*", text)  # noqa: RUF001
    if not match or "-" in text:
        raise argparse.ArgumentTypeError(f"must be such as 224, or 512x1024, but is {text!r}")
    return [int(match[1]), int(match[2] or match[1])]


def _profile(save: str | None, plot: str | None, **arguments: Any) -> None:
    for file in map(locate, filter(None, (save, plot))):
        if isinstance(file, Path) and not file.parent.is_dir():
            raise InputError(f"{file} cannot be written, as its folder does not exist.")
    if plot:
        plot_format(locate(plot))
    result = profile(**arguments)
    print(result)
    if plot:
        result.plot(plot)
    if save:
        result.save(save)
        print(
            f"To store that mix, give --profile={locate(save)} to `liquid-tf convert` or `remix`."
        )
    else:
        print("To store that mix, add --save=FILE, and give `convert` or `remix` --profile=FILE.")


def _add_profile(commands: Any) -> None:
    command = commands.add_parser(
        "profile",
        help="find this machine's bottleneck, and the best mix for it",
        description="Measures storage and decoding on a sample of the images, and predicts the "
        "throughput, the bottleneck and the size of each mix. Run it on the machine that trains.",
    )
    command.set_defaults(run=_profile)
    flag = command.add_argument
    flag("path", help="a dataset, or any input that `convert` reads")
    flag("--save", help="save the figures in this JSON file, for --profile on any machine")
    flag("--plot", help="draw the roofline into this .png, .svg or .pdf file")
    flag("--seconds", type=float, default=argparse.SUPPRESS, help="about how long to measure (15)")
    add_reading_flags(command)

    flag = command.add_argument_group("the training job").add_argument
    flag("--image_size", type=_image_size, help="such as 224, or 512x1024 (height first)")
    flag("--crop", choices=CROPS, help="the window to take")
    flag("--antialias", action=argparse.BooleanOptionalAction, default=True, help="when shrinking")
    flag("--interpolation", choices=INTERPOLATIONS, default="bilinear", help="for resizing")
    flag("--device", default="auto", help="where to decode: auto, cpu, gpu or such as gpu:1")
    flag("--shuffle", choices=("blocks",), default=argparse.SUPPRESS, help="if the job uses it")
    flag("--model_rate", type=float, help="the examples a second that the model takes")
    flag("--disk_budget", help="the most that the dataset may take, such as 50GB")
    flag("--storage", help="a folder on the storage that training will read")

    flag = command.add_argument_group("figures to take in place of measured ones").add_argument
    flag("--profile", help="take all figures from this saved profile")
    flag("--storage_rate", help="the storage's bytes a second, such as 200MB")
    flag("--storage_latency", type=float, help="the seconds that a request takes")
    flag("--cache_bytes", help="the job's own cache, such as 16GB; 0 for none at all")
    flag("--cores", type=float, help="the number of CPU cores that the loader may use")
    flag("--gpus", type=int, help="the number of GPUs that decode")
    flag("--pcie_rate", help="bytes a second to each GPU")


def add_commands(commands: Any) -> None:
    _add_profile(commands)
    command = commands.add_parser(
        "remix",
        help="store a dataset again under another mix",
        description="Copies a dataset into other formats. Its pixels and its order stay the same.",
    )
    command.set_defaults(run=remix)
    flag = command.add_argument
    flag("dataset", help="the dataset's folder, which stays as it is")
    flag("--output", required=True, help="the new dataset's folder")
    flag("--overwrite", action="store_true", help="replace the dataset in the output folder")
    add_mix_flags(command)
