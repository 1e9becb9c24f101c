"""What a plan depends on besides the images: the costs of decoding, and the machine.

This is what a saved profile holds.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from liquid_tf.base.errors import InputError, check_choice, check_integer
from liquid_tf.base.paths import PathLike, locate
from liquid_tf.base.units import as_bytes, as_number
from liquid_tf.images.formats import FORMATS, SOURCE, Encodings, Format

# The columns of every table of sizes and costs: each format's decoders.
_COLUMNS = [(format, decoder) for format in FORMATS.values() for decoder in format.decoders]
DECODERS = tuple(decoder.name for _, decoder in _COLUMNS)
FORMAT_OF = {decoder.name: format for format, decoder in _COLUMNS}
IS_TILED = np.array([format.tiled for format, _ in _COLUMNS])
IN_BANDS = np.array([format.whole_bands for format, _ in _COLUMNS])
ON_GPU = np.array([format.on_gpu for format, _ in _COLUMNS])
NEEDS_FILE = np.array([format.needs_file for format, _ in _COLUMNS])
# For a column whose format leaves some images as files: the column that those get.
FALLBACK_COLUMNS = {
    column: DECODERS.index(format.fallback_decoder.name)
    for column, (format, _) in enumerate(_COLUMNS)
    if format.fallback_decoder
}
JPEG_COLUMN, PNG_COLUMN = (DECODERS.index(decoder.name) for decoder in SOURCE.decoders)


def sizes_of(image: Encodings, formats: Iterable[Format] = FORMATS.values()) -> np.ndarray:
    """Its bytes under each decoder. NaN stands where `formats` do not hold it that way."""
    sizes = {each.decoder_of(image).name: each.size(image) for each in formats if each.holds(image)}
    return by_decoder(sizes, np.nan)


def typical_seconds(pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The CPU time to load each image. `pixels` is in bytes, and `sizes` [images, decoders]."""
    fixed = np.array([decoder.image_nanoseconds for _, decoder in _COLUMNS])
    by_pixel = np.array([decoder.pixel_byte_nanoseconds for _, decoder in _COLUMNS])
    by_size = np.array([decoder.stored_byte_nanoseconds for _, decoder in _COLUMNS])
    return 1e-9 * (fixed + by_pixel * pixels[:, None] + by_size * sizes)


def by_decoder(values: Mapping[str, float], missing: float) -> np.ndarray:
    return np.array([values.get(decoder, missing) for decoder in DECODERS])


@dataclass(frozen=True)
class Timings:
    """Measured costs by decoder, as multiples of the typical ones. A missing one counts as typical.

    The typical costs give each image's relative time. These factors adjust that for the machine,
    the crop and the masks.

    Attributes:
        movable: The part of `cpu` that a GPU can take over.
    """

    workload: str = "whole images"
    cpu: dict[str, float] = field(default_factory=dict)
    movable: dict[str, float] = field(default_factory=dict)
    gpu: dict[str, float] = field(default_factory=dict)
    read_share: float = 1.0  # How much a crop reads of an image in one of our formats.
    band_share: float | None = None  # The same for a format that is read in whole bands.
    requests: float = 1  # How many storage requests an example makes.
    finished_bytes: float = 0.0  # The size of a decoded image in the batch.

    def __post_init__(self) -> None:
        for name in ("cpu", "movable", "gpu"):
            for decoder, cost in getattr(self, name).items():
                check_choice(f"A decoder in {name}", decoder, DECODERS)
                as_number(f"The {name} cost of {decoder}", cost, zero=name == "movable")
        as_number("read_share", self.read_share)
        if self.band_share is not None:
            as_number("band_share", self.band_share)
        as_number("requests", self.requests)
        as_number("finished_bytes", self.finished_bytes, zero=True)


_VERSION = 1


@dataclass(frozen=True)
class Conditions:
    """A figure that is None sets no limit, or has yet to be measured.

    Attributes:
        cache_bytes: The loader's own cache, which serves its share of any dataset.
        page_cache_bytes: Memory that serves a local dataset only if all of it fits.
        request_cpu: The seconds of CPU that a remote store's client takes for a request.
        byte_cpu: The same for each byte that it receives.
    """

    cores: float | None = None
    cache_bytes: float | None = None
    storage_rate: float | None = None
    storage_latency: float | None = None
    gpus: int | None = None
    pcie_rate: float | None = None
    model_rate: float | None = None
    disk_budget: float | None = None
    page_cache_bytes: float | None = None
    request_cpu: float | None = None
    byte_cpu: float | None = None
    timings: Timings = field(default_factory=Timings)

    def with_figures(self, **figures: Any) -> "Conditions":
        """Checks the figures that are not None, and puts them in place of these."""
        for name in figures:
            check_choice("The name of a figure", name, [each.name for each in fields(self)[:-1]])
        given = {name: value for name, value in figures.items() if value is not None}
        for name, value in given.items():
            if name.endswith("_bytes") or name in ("storage_rate", "pcie_rate", "disk_budget"):
                given[name] = as_bytes(name, value, zero=name.endswith("_bytes"))
            elif name == "gpus":
                check_integer(name, value, 0)
                given[name] = int(value)
            else:
                given[name] = as_number(name, value, zero=name.endswith(("_latency", "_cpu")))
        if "cache_bytes" in given:  # Whoever states the cache means that there is no other.
            given.setdefault("page_cache_bytes", 0)
        return replace(self, **given)

    @property
    def memory(self) -> float:
        """The size of the largest dataset that is read from storage only once."""
        return max(self.cache_bytes or 0, self.page_cache_bytes or 0)

    def checked(self) -> "Conditions":
        """Checks that the figures fit together, once all are known."""
        as_number("cores", self.cores)
        if (self.gpus or self.pcie_rate) and not self.timings.gpu:
            raise InputError(
                "gpus and pcie_rate need a GPU's decoding speed, but no GPU was measured. Profile "
                "on a machine that has one."
            )
        return self

    def save(self, path: PathLike) -> None:
        content = {"profile_version": _VERSION, **asdict(self)}
        locate(path).write_bytes(json.dumps(content, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, path: PathLike) -> "Conditions":
        file = locate(path)
        hint = "Make one with `liquid-tf profile IMAGES --save=FILE`."
        if not file.is_file():
            raise InputError(f"The profile {file} is not a file. {hint}")
        try:
            content = json.loads(file.read_bytes())
            if (version := content.pop("profile_version")) != _VERSION:
                raise InputError(f"Its version is {version!r}, and not {_VERSION}.")
            return cls(timings=Timings(**content.pop("timings"))).with_figures(**content).checked()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"It lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise InputError(f"{file} is not a valid profile. {cause}. {hint}") from None
