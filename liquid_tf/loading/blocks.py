"""shuffle="blocks": the order of custom_ops/geometry/blocks.h, as examples and byte ranges."""

import numpy as np
import tensorflow as tf

from liquid_tf.loading.reader import Reader
from liquid_tf.native import ops
from liquid_tf.storage.index import check_index_size, damaged_index, read_index

# A block is measured in pixels, so that the order does not depend on the mix. This makes requests
# of about 1.5 MB of JPEGs or 4 MB of packed photos. Users' seeds depend on it.
_BLOCK_PIXEL_BYTES = 8 << 20


class Blocks:
    """A place is a record's number, counting through all of the split's shards."""

    def __init__(self, reader: Reader, together: int) -> None:
        """`together` is the size of the workers' joint batch."""
        schema, split = reader.schema, reader.split
        self._together = together
        self._edges = np.cumsum([0, *(shard.records for shard in split.shards)])
        self._shard_starts = np.cumsum([0, *(shard.size for shard in split.shards)])
        check_index_size(reader.index_folder, schema, split)
        examples, starts = np.full(split.length, -1), np.empty(split.length + 1, np.int64)
        starts[-1], pixels = self._shard_starts[-1], 0
        for first, rows in read_index(reader.index_folder, schema, split):
            shards = rows["shard"]
            places = self._edges[shards] + rows["record"]
            examples[places] = first + np.arange(len(rows))
            starts[places] = self._shard_starts[shards] + rows["offset"].astype(np.int64)
            pixels += int(rows["height"].astype(np.int64) @ rows["width"])
        if examples.min() < 0:  # Two rows name one record.
            raise damaged_index(reader.folder, split)
        self._block = max(1, _BLOCK_PIXEL_BYTES * split.length // (pixels * schema.pixel_bytes))
        with tf.device("/CPU:0"):
            self._examples, self._starts = tf.constant(examples), tf.constant(starts)

    def at(
        self, seed: tf.Tensor, epoch: tf.Tensor, positions: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The examples, and for each its block: its offset in the shard, bytes and examples."""
        places = ops.liquid_blocks(
            seed, epoch, positions, self._edges, together=self._together, block=self._block
        )
        place, first, end = tf.unstack(places, axis=1)
        shard = tf.searchsorted(self._edges, place, side="right") - 1
        begin = tf.gather(self._starts, first)
        offset = begin - tf.gather(self._shard_starts, shard)
        size = tf.gather(self._starts, end) - begin
        return tf.gather(self._examples, place), tf.stack([offset, size, end - first], axis=1)
