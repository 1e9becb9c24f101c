"""The throughput model: each resource sets a ceiling, and the lowest is the bottleneck."""

from dataclasses import dataclass

import numpy as np

from liquid_tf.base.remote import CONNECTIONS
from liquid_tf.images.formats import FALLBACK_FORMAT, FORMATS
from liquid_tf.planning.conditions import (
    DECODERS,
    FALLBACK_COLUMNS,
    FORMAT_OF,
    IN_BANDS,
    IS_TILED,
    NEEDS_FILE,
    ON_GPU,
    Conditions,
    by_decoder,
    typical_seconds,
)
from liquid_tf.planning.sample import Sample

# The "uses" of an example are a vector of the resources that it takes: bytes stored, bytes read,
# CPU seconds, the CPU seconds that a GPU could take over, GPU seconds, the extra bytes that cross
# PCIe if the GPU decodes it, and then its format, one-hot.

# The shares of the images in our formats that the loader may give to the GPUs.
_GPU_SHARES = np.linspace(0, 1, 65)
_NEAR = 1.05  # A ceiling this close to the lowest is a bottleneck too.


@dataclass(frozen=True)
class Prediction:
    """How a dataset would load under one mix."""

    mix: dict[str, float]  # Each format's share of the examples.
    rate: float  # Examples a second.
    binds: tuple[str, ...]  # Of "storage", "latency", "client", "CPU", "GPU" and "PCIe".
    bytes: int  # On disk.
    storage_bytes: float  # What an example reads from storage, and not from the cache.
    cpu_seconds: float  # An example's CPU time.


class Model:
    def __init__(self, sample: Sample, conditions: Conditions) -> None:
        self.sample, self.conditions = sample, conditions
        timings = conditions.timings
        typical = typical_seconds(sample.pixels, sample.sizes)
        self.read_shares = np.where(IS_TILED, timings.read_share, 1.0)
        self.read_shares[IN_BANDS] = timings.band_share or timings.read_share
        read = sample.sizes * self.read_shares
        masks = sample.masks[:, None] + sample.other_images
        columns = [
            sample.sizes + masks,
            read + masks * timings.read_share,
            typical * by_decoder(timings.cpu, 1),
            typical * by_decoder(timings.movable, 0),
            typical * by_decoder(timings.gpu, 0),
            (read - timings.finished_bytes) * ON_GPU,
            *([FORMAT_OF[decoder].name == name for decoder in DECODERS] for name in FORMATS),
        ]
        # [images, decoders, uses], weighted so that a sum over images is the dataset's mean.
        self.uses = np.stack(np.broadcast_arrays(*columns), axis=-1) * sample.weights[:, None, None]

    def total(self, decoders: np.ndarray) -> np.ndarray:
        """The mean uses, with each image of the sample under the given decoder."""
        return self.uses[np.arange(len(decoders)), decoders].sum(axis=0)

    def under_shares(
        self, shares: dict[str, float], fileless: dict[str, float] | None = None
    ) -> np.ndarray:
        """The mean uses under a mix. Images that have no file may have their own shares."""
        exists = ~np.isnan(self.sample.sizes)
        own, other = (
            [each.get(FORMAT_OF[decoder].name, 0) for decoder in DECODERS]
            for each in (shares, fileless or shares)
        )
        parts = np.where(exists[:, NEEDS_FILE].any(axis=1, keepdims=True), own, other) * exists
        # What a format cannot hold goes to its fallback.
        parts = parts.astype(float)
        for column, fallback in FALLBACK_COLUMNS.items():
            parts[exists[:, fallback] & ~exists[:, column], fallback] += own[column]
        parts[:, DECODERS.index(FALLBACK_FORMAT.decoders[0].name)] += 1 - parts.sum(axis=1)
        return (self.uses * parts[..., None])[exists].sum(axis=0)

    def sizes(self, uses: np.ndarray) -> np.ndarray:
        """The bytes on disk under each row of mean uses."""
        return (uses[:, 0] + self.sample.overhead) * self.sample.count

    def _misses(self, uses: np.ndarray) -> np.ndarray:
        given, sizes = self.conditions, self.sizes(uses)
        return np.where(sizes <= given.memory, 0, 1 - (given.cache_bytes or 0) / sizes)

    def _seconds(self, uses: np.ndarray) -> dict[str, np.ndarray]:
        """How long an example takes each resource, under each row of mean uses."""
        given, misses = self.conditions, self._misses(uses)
        _, read, cpu, movable, gpu, extra_link_bytes = uses.T[:6]
        requests = given.timings.requests * misses
        # The client of a remote store runs in Python, and so on one core at a time.
        client = requests * (given.request_cpu or 0) + read * misses * (given.byte_cpu or 0)
        # Its many short steps queue behind the decoding that shares that core.
        delayed_client = np.where(client > 0, client + misses * cpu / (given.cores or 1), 0)
        cpu = cpu + client
        seconds = {
            "client": delayed_client,
            "storage": read * misses / (given.storage_rate or np.inf),
            "latency": requests * (given.storage_latency or 0) / CONNECTIONS,
            "CPU": cpu / (given.cores or 1),
        }
        if not given.gpus:
            return seconds
        # The loader moves work between the host and the GPUs until it finds the best split.
        share = _GPU_SHARES[:, None]
        crossing = given.timings.finished_bytes + share * extra_link_bytes
        splits = {
            "CPU": (cpu - share * movable) / (given.cores or 1),
            "GPU": share * gpu / given.gpus,
            "PCIe": crossing / (given.pcie_rate or np.inf) / given.gpus,
        }
        best = np.max(list(splits.values()), axis=0).argmin(axis=0)
        return seconds | {name: each[best, np.arange(len(uses))] for name, each in splits.items()}

    def ceilings(self, uses: np.ndarray) -> dict[str, np.ndarray]:
        """Examples a second by resource, under each row of mean uses."""
        with np.errstate(divide="ignore"):
            return {name: 1 / each for name, each in self._seconds(uses).items()}

    def rates(self, uses: np.ndarray) -> np.ndarray:
        return np.min(list(self.ceilings(uses).values()), axis=0)

    def rates_with_slower_cpu(self, uses: np.ndarray, times: float) -> np.ndarray:
        slower = uses.copy()
        slower[:, 2:4] *= times
        return self.rates(slower)

    def predict(self, use: np.ndarray) -> Prediction:
        uses = use[None]
        ceilings = {name: each[0] for name, each in self.ceilings(uses).items()}
        rate = min(ceilings.values())
        shares = use[-len(FORMATS) :] / use[-len(FORMATS) :].sum()
        return Prediction(
            mix={
                name: float(each) for name, each in zip(FORMATS, shares, strict=True) if each > 1e-9
            },
            rate=float(rate),
            binds=tuple(name for name, each in ceilings.items() if each < _NEAR * rate),
            bytes=round(self.sizes(uses)[0]),
            storage_bytes=float(use[1] * self._misses(uses)[0]),
            cpu_seconds=float(self._seconds(uses)["CPU"][0] * (self.conditions.cores or 1)),
        )
