"""The format `dct` against Pillow, whose JPEG decoder is libjpeg-turbo."""

import hashlib
import io
import itertools
import shutil
import struct

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from converting import contents, convert, sound_manifest
from golden_inputs import GOLDEN
from PIL import ExifTags, Image
from support import (
    REAL,
    assert_same,
    batches,
    by_name,
    needs_real_images,
    photo,
    pillow_pixels,
    records_of,
    save,
)

import liquid_tf
from liquid_tf.base import native
from liquid_tf.images.files import read_image
from liquid_tf.images.formats import DCT, DENSE, SOURCE, Encodings
from liquid_tf.images.pixels import MODES
from liquid_tf.jobs.remix import remix
from liquid_tf.storage.manifest import read_manifest
from liquid_tf.storage.verify import find_damage

GOLDEN_DCT = GOLDEN.parent / "v2/dct"


def by_pillow(pixels, mode="RGB", orientation=1, **options):
    file, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", exif=exif, **options)
    return file.getvalue()


KINDS = {
    "444": lambda pixels: by_pillow(pixels, subsampling=0, quality=100),
    "422": lambda pixels: by_pillow(pixels, subsampling=1, quality=30),
    "420": lambda pixels: by_pillow(pixels, subsampling=2, quality=90, restart_marker_blocks=2),
    "440": lambda pixels: bytes(imagecodecs.jpeg8_encode(pixels, 80, subsampling="440")),
    "grey": lambda pixels: by_pillow(pixels, "L"),
    "rgb": lambda pixels: by_pillow(pixels, keep_rgb=True),
    "progressive": lambda pixels: by_pillow(pixels, progressive=True),
    "coarse": lambda pixels: by_pillow(pixels, qtables=[[300] * 64] * 2),  # 16-bit steps.
}


def opened(file, channels=3):
    return Encodings(file, read_image(file, channels, "the file"))


