"""`convert`: stores images and their annotations as a dataset."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from liquid_tf.errors import InputError, check_choice
from liquid_tf.locations import Location, PathLike, locate
from liquid_tf.planning.planner import ProfileLike
from liquid_tf.remote import RemotePath
from liquid_tf.sources.listing import Reading
from liquid_tf.writing import beam
from liquid_tf.writing.conversion import Conversion
from liquid_tf.writing.mix import MixLike, parse_mix
from liquid_tf.writing.staging import Staging


def convert(
    input: Any,
    output: PathLike,
    *,
    mix: MixLike = "auto",
    profile: ProfileLike = None,
    disk_budget: int | str | None = None,
    layout: str | None = None,
    masks: PathLike | None = None,
    labels: PathLike | None = None,
    color_map: PathLike | Mapping[str, Sequence[int]] | None = None,
    channels: int | None = None,
    dtype: str | None = None,
    exif: bool = True,
    val_fraction: float | None = None,
    on_error: str = "fail",
    overwrite: bool = False,
    append: bool = False,
    runner: Any = None,
    beam_options: Sequence[str] = (),
    verbose: bool = True,
) -> None:
    """Stores images as a dataset, on all cores. If it is cut short, the same call goes on.

    Args:
        input: A folder, an archive, an annotation file, TFRecords, or any iterable or
            `tf.data.Dataset` of examples. docs/layouts.md describes them.
        output: A folder that is new or empty, unless `overwrite` or `append` is set.
        mix: "auto", one format, or shares such as "source:0.6,packed:0.4".
        profile: What to plan for: a `liquid_tf.profile` result, or the path of a saved one. By
            default this machine and whole images.
        disk_budget: The most bytes that the dataset may take, such as 50e9 or "50GB".
        layout: The input's layout, where it cannot be told from the files.
        masks: A folder that has each image's mask under the same name, with any extension.
        labels: A CSV of labels, or a COCO JSON file.
        color_map: For masks in colour: each class's (r, g, b) by name, or a file of them.
        channels: By default images keep the channels that all share, or else become RGB.
        dtype: "uint8" or "uint16", to convert every image. By default all must share one depth.
        exif: Turns images upright by their EXIF tag.
        val_fraction: Moves this share of each class from the split "train" to a split "val".
        on_error: "fail" lists all bad files in one error. "skip" leaves them out, and lists them
            in the output's skipped.txt.
        overwrite: Replaces the dataset in `output`, once the new one is whole.
        append: Adds the images that the dataset in `output` lacks, and keeps its class numbers.
        runner: An Apache Beam runner, or its name, to write the shards.
        beam_options: Beam's own flags, such as ["--direct_num_workers=4"].
        verbose: Shows the plan, a progress bar and a summary.
    """
    check_choice("on_error", on_error, ("fail", "skip"))
    if val_fraction is not None and not 0 < val_fraction < 1:
        raise InputError(f"val_fraction must be above 0 and below 1, but is {val_fraction}.")
    if overwrite and append:
        raise InputError("overwrite replaces a dataset, and append adds to it. Pass one of them.")
    if beam_options and runner is None:
        raise InputError(f"{' '.join(beam_options)} would go to Beam, but no runner is given.")
    target = locate(output)
    paths = [locate(path) for path in (input, masks) if isinstance(path, str | os.PathLike)]
    check_apart(target, paths)
    remote = any(isinstance(path, RemotePath) for path in paths)
    pipeline = None if runner is None else beam.make_pipeline(runner, beam_options)

    files: dict[str, Any] = {"masks": masks, "labels": labels, "color_map": color_map}
    choices: dict[str, Any] = {"layout": layout, "channels": channels, "dtype": dtype, "exif": exif}
    reading = Reading(**files, **choices)
    arguments = {
        **{k: _recorded(v) for k, v in {"input": input, **files, "profile": profile}.items()},
        **{k: str(v) for k, v in {**choices, "disk_budget": disk_budget, "append": append}.items()},
        "mix": parse_mix(mix),
        "val_fraction": val_fraction and float(val_fraction),
    }
    with Staging(target, overwrite=overwrite, append=append, arguments=arguments) as staging:
        conversion = Conversion(staging, input, reading, remote, verbose)
        if append:
            conversion.join_dataset()
        if val_fraction is not None:
            conversion.set_validation_aside(val_fraction)
        conversion.plan(mix, profile, disk_budget)
        conversion.write(pipeline, skip=on_error == "skip")


def check_apart(output: Location, inputs: list[Location]) -> None:
    def folder(path: Location) -> str:
        return f"{path.resolve() if isinstance(path, Path) else path}".rstrip("/") + "/"

    for input in inputs:
        if folder(output).startswith(folder(input)):
            raise InputError(f"The output {output} is inside the input {input}. Put it elsewhere.")


def _recorded(value: Any) -> str | None:
    """An argument that may be a path, in a form that is the same in a later process."""
    if isinstance(value, str | os.PathLike):
        return str(locate(value))
    if isinstance(value, Mapping):
        return repr(dict(value))
    return None if value is None else f"a {type(value).__name__}"
