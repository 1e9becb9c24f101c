"""The steps of `convert`: list, join a dataset, split, plan, and write."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.base.remote import CONNECTIONS, RemotePath
from liquid_tf.base.threads import cores
from liquid_tf.jobs import append
from liquid_tf.planning.planner import Plan, plan_for
from liquid_tf.planning.result import ProfileLike
from liquid_tf.planning.sample import of_examples
from liquid_tf.sources.listing import InputOptions, schema_of
from liquid_tf.sources.read import read_input
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import MANIFEST, Manifest, read_manifest
from liquid_tf.writing import engine
from liquid_tf.writing.files import read_or_empty
from liquid_tf.writing.mix import MixLike, parse_mix
from liquid_tf.writing.shards import Placement, ShardResult, with_validation_split
from liquid_tf.writing.staging import SKIPPED, Staging, check_apart

BadFiles = Sequence[tuple[str, str]]  # The name of each example, and a message that names its file.

_NOTHING_LEFT = "No image is left to store."
# An image with fewer pixels decodes in less time than threads take to trade the interpreter's lock.
_FEW_PIXELS = 100 * 100


def _refusal(bad_files: BadFiles, advice: str) -> InputError:
    messages = dict.fromkeys(message for _, message in bad_files)
    return InputError("\n".join([*messages, advice]))


def _field(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _skipped_list(bad_files: BadFiles, earlier: bytes, listed: Sequence[str]) -> bytes:
    """Has a line for each bad file. Lines of an `earlier` list stay, unless `listed` again."""
    again = {_field(name) for name in listed if earlier}
    lines = earlier.decode(errors="replace").splitlines()
    lines = [line for line in lines if line.partition("\t")[0] not in again]
    lines += (f"{_field(name)}\t{_field(message)}" for name, message in bad_files)
    return "".join(f"{line}\n" for line in sorted(set(lines))).encode()


class Conversion:
    def __init__(
        self, staging: Staging, input: Any, reading: InputOptions, remote: bool, verbose: bool
    ) -> None:
        self._staging, self._output, self._reading = staging, staging.output, reading
        self._verbose = verbose
        self._listing = listing = read_input(input, reading, staging.scratch, verbose)
        if not listing.examples:
            raise _refusal(listing.bad_files, _NOTHING_LEFT)
        self._threads = 1 if listing.sizes[:, :2].prod(axis=1).mean() < _FEW_PIXELS else None
        if remote:
            self._threads = max(CONNECTIONS, cores())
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
        self._base = append.join(old, self._base.schema, listing)
        self._first_numbers = append.next_numbers(self._output, old)
        with ThreadPoolExecutor(self._threads) as pool:
            append.keep_new(listing, self._output, self._base, self._reading.exif, pool)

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
        """A resumed run takes the saved plan, as measuring again would give another."""
        examples, sizes, base = self._listing.examples, self._listing.sizes, self._base

        def make_plan() -> str:
            images = of_examples(examples, sizes, base.schema, self._reading.exif)
            return plan_for(mix, images, self._output, profile, disk_budget).to_json()

        self._placement = Placement(examples, sizes, base)
        fingerprint = self._placement.fingerprint(self._listing.stamp)
        saved = self._staging.begin(fingerprint, make_plan if examples else str)
        self._plan = Plan.from_json(saved) if examples else None
        self._say(self._plan.description if self._plan else "", self._staging.note)

    def write(self, pipeline: Any, skip: bool) -> None:
        staging, listing, base = self._staging, self._listing, self._base
        if listing.bad_files and not skip and not self._placement.has_one_shard_a_split:
            self._say(listing.bad_files[0].message, "Reading on, to list all bad files.")
        results = self._write_shards(pipeline)
        late = [(name, message) for result in results for _, name, message in result.bad_files]
        bad_files = sorted([*listing.bad_files, *late])
        added = sum(len(result.numbers) for result in results)
        if not added and not base.splits:
            staging.end()
            raise _refusal(bad_files, _NOTHING_LEFT)
        if bad_files and not skip:
            advice = (
                f'Bad files: {len(bad_files)}. Fix or remove them, or pass on_error="skip" '
                "(--on_error=skip) to leave them out."
            )
            if self._placement.has_one_shard_a_split:
                staging.end()
                raise _refusal(bad_files, advice)
            raise _refusal(bad_files, f"{advice} That reuses the shards that are written.")
        earlier = read_or_empty(self._output / SKIPPED) if base.splits else b""
        manifest = engine.publish(
            staging, base, results, _skipped_list(bad_files, earlier, self._listed)
        )
        self._report(manifest, added, bad_files)

    def _write_shards(self, pipeline: Any) -> list[ShardResult]:
        if self._plan is None:
            return []
        staging, base, threads = self._staging, self._base, self._threads
        tasks = self._placement.tasks(self._plan.choose, self._reading.exif, self._first_numbers)
        if pipeline is not None:
            return engine.write_on_beam(pipeline, staging.paths, tasks, base, threads)
        with engine.progress_bar("converting", len(self._listing.examples), self._verbose) as bar:
            return engine.write_shards(
                staging, tasks, base, threads=threads, bar=bar, collect_errors=True
            )

    def _report(self, manifest: Manifest, added: int, bad_files: BadFiles) -> None:
        notes = list(self._listing.notes)
        if others := self._listing.passed_over:
            notes.append(f"Passed over {len(others)} other files, such as {others[0]}")
        if bad_files:
            notes.append(
                f"Skipped {len(bad_files)} bad files, which {self._output / SKIPPED} lists"
            )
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
    """Stores images as a dataset. If it is interrupted, the same call resumes it.

        liquid_tf.convert("photos", "data", val_fraction=0.1)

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
    pipeline = None if runner is None else engine.make_beam_pipeline(runner, beam_options)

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


def _recorded(value: Any) -> str | None:
    """An argument that may be a path, in a form that is the same in a later process."""
    if isinstance(value, str | os.PathLike):
        return str(locate(value))
    if isinstance(value, Mapping):
        return repr(dict(value))
    return None if value is None else f"a {type(value).__name__}"