def assert_holds(file, channels=3):
    image, expected = opened(file, channels), pillow_pixels(io.BytesIO(file), MODES[channels])
    assert image.nearest(DCT) is DCT
    decoded = native.decode(image.payload(DCT), expected.shape, "uint8")
    np.testing.assert_array_equal(decoded, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_and_size_has_pillows_pixels(kind):
    random = np.random.RandomState(0)
    for size in [*itertools.product((1, 2, 3, 5, 16), (1, 2, 4, 5, 17)), (65, 129), (130, 66)]:
        assert_holds(KINDS[kind](random.randint(0, 256, (*size, 3), np.uint8)))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_orientation_and_number_of_channels_has_pillows_pixels(mode):
    for orientation, channels in itertools.product(range(1, 9), MODES):
        assert_holds(by_pillow(photo(35, 70), mode, orientation), channels)


@needs_real_images
def test_it_holds_real_files_of_other_encoders():
    for path in (REAL / "jpeg_variants").iterdir():
        if "cmyk" not in path.name and path.stat().st_size < 300_000:
            assert_holds(path.read_bytes())


def unfinished(file):
    """A progressive file without its last scans."""
    return file[: file.index(b"\xff\xda", len(file) // 2)] + b"\xff\xd9"


def too_loud(file):
    """With quantisation steps that make its coefficients overflow."""
    at = file.index(b"\xff\xdb") + 5
    return file[:at] + b"\xff" * 64 + file[at + 64 :]


def test_what_it_cannot_hold_takes_another_format():
    pixels, png = photo(40, 50), io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    odd_sampling = bytes(imagecodecs.jpeg8_encode(pixels, subsampling="411"))
    for file in (odd_sampling, unfinished(KINDS["progressive"](pixels))):
        assert opened(file).nearest(DCT) is SOURCE
    for file in (by_pillow(pixels, "CMYK"), too_loud(KINDS["444"](pixels))):
        assert opened(file).nearest(DCT) in (SOURCE, DENSE)
    assert opened(png.getvalue()).nearest(DCT) is DENSE
    deep = Encodings(file := by_pillow(pixels), read_image(file, 3, "the file", dtype="uint16"))
    assert deep.nearest(DCT) is DENSE


def test_an_image_that_differs_by_one_level_is_not_held():
    image = opened(by_pillow(photo(40, 50)))
    image.decoded.stored[39, 49, 2] ^= 1
    assert not DCT.holds(image)


def test_a_corrupt_file_has_libjpegs_complaint():
    file = by_pillow(photo(40, 50))
    assert opened(file).corruption == ""
    assert "premature end of data segment" in opened(file[:-40] + file[-2:]).corruption


def write_files(folder):
    """All that the golden dataset was made of."""
    (folder / "a").mkdir(parents=True)
    for number, (kind, encode) in enumerate(KINDS.items()):
        (folder / f"a/{kind}.jpg").write_bytes(encode(photo(70 + number, 67, seed=number)))
    (folder / "a/turned.jpg").write_bytes(by_pillow(photo(67, 135), orientation=6))
    save(folder / "b/other.png", photo(20, 30))
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("files"))


@pytest.fixture(scope="module")
def data(files, tmp_path_factory):
    return convert(files, tmp_path_factory.mktemp("data"), mix="dct")


def assert_pixels_of(files, data):
    images = by_name(data)
    assert len(images) == 10
    for name, image in images.items():
        np.testing.assert_array_equal(image, pillow_pixels(files / name))


def test_a_dataset_has_the_files_pixels(files, data):
    manifest = sound_manifest(data)
    assert manifest.splits["train"].examples == {"dct": 9, "dense": 1}
    assert "dct" in manifest.capabilities
    assert_pixels_of(files, data)


def test_crops_do_not_depend_on_the_format_or_the_way_in(files, data, tmp_path):
    settings = {"batch_size": 5, "image_size": 24, "crop": "random_resized", "flip": True}
    settings |= {"seed": 1, "epochs": 6}
    expected = batches(convert(files, tmp_path, mix="raw"), **settings)
    assert_same(batches(data, **settings), expected)
    cached = liquid_tf.Options(cache_bytes=1e6, max_read_rate=1e12)
    assert_same(batches(data, **settings, options=cached), expected)
    streams = (
        records_of(each).apply(liquid_tf.interleave(each, batch_size=5, image_size=24))
        for each in (data, tmp_path)
    )
    assert_same(*(list(stream.as_numpy_iterator()) for stream in streams))


def test_the_cache_keeps_jpegs_as_dct_with_the_same_pixels(files, data, tmp_path):
    source, settings = convert(files, tmp_path, mix="source"), {"image_size": 50, "seed": 0}
    options = liquid_tf.Options(cache_bytes=1e7)
    cached = liquid_tf.Loader(source, epochs=30, options=options, **settings)
    assert_same(cached, liquid_tf.Loader(data, epochs=30, **settings))
    # The PNG is kept as `packed`, not as `dense`, and the names are not kept.
    kept = cached.opened.engine.totals().cached_bytes
    assert kept == pytest.approx(liquid_tf.info(data).bytes, rel=0.1)


def test_remix_goes_to_dct_and_back_without_the_files(files, data, tmp_path):
    convert(files, tmp_path / "source", mix="source")
    remix(tmp_path / "source", tmp_path / "dct", mix="dct")
    shard = "train-00000.tfrecord"
    assert (tmp_path / "dct" / shard).read_bytes() == (data / shard).read_bytes()
    remix(data, tmp_path / "back", mix="source")
    assert sound_manifest(tmp_path / "back").splits["train"].examples == {"source": 9, "dense": 1}
    assert_pixels_of(files, tmp_path / "back")
    for record in records_of(tmp_path / "back").as_numpy_iterator():
        feature = tf.train.Example.FromString(record).features.feature
        name, file = (feature[key].bytes_list.value[0] for key in ("name", "image/encoded"))
        if name != b"b/other.png":
            expected = pillow_pixels(files / name.decode())
            np.testing.assert_array_equal(pillow_pixels(io.BytesIO(file)), expected)


def test_remix_cannot_make_dct_of_pixels(files, tmp_path):
    with pytest.raises(ValueError, match=r"100% as `dct`.*needs the original files"):
        remix(convert(files, tmp_path / "raw", mix="raw"), tmp_path / "dct", mix="dct")


def test_append_knows_an_image_by_its_pixels(files, data, tmp_path):
    out, again = shutil.copytree(data, tmp_path / "out"), shutil.copytree(files, tmp_path / "in")
    save(again / "a/copy.png", pillow_pixels(files / "a/turned.jpg"))
    save(again / "a/new.jpg", photo(9, 9))
    convert(again, out, mix="dct", append=True)
    assert by_name(out).keys() - by_name(data).keys() == {"a/new.jpg"}


def test_a_writer_takes_files_and_arrays(files, tmp_path):
    with liquid_tf.Writer(tmp_path, mix="dct") as writer:
        writer.write((files / "a/420.jpg").read_bytes())
        writer.write(photo(8, 8))
    assert liquid_tf.info(tmp_path).mix == {"dct": 0.5, "dense": 0.5}


@pytest.mark.parametrize("name", ["a/turned.jpg", "b/other.png"])
def test_encode_takes_a_file_and_decode_any_window(files, name):
    expected, file = pillow_pixels(files / name), tf.io.read_file(str(files / name))
    encoded = liquid_tf.encode(file, format="dct")
    assert encoded.numpy()[5] == (4 if name.endswith("jpg") else 1)
    assert tf.function(liquid_tf.encode, autograph=False)(file, "dct") == encoded
    np.testing.assert_array_equal(liquid_tf.decode(encoded), expected)
    window = liquid_tf.decode(encoded, window=(3, 5, 17, 9))
    np.testing.assert_array_equal(window, expected[3:20, 5:14])
    with pytest.raises(ValueError, match="takes the bytes of one JPEG file"):
        liquid_tf.encode(expected, format="dct")


def test_damage_names_the_record(data, tmp_path):
    out = shutil.copytree(data, tmp_path / "out")
    shard = bytearray((out / "train-00000.tfrecord").read_bytes())
    image = shard.index(b"LQTF\2\4")
    shard[image + struct.unpack_from("<I", shard, image + 16)[0] + 40] ^= 1
    (out / "train-00000.tfrecord").write_bytes(shard)
    with pytest.raises(tf.errors.DataLossError, match=r"record 0 \(a/.*jpg\) fails its checksum"):
        by_name(out)
    assert len(list(find_damage(out, read_manifest(out)))) == 1


def test_the_golden_dataset_opens_whole():
    """The second digest is that of Pillow's pixels for the files that it was made of."""
    files = hashlib.sha256(repr(sorted(contents(GOLDEN_DCT).items())).encode())
    assert files.hexdigest() == "1d059ee077b9e44cebc6e6018a0212f00a979076afbcc6ba560b8c7641ad670f"
    assert sound_manifest(GOLDEN_DCT).splits["train"].examples == {"dct": 9, "dense": 1}
    pixels = b"".join(image.tobytes() for _, image in sorted(by_name(GOLDEN_DCT).items()))
    assert (
        hashlib.sha256(pixels).hexdigest()
        == "8d558ee7ebcc51a91c3f51adb40d6e8dc1b543222a3f20a42db2140d49019b64"
    )
