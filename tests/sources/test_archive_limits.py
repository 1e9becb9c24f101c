"""Damaged and oversized archives, and folders with links and special files."""

import bz2
import gzip
import io
import lzma
import os
import resource
import signal
import struct
import tarfile
import time
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from inputs import encoded, grey, level_of, listed, write

import liquid_tf
from liquid_tf.sources import archives, tree, unpacking
from liquid_tf.sources.files import Spool, head, whole
from liquid_tf.sources.listing import Listing
from liquid_tf.storage.records import masked_checksum

COMPRESSIONS = {"gz": gzip, "bz2": bz2, "xz": lzma}
ZIP_METHODS = [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
END = bytes(1024)
MIB = 1 << 20


@contextmanager
def capped():
    """Fails past 500 MB more memory, a file of 500 MB, or 10 seconds of CPU time."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    caps = {resource.RLIMIT_AS: used + 500_000_000, resource.RLIMIT_FSIZE: 500_000_000}
    before = {kind: resource.getrlimit(kind) for kind in caps}
    handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("It did not end."))
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, before[kind][1]))
    signal.alarm(60)
    start = time.thread_time()
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)
        for kind, limits in before.items():
            resource.setrlimit(kind, limits)
    assert time.thread_time() - start < 10


def refuses(input, message):
    with capped(), pytest.raises(ValueError, match=message) as caught:
        listed(input)
    assert str(input) in str(caught.value) and len(str(caught.value)) < 1000


def header(name, size=0, format=tarfile.PAX_FORMAT, **fields):
    member = tarfile.TarInfo(name)
    for field, value in {"size": size, **fields}.items():
        setattr(member, field, value)
    return member.tobuf(format)


def member(name, data, **fields):
    return header(name, len(data), **fields) + data + bytes(-len(data) % 512)


def record(data, size=None):
    length = struct.pack("<Q", len(data) if size is None else size)
    return length + masked_checksum(length) + data + masked_checksum(data)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return bytearray(file.getvalue())


def saved(folder, data, name="in.tar"):
    return write(folder, {name: bytes(data)}) / name


def members_of(path):
    spool = Spool(path.parent / "spool")
    return archives.joined_tree(str(path), {path.name: path}, spool, Listing()).files


@pytest.fixture
def smaller_bases(monkeypatch):
    """Makes the limits quick to reach. tests/release/test_archive_bombs.py has the real ones."""
    monkeypatch.setattr(unpacking, "BASE_BYTES", 10_000_000)
    monkeypatch.setattr(unpacking, "BASE_ENTRIES", 1000)
    monkeypatch.setattr(tree, "BASE_REPEATS", 1000)


@pytest.mark.parametrize("kind", COMPRESSIONS)
@pytest.mark.parametrize("damage", ["flip", "cut"])
def test_a_damaged_compressed_tar_gives_no_image(tmp_path, kind, damage):
    noise = np.random.RandomState(0).randint(0, 256, (99, 99, 3), np.uint8)
    content = member("a.bmp", encoded(noise, "BMP")) + END
    data = bytearray(COMPRESSIONS[kind].compress(content))
    if damage == "flip":
        data[len(data) // 2] ^= 1
    files = {"bad.tar": data[:-5] if damage == "cut" else data}
    listing = listed(write(tmp_path, {**files, "good.tar": member("b.png", grey(2)) + END}))
    assert [level_of(example.image) for example in listing.examples] == [2]
    assert [bad.name for bad in listing.bad_files] == ["bad.tar"]


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_a_compressed_tfrecord_file_counts_only_if_its_checksum_matches(tmp_path, kind):
    content, spool, listing = record(b"first") + record(bytes(2 * MIB)), Spool(tmp_path), Listing()
    compress = COMPRESSIONS[kind].compress
    data = bytearray(compress(content[:9]) + bytes(4) + compress(content[9:]))
    assert archives.uncompressed(saved(tmp_path, data), spool, listing).read_bytes() == content
    data[-3] ^= 1
    assert archives.uncompressed(saved(tmp_path, data), spool, listing).read_bytes() == b""
    assert len(listing.bad_files) == 1


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_names_read_as_tarfile_reads_them(tmp_path, format):
    name = "\u72ac" * 80 + "/" + "b" * 200 + ".png"
    link = header("link.png", format=format, type=tarfile.LNKTYPE, linkname=name)
    comment = tarfile.TarInfo.create_pax_global_header({"comment": "made by git"})
    content = comment + member(name, grey(1), format=format, mtime=1.5) + link + END
    path = saved(tmp_path, content)
    with tarfile.open(path) as archive:
        expected = {each.name: archive.extractfile(each).read() for each in archive}
    assert {name: file.read_bytes() for name, file in members_of(path).items()} == expected


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_blank_raw_masks_are_within_the_limits(tmp_path, kind):
    blank = encoded(np.zeros((1500, 1500), np.uint8), "BMP")
    content = member("a.bmp", blank) + member("b.bmp", blank) + END
    listing = listed(saved(tmp_path, COMPRESSIONS[kind].compress(content)))
    assert [example.image.read_bytes() for example in listing.examples] == [blank] * 2


_IMAGE = member("a.png", grey(1))
_EMPTY_PAX = header("x", type=tarfile.XHDTYPE)
_LINK = header("b.png", type=tarfile.LNKTYPE, linkname="big.png")
# What a bomb starts with, what it repeats, how often, and its refusal.
BOMBS = {
    "huge image": (header("a.png", 100 << 30), bytes(MIB), 100, "a.png has .* limit of 2 GiB"),
    "huge member": (header("a.bin", 100 << 30), bytes(MIB), 100, "limit of 16 GiB"),
    "large member": (header("a.png", 1 << 30), bytes(MIB), 1024, "2,000 times"),
    "many members": (_IMAGE, member("b.png", bytes(MIB)), 9999, "2,000 times"),
    "many links": (member("big.png", bytes(2 * MIB)), _LINK * 900 + END, 1, "2,000 times"),
    "endless zeros": (_IMAGE, bytes(MIB), 9999, "limit of 16 MiB"),
    "empty members": (_IMAGE, header("b") * 2000, 9999, "too many entries"),
    "pax header": (header("x", 1 << 30, type=tarfile.XHDTYPE), bytes(MIB), 1024, "of headers"),
    "long name": (header("x", 1 << 30, type=b"L"), b"a" * MIB, 1024, "of headers"),
    "pax chain": (_EMPTY_PAX, _EMPTY_PAX * 2000, 9999, "of headers|too many entries"),
    "pax digits": (member("x", b"1" * 200_000, type=b"x"), _IMAGE, 1, "damaged"),
    "pax overlap": (member("x", b"2 " * 100_000 + b"=", type=b"x"), _IMAGE, 1, "damaged"),
    "deep name": (member("d/" * 101 + "a.png", grey(1)), END, 1, "101 folders deep"),
    "very deep name": (member("d/" * 100_000 + "a.png", grey(1)), END, 1, "limit of 4,096"),
    "empty records": (record(b""), record(b"") * 9999, 9999, "too many entries"),
    "huge record": (record(b"", 100 << 30), bytes(MIB), 100, "record of .* limit of 2 GiB"),
    "zeros after a record": (record(b""), bytes(MIB), 9999, None),
}


def check_bomb(folder, name, compress):
    start, repeated, count, message = BOMBS[name]
    path = saved(folder, compress(start) + compress(repeated) * count)
    if message:
        refuses(path, message)
    else:
        with capped():
            assert "limit of 16 MiB" in listed(path).bad_files[0].message


@pytest.mark.parametrize("name", BOMBS)
def test_a_compressed_bomb_is_refused(tmp_path, smaller_bases, name):
    check_bomb(tmp_path, name, bz2.compress if name != "pax overlap" else gzip.compress)


def test_small_archives_share_one_allowance(tmp_path, smaller_bases):
    data = bz2.compress(member("a.png", bytes(4 * MIB)) + END)
    refuses(write(tmp_path, {f"{number}.tar": data for number in range(9)}), "2,000 times")


def test_an_xz_dictionary_past_the_limit_is_refused(tmp_path):
    data = bytearray(lzma.compress(_IMAGE + END))
    data[16] = 38  # The first block's dictionary has 2 GiB.
    data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))
    refuses(saved(tmp_path, data), "dictionary past the limit of 256 MiB")
    data = zipped({"a.png": grey(1)}, zipfile.ZIP_LZMA)
    data[40:44] = struct.pack("<I", 1 << 31)
    listing = listed(saved(tmp_path, data, "in.zip"))
    assert "dictionary past the limit" in listing.bad_files[0].message


def test_zip_bombs_are_refused(tmp_path, smaller_bases):
    data = zipped({"a.png": grey(1), "b.png": grey(1)})
    entry = data.rindex(b"PK\1\2")
    overlapping, inflated = data.copy(), data.copy()
    overlapping[entry + 42 : entry + 46] = bytes(4)  # The offset of its header.
    inflated[entry + 24 : entry + 28] = struct.pack("<I", 1 << 30)  # Its size.
    refuses(saved(tmp_path, overlapping, "in.zip"), "overlaps")
    refuses(saved(tmp_path, inflated, "in.zip"), "2,000 times")
    refuses(saved(tmp_path, zipped({"d/" * 9999 + "a.png": grey(1)}), "in.zip"), "limit of 4,096")
    deep = {f"{number}/{'d/' * 90}a.png": b"" for number in range(99)}
    refuses(saved(tmp_path, zipped(deep), "in.zip"), "too many entries")


@pytest.mark.parametrize("method", ZIP_METHODS)
def test_a_zip_member_is_unpacked_only_as_far_as_it_is_read(tmp_path, method):
    content = grey(1) + bytes(20 * MIB) + b"end"
    data = zipped({"a.png": content}, method)
    honest = members_of(saved(tmp_path, data, "honest.zip"))["a.png"]
    entry = data.rindex(b"PK\1\2")
    data[entry + 24 : entry + 28] = struct.pack("<I", 99)  # It claims to be small.
    lying = members_of(saved(tmp_path, data, "lying.zip"))["a.png"]
    tracemalloc.start()
    try:
        assert (head(honest, 32), honest.stat()[0]) == (content[:32], len(content))
        with pytest.raises(ValueError, match=r"lying\.zip/a\.png .* fails its checksum"):
            lying.read_bytes()
        assert head(lying, 32) == b""
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 18 * MIB  # Each of two LZMA dictionaries has 8 MiB.
    with honest.open() as file:
        file.seek(-3, os.SEEK_END)
        assert (file.read(), file.seek(1), file.read(3)) == (b"end", 1, b"PNG")


def fan_out(folder, levels=30):
    write(folder, {f"{levels}/a.png": 1})
    for level in range(levels):
        (folder / str(level)).mkdir()
        for name in "ab":
            (folder / f"{level}/{name}").symlink_to(f"../{level + 1}")
    return folder / "0"


def test_links_that_fan_out_are_refused(tmp_path, smaller_bases):
    refuses(fan_out(tmp_path / "many"), "again and again")
    assert len(tree.folder_tree(fan_out(tmp_path / "few", 3)).files) == 8


@pytest.mark.parametrize("target", [".", "..", "../..", "/"])
def test_a_link_to_a_folder_above_is_refused(tmp_path, target):
    (write(tmp_path, {"cat/a.png": 1}) / "cat/up").symlink_to(target)
    refuses(tmp_path, "cat/up is a link to a folder that contains it")


def test_pipes_and_devices_are_never_read(tmp_path):
    folder = write(tmp_path / "in", {"a.png": 1})
    os.mkfifo(folder / "pipe.png")
    for name, target in {
        "link.png": "pipe.png",
        "zeros": "/dev/zero",
        "loop.png": "loop.png",
    }.items():
        (folder / name).symlink_to(target)
    with capped():
        listing = listed(folder)
        assert [example.name for example in listing.examples] == ["a.png"]
        assert [bad.name for bad in listing.bad_files] == ["loop.png"]
        for name in ("pipe.png", "link.png", "zeros"):
            with pytest.raises(ValueError, match=f"{name} is a pipe, a socket or a device"):
                whole(folder / name).read_bytes()
            assert "is a pipe" in listed([{"image": folder / name}]).bad_files[0].message
            with pytest.raises(ValueError, match=f"{name} is a pipe"):
                liquid_tf.convert(folder / name, tmp_path / "out", verbose=False)
            writer = liquid_tf.Writer(tmp_path / "written")
            with pytest.raises(ValueError, match=f"{name} is a pipe"), writer:
                writer.write(folder / name)
