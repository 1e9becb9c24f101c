"""Lets Ctrl-C end waits on slow storage.

Python acts on a signal only on its main thread, and not while that waits in TensorFlow for a batch.
At exit it also waits for other threads. So a thread of ours hears of the signal, and tells both.
"""

import concurrent.futures
import functools
import math
import os
import signal
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future
from typing import Any

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager.core import _NotOkStatusException

from liquid_tf import native

# A server that is merely busy answers within this. custom_ops/engine/feed.cc has the same.
GRACE_SECONDS = 0.25

_coming: Future[None] = Future()
_last = -math.inf


class _OpFailure(_NotOkStatusException):
    """As TensorFlow's own, but making one runs no Python code.

    Before Python 3.12, a KeyboardInterrupt inside that code would reach users as a RuntimeError.
    """

    __init__ = Exception.__init__

    def __getattr__(self, name: str) -> Any:
        try:
            return dict(zip(("message", "code", "payloads"), self.args, strict=False))[name]
        except KeyError:
            raise AttributeError(name) from None


def _listen(pipe: int) -> None:
    global _coming, _last
    while numbers := os.read(pipe, 64):
        # A handler of the user's own may mean to finish the epoch first.
        if (
            signal.SIGINT in numbers
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            pywrap_tfe.TFE_Py_RegisterExceptionClass(_OpFailure)
            native.functions.liquid_interrupt()
            came, _coming, _last = _coming, Future(), time.monotonic()
            came.set_result(None)


def _take_place_of(old: int, new: int) -> None:
    """Python tells one file of signals. Where another library has that place, it keeps it."""
    if (found := signal.set_wakeup_fd(new)) not in (old, new):
        signal.set_wakeup_fd(found)


@functools.cache
def _pipe() -> int:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    threading.Thread(target=_listen, args=(reading,), name="liquid_tf Ctrl-C", daemon=True).start()

    def forget() -> None:  # A child's signals are not ours, and it has no listener.
        _take_place_of(writing, -1)
        _pipe.cache_clear()

    os.register_at_fork(after_in_child=forget)
    return writing


def watch() -> None:
    """Only the main thread can start it."""
    if threading.current_thread() is threading.main_thread():
        _take_place_of(-1, _pipe())


def came_within(seconds: float) -> bool:
    return time.monotonic() - _last < seconds


def wait(answer: Future[Any], seconds: float | None) -> bool:
    """Whether it came in time. Ctrl-C raises here on any thread that Python would wait for."""
    watch()
    ends = [answer] if threading.current_thread().daemon else [answer, _coming]
    if not concurrent.futures.wait(ends, seconds, FIRST_COMPLETED).done:
        return False
    if not concurrent.futures.wait([answer], GRACE_SECONDS).done:
        raise KeyboardInterrupt
    return True
