"""The binding of custom_ops/engine, which reads and decodes batches on threads of its own."""

import ctypes
import secrets
import weakref
from typing import NamedTuple

import numpy as np

from liquid_tf import native
from liquid_tf.loading.fields import Fields, pack
from liquid_tf.native import functions

_Pass = ctypes.c_int64 * 4


class PassStart(NamedTuple):
    """Where a pass over a dataset starts: custom_ops/order/cursor.h."""

    seed: int
    epoch: int
    skip: int = 0
    retry: int = 0


class Totals(NamedTuple):
    """LiquidTotals: what an engine has done since it was opened."""

    bytes_read: int  # From storage.
    cache_hits: int  # Examples.
    cache_misses: int
    cached_bytes: int  # In memory.
    read_wait_nanoseconds: int  # For batches that were still being read.
    skipped: int
    images_for_gpus: int
    # Of those, the ones in our formats that each side decoded, and its time on them and on masks.
    images_on_gpu: int
    gpu_nanoseconds: int
    images_on_cpu: int
    cpu_nanoseconds: int


class Engine:
    """An open request. Each worker that it serves has a cursor in it."""

    def __init__(self, fields: Fields) -> None:
        self.id = secrets.randbits(62)  # Not from `random`, whose seed users set.
        self.request = pack({"id": self.id, **fields})
        self._handle = ctypes.c_void_p()
        size = ctypes.c_size_t(len(self.request))
        native.check(functions.liquid_open(self.request, size, True, ctypes.byref(self._handle)))
        weakref.finalize(self, functions.liquid_close, self._handle).atexit = False

    def totals(self) -> Totals:
        totals = np.zeros(len(Totals._fields), np.int64)
        native.check(functions.liquid_totals(self._handle, totals.ctypes))
        return Totals(*totals.tolist())

    def next_pass(self, worker: int) -> PassStart:
        start = _Pass()
        functions.liquid_next_pass(self._handle, ctypes.c_int64(worker), start)
        return PassStart(*start)

    def move_cursor(self, worker: int, start: PassStart) -> None:
        functions.liquid_move_cursor(self._handle, ctypes.c_int64(worker), _Pass(*start))

    def close_pass(self, worker: int) -> None:
        """From now on, no branch joins a pass that has begun."""
        functions.liquid_close_pass(self._handle, ctypes.c_int64(worker))
