"""A split's native reader, custom_ops/reading/reader.h: its I/O threads, cache and read-ahead."""

import ctypes
import os
import secrets
import tempfile
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from liquid_tf import interrupts, native
from liquid_tf.loading import cache, opening, remote_reads
from liquid_tf.loading.fetched import PIXELS, Payloads
from liquid_tf.loading.options import Options
from liquid_tf.loading.recipe import Recipe
from liquid_tf.locations import Location
from liquid_tf.native import ops
from liquid_tf.remote import CONNECTIONS, RemotePath
from liquid_tf.storage.index import row_type


class BatchPlan(NamedTuple):
    key: tf.Tensor  # The worker, the seed, and the step's number or else -1.
    rows: tf.Tensor
    examples: tf.Tensor
    placements: tf.Tensor
    blocks: tf.Tensor  # As Blocks.at gives them, or none.


class Totals(NamedTuple):
    bytes_read: int  # From storage.
    cache_hits: int  # Examples.
    cache_misses: int
    cached_bytes: int  # In memory.
    seconds_waited: float  # For batches that were still being read.


class Reader:
    def __init__(
        self, folder: Location, name: str, recipe: Recipe, options: Options, processes: float
    ) -> None:
        """`name` is the split's, and `processes` share each of its epochs."""
        self.folder, self.schema, self.split = folder, recipe.schema, recipe.manifest.splits[name]
        self.tolerates_damage = options.on_error == "skip"
        self.repacks = bool(options.cache_bytes) and options.cache_folder is None
        self._parts = recipe.parts
        if not self.tolerates_damage:
            opening.check_shards(folder, self.schema, self.split)
        cache_folder = cache.own_folder(options, folder, name, self.split)
        self.index_folder = self._local_index(cache_folder)
        if remote := isinstance(folder, RemotePath):
            remote_reads.start()
        if options.max_read_rate:
            interrupts.watch()

        # Not from `random`, whose seed users set.
        self._number = ctypes.c_int64(secrets.randbits(62))
        native.functions.liquid_reader_hold(self._number)
        weakref.finalize(self, native.functions.liquid_reader_release, self._number)
        # custom_ops/ops/reader_ops.cc reads these.
        paths = [cache_folder or "", *(folder / shard.name for shard in self.split.shards)]
        numbers = [
            *(self._number.value, remote, options.max_read_rate or 0, CONNECTIONS),
            *(options.cache_bytes, self.tolerates_damage),
            *(shard.size for shard in self.split.shards),
            *cache.admitted_bytes(self.split, options, processes),
            *(n for part in self._parts for n in (self.schema.parts.index(part), part in PIXELS)),
        ]
        self._settings = [os.fsencode(str(path)) for path in paths], [int(n) for n in numbers]

    def _local_index(self, cache_folder: Path | None) -> Path:
        if isinstance(self.folder, Path):
            opening.warm_index(self.folder / self.split.index)
            return self.folder
        if cache_folder is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="liquid_tf-")
            weakref.finalize(self, self._scratch.cleanup)
        target = cache_folder or Path(self._scratch.name)
        opening.copy_index(self.folder, self.schema, self.split, target)
        return target

    def totals(self) -> Totals:
        totals = np.zeros(5, np.int64)
        native.functions.liquid_reader_totals(self._number, totals.ctypes)
        read, hits, misses, cached, nanoseconds = totals.tolist()
        return Totals(read, hits, misses, cached, nanoseconds * 1e-9)

    # The rest add ops to a graph.

    def rows(self, examples: tf.Tensor) -> tf.Tensor:
        index = os.fsencode(self.index_folder / self.split.index)
        words = row_type(self.schema).itemsize // 4
        return ops.liquid_rows(index, examples, words=words, salt=self.split.salt)

    def wanted(self, key: tf.Tensor, most: int) -> tf.Tensor:
        """The numbers of the steps to start now, for up to `most` to be on their way."""
        return ops.liquid_wanted(*self._settings, key, most)

    def start(self, plan: BatchPlan) -> None:
        ops.liquid_start(*self._settings, *plan)

    def wait(self, key: tf.Tensor) -> None:
        def a_moment(since: tf.Tensor | int) -> list[tf.Tensor]:
            return [ops.liquid_await(*self._settings, key, since)]

        tf.while_loop(lambda since: since != 0, a_moment, a_moment(0))

    def fetch(
        self, plan: BatchPlan, defer: bool
    ) -> tuple[dict[str, Payloads], tf.Tensor, tf.Tensor]:
        """Each part's payloads. Also gives each example's damage, and whether to `keep` it.

        With `defer`, pixels may be left for an assemble op in the same function to read.
        """
        parts, damage = {}, tf.zeros_like(plan.examples, tf.string)
        if not self._parts:
            return {}, damage, tf.zeros_like(plan.examples, tf.bool)
        *lists, repack = ops.liquid_fetch(*self._settings, *plan, N=len(self._parts), defer=defer)
        repack.set_shape([None])
        for part, *outputs in zip(self._parts, *lists, strict=True):
            for output, shape in zip(outputs, ([None], [None, 4], [None], [None]), strict=True):
                output.set_shape(shape)
            parts[part] = Payloads(*outputs[:3])
            damage = tf.where(damage == "", outputs[3], damage)
        return parts, damage, repack

    def keep(self, example: tf.Tensor, packed: tf.Tensor) -> tf.Tensor:
        """Gives the cache a `source` image as `packed`. The result is True, and must be used."""
        return ops.liquid_keep(*self._settings, example, packed)


@dataclass(frozen=True, kw_only=True)
class SharedOptions(Options):
    """What `distribute` passes as `options`, so that this process's replicas have one reader."""

    replicas: int
    readers: list[Reader] = field(default_factory=list, init=False)


def open_reader(
    folder: Location, name: str, recipe: Recipe, options: Options, workers: int
) -> Reader:
    if not isinstance(options, SharedOptions):
        return Reader(folder, name, recipe, options, workers)
    if not options.readers:
        options.readers.append(Reader(folder, name, recipe, options, workers / options.replicas))
    return options.readers[0]
