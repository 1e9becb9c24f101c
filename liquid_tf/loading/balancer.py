"""Runs the policy for one pipeline: measures host and device, and moves work between them."""

import ctypes
import threading
import weakref
from collections import deque

import numpy as np
import tensorflow as tf

from liquid_tf import native
from liquid_tf.loading.assemble import assemble_images
from liquid_tf.loading.decode import Pending, Work, with_ready
from liquid_tf.loading.policy import Balance, Reading, rebalance
from liquid_tf.loading.recipe import Recipe

native.functions.liquid_meter_open.restype = ctypes.c_int64


class Meter:
    """Reads one of the counters in custom_ops/ops/meter.h."""

    def __init__(self) -> None:
        self.number: int = native.functions.liquid_meter_open()
        self._last = np.zeros(3, np.int64)
        weakref.finalize(self, native.functions.liquid_meter_close, ctypes.c_int64(self.number))

    def totals(self) -> np.ndarray:
        totals = np.zeros(3, np.int64)
        native.functions.liquid_meter_read(ctypes.c_int64(self.number), totals.ctypes)
        return totals

    def read(self) -> tuple[int, int, float]:
        """The batches, examples and seconds since the last call."""
        before, self._last = self._last, self.totals()
        batches, examples, nanoseconds = (self._last - before).tolist()
        return batches, examples, nanoseconds * 1e-9


class Balancer:
    """Decides, batch by batch, how many of the images in our formats the host decodes itself."""

    def __init__(self, host_cores: float) -> None:
        self.host, self.device = Meter(), Meter()
        self.images = self.images_on_device = 0  # So far, with `source` images.
        self._cores = host_cores
        self._balance = Balance.even(2)
        self._owed = 0.0  # The fraction of an example that rounding has kept from the host.
        # The examples in each batch on its way to the device. Bounded, because batches that a
        # dropped iterator held never arrive.
        self._queue: deque[int] = deque(maxlen=8)
        self._lock = threading.Lock()

    def _host_count(
        self, images: np.ndarray, movable: np.ndarray, seconds_so_far: np.ndarray
    ) -> np.int64:
        with self._lock:
            _, on_host, host_seconds = self.host.read()
            arrived, on_device, device_seconds = self.device.read()
            for _ in range(min(arrived, len(self._queue))):
                self._queue.popleft()
            other = float(seconds_so_far) / self._cores
            readings = (
                Reading(on_host, host_seconds / self._cores, other_seconds=other),
                Reading(on_device, device_seconds, queued=sum(self._queue)),
            )
            self._balance = rebalance(self._balance, readings, int(movable))
            count, self._owed = divmod(self._owed + self._balance.shares[0] * int(movable), 1)
            self._queue.append(int(movable - count))
            self.images += int(images)
            self.images_on_device += self._queue[-1]
            return np.int64(count)

    def take_host_share(self, recipe: Recipe, work: Work, started: tf.Tensor) -> Work:
        """Decodes the host's share. `started` is when the host began on this batch."""
        if "image" not in work.pixels:
            return work
        images = work.pixels["image"]
        movable = tf.where(images.slots[:, 0] == native.EXCERPT)[:, 0]
        with tf.control_dependencies([images.ready, images.excerpts]):
            seconds = tf.timestamp() - started
        total = tf.size(movable, tf.int64)
        count = tf.numpy_function(
            self._host_count, [tf.shape(images.slots)[0], total, seconds], tf.int64
        )
        # The last ones, so that the device's bytes are a prefix and need no copy.
        which = movable[total - tf.reshape(count, []) :]
        slots, placements = tf.gather(images.slots, which), tf.gather(work.placements, which)
        pixels = assemble_images(
            recipe, images._replace(slots=slots), placements, work.size, self.host.number
        )
        kept = tf.size(images.excerpts, tf.int64) - tf.reduce_sum(slots[:, 2])
        images = with_ready(
            Pending(images.excerpts[:kept], images.ready, images.slots), which, pixels
        )
        return work._replace(pixels={**work.pixels, "image": images})
