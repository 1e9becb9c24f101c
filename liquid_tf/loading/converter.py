"""Converts the files of a folder when the engine asks for them: custom_ops/io/converter.h."""

import atexit
import ctypes
import functools
import weakref
from collections.abc import Callable

import numpy as np

from liquid_tf.base import native
from liquid_tf.base.errors import DamageError
from liquid_tf.base.native import functions
from liquid_tf.loading.engine import Engine
from liquid_tf.loading.recipe import Recipe
from liquid_tf.loading.selection import Selection
from liquid_tf.loading.unconverted import UnconvertedSplit
from liquid_tf.storage.index import row_type
from liquid_tf.storage.records import span_checksum

_Convert = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
# It keeps the interpreter's lock, which costs less than waiting for it again.
_answer = ctypes.PYFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_size_t
)(("liquid_answer_conversion", functions))


class _Converter:
    """Serves one engine."""

    def __init__(self, selection: Selection, recipe: Recipe) -> None:
        self._selection, self._recipe = selection, recipe
        self._row_type = row_type(recipe.schema)

    def convert(self, number: int) -> tuple[bytes, int]:
        """A row of an index and then the parts that it locates, and the bytes that were read."""
        origin, own = self._selection.locate(number)
        assert isinstance(origin, UnconvertedSplit)
        if not (self._recipe.has_pixels or "original_size" in self._recipe.features):
            record, read_bytes = origin.without_pixels(own), 0
        else:
            encoded = origin.convert(own, self._recipe.promised_size)
            record, read_bytes = encoded.record, sum(encoded.input_bytes.values())
        payloads, spans, end = [], [], self._row_type.itemsize
        for part in self._recipe.schema.parts:
            is_needed = part == "name" or part in self._recipe.parts
            payload = record.parts[part] if is_needed else b""
            checksum = span_checksum(part, record.format, payload) if is_needed else 0
            payloads.append(payload)
            spans.append((end, len(payload), checksum))
            end += len(payload)
        values = (record.height, record.width, record.label, record.weight)
        row = (0, 0, 0, *values, record.format.number, record.orientation, *spans, 0)
        return b"".join([np.array(row, self._row_type).tobytes(), *payloads]), read_bytes


_converters: dict[int, _Converter] = {}  # By the id of their engine.


@_Convert
def _convert(engine: int, number: int, answer: int) -> None:
    """Runs on the engine's threads."""
    try:
        data, read_bytes = _converters[engine].convert(number)
        _answer(answer, 0, data, len(data), read_bytes)
    except Exception as error:  # Whatever it is, the batch must report it.
        text = error.message if isinstance(error, DamageError) else str(error) or repr(error)
        message = text.encode(errors="backslashreplace")
        _answer(answer, native.code_of(error), message, len(message), 0)


def _forget_closed_engines() -> None:
    """A tf.data iterator may keep an engine open after its Python object is gone."""
    for id in list(_converters):
        handle = ctypes.c_void_p()
        if functions.liquid_find(ctypes.c_int64(id), ctypes.byref(handle)) == 0:
            functions.liquid_close(handle)
        else:
            _converters.pop(id, None)


def _close(close_engine: Callable[[], object]) -> None:
    close_engine()
    _forget_closed_engines()


@functools.cache
def _connect() -> None:
    functions.liquid_set_converter(_convert)
    # It waits for the calls that are under way, since none may enter an interpreter that has ended.
    atexit.register(functions.liquid_set_converter, None)


def convert_for(engine: Engine, selection: Selection, recipe: Recipe) -> None:
    """Answers this engine for as long as it is open."""
    _connect()
    _forget_closed_engines()
    _converters[engine.id] = _Converter(selection, recipe)
    weakref.finalize(engine, _close, engine.close).atexit = False
