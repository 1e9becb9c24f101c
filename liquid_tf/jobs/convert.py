"""The steps of `convert`: list the input, join a dataset, split, plan, write and report."""

import logging
import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from liquid_tf.base.errors import InputError, check_choice, printable
from liquid_tf.base.paths import Location, PathLike, locate
from liquid_tf.base.remote import CONNECTIONS, RemotePath
from liquid_tf.base.threads import cores
from liquid_tf.base.urls import redact
from liquid_tf.images.drawing import class_name
from liquid_tf.jobs import append
from liquid_tf.planning.planner import Plan, plan_for
from liquid_tf.planning.result import ProfileLike
from liquid_tf.planning.sample import of_examples
from liquid_tf.sources.files import Span
from liquid_tf.sources.listing import InputOptions, schema_of
from liquid_tf.sources.pairing import parse_folders
from liquid_tf.sources.read import read_input
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import MANIFEST, Manifest, read_manifest
from liquid_tf.storage.parts import Image, Map
from liquid_tf.storage.splits import SPLIT_WORDS
from liquid_tf.writing import beam, held_out, processes
from liquid_tf.writing.engine import Mapper, progress_bar, publish, write_shards
from liquid_tf.writing.files import read_or_empty
from liquid_tf.writing.mix import MixLike, parse_mix
from liquid_tf.writing.shards import Placement, ShardResult
from liquid_tf.writing.size_limit import SizeLimit
from liquid_tf.writing.staging import Staging, check_apart, recorded, skipped_list_of

BadFiles = Sequence[tuple[str, str]]  # The name of each example, and a message that names its file.

_logger = logging.getLogger("liquid_tf")

_NOTHING_LEFT = "No image is left to store."
# An image with fewer pixels decodes in less time than threads take to trade the interpreter's lock.
_FEW_PIXELS = 100 * 100
# Where a message says that its error is. Past a few repeats, only these numbers are listed.
_POSITION = re.compile(r"(?i)\b(?:line|row|record|element) (\d+)\b")
_MOST_REPEATS, _MOST_POSITIONS = 5, 30
_MOST_CORRUPT = 1000  # That a summary names.
_VALIDATION_WORDS = tuple(word for word, kind in SPLIT_WORDS.items() if kind == "val")


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _messages(bad_files: BadFiles) -> Iterator[str]:
    """Yields each bad file's message, but only once an error that many rows of a table share."""
    groups = defaultdict(list)
    for message, name in {message: name for name, message in bad_files}.items():
        if position := _POSITION.search(message):
            wording = _POSITION.sub("", message, count=1).replace(f" {name} ", " ")
            groups[wording].append((int(position[1]), message))
        else:
            groups[message].append((0, message))
    for group in groups.values():
        (_, first), *others = sorted(group)
        if len(group) <= _MOST_REPEATS:
            yield from (first, *(message for _, message in others))
            continue
        numbers = ", ".join(str(number) for number, _ in others[:_MOST_POSITIONS])
        more = ", ..." if len(others) > _MOST_POSITIONS else ""
        yield f"{first} The same goes for {len(others)} more ({numbers}{more})."


def _refusal(bad_files: BadFiles, advice: str = "") -> InputError:
    advice = advice or (
        f'Bad files: {len(bad_files)}. Fix or remove them, or pass on_error="skip" '
        "(--on_error=skip) to leave them out."
    )
    return InputError("\n".join([*_messages(bad_files), advice]))


def _skipped_list(bad_files: BadFiles, earlier: bytes, listed: Sequence[str]) -> bytes:
    """Has a line for each bad file. Lines of an `earlier` list stay, unless `listed` again."""
    again = {_one_line(name) for name in listed} if earlier else set()
    lines = earlier.decode(errors="replace").splitlines()
    lines = [line for line in lines if line.partition("\t")[0] not in again]
    lines += (f"{_one_line(redact(name))}\t{_one_line(message)}" for name, message in bad_files)
    return "".join(f"{line}\n" for line in sorted(set(lines))).encode()


