"""The Python fuzz targets on seeded inputs, and what the fuzzers have found."""

import json
import random
import shutil
import zipfile

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from fuzz import datasets, files
from golden_inputs import GOLDEN
from support import photo

import liquid_tf
from liquid_tf.images.files import probe, read_image
from liquid_tf.images.pixels import array_as_file
from liquid_tf.storage.index import row_type, seal_index
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage


def mutated(seed, chance):
    data = bytearray(seed)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        data[at] = chance.choice([0, 255, data[at] ^ 1 << at % 8, chance.randrange(256)])
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "rounds"),
    [
        (datasets.Manifest, 200),
        (datasets.Index, 200),
        (files.Pictures, 600),
        (files.Containers, 600),
    ],
)
def test_seeded_inputs_are_refused_or_used(tmp_path, kind, rounds):
    target, chance, accepted = kind(tmp_path), random.Random(0), 0
    for _ in range(rounds):
        if kind.__module__ == datasets.__name__:
            accepted += target(chance.randbytes(4))
        else:
            accepted += target(mutated(chance.choice(kind.seeds), chance))
    # Or else the inputs no longer get past the checksums.
    assert rounds / 20 < accepted < rounds * 0.95


@pytest.fixture
def whole(tmp_path):
    return shutil.copytree(GOLDEN / "whole", tmp_path / "copy")


def edit_manifest(folder, keys, value):
    node = content = json.loads((folder / "manifest.json").read_text())
    *above, last = keys
    for key in above:
        node = node[key]
    node[last] = value
    datasets.write_manifest(folder, content)


def edit_row(folder, field, value):
    """Returns what `verify` then says."""
    manifest = read_manifest(folder)
    split = manifest.splits["train"]
    rows = np.fromfile(folder / split.index, row_type(manifest.schema))
    rows[field][1] = value
    edit_manifest(folder, ["splits", "train", "salt"], seal_index(rows))
    rows.tofile(folder / split.index)
    return list(find_damage(folder, read_manifest(folder)))


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["format_version"], "1"),
        (["capabilities"], "dct"),
        (["class_names"], "abc"),
        (["category_ids"], [1]),
        (["schema", "channels"], 17),
        (["schema", "dtype"], "float64"),
        (["schema", "further", 0, "name"], "weight"),
        (["schema", "further", 0, "shape"], [2, None]),
        (["splits"], {}),
        (["splits", "train", "index"], "../../outside"),
        (["splits", "train", "shards", 0, "name"], "/dev/zero"),
        (["splits", "train", "shards", 0, "records"], -1),
        (["splits", "train", "input_bytes"], {"raw": 0}),
    ],
)
def test_a_manifest_that_we_could_not_have_written_is_refused(whole, keys, value):
    edit_manifest(whole, keys, value)
    with pytest.raises(tf.errors.DataLossError, match=rf"json is malformed.*: .*{keys[-1]}"):
        liquid_tf.info(whole)


def test_a_manifest_may_gain_keys_and_a_later_version_is_named(whole):
    for above in ([], ["schema"], ["splits", "val"], ["splits", "val", "shards", 0]):
        edit_manifest(whole, [*above, "later"], [1.5])
    assert read_manifest(whole) == read_manifest(GOLDEN / "whole")
    edit_manifest(whole, ["format_version"], 3)
    with pytest.raises(ValueError, match=r"format version 3, .* Upgrade"):
        liquid_tf.info(whole)


def test_a_capability_that_the_reader_lacks_is_named_before_all_else(whole):
    edit_manifest(whole, ["capabilities"], ["tile_checksums", "holograms"])
    edit_manifest(whole, ["schema", "dtype"], "complex64")
    with pytest.raises(ValueError, match=r"this liquid_tf lacks: 'holograms'\. Upgrade"):
        liquid_tf.info(whole)


def test_a_deeply_nested_manifest_is_refused(whole):
    (whole / "manifest.json").write_text("[" * 100_000)
    with pytest.raises(tf.errors.DataLossError, match="json is damaged"):
        liquid_tf.info(whole)


def test_billions_of_records_that_are_not_there_cost_nothing(whole):
    edit_manifest(whole, ["splits", "train", "shards", 2, "records"], 2**32 - 1)
    *_, last = find_damage(whole, read_manifest(whole))
    assert f"record 3 to {2**32 - 2} cannot be found" in last
    for arguments in ({"shuffle": "blocks"}, {"sampling": "weighted"}):
        with pytest.raises(tf.errors.DataLossError, match="where the manifest says"):
            liquid_tf.dataset(whole, image_size=8, **arguments)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("shard", 3), ("record", 9), ("offset", 2**64 - 1), ("height", 0), ("label", -2)),
        *(("weight", np.nan), ("format", 5), ("orientation", 9), ("mask", (0, 1, 0))),
    ],
)
def test_a_row_that_we_could_not_have_written_is_damage(whole, field, value):
    (fault,) = edit_row(whole, field, value)
    assert fault.endswith("index: row 1 is damaged.")
    with pytest.raises(tf.errors.DataLossError, match="index is damaged"):
        liquid_tf.dataset(whole, image_size=8, sampling="weighted")


