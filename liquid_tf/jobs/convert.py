"""The steps of `convert`: list, join a dataset, split, plan, and write."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.paths import Location, PathLike, locate
from liquid_tf.base.remote import CONNECTIONS, RemotePath
from liquid_tf.base.threads import cores
from liquid_tf.jobs import append
from liquid_tf.planning.planner import Plan, plan_for
from liquid_tf.planning.result import ProfileLike
from liquid_tf.planning.sample import of_examples
from liquid_tf.sources.listing import InputOptions, Listing, schema_of
from liquid_tf.sources.read import read_input
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import MANIFEST, Manifest, read_manifest
from liquid_tf.writing import beam
from liquid_tf.writing.faults import BadFiles, refusal, skipped_list
from liquid_tf.writing.files import read_if_there
from liquid_tf.writing.job import Job
from liquid_tf.writing.mix import MixLike, parse_mix
from liquid_tf.writing.placing import with_validation_split
from liquid_tf.writing.publish import SKIPPED, publish
from liquid_tf.writing.staging import Staging
from liquid_tf.writing.store import late_faults, progress_bar, write_here
from liquid_tf.writing.tasks import EncoderPool

_NOTHING_LEFT = "No image is left to store."
# An image with fewer pixels decodes in less time than threads take to trade the interpreter's lock.
_FEW_PIXELS = 100 * 100


def _local_threads(listing: Listing) -> int | None:
    return 1 if listing.sizes[:, :2].prod(axis=1).mean() < _FEW_PIXELS else None


class Conversion:
    def __init__(
        self, staging: Staging, input: Any, reading: InputOptions, remote: bool, verbose: bool
    ) -> None:
        self._staging, self._output, self._reading = staging, staging.output, reading
        self._verbose = verbose
        self._listing = listing = read_input(input, reading, staging.scratch, verbose)
        if not listing.examples:
            raise refusal(listing.bad_files, _NOTHING_LEFT)
        self._threads = max(CONNECTIONS, cores()) if remote else _local_threads(listing)
        self._base = Manifest(schema_of(listing), listing.class_names, {}, listing.category_ids)
        self._first_numbers: dict[str, int] = {}
        self._listed: list[str] = []

    def _say(self, *lines: str) -> None:
        if self._verbose and any(lines):
            text = "\n".join(filter(None, lines))
            tqdm.write(text.encode(errors="backslashreplace").decode())

    def join_dataset(self) -> None:
        """Keeps only what the dataset in the output lacks, if there is one."""
        if not (self._output / MANIFEST).exists():
            return
        listing, old = self._listing, read_manifest(self._output)
        self._listed = [example.name for example in listing.examples]
        self._base = append.join(old, self._base.schema, listing, self._reading.channels)
        self._first_numbers = append.next_numbers(self._output, old)
        bar = progress_bar(len(listing.examples), self._verbose, "comparing")
        with bar, EncoderPool(self._threads, bar.update) as crew:
            append.keep_new(listing, self._output, self._base, self._reading.exif, crew)

    def set_validation_aside(self, fraction: float) -> None:
        examples = self._listing.examples
        if any(example.split.startswith("val") for example in examples):
            raise InputError("The input has a validation folder already. Leave out val_fraction.")
        self._listing.examples = with_validation_split(examples, fraction)
        if not self._base.splits and all(e.split != "val" for e in self._listing.examples):
            count = sum(example.split == "train" for example in examples)
            raise InputError(
                f"val_fraction={fraction} of {count} training images leaves none to validate."
            )

    def plan(self, mix: MixLike, profile: ProfileLike, disk_budget: int | str | None) -> None:
        """A run that goes on takes the saved plan, as measuring again would give another."""
        examples, sizes, base = self._listing.examples, self._listing.sizes, self._base

        def anew() -> str:
            if not examples:
                return "null"
            images = of_examples(examples, sizes, base.schema, self._reading.exif)
            return plan_for(mix, images, self._output, profile, disk_budget).to_json()

        self._job = Job(examples, sizes, base)
        saved = self._staging.begin(self._job.fingerprint(self._listing.stamp), anew)
        self._plan = Plan.from_json(saved) if examples else None
        self._say(self._plan.description if self._plan else "", self._staging.note)

    def write(self, pipeline: Any, skip: bool) -> None:
        staging, listing, base = self._staging, self._listing, self._base
        if listing.bad_files and not skip and not self._job.is_small:
            self._say(listing.bad_files[0].message, "Reading on, to list all bad files.")
        receipts = []
        if self._plan:
            tasks = self._job.tasks(self._plan.choose, self._reading.exif, self._first_numbers)
            if pipeline is None:
                bar = progress_bar(len(listing.examples), self._verbose)
                receipts = write_here(staging, tasks, base, self._threads, bar)
            else:
                receipts = beam.write_on_beam(pipeline, staging.shelf, tasks, base, self._threads)
        faults = sorted([*listing.bad_files, *late_faults(receipts)])
        added = sum(receipt.shard.records for receipt in receipts)
        if not added and not base.splits:
            staging.end()
            raise refusal(faults, _NOTHING_LEFT)
        if faults and not skip:
            raise self._refusal(faults)
        earlier = read_if_there(self._output / SKIPPED) if base.splits else b""
        manifest = publish(staging, base, receipts, skipped_list(faults, earlier, self._listed))
        self._report(manifest, added, faults)

    def _refusal(self, faults: BadFiles) -> InputError:
        remedy = (
            f'Bad files: {len(faults)}. Mend or remove them, or pass on_error="skip" '
            "(--on_error=skip) to leave them out."
        )
        if self._job.is_small:
            self._staging.end()
            return refusal(faults, remedy)
        return refusal(faults, f"{remedy} That goes on from the shards that are written.")

    def _report(self, manifest: Manifest, added: int, faults: BadFiles) -> None:
        notes = list(self._listing.notes)
        if others := self._listing.passed_over:
            notes.append(f"Passed over {len(others)} other files, such as {others[0]}")
        if faults:
            notes.append(f"Skipped {len(faults)} bad files, which {self._output / SKIPPED} lists")
        done = f"Added {added} examples to" if self._base.splits else "Wrote"
        self._say(f"{done} {self._output}", summary(manifest) + "\n" * bool(notes), *notes)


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
    reading = InputOptions(**files, **choices)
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
