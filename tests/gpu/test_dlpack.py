"""`Loader` on a GPU. No real PyTorch runs on the stand-in, so a small consumer takes its place."""

import ctypes
import itertools
import sys
import time
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest
from support import EVERYTHING, assert_same, totals

from liquid_tf import Loader
from liquid_tf.loading import selftest

cuda = ctypes.CDLL("libcuda.so.1")
python = ctypes.PyDLL(None)
python.PyCapsule_GetPointer.restype = c_void_p
USED = b"used_dltensor"


class Managed(ctypes.Structure):
    """DLManagedTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("type", c_uint8 * 4),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("offset", c_int64),
        ("owner", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
    )


def new_stream(gpu):
    context, stream = c_void_p(), c_void_p()
    cuda.cuDevicePrimaryCtxRetain(byref(context), gpu)
    cuda.cuCtxPushCurrent_v2(context)
    assert cuda.cuStreamCreate(byref(stream), 1) == 0
    cuda.cuCtxPopCurrent_v2(byref(context))
    return stream


class Tensor:
    """As in PyTorch and JAX, it calls the deleter while its work may still be queued."""

    def __init__(self, array):
        self.device = array.__dlpack_device__()
        self.stream = new_stream(self.device[1])  # JAX, too, names another for each array.
        capsule = ctypes.py_object(array.__dlpack__(stream=self.stream.value))
        self._managed = Managed.from_address(python.PyCapsule_GetPointer(capsule, b"dltensor"))
        python.PyCapsule_SetName(capsule, USED)
        self.address = self._managed.data
        assert tuple(self._managed.device) == self.device and self.address % 256 == 0

    def __del__(self):
        self._managed.deleter(ctypes.addressof(self._managed))

    def movedim(self, *_):
        return self

    def queue_read(self, stream=None):
        """Returns a function that waits for the values."""
        managed, stream, pinned = self._managed, stream or self.stream, c_void_p()
        code, bits = managed.type[:2]
        values = np.empty(managed.shape[: managed.rank], f"{'iuf'[code]}{bits // 8}")
        size, context = c_size_t(values.nbytes), c_void_p()
        cuda.cuDevicePrimaryCtxRetain(byref(context), self.device[1])
        cuda.cuCtxPushCurrent_v2(context)
        cuda.cuMemHostAlloc(byref(pinned), c_size_t(values.nbytes + 1), 0)
        assert cuda.cuMemcpyDtoHAsync_v2(pinned, c_void_p(self.address), size, stream) == 0
        cuda.cuCtxPopCurrent_v2(byref(context))

        def wait():
            cuda.cuStreamSynchronize(stream)
            ctypes.memmove(values.ctypes.data, pinned, values.nbytes)
            return values

        return wait

    def __array__(self, *_, **__):
        return self.queue_read()()


@pytest.fixture(autouse=True)
def torch(monkeypatch):
    def from_dlpack(array):
        if array.__dlpack_device__()[0] == 2:
            return Tensor(array)
        values = np.from_dlpack(array)
        own = SimpleNamespace(to=lambda device, non_blocking: (device, values))
        own.movedim = lambda *_: own
        return own

    gpus = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 2,
        current_device=lambda: 0,
    )
    fake = SimpleNamespace(__version__="a stand-in", cuda=gpus, from_dlpack=from_dlpack)
    monkeypatch.setitem(sys.modules, "torch", fake)
    return fake


SMALL = {"image_size": 24, "batch_size": 3, "remainder": "drop", "seed": 0, "epochs": 3}


@pytest.mark.parametrize(
    "arguments",
    [{"remainder": "pad"}, {"features": ("name", "image"), "batch_size": 4, "shard": (3, 4)}],
)
def test_kept_batches_equal_the_cpus_and_come_in_pinned_uploads(annotated, driver, arguments):
    arguments, before = EVERYTHING | arguments | {"epochs": 2}, driver.counts()
    loader = Loader(annotated, framework="torch", device="gpu:1", **arguments)
    kept, after = list(loader), driver.counts()
    assert kept[0][1].device == (2, 1) and totals(loader).images_on_gpu > 0
    for name in ("pageable_uploads", "waits_for_training"):
        assert after[name] == before[name]
    assert_same(kept, Loader(annotated, **arguments))


@pytest.mark.parametrize(("gpu", "records_contexts"), [(0, True), (1, False)])
def test_memory_is_reused_only_after_the_work_that_was_queued_on_it(
    mixed, driver, gpu, records_contexts
):
    driver.record_contexts(records_contexts)
    unnamed, reads, addresses = new_stream(gpu), [], set()
    before = driver.counts()["waits_for_training"]
    loader = Loader(mixed, framework="torch", device=f"gpu:{gpu}", **SMALL)
    for images, _ in loader:
        cuda.cuStreamSynchronize(images.stream)
        reads.append(images.queue_read(unnamed))
        addresses.add(images.address)
    waits = driver.counts()["waits_for_training"] - before - len(reads)
    assert len(addresses) < len(reads) * 2 / 3 and (waits == 0) == records_contexts
    assert_same([read() for read in reads], [images for images, _ in Loader(mixed, **SMALL)])


def test_a_dropped_loader_frees_its_memory(mixed, driver):
    before = driver.device_bytes()
    loader = Loader(mixed, framework="torch", device="gpu", **SMALL | {"image_size": 200})
    list(itertools.islice(loader, 2))
    assert driver.device_bytes() > before
    del loader
    deadline = time.monotonic() + 20  # Batches that were begun ahead hold the queue for a moment.
    while driver.device_bytes() > before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert driver.device_bytes() <= before


def test_auto_takes_the_ranks_gpu_after_a_proof(numbered, torch, new_process, monkeypatch):
    proofs = []
    monkeypatch.setattr(selftest, "failure", lambda proof: proofs.append(proof.arguments[1:]))

    def device():
        return next(iter(Loader(numbered, framework="torch")))[0].device

    assert device() == (2, 0)
    torch.cuda.current_device = lambda: 1
    assert device() == (2, 1)
    torch.cuda.current_device = lambda: 0
    for name, value in (("RANK", "3"), ("LOCAL_RANK", "1"), ("WORLD_SIZE", "4")):
        monkeypatch.setenv(name, value)
    assert device() == (2, 1)
    assert proofs == [("torch", "gpu:0"), ("torch", "gpu:1"), ("torch", "gpu:1")]


def test_after_a_failed_proof_the_cpu_decodes_and_the_framework_uploads(
    mixed, new_process, monkeypatch, notices
):
    monkeypatch.setattr(selftest, "run_proof", lambda proof: ("wrong pixels", False))
    loader = Loader(mixed, framework="torch", **SMALL)
    devices, values = zip(*itertools.chain(*loader), strict=True)
    assert set(devices) == {"cuda:0"} and totals(loader).images_for_gpus == 0
    assert_same(values, Loader(mixed, **SMALL))
    assert ["liquid_tf.loading.proof torch gpu:0" in text for text in notices()] == [True]


def test_the_proof_passes_without_tensorflow(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported.')")
    monkeypatch.syspath_prepend(tmp_path)
    proof = selftest.Proof(("liquid_tf.loading.proof", "numpy", "gpu:0"), "")
    assert selftest.run_proof(proof) == (None, True)
