"""`convert`: stores a folder of images as a dataset."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from liquid_tf import pictures
from liquid_tf.errors import InputError, check_integer
from liquid_tf.example import Example
from liquid_tf.sources.folders import Listing, read_folders
from liquid_tf.storage.info import summary
from liquid_tf.storage.manifest import Manifest, PathLike, Schema, local_folder
from liquid_tf.writing.builder import CORES, Builder
from liquid_tf.writing.mix import MixLike

# RandomState, because NumPy promises that its streams never change.
_SEED = 0
_MOST_LISTED = 20
_PROBES_AT_ONCE = 4096


def convert(
    input: PathLike,
    output: PathLike,
    *,
    mix: MixLike = "auto",
    masks: PathLike | None = None,
    channels: int | None = None,
    val_fraction: float | None = None,
    overwrite: bool = False,
    verbose: bool = True,
) -> None:
    """Stores a folder of images as a dataset, on all cores.

    Args:
        input: A folder of images, or of one folder for each class. Either may lie inside
            `train`, `val` and `test` folders, which become splits.
        output: A folder that is new or empty, unless `overwrite` is set.
        mix: "auto", one format, or shares such as "source:0.6,packed:0.4".
        masks: A folder that has each image's mask under the same name, with any extension.
        channels: 1 to 4. By default images keep the channels that all share, or else become RGB.
        val_fraction: Moves this share of each class from the split "train" to a split "val".
        overwrite: Replaces the dataset in `output`, once the new one is whole.
        verbose: Shows a progress bar and a summary.
    """
    source, target = local_folder(input), local_folder(output)
    mask_folder = None if masks is None else local_folder(masks)
    if channels is not None:
        check_integer("channels", channels, 1, 4)
    for folder in (source, mask_folder or source):
        if target.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The output {target} is inside the input {folder}. Put it elsewhere.")

    builder = Builder(target, mix, overwrite)
    try:
        listing = read_folders(source, mask_folder)
        examples = listing.examples
        if val_fraction is not None:
            examples = _with_validation_split(examples, val_fraction)
        schema = _find_schema(examples, channels, verbose)
        order = _storage_order(examples)
        for example, number in tqdm(
            order, "converting", len(examples), unit=" images", disable=not verbose
        ):
            builder.add(example, number, schema)
        manifest = builder.finish(schema, listing.class_names)
    except BaseException:
        builder.discard()
        raise
    if verbose:
        print(_report(target, manifest, listing))


def _report(target: Path, manifest: Manifest, listing: Listing) -> str:
    lines = [f"Wrote {target}", summary(manifest)]
    if skipped := listing.passed_over:
        lines.append(f"\nPassed over {len(skipped)} other files, such as {skipped[0]}")
    return "\n".join(lines)


def _storage_order(examples: list[Example]) -> Iterator[tuple[Example, int]]:
    """Each example and its number in its split, shuffled so that every shard has all classes."""
    counts, numbers = Counter[str](), []
    for example in examples:
        numbers.append(counts[example.split])
        counts[example.split] += 1
    for i in np.random.RandomState(_SEED).permutation(len(examples)):
        yield examples[i], numbers[i]


def _with_validation_split(examples: list[Example], fraction: float) -> list[Example]:
    if not 0 < fraction < 1:
        raise InputError(f"val_fraction must be above 0 and below 1, but is {fraction}.")
    if any(example.split.startswith("val") for example in examples):
        raise InputError("The input has a validation folder already. Leave out val_fraction.")
    by_class = defaultdict(list)
    for i in np.random.RandomState(_SEED).permutation(len(examples)):
        if examples[i].split == "train":
            by_class[examples[i].label].append(i)
    chosen: set[int] = set()
    seen = 0
    for members in by_class.values():
        # Rounding carries from class to class, and every class keeps an example to train on.
        seen += len(members)
        wanted = min(round(seen * fraction) - len(chosen), int(np.ceil(len(members) * fraction)))
        chosen.update(members[: max(0, min(wanted, len(members) - 1))])
    if not chosen:
        raise InputError(
            f"val_fraction={fraction} of {seen} training images leaves none to validate."
        )
    return [replace(e, split="val") if i in chosen else e for i, e in enumerate(examples)]


def _probe(path: Path) -> pictures.Kind | str:
    try:
        return pictures.probe(path, str(path))
    except InputError as error:
        return str(error)


def _kinds(paths: list[Path], verbose: bool) -> dict[tuple[int, str], Path]:
    """A file for each (channels, dtype) among them. Raises one error for all unreadable headers."""
    kinds: dict[tuple[int, str], Path] = {}
    faults = []
    bar = tqdm(desc="reading headers", total=len(paths), delay=1, disable=not verbose)
    with ThreadPoolExecutor(CORES) as pool, bar:
        for first in range(0, len(paths), _PROBES_AT_ONCE):
            chunk = paths[first : first + _PROBES_AT_ONCE]
            for path, kind in zip(chunk, pool.map(_probe, chunk), strict=True):
                if isinstance(kind, str):
                    faults.append(kind)
                else:
                    kinds.setdefault((kind.channels, kind.dtype), path)
            bar.update(len(chunk))
    if faults:
        more = [f"... and {len(faults) - _MOST_LISTED} more."] * (len(faults) > _MOST_LISTED)
        raise InputError("\n".join([*faults[:_MOST_LISTED], *more]))
    return kinds


def _find_schema(examples: list[Example], channels: int | None, verbose: bool) -> Schema:
    images = _kinds([e.image for e in examples if isinstance(e.image, Path)], verbose)
    masks = _kinds([e.mask for e in examples if isinstance(e.mask, Path)], verbose)
    by_dtype = {dtype: path for (_, dtype), path in images.items()}
    if len(by_dtype) > 1:
        raise InputError(
            f"{by_dtype['uint16']} has 16 bits a sample, but {by_dtype['uint8']} has 8. "
            "A dataset has one depth: convert the two kinds apart."
        )
    shared = next(iter(images))[0] if len(images) == 1 else 3
    deep_masks = any(dtype == "uint16" for _, dtype in masks)
    return Schema(
        channels=int(channels or shared),
        dtype=next(iter(by_dtype)),
        mask_dtype=("uint16" if deep_masks else "uint8") if masks else None,
        labels=examples[0].label is not None,
    )
