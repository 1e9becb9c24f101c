"""The threads that answer custom_ops/io/remote.h, for all datasets of this process."""

import atexit
import ctypes
import functools
import os
import threading
import time
from contextlib import suppress

from liquid_tf import interrupts
from liquid_tf.native import functions
from liquid_tf.remote import CONNECTIONS, RemotePath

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
def start() -> None:
    servers = _Servers()
    servers.restart()
    os.register_at_fork(after_in_child=servers.restart)
    atexit.register(servers.stop)
