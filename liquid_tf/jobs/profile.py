"""`profile`: measures a machine on a sample of some images, and predicts each mix's speed."""

import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from liquid_tf.base.errors import InputError, check_choice
from liquid_tf.base.paths import Location, PathLike, file_sizes, locate
from liquid_tf.base.units import Amount, as_number
from liquid_tf.loading.geometry import CropLike, Geometry, SizeLike
from liquid_tf.loading.order import SHUFFLES
from liquid_tf.planning import measure
from liquid_tf.planning.model import Model
from liquid_tf.planning.oversize import advice_on_size
from liquid_tf.planning.result import Profile, ProfileLike, conditions_of
from liquid_tf.planning.sample import (
    MOST_LISTED,
    MOST_SAMPLED,
    Images,
    of_dataset,
    of_examples,
    take_sample,
)
from liquid_tf.sources.listing import InputOptions, schema_of
from liquid_tf.sources.pairing import parse_folders
from liquid_tf.sources.read import read_input
from liquid_tf.storage.manifest import MANIFEST, read_manifest
from liquid_tf.storage.parts import Image, Map
from liquid_tf.storage.schema import Example
from liquid_tf.writing.engine import Mapper
from liquid_tf.writing.size_limit import SizeLimit


def _files(path: Location, examples: Sequence[Example]) -> list[Location]:
    """The images' own files, or else the archives or records that hold them."""
    named = [locate(str(example.image)) for example in examples]
    if named[0].is_file():
        return named
    if path.is_file():
        return [path]
    folder = path if path.is_dir() else path.parent
    return [folder / name for name, _ in Counter(file_sizes(folder)).most_common()]


def _images(path: Location, reading: InputOptions, limit: SizeLimit, scratch: Path) -> Images:
    """Lists a dataset, or anything that `convert` reads."""
    if (path / MANIFEST).is_file():
        if reading != InputOptions() or limit != SizeLimit():
            raise InputError(f"{path} is a dataset. Leave out the arguments for reading images.")
        return of_dataset(path, read_manifest(path))
    listing = read_input(str(path), replace(reading, most=MOST_LISTED), scratch)
    if not listing.examples:
        raise InputError(listing.bad_files[0].message)
    limit.apply(listing, reading.exif, Mapper(None, verbose=False))
    images = of_examples(
        listing.examples, listing.sizes, schema_of(listing, reading.exif), reading.exif
    )
    return replace(images, count=listing.total, files=_files(path, listing.examples))


def profile(
    path: PathLike,
    *,
    image_size: SizeLike = None,
    crop: CropLike = None,
    antialias: bool = True,
    interpolation: str = "bilinear",
    device: str = "auto",
    shuffle: bool | str = True,
    model_rate: float | None = None,
    disk_budget: Amount | None = None,
    storage: PathLike | None = None,
    storage_rate: Amount | None = None,
    storage_latency: float | None = None,
    cache_bytes: Amount | None = None,
    cores: float | None = None,
    gpus: int | None = None,
    pcie_rate: Amount | None = None,
    profile: ProfileLike = None,
    seconds: float = 15,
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
    columns: Mapping[str, str] | str | None = None,
    encoding: str | None = None,
    max_size: int | None = None,
    quality: int | None = None,
) -> Profile:
    """Finds this machine's bottleneck, and the mix that would give the highest throughput.

    A figure that you give replaces the measured one. `image_size`, `crop`, `antialias`,
    `interpolation`, `device` and `shuffle` are as for `dataset`. `layout` and those after it are as
    for `convert`.

    Example:
        result = liquid_tf.profile("photos", image_size=224, crop="random_resized")
        liquid_tf.convert("photos", "data", profile=result)

    Args:
        path: A dataset, or the path of anything that `convert` reads.
        model_rate: The examples a second that the model takes. No mix needs to be faster.
        disk_budget: The most bytes that the dataset may take, such as 50e9 or "50GB".
        storage: A folder on the storage that training will read. The default is that of `path`.
        storage_rate: The storage's bandwidth, in bytes a second.
        storage_latency: The seconds that one request to the storage takes.
        cache_bytes: The size of the job's own cache. By default there is only the page cache.
        cores: The number of CPU cores that the loader may use.
        gpus: The number of GPUs that decode. Each counts as being as fast as `device`.
        pcie_rate: The bandwidth to each GPU, in bytes a second.
        profile: An earlier result, or the path of a saved one. With it, nothing is measured.
        seconds: About how long to measure.
    """
    deadline = time.monotonic() + as_number("seconds", seconds)
    geometry = Geometry.of(image_size, crop, False, antialias, interpolation)
    check_choice("shuffle", shuffle, SHUFFLES)
    blocks = shuffle == "blocks"
    if profile is not None and (geometry.size or storage or blocks or device != "auto"):
        raise InputError(
            "A saved profile has the crop, device and storage that it was measured with. Leave out "
            "image_size, crop, device, shuffle and storage, or else profile."
        )
    given = conditions_of(profile).with_figures(
        model_rate=model_rate,
        disk_budget=disk_budget,
        storage_rate=storage_rate,
        storage_latency=storage_latency,
        cache_bytes=cache_bytes,
        cores=cores,
        gpus=gpus,
        pcie_rate=pcie_rate,
    )
    place: Location = locate(path if storage is None else storage)
    if storage is not None and isinstance(place, Path) and not place.is_dir():
        raise InputError(f"storage must be a folder, but {place} is not one.")

    with tempfile.TemporaryDirectory() as scratch:
        reading = InputOptions(
            layout, masks, labels, color_map, channels, dtype, exif, split, columns, encoding
        )
        reading = replace(reading, parts=parse_folders(images, maps))
        limit = SizeLimit.of(max_size, quality)
        listed = _images(locate(path), reading, limit, Path(scratch, "input"))
        sampling = max(seconds / 4 if profile is None else seconds, 2)
        sample = take_sample(listed, MOST_SAMPLED, time.monotonic() + sampling)
        notes = advice_on_size(listed, sample, geometry, time.monotonic() + seconds / 8)
        if profile is None:
            remote = not isinstance(place, Path)
            given = measure.with_host(given, remote)
            given = measure.with_storage(
                given, place if storage else listed.files, seconds / (4 if remote else 8)
            )
            left = max(deadline - time.monotonic(), seconds / 3)
            given = measure.with_decoders(given, listed, geometry, device, remote, left, blocks)
    return Profile(Model(sample, given.checked()), notes)
