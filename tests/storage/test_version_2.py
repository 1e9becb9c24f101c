"""Format version 2: its capabilities, what a crop reads, and appending to version 1."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from converting import contents, convert
from golden_inputs import GOLDEN, mask, pixels
from support import by_name, photo, save

import liquid_tf
from liquid_tf.base.remote import RemotePath
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage

TILE_CHECKSUMS = GOLDEN.parent / "v2/tile_checksums"


def rgb8_example(number):
    """As the golden dataset `rgb8` has them."""
    boxes = {"boxes": np.reshape([[1, 2, 30.5, 40]] * number, (-1, 4)), "labels": ["b"] * number}
    targets = {"mask": mask(number), "boxes": boxes, "label": ["a", "b", "é"][number % 3]}
    return {"name": f"{number}.png", "image": pixels(number), **targets}


def test_no_golden_byte_of_tile_checksums_has_changed():
    digest = hashlib.sha256(repr(sorted(contents(TILE_CHECKSUMS).items())).encode())
    assert digest.hexdigest() == "d306cb510c44d70f8f43815c154a4e30547554f2044dfe5d89ec3b3d1afbee22"


def test_the_golden_dataset_with_tile_checksums_opens_whole():
    manifest = read_manifest(TILE_CHECKSUMS)
    assert manifest.capabilities == ["tile_checksums"]
    assert list(find_damage(TILE_CHECKSUMS, manifest)) == []
    assert manifest.splits["train"].examples == {"dense": 2, "packed": 2, "raw": 2, "source": 1}
    images, masks = (by_name(TILE_CHECKSUMS, feature) for feature in ("image", "mask"))
    assert list(images) == [f"{number}.png" for number in (0, 1, 2, 3, 5, 6, 7)]
    for name, image in images.items():
        np.testing.assert_array_equal(image, pixels(int(name[0])), strict=True)
        np.testing.assert_array_equal(masks[name], mask(int(name[0])), strict=True)


def test_an_append_to_version_1_knows_its_images_and_leaves_its_shards(tmp_path):
    out = shutil.copytree(GOLDEN / "rgb8", tmp_path / "out")
    old = contents(out)
    del old["manifest.json"]
    convert([rgb8_example(number) for number in range(6)], out, mix="packed", append=True)
    assert old.items() <= contents(out).items()
    assert liquid_tf.info(out).splits == {"train": 5, "val": 1}
    assert json.loads((out / "manifest.json").read_text())["format_version"] == 2
    for name, image in by_name(out).items():
        np.testing.assert_array_equal(image, pixels(int(name[0])))


@pytest.mark.parametrize(("mix", "needed"), [("source", []), ("raw", ["tile_checksums"])])
def test_a_manifest_lists_only_the_capabilities_that_it_needs(tmp_path, mix, needed):
    save(tmp_path / "in/a.png", photo(8, 8))
    assert read_manifest(convert(tmp_path / "in", tmp_path / "out", mix=mix)).capabilities == needed


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Noise, whose rows of tiles have 200 KB."""
    image = np.random.RandomState(0).randint(0, 256, (1024, 1024, 3), np.uint8)
    folder = tmp_path_factory.mktemp("wide")
    convert([{"image": image}], folder, mix="packed")
    return folder, image


def crop_of(path, **arguments):
    """A window of 2x2 tiles, which the engine reads once for each epoch that it loads."""
    crop = liquid_tf.CenterCrop(fraction=1 / 8)
    loader = liquid_tf.Loader(path, image_size=128, crop=crop, features="image", **arguments)
    (batch,) = loader
    return batch[0], loader


def test_a_crop_from_a_disk_reads_only_its_tiles(wide):
    folder, image = wide
    crop, loader = crop_of(folder, options=liquid_tf.Options(max_read_rate=1e12))
    np.testing.assert_array_equal(crop, image[448:576, 448:576])
    totals = loader.opened.engine.totals()
    assert totals.bytes_read <= 1.2 * crop.nbytes * totals.cache_misses


def test_a_crop_from_a_server_merges_its_rows_of_tiles(wide, monkeypatch):
    folder, image = wide
    url = "memory://merged-rows"
    for name, data in contents(folder).items():
        RemotePath(f"{url}/{name}").write_bytes(data)
    ranges, read_range = set(), RemotePath.read_range

    def noting(path, offset, size):
        if path.name.endswith(".tfrecord"):
            ranges.add((offset, size))
        return read_range(path, offset, size)

    monkeypatch.setattr(RemotePath, "read_range", noting)
    np.testing.assert_array_equal(crop_of(url)[0], image[448:576, 448:576])
    (_, header), (_, tiles) = sorted(ranges)
    assert header < 4000
    assert tiles == pytest.approx(18 * 64 * 64 * 3, rel=0.1)  # Four, and the 14 between the rows.
