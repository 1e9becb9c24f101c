import ctypes
import logging
import os

import pytest

from liquid_tf.loading import gpus, kernels, selftest

if "LIQUID_TF_STAND_IN_GPU" not in os.environ:
    pytest.exit("These tests need the stand-in driver. Run `make test-gpu`.")


class Driver:
    """tests/stand_in_gpu/controls.h."""

    _COUNTS = ("pinned_uploads", "pageable_uploads", "downloads", "launches", "waits_for_training")

    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")

    def counts(self):
        counts = (ctypes.c_int64 * len(self._COUNTS))()
        self._library.stand_in_count(counts)
        return dict(zip(self._COUNTS, counts, strict=True))

    def hold_training(self, held):
        self._library.stand_in_hold_training(held)

    def record_contexts(self, can):
        self._library.stand_in_record_contexts(can)

    def device_bytes(self):
        self._library.stand_in_device_bytes.restype = ctypes.c_int64
        return self._library.stand_in_device_bytes()

    def set_speed(self, seconds_a_block=1e-8, bytes_a_second=50e9):
        self._library.stand_in_set_speed(*map(ctypes.c_double, (seconds_a_block, bytes_a_second)))


@pytest.fixture
def driver():
    yield (own := Driver())
    own.hold_training(False)
    own.record_contexts(True)
    own.set_speed()


@pytest.fixture
def notices(caplog):
    """What liquid_tf has said in this test."""
    gpus.say_once.cache_clear()
    caplog.set_level(logging.WARNING, "liquid_tf")
    return lambda: [record.getMessage() for record in caplog.records if record.name == "liquid_tf"]


@pytest.fixture
def new_process(monkeypatch):
    """Forgets what this process has found out."""

    def forget():
        for cached in (gpus.load_kernels, selftest.failure, gpus.say_once, kernels._nvrtc):
            cached.cache_clear()

    forget()
    yield forget
    monkeypatch.undo()
    forget()
