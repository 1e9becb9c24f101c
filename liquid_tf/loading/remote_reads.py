"""The threads that answer custom_ops/reading/remote.h, for all datasets of this process."""

import atexit
import ctypes
import functools
import os
import threading
import time

from liquid_tf import interrupts, native
from liquid_tf.remote import CONNECTIONS, RemotePath

# At exit, reads that are under way get this long, but not after Ctrl-C. A thread that returned
# from TensorFlow into an interpreter that has ended would abort the process.
_EXIT_SECONDS = 10

native.functions.liquid_remote_take.restype = ctypes.c_bool
native.functions.liquid_remote_answer.argtypes = (
    ctypes.c_uint64,
    ctypes.c_bool,
    ctypes.c_char_p,
    ctypes.c_size_t,
)


class _Request(ctypes.Structure):
    _fields_ = (
        ("number", ctypes.c_uint64),
        ("offset", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("url", ctypes.c_char * 4096),
    )


def _answer(request: _Request) -> None:
    try:
        path = RemotePath(os.fsdecode(request.url))
        failed, data = False, path.read_range(request.offset, request.size)
    except Exception as error:  # Whatever it is, the request must not wait for ever.
        failed, data = True, str(error).encode(errors="backslashreplace")
    native.functions.liquid_remote_answer(request.number, failed, data, len(data))


def _serve() -> None:
    request = _Request()
    while native.functions.liquid_remote_take(ctypes.byref(request)):
        _answer(request)


def _stop(threads: list[threading.Thread]) -> None:
    native.functions.liquid_remote_close()
    patience = interrupts.GRACE_SECONDS if interrupts.came_within(_EXIT_SECONDS) else _EXIT_SECONDS
    deadline = time.monotonic() + patience
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


@functools.cache
def start() -> None:
    threads = [
        threading.Thread(target=_serve, name="liquid_tf remote read", daemon=True)
        for _ in range(CONNECTIONS)
    ]
    for thread in threads:
        thread.start()
    atexit.register(_stop, threads)
