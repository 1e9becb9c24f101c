"""Fuzz targets for the users' files that we parse ourselves: pictures, TFRecords and archives."""

import io
import struct
import tarfile
import zipfile
import zlib
from contextlib import suppress

import imagecodecs
import numpy as np
import tensorflow as tf
from golden_inputs import pixels
from PIL import Image

from liquid_tf.base.errors import InputError
from liquid_tf.base.native import decode_source
from liquid_tf.images import fast_decode
from liquid_tf.images.coefficients import restore_jpeg
from liquid_tf.images.files import probe, read_image
from liquid_tf.images.formats import DCT, Encodings
from liquid_tf.images.pixels import array_as_file
from liquid_tf.sources.listing import InputOptions
from liquid_tf.sources.read import read_input
from liquid_tf.storage.records import masked_checksum

_MOST_PIXELS = 1 << 16  # Larger images are slow, and reach no other code.
_PIXELS = pixels(0)[8:25, :19]


def _saved(format, mode="RGB", turn=None, **options):
    if turn:
        options["exif"] = Image.Exif()
        options["exif"][274] = turn
    Image.fromarray(_PIXELS).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def _sealed_png(data):
    sealed, at = bytearray(data), 8
    while at + 12 <= len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4], "big")
        if end + 4 <= len(data):
            struct.pack_into(">I", sealed, end, zlib.crc32(data[at + 4 : end]))
        at = end + 4
    return bytes(sealed)


class Pictures:
    """An input is a file. What `convert` accepts must load as the pixels that it saw."""

    seeds = (
        *(_saved("JPEG", mode, turn) for mode, turn in (("RGB", None), ("RGB", 6), ("L", 3))),
        _saved("JPEG", progressive=True),
        _saved("JPEG", restart_marker_rows=1, optimize=True),
        *(_saved("PNG", mode) for mode in ("RGB", "L", "RGBA", "P")),
        _saved("PNG", turn=8),
        imagecodecs.png_encode(_PIXELS.astype(np.uint16) * 255),
        array_as_file(_PIXELS[:3, :3]),
        imagecodecs.tiff_encode(_PIXELS[:5, :5].astype(np.uint16)),
    )

    def __init__(self, scratch):
        pass

    def __call__(self, data):
        data = _sealed_png(data) if data.startswith(fast_decode.PNG) else data
        try:
            kind = probe(data, "file")
            if kind.height * kind.width > _MOST_PIXELS:
                return False
            kind = probe(data, "file", thorough=True)
            decoded = read_image(data, kind.channels, "file")
        except InputError:
            return False
        assert decoded.upright().shape == (*kind.size(True), kind.channels)
        assert decoded.stored.size and decoded.stored.dtype == kind.dtype
        if decoded.loads_as_is and Encodings(data, decoded).loads_as_is:
            loaded = decode_source(data, decoded.stored.shape, kind.dtype)
            assert np.array_equal(loaded, decoded.stored)
        if payload := Encodings(data, decoded).payload(DCT):
            restored = read_image(restore_jpeg(payload), kind.channels, "file")
            assert np.array_equal(restored.upright(), decoded.upright())
        return True


def _example(**values):
    example = tf.train.Example()
    for key, items in values.items():
        feature = example.features.feature[key.replace("__", "/")]
        lists = {bytes: feature.bytes_list, int: feature.int64_list, float: feature.float_list}
        lists[type(items[0])].value.extend(items)
    data = example.SerializeToString(deterministic=True)
    return struct.pack("<Q4x", len(data)) + data + bytes(4)


def _sealed_records(data):
    sealed, at = bytearray(data), 0
    while at + 12 <= len(data):
        end = at + 12 + int.from_bytes(data[at : at + 8], "little")
        sealed[at + 8 : at + 12] = masked_checksum(data[at : at + 8])
        if end + 4 <= len(data):
            sealed[end : end + 4] = masked_checksum(data[at + 12 : end])
        at = end + 4
    return bytes(sealed)


def sealed_tar(data):
    sealed = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            sealed[at + 148 : at + 156] = b" " * 8
            sealed[at + 148 : at + 155] = b"%06o\0" % sum(sealed[at : at + 512])
    return bytes(sealed)


_TINY = imagecodecs.png_encode(_PIXELS[:2, :2, 0].copy())


def zipped(method):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in ("a/1.png", "b/2.png"):
            archive.writestr(zipfile.ZipInfo(name), _TINY, method)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue().rstrip(b"\0") + bytes(1536)


class Containers:
    """An input is a TFRecord, zip or tar file. It is listed, and its images' bytes are read."""

    seeds = (
        _example(image=[_TINY], label=[1], id=[7], pose=[0.5, 1.0]) * 2,
        _example(image=[_TINY], mask=[_TINY], file_name=[b"a"]),
        _example(image=[_TINY], objects__bbox=[0.1, 0.1, 0.5, 0.5], objects__label=[2]),
        _example(
            image__encoded=[_TINY],
            **{f"image__object__bbox__{side}min": [0.1] for side in "xy"},
            **{f"image__object__bbox__{side}max": [0.6] for side in "xy"},
            image__object__class__label=[1],
            image__object__class__text=[b"cat"],
            image__object__is_crowd=[0],
        ),
        _example(image=[_TINY], image__class__label=[1], image__class__synset=[b"n01"]),
        zipped(zipfile.ZIP_STORED),
        zipped(zipfile.ZIP_DEFLATED),
        tarred({"a/1.png": _TINY, "b/2.png": _TINY}),
        tarred({"a/" + "é" * 60 + ".png": _TINY}),
        tarred({"1.png": _TINY, "1.cls": b"3", "1.json": b'{"id": 1}'}),
    )

    def __init__(self, scratch):
        self._scratch = scratch

    def __call__(self, data):
        if data[257:262] == b"ustar":
            name, data = "in.tar", sealed_tar(data)
        elif data.startswith(b"PK"):
            name = "in.zip"
        else:
            name, data = "in.tfrecord", _sealed_records(data)
        (path := self._scratch / name).write_bytes(data)
        with suppress(InputError):
            listing = read_input(str(path), InputOptions(), self._scratch / "spool")
            for example in listing.examples:
                assert len(example.image.read_bytes()) <= example.image.stat()[0]
            return not listing.bad_files
        return False