@pytest.mark.parametrize(
    ("field", "value", "arguments", "message"),
    [
        ("label", 3, {"sampling": "balanced"}, "the label 3, but no such class"),
        ("record", 0, {"shuffle": "blocks"}, "index is damaged"),
        ("name", (2**31, 2**32 - 1, 0), {"features": ("name", "image")}, "row 1 describes no"),
    ],
)
def test_a_row_that_points_nowhere_is_an_error(whole, field, value, arguments, message):
    edit_row(whole, field, value)
    with pytest.raises(tf.errors.DataLossError, match=message):
        list(liquid_tf.dataset(whole, image_size=8, **arguments))


def test_append_does_not_take_its_numbers_from_a_damaged_record(tmp_path):
    liquid_tf.convert([photo(4, 4)], tmp_path, mix="raw", verbose=False)
    (shard,) = tmp_path.glob("*.tfrecord")
    number = b"number\x12\x05\x1a\x03\n\x01"
    shard.write_bytes(shard.read_bytes().replace(number + b"\0", number + b"\x40"))
    with pytest.raises(tf.errors.DataLossError, match="record 0 fails its checksum"):
        liquid_tf.convert([photo(5, 5)], tmp_path, mix="raw", append=True, verbose=False)


def test_a_picture_without_pixels_is_refused():
    tiff = imagecodecs.tiff_encode(photo(5, 7, dtype=np.uint16))
    width = b"\0\1\3\0\1\0\0\0"
    for data in (
        tiff.replace(width + b"\7", width + b"\0"),
        array_as_file(np.zeros((0, 1, 1), "u1")),
    ):
        with pytest.raises(ValueError, match=r"a\.tif has a damaged header"):
            probe(data, "a.tif")


def test_a_tiff_whose_samples_do_not_fill_its_header_is_refused():
    tiff = imagecodecs.tiff_encode(photo(5, 7, dtype=np.uint16))
    before, _, after = tiff.rpartition(b"\x10\0" * 3)  # The bits of each channel.
    with pytest.raises(ValueError, match=r"a\.tif is damaged: its samples"):
        read_image(before + b"\x10\0\x10\0\x11\0" + after, 3, "a.tif")


@pytest.mark.parametrize(
    ("signature", "offset"),
    [(b"PK\1\2", 6), (b"PK\5\6", 17)],
    ids=["the version that it needs", "the offset of its directory"],
)
def test_a_zip_that_is_wrong_in(tmp_path, signature, offset):
    data = bytearray(files.zipped(zipfile.ZIP_STORED))
    data[data.index(signature) + offset] = 255
    (tmp_path / "in.zip").write_bytes(data)
    with pytest.raises(ValueError, match=r"in\.zip is a zip file that is damaged"):
        liquid_tf.convert(tmp_path / "in.zip", tmp_path / "out")


@pytest.mark.parametrize("name", ["2.png", "é.png"], ids=["of a file", "of a pax header"])
@pytest.mark.parametrize("size", [-512, -(2**60), 2**62, 2**80])
def test_a_tar_with_an_impossible_size(tmp_path, name, size):
    png = imagecodecs.png_encode(photo(2, 2))
    data = bytearray(files.tarred({"1.png": png, name: png}))
    field = size.to_bytes(12, "big", signed=True)
    data[1024 + 124 : 1024 + 136] = field if size < 0 else b"\x80" + field[1:]
    (tmp_path / "in.tar").write_bytes(files.sealed_tar(data))
    with pytest.raises(ValueError, match=r"in\.tar (is damaged or cut off|has .* of headers)"):
        liquid_tf.convert(tmp_path / "in.tar", tmp_path / "out", mix="raw", verbose=False)


@pytest.mark.parametrize("other", [photo(5, 9), photo(8, 8).astype(np.uint16)])
def test_a_png_with_two_headers_is_refused_by_name(tmp_path, other):
    first, second = (imagecodecs.png_encode(pixels) for pixels in (photo(8, 8), other))
    (tmp_path / "in/cats").mkdir(parents=True)
    (tmp_path / "in/cats/two.png").write_bytes(first[:33] + second[8:])
    with pytest.raises(ValueError, match=r"two\.png has a damaged or cut-off header"):
        liquid_tf.convert(tmp_path / "in", tmp_path / "out", verbose=False)