def _notes_on_encoding(results: Sequence[ShardResult]) -> Iterator[str]:
    for format in sorted({name for result in results for name in result.displaced}):
        counts, names = zip(
            *(r.displaced[format] for r in results if format in r.displaced), strict=True
        )
        yield (
            f"Stored {sum(counts)} images in another format, as `{format}` cannot hold them, "
            f"such as {names[0]}"
        )
    if corrupt := sorted(each for result in results for each in result.corrupt):
        yield f"libjpeg-turbo calls {len(corrupt)} files corrupt, and they load as it decodes them:"
        yield from (f"  {name}: {complaint}" for name, complaint in corrupt[:_MOST_CORRUPT])
        if corrupt[_MOST_CORRUPT:]:
            yield f"  and {len(corrupt) - _MOST_CORRUPT} more"


def _locations(*arguments: Any) -> list[Location]:
    """Those of the arguments that are paths."""
    return [locate(each) for each in arguments if isinstance(each, str | os.PathLike)]


def _folders(input: Any, options: InputOptions) -> list[Location]:
    """Those that images are read from."""
    return _locations(input, options.masks, *(value.data for value in options.parts.values()))


class Conversion:
    """One call of `convert`. Only `plan` and `write` change the output."""

    def __init__(
        self,
        input: Any,
        options: InputOptions,
        limit: SizeLimit,
        output: Location,
        scratch: Path,
        verbose: bool,
    ) -> None:
        self._options, self._limit, self._output, self._verbose = options, limit, output, verbose
        self._listing = listing = read_input(input, options, scratch, verbose)
        if not listing.examples:
            raise _refusal(listing.bad_files, _NOTHING_LEFT)
        for index, example in enumerate(listing.examples):
            if (name := redact(example.name)) != example.name:
                listing.examples[index] = replace(example, name=name)
        # The archives and the TFRecord files that the images lie in.
        self._containers = {e.image.file for e in listing.examples if isinstance(e.image, Span)}
        self._containers -= {
            each for each in self._containers if isinstance(each, Path) and scratch in each.parents
        }
        threads = 1 if listing.sizes[:, :2].prod(axis=1).mean() < _FEW_PIXELS else None
        if any(isinstance(path, RemotePath) for path in _folders(input, options)):
            threads = max(CONNECTIONS, cores())
        # Another process would lack the user's own classes, and the state of remote file systems.
        paths = [output, *_folders(input, options), *self._containers]
        self._is_portable = bool(_locations(input)) and all(isinstance(p, Path) for p in paths)
        self._threads, self._run = threads, Mapper(threads, verbose)
        limit.apply(listing, options.exif, self._run)
        self._base = Manifest(
            schema_of(listing, options.exif),
            listing.class_names,
            {},
            listing.category_ids,
            mask_colours=listing.mask_colours,
            **vars(limit),
        )
        # For an append: each split's next number, the input's names before any were passed over,
        # and the examples whose pixels the dataset has.
        self._first_numbers: dict[str, int] = {}
        self._listed: list[str] = []
        self._copies: set[int] = set()

    def _say(self, *lines: str) -> None:
        if self._verbose and any(lines):
            tqdm.write(printable("\n".join(filter(None, lines))))

    def join_dataset(self) -> None:
        """Keeps only what the dataset in the output lacks, if there is one."""
        if not (self._output / MANIFEST).exists():
            return
        listing, output, old = self._listing, self._output, read_manifest(self._output)
        self._limit.check_append(old)
        self._listed = [example.name for example in listing.examples]
        self._base = append.join(old, self._base.schema, listing, self._options.exif)
        self._first_numbers = append.next_numbers(output, old)
        self._copies = append.keep_new(listing, output, self._base, self._options.exif, self._run)

    def count_shrunken(self) -> None:
        self._listing.notes += self._limit.notes(self._listing)

    def count_shared_files(self) -> None:
        listing = self._listing
        if shared := held_out.shared_files(listing.examples, listing.sizes, self._run):
            own, other = shared[0]
            listing.notes.append(
                f"Kept {len(shared)} held-out images that are identical to files in another split, "
                f"such as {own.name} in {own.split} and {other.name} in {other.split}"
            )

    def set_validation_aside(self, fraction: float) -> None:
        examples = self._listing.examples
        for split in {example.split for example in examples}:
            if split.startswith(_VALIDATION_WORDS):
                raise InputError(
                    f"The input has a validation split already, {split!r}. Leave out val_fraction."
                )
        training = [i for i, each in enumerate(examples) if each.split == "train"]
        training = [index for index in training if index not in self._copies]
        candidates, names = [examples[index] for index in training], self._base.class_names
        chosen = held_out.choose_validation(candidates, names, fraction, self._run)
        if not chosen and not self._base.splits:
            raise InputError(
                f"val_fraction={fraction} of {len(training)} training images leaves none to "
                "validate. Copies of one file count once, and each class keeps a training image."
            )
        for position in chosen:
            examples[training[position]] = replace(candidates[position], split="val")

    def preview(self, skip: bool) -> None:
        """Prints what a real run would store, as far as the files' headers tell."""
        listing, base = self._listing, self._base
        splits = Counter(example.split for example in listing.examples)
        by_class: dict[int, Counter[str]] = defaultdict(Counter)
        for example in listing.examples:
            if example.label is not None:
                by_class[example.label][example.split] += 1
            elif example.target is not None and base.schema.has_several_labels:
                for label in example.target.tolist():
                    by_class[label][example.split] += 1
            elif example.boxes is not None:
                for label in example.boxes[:, 4].tolist():
                    by_class[int(label)][example.split] += 1

        def counted(counts: Counter[str]) -> str:
            each = ", ".join(f"{split} {counts[split]}" for split in sorted(splits))
            return f"{counts.total()} ({each})"

        lines = [
            f"Dry run: nothing is written to {self._output}",
            f"examples: {counted(splits)}",
            f"features: {', '.join(base.schema.features)}",
            *(f"  {part.name}: {part.description}" for part in base.schema.extra_parts),
            f"classes:  {len(base.class_names)}",
        ]
        noun = "examples" if base.schema.labels or base.schema.has_several_labels else "boxes"
        for label in range(len(base.class_names)):
            counts = f": {noun} {counted(by_class[label])}" if by_class else ""
            lines.append(f"  {label} {class_name(base.class_names, label)}{counts}")
        lines.append(f"unused files: {len(listing.passed_over)}")
        lines += (f"  {name}" for name in listing.passed_over)
        lines += listing.notes
        if listing.bad_files and skip:
            lines.append(f"bad files: {len(listing.bad_files)}")
            lines += (f"  {message}" for message in _messages(listing.bad_files))
        print("\n".join(map(_one_line, lines)))
        if listing.bad_files and not skip:
            raise _refusal(listing.bad_files)

    def plan(
        self, staging: Staging, mix: MixLike, profile: ProfileLike, disk_budget: int | str | None
    ) -> Plan | None:
        """A resumed run takes the saved plan, as measuring again would give another."""
        examples, sizes, base = self._listing.examples, self._listing.sizes, self._base

        def make_plan() -> str:
            images = of_examples(examples, sizes, base.schema, self._options.exif)
            return plan_for(mix, images, self._output, profile, disk_budget).to_json()

        staging.check_inputs(self._containers)
        self._placement = Placement(examples, sizes, base)
        fingerprint = self._placement.fingerprint(self._listing.stamp)
        saved = staging.begin(fingerprint, make_plan if examples else str)
        plan = Plan.from_json(saved) if examples else None
        self._say(plan.description if plan else "", staging.note)
        return plan

    def write(self, staging: Staging, plan: Plan | None, pipeline: Any, skip: bool) -> None:
        listing, base, is_small = self._listing, self._base, self._placement.has_one_shard_a_split
        if listing.bad_files and not skip and not is_small:
            self._say(listing.bad_files[0].message, "Reading on, to list all bad files.")
        results = self._write_shards(staging, plan, pipeline) if plan else []
        late = [(name, message) for result in results for _, name, message in result.bad_files]
        bad_files = sorted([*listing.bad_files, *late])
        added = sum(len(result.numbers) for result in results)
        if not added and not base.splits:
            staging.end()
            raise _refusal(bad_files, _NOTHING_LEFT)
        if bad_files and not skip:
            if is_small:
                staging.end()
                raise _refusal(bad_files)
            raise InputError(f"{_refusal(bad_files)} That reuses the shards that are written.")
        earlier_list = skipped_list_of(base)
        earlier = read_or_empty(self._output / earlier_list) if earlier_list else b""
        manifest = publish(staging, base, results, _skipped_list(bad_files, earlier, self._listed))
        listing.notes += _notes_on_encoding(results)
        self._report(manifest, added, len(bad_files))

    def _write_shards(self, staging: Staging, plan: Plan, pipeline: Any) -> list[ShardResult]:
        base, threads = self._base, self._threads
        tasks = self._placement.tasks(plan.choose, self._options.exif, self._first_numbers)
        if pipeline is not None:
            return beam.write_shards(pipeline, staging, tasks, base, threads)
        pixels = self._listing.sizes[:, :2].prod(axis=1).sum()
        count = processes.process_count(pixels * base.schema.example_pixel_bytes, threads)
        with progress_bar("converting", len(self._listing.examples), self._verbose) as bar:
            if count > 1 and self._is_portable:
                return processes.write_shards(staging, tasks, base, count, threads, bar)
            return write_shards(staging, tasks, base, threads=threads, bar=bar, collect_errors=True)

    def _report(self, manifest: Manifest, added: int, skipped: int) -> None:
        notes = list(self._listing.notes)
        if others := self._listing.passed_over:
            notes.append(f"Passed over {len(others)} other files, such as {others[0]}")
        if skipped:
            listed_in = self._output / str(skipped_list_of(manifest))
            notes.append(f"Skipped {skipped} bad files, which {listed_in} lists")
        notes = [_one_line(note) for note in notes]
        if self._verbose:
            done = f"Added {added} examples to" if self._base.splits else "Wrote"
            self._say(f"{done} {self._output}", summary(manifest) + ("\n" if notes else ""), *notes)
            return
        for note in notes:
            is_routine = note.startswith(("Read as", "Shrank", "Stored"))
            _logger.log(logging.INFO if is_routine else logging.WARNING, "%s", note)


