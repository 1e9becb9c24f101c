"""Lets Ctrl-C end waits on slow storage.

Python handles a signal only on its main thread, and not while that waits in native code for a
batch. At exit it also waits for other threads. So a thread of ours listens for the signal, and ends
both kinds of wait.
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

from liquid_tf.base import native, tf_compat

# A server that is merely busy answers within this. custom_ops/engine/feed.cc has the same.
GRACE_SECONDS = 0.25

_next_interrupt: Future[None] = Future()
_last_interrupt_at = -math.inf


def _listen(pipe: int) -> None:
    global _next_interrupt, _last_interrupt_at
    while numbers := os.read(pipe, 64):
        # A handler of the user's own may mean to finish the epoch first.
        if (
            signal.SIGINT in numbers
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            tf_compat.keep_keyboard_interrupts()
            native.functions.liquid_interrupt()
            _last_interrupt_at = time.monotonic()
            this_interrupt, _next_interrupt = _next_interrupt, Future()
            this_interrupt.set_result(None)


def _replace_wakeup_fd(old: int, new: int) -> None:
    """Python reports signals to one file descriptor. One that another library has set stays."""
    if (found := signal.set_wakeup_fd(new)) not in (old, new):
        signal.set_wakeup_fd(found)


@functools.cache
def _pipe() -> int:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    threading.Thread(target=_listen, args=(reading,), name="liquid_tf Ctrl-C", daemon=True).start()

    def forget() -> None:  # A child's signals are not ours, and it has no listener.
        _replace_wakeup_fd(writing, -1)
        _pipe.cache_clear()

    os.register_at_fork(after_in_child=forget)
    return writing


def watch() -> None:
    """Starts to listen for Ctrl-C. It does nothing unless the main thread calls it."""
    if threading.current_thread() is threading.main_thread():
        _replace_wakeup_fd(-1, _pipe())


def came_within(seconds: float) -> bool:
    return time.monotonic() - _last_interrupt_at < seconds


def wait(answer: Future[Any], seconds: float | None) -> bool:
    """Returns whether the answer came in time. Ctrl-C raises here, unless this is a daemon."""
    watch()
    ends = [answer]
    if not threading.current_thread().daemon:
        ends.append(_next_interrupt)
    if not concurrent.futures.wait(ends, seconds, FIRST_COMPLETED).done:
        return False
    if not concurrent.futures.wait([answer], GRACE_SECONDS).done:
        raise KeyboardInterrupt
    return True


def sleep(seconds: float, since: float) -> None:
    """Ctrl-C ends it as it ends `wait`, also one that came earlier but after the time `since`."""
    if _last_interrupt_at > since and not threading.current_thread().daemon:
        raise KeyboardInterrupt
    wait(Future(), seconds)
