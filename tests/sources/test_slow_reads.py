"""Small reads of many files, on fast and on slow storage."""

import threading
import time
from functools import partial

from liquid_tf.sources.tree import mapped


def test_only_slow_local_reads_get_threads_and_the_order_stays():
    def read(seconds, number):
        if seconds:
            time.sleep(seconds)
        return number, threading.current_thread() is threading.main_thread()

    for seconds, is_last_on_caller in ((0, True), (0.0015, False)):
        numbers, on_caller = zip(*mapped(partial(read, seconds), range(150), False), strict=True)
        assert numbers == tuple(range(150)) and on_caller[0] and on_caller[-1] == is_last_on_caller