def convert(
    input: Any,
    output: PathLike,
    *,
    mix: MixLike = "auto",
    profile: ProfileLike = None,
    disk_budget: int | str | None = None,
    max_size: int | None = None,
    quality: int | None = None,
    layout: str | None = None,
    masks: PathLike | None = None,
    images: Mapping[str, PathLike | Image] | None = None,
    maps: Mapping[str, PathLike | Map] | None = None,
    labels: PathLike | None = None,
    color_map: PathLike | Mapping[str, Sequence[int]] | None = None,
    channels: int | None = None,
    dtype: str | None = None,
    exif: bool = True,
    split: str | None = None,
    columns: Mapping[str, Sequence[str] | None] | str | None = None,
    encoding: str | None = None,
    val_fraction: float | None = None,
    on_error: str = "fail",
    overwrite: bool = False,
    append: bool = False,
    dry_run: bool = False,
    runner: Any = None,
    beam_options: Sequence[str] = (),
    verbose: bool = True,
) -> None:
    """Stores images as a dataset. If it is interrupted, the same call resumes it.

        liquid_tf.convert("photos", "data", val_fraction=0.1)

    Args:
        input: A folder, an archive, an annotation file, TFRecords, Parquet or Arrow files, or
            any iterable of examples, such as a `tf.data.Dataset` or a `datasets.Dataset`.
            docs/layouts.md describes them.
        output: The dataset's folder. It must be new or empty, unless `overwrite` or `append` is
            set.
        mix: The formats to store. Pass "auto", one format, or shares such as
            "source:0.6,packed:0.4".
        profile: What "auto" plans for: a `liquid_tf.profile` result, or the path of a saved one.
            With neither this nor `disk_budget`, images stay close to the size of their files.
        disk_budget: The most bytes that the dataset may take, such as 50e9 or "50GB".
        max_size: Shrinks the images whose longer side is above this, with all their parts.
            Every example then has the feature "original_size", its height and width from before.
        quality: Stores the images that `max_size` shrinks as JPEG data of this quality, 1 to 100.
        layout: The input's layout, if it cannot be detected from the files.
        masks: A folder that has each image's mask under the same name, with any extension.
        images: More images of each example, such as {"right": "photos/right"}. The files of each
            folder are paired with the input's by name. `Image(folder, target=True)` marks a target.
        maps: The same for depth, disparity or ids, such as {"depth": "photos/depth"}.
            `Map(folder, kind=..., fill=...)` says more about one.
        labels: A CSV of labels, or a COCO JSON file.
        color_map: For masks in colour, each class's (r, g, b) by name, or a file that lists them.
        channels: The number of channels to convert every image to. By default images keep the
            channels that all share, or else become RGB.
        dtype: "uint8" or "uint16" to convert every image, or "float32" to widen float16. By
            default all must share one depth.
        exif: Whether to turn images upright by their EXIF tag.
        split: The split to put every example into. By default the input decides.
        columns: Which column of a CSV is the image, the label or the split, such as
            {"image": "file", "label": "kind"} or "image=file,label=kind". The role "labels" gives
            several labels, and "target" real values. Each takes one column or a list.
        encoding: The encoding of the input's text files, such as "gbk".
        val_fraction: The share of each class to move from the split "train" to a split "val".
            Copies of one file stay together.
        on_error: "fail" lists all bad files in one error. "skip" leaves them out, and lists them
            in the output's skipped.txt.
        overwrite: Whether to replace the dataset in `output`, once the new one is complete.
        append: Whether to add the images that the dataset in `output` lacks. Its classes keep
            their numbers.
        dry_run: Whether to only print the splits, classes, counts and unused files.
        runner: An Apache Beam runner, or its name, to write the shards.
        beam_options: Beam's own flags, such as ["--direct_num_workers=4"].
        verbose: Whether to show the plan, a progress bar and a summary. Otherwise the notes on
            what was left out go to the logger "liquid_tf".
    """
    check_choice("on_error", on_error, ("fail", "skip"))
    if val_fraction is not None and not 0 < val_fraction < 1:
        raise InputError(f"val_fraction must be above 0 and below 1, but is {val_fraction}.")
    if overwrite and append:
        raise InputError("overwrite replaces a dataset, and append adds to it. Pass one of them.")
    if beam_options and runner is None:
        flags = " ".join(str(option).partition("=")[0] for option in beam_options)
        raise InputError(f"{flags} would go to Beam, but no runner is given.")
    target, shares = locate(output), parse_mix(mix)
    limit = SizeLimit.of(max_size, quality)
    files: dict[str, Any] = {"masks": masks, "labels": labels, "color_map": color_map}
    choices: dict[str, Any] = {"layout": layout, "channels": channels, "dtype": dtype, "exif": exif}
    choices |= {"split": split, "columns": columns, "encoding": encoding}
    parts = parse_folders(images, maps)
    options, skip = InputOptions(**files, **choices, parts=parts), on_error == "skip"
    check_apart(target, _folders(input, options))

    def prepare(scratch: Path) -> Conversion:
        conversion = Conversion(input, options, limit, target, scratch, verbose)
        if append:
            conversion.join_dataset()
        conversion.count_shrunken()
        conversion.count_shared_files()
        if val_fraction is not None:
            conversion.set_validation_aside(val_fraction)
        return conversion

    if dry_run:
        with tempfile.TemporaryDirectory() as scratch:
            prepare(Path(scratch)).preview(skip)
        return
    pipeline = None if runner is None else beam.make_pipeline(runner, beam_options)
    arguments = {
        **{k: recorded(v) for k, v in {"input": input, **files, "profile": profile}.items()},
        **{k: str(v) for k, v in {**choices, "disk_budget": disk_budget, "append": append}.items()},
        **{f"the part {k}": repr(replace(v, data=recorded(v.data))) for k, v in parts.items()},
        **vars(limit),
        "mix": shares,
        "val_fraction": val_fraction and float(val_fraction),
    }
    with Staging(target, overwrite=overwrite, append=append, arguments=arguments) as staging:
        staging.check_inputs(_locations(input, *files.values(), profile))
        conversion = prepare(staging.scratch)
        plan = conversion.plan(staging, mix, profile, disk_budget)
        conversion.write(staging, plan, pipeline, skip)
