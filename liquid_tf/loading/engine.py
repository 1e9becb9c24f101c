"""The binding of custom_ops/engine, which reads and decodes batches on threads of its own."""

import atexit
import ctypes
import functools
import os
import secrets
import threading
import time
import weakref
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from liquid_tf.base import interrupts, native
from liquid_tf.base.native import Fields, functions, pack
from liquid_tf.base.remote import CONNECTIONS, RemotePath


class PassStart(NamedTuple):
    """Where a pass over a dataset starts: custom_ops/order/cursor.h."""

    seed: int
    epoch: int
    skip: int = 0
    retry: int = 0


class _Pass(ctypes.Structure):
    _fields_ = native.integers(*PassStart._fields)


class Totals(NamedTuple):
    """LiquidTotals: what an engine has done since it was opened."""

    bytes_read: int  # From storage.
    cache_hits: int  # Examples.
    cache_misses: int
    cached_bytes: int  # In memory.
    read_wait_nanoseconds: int  # For batches that were still being read.
    skipped: int
    images_for_gpus: int
    # How many of those the GPU and the CPU decoded from our formats, and how long each took.
    images_on_gpu: int
    gpu_nanoseconds: int
    images_on_cpu: int
    cpu_nanoseconds: int


class Engine:
    """An open request. Each worker that it serves has a cursor in it."""

    def __init__(self, fields: Fields) -> None:
        self.id = secrets.randbits(62)  # Not from `random`, whose seed users set.
        self._request = pack({"id": self.id, **fields})
        self.handle = ctypes.c_void_p()
        size = ctypes.c_size_t(len(self._request))
        native.check(functions.liquid_open(self._request, size, True, ctypes.byref(self.handle)))
        self.close = weakref.finalize(self, functions.liquid_close, self.handle)
        self.close.atexit = False

    def release_request(self) -> bytes:
        """Returns the request, and keeps it no longer, since it may have an entry per example."""
        request, self._request = self._request, b""
        return request

    def totals(self) -> Totals:
        totals = np.zeros(len(Totals._fields), np.int64)
        native.check(functions.liquid_totals(self.handle, totals.ctypes))
        return Totals(*totals.tolist())

    def next_pass(self, worker: int) -> PassStart:
        start = _Pass()
        functions.liquid_next_pass(self.handle, ctypes.c_int64(worker), ctypes.byref(start))
        return PassStart(start.seed, start.epoch, start.skip, start.retry)

    def move_cursor(self, worker: int, start: PassStart) -> None:
        named = _Pass(**start._asdict())
        functions.liquid_move_cursor(self.handle, ctypes.c_int64(worker), ctypes.byref(named))

    def begin_pass(self, worker: int, epochs: int, shared: bool) -> PassStart:
        start, numbers = _Pass(), map(ctypes.c_int64, (worker, 0, epochs))
        functions.liquid_begin_pass(self.handle, *numbers, shared, ctypes.byref(start))
        return PassStart(start.seed, start.epoch, start.skip, start.retry)

    def finish_epochs(self, worker: int, epochs: int) -> None:
        functions.liquid_finish_epochs(self.handle, *map(ctypes.c_int64, (worker, epochs)))

    def close_pass(self, worker: int) -> None:
        """Makes the next branch that is pulled start a new epoch, and not join the open one."""
        functions.liquid_close_pass(self.handle, ctypes.c_int64(worker))


# At exit, reads that are under way get this long, but not after Ctrl-C. A thread that returned
# from TensorFlow into an interpreter that has ended would abort the process.
_EXIT_SECONDS = 10

functions.liquid_answer_remote_read.argtypes = (
    ctypes.c_uint64,
    ctypes.c_int,
    ctypes.c_char_p,
    ctypes.c_size_t,
)


class _Read(ctypes.Structure):
    _fields_ = (
        ("number", ctypes.c_uint64),
        ("offset", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("url", ctypes.c_char_p),
    )


def _answer(read: _Read) -> None:
    try:
        failed, data = False, RemotePath(os.fsdecode(read.url)).read_range(read.offset, read.size)
    except Exception as error:  # Whatever it is, the read must not wait for ever.
        failed, data = True, str(error).encode(errors="backslashreplace")
    functions.liquid_answer_remote_read(read.number, failed, data, len(data))


class _Servers:
    """Each thread that takes its first read starts the next, so a forked child starts with one."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []

    def restart(self) -> None:
        self._threads = []
        self._add()

    def _add(self) -> None:
        thread = threading.Thread(target=self._serve, name="liquid_tf remote read", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _serve(self) -> None:
        read, first = _Read(), True
        while functions.liquid_take_remote_read(ctypes.byref(read)) == 0:
            if first and len(self._threads) < CONNECTIONS:
                with suppress(RuntimeError):  # Those that there are do the work.
                    self._add()
            first = False
            _answer(read)

    def stop(self) -> None:
        functions.liquid_close_remote_reads()
        interrupted = interrupts.came_within(_EXIT_SECONDS)
        deadline = time.monotonic() + (interrupts.GRACE_SECONDS if interrupted else _EXIT_SECONDS)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))


@functools.cache
def start_remote_reads() -> None:
    servers = _Servers()
    servers.restart()
    os.register_at_fork(after_in_child=servers.restart)
    atexit.register(servers.stop)
