"""Takes a batch from the engine, and lends its arrays by DLPack: custom_ops/engine/dlpack.cc."""

import ctypes
import importlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from liquid_tf.base import native
from liquid_tf.base.native import functions
from liquid_tf.loading.engine import Engine
from liquid_tf.loading.request import Output

_ON_CPU, _ON_CUDA = 1, 2
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}  # By NumPy's kind.
_BFLOAT = 4
_DEFAULT_STREAM = 1
# By whether the tensor has a version. A capsule keeps a pointer to its name.
_CAPSULE_NAMES = (b"dltensor", b"dltensor_versioned")

# Prototypes of our own, since other libraries set the types of those in `ctypes.pythonapi`.
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_has_name = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)

_Export = ctypes.c_int64 * 4  # LiquidExport.


class Key(NamedTuple):
    """LiquidKey: it names one batch."""

    worker: int
    seed: int
    epoch: int
    step: int
    retry: int
    gpu: int  # CUDA's number, or -1 for the host.
    serial: int = 0


_Key = ctypes.c_int64 * len(Key._fields)


class _Description(ctypes.Structure):
    """LiquidOutput."""

    _fields_ = (
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("bytes", ctypes.c_size_t),
        ("string_ends", ctypes.POINTER(ctypes.c_int64)),
        ("on_host", ctypes.c_int),
    )


def numpy_type(name: str) -> Any:
    """NumPy has no bfloat16 of its own."""
    return importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name


class Array:
    """One output of a batch, for a `from_dlpack`. It is valid only while `take` converts it."""

    def __init__(self, batch: ctypes.c_void_p, number: int, output: Output, gpu: int) -> None:
        self._batch, self._number = batch, ctypes.c_size_t(number)
        self.output, self.gpu = output, gpu
        self._capsules: list[tuple[object, ctypes.c_void_p, bool]] = []

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_ON_CPU, 0) if self.gpu < 0 else (_ON_CUDA, self.gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """On a GPU, work that is queued on `stream` from now on finds the array filled."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("liquid_tf lends an array only where it lies, and without a copy.")
        dtype, versioned = self.output.dtype, bool(max_version and max_version[0] >= 1)
        code = _BFLOAT if dtype == "bfloat16" else _TYPE_CODES[np.dtype(dtype).kind]
        how = _Export(code, 8 * self.output.item_bytes, versioned, stream or _DEFAULT_STREAM)
        tensor = ctypes.c_void_p()
        native.check(
            functions.liquid_export_output(self._batch, self._number, how, ctypes.byref(tensor))
        )
        capsule = _new_capsule(tensor, _CAPSULE_NAMES[versioned], None)
        self._capsules.append((capsule, tensor, versioned))
        return capsule

    def close(self) -> None:
        """A consumer renames the capsule that it takes. The others are ours to delete."""
        for capsule, tensor, versioned in self._capsules:
            if _has_name(capsule, _CAPSULE_NAMES[versioned]):
                functions.liquid_delete_export(tensor, versioned)

    def as_numpy(self) -> Any:
        """It is copied only if it lies on a GPU."""
        if self.gpu >= 0:
            return self.copy_to_host()
        if (output := self.output).dtype != "bfloat16":
            return np.from_dlpack(self)
        self.output = replace(output, dtype="uint16")  # NumPy refuses DLPack's bfloat16.
        return np.from_dlpack(self).view(numpy_type(output.dtype))

    def copy_to_host(self) -> Any:
        """As a NumPy array. Strings are `bytes`, as in `as_numpy_iterator`."""
        found = _Description()
        functions.liquid_describe_output(self._batch, self._number, ctypes.byref(found))
        data = np.empty(found.bytes, np.uint8)
        native.check(functions.liquid_copy_output(self._batch, self._number, data.ctypes))
        shape = found.shape[: found.rank]
        if self.output.dtype != "string":
            return data.view(numpy_type(self.output.dtype)).reshape(shape)
        text, edges = data.tobytes(), [0, *found.string_ends[: math.prod(shape)]]
        strings = [text[begin:end] for begin, end in itertools.pairwise(edges)]
        return np.array(strings, object).reshape(shape)[()]


def take(
    engine: Engine, key: Key, outputs: Sequence[Output], convert: Callable[[Array], Any]
) -> list[Any]:
    """Waits for the batch. Strings and row splits come as NumPy's, and not through `convert`."""
    batch, values = ctypes.c_void_p(), []
    try:
        native.check(
            functions.liquid_take_for_export(engine.handle, _Key(*key), ctypes.byref(batch))
        )
        for number, output in enumerate(outputs):
            array = Array(batch, number, output, key.gpu)
            try:
                values.append(array.copy_to_host() if output.always_on_host else convert(array))
            finally:
                array.close()
    finally:
        functions.liquid_release_batch(batch)
    return values
