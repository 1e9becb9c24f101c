"""Loading a folder of images with no conversion."""

import gc
import io
import multiprocessing
import pickle
import shutil
import tarfile
import tempfile

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import assert_same, photo, pillow_pixels, run, save

import liquid_tf
from liquid_tf import DamageError, Examples, Loader, Options
from liquid_tf.images import quick
from liquid_tf.images.files import probe
from liquid_tf.loading import converter, origins, unconverted
from liquid_tf.writing import shards

TRAINING = {"image_size": 24, "crop": "random_resized", "flip": True, "batch_size": 5, "seed": 3}
EVERYTHING = {"features": ("image", "label", "name", "index"), "epochs": 2, **TRAINING}
SKIP = Options(on_error="skip")


@pytest.fixture
def few_headers(monkeypatch):
    """Only the first file is sampled."""
    monkeypatch.setattr(unconverted, "SAMPLED_HEADERS", 1)


@pytest.fixture
def from_python(monkeypatch):
    """The numbers of the examples that the engine could not convert itself."""
    numbers, convert = [], converter._Converter.convert
    monkeypatch.setattr(
        converter._Converter, "convert", lambda own, n: numbers.append(n) or convert(own, n)
    )
    return numbers


def assert_loads_as_converted(folder, data, **arguments):
    liquid_tf.convert(folder, data, mix="raw", verbose=False)
    assert_same(list(Loader(folder, **arguments)), list(Loader(data, **arguments)))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"shard": (1, 2), "start_step": 1}, {"sampling": "balanced"}, {"features": "label"}],
)
def test_a_folder_gives_the_batches_of_its_dataset(photos, mixed, few_headers, arguments):
    arguments = EVERYTHING | arguments
    assert_same(list(Loader(photos, **arguments)), list(Loader(mixed, **arguments)))


def test_blocks_have_the_order_of_the_dataset(photos, tmp_path, monkeypatch, few_headers):
    monkeypatch.setattr(shards, "SHARD_PIXEL_BYTES", 200_000)
    monkeypatch.setattr(origins, "BLOCK_PIXEL_BYTES", 100_000)
    assert_loads_as_converted(photos, tmp_path, shuffle="blocks", **EVERYTHING)
    views = [Examples(source)[::2] for source in (photos, tmp_path)]
    assert_same(*(list(Loader(view, shuffle="blocks", **EVERYTHING)) for view in views))


def test_every_kind_of_file_has_pillows_pixels(tmp_path, from_python):
    pixels, turned = photo(37, 70), Image.Exif()
    turned[0x112] = 6
    plain = [
        save(tmp_path / "a.jpg", pixels),
        save(tmp_path / "b.jpg", pixels[..., 0], progressive=True),
        save(tmp_path / "c.png", pixels, dpi=(72, 72)),
        save(tmp_path / "d.png", pixels[..., 0]),
    ]
    others = [
        save(tmp_path / "e.jpg", pixels, exif=turned),
        save(tmp_path / "f.jpg", pixels, xmp=b'<x tiff:Orientation="3"/>'),
        save(tmp_path / "g.jpg", Image.fromarray(pixels).convert("CMYK")),
        save(tmp_path / "h.png", pixels, exif=turned),
        save(tmp_path / "i.png", Image.fromarray(pixels).quantize(16)),
        save(tmp_path / "j.png", photo(37, 70, 4) | np.uint8([0, 0, 0, 240])),
        *(save(tmp_path / f"k.{kind}", pixels) for kind in ("bmp", "tiff", "webp")),
    ]
    loaded = Loader(tmp_path, batch_size=None, shuffle=False)
    assert_same(list(loaded), list(map(pillow_pixels, plain + others)))
    assert set(from_python) == set(range(len(plain), len(plain + others)))
    assert_same([each["image"] for each in Examples(tmp_path)], list(loaded))


def test_masks_boxes_splits_and_archives_load_as_converted(tmp_path, monkeypatch):
    for number, split in enumerate(["train", "train", "train", "val"]):
        pixels = photo(30, 40 + number, seed=number)
        for layout in ("masks", "yolo"):
            save(tmp_path / f"{layout}/images/{split}/{number}.jpg", pixels)
        white = (pixels[..., 0] > 99) * np.uint8(255 * (number > 0))
        save(tmp_path / f"masks/masks/{split}/{number}.png", white)
        (labels := tmp_path / "yolo/labels" / split).mkdir(parents=True, exist_ok=True)
        (labels / f"{number}.txt").write_text(f"{number % 2} 0.5 0.5 0.4 0.2\n")
    letterbox = {"image_size": 48, "crop": "letterbox", "seed": 1}
    assert_loads_as_converted(tmp_path / "masks", tmp_path / "a", **letterbox)
    assert_loads_as_converted(tmp_path / "yolo", tmp_path / "b", split="val", **letterbox)

    with tarfile.open(tmp_path / "yolo.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "yolo", ".")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    loader = Loader(tmp_path / "yolo.tar.gz", **letterbox)
    assert_same(list(loader), list(Loader(tmp_path / "b", **letterbox)))
    assert [each.stat().st_mode & 0o777 for each in scratch.iterdir()] == [0o700]
    del loader
    gc.collect()
    assert not list(scratch.iterdir())


def test_later_passes_read_no_file_and_nothing_is_written(photos, mixed, tmp_path, monkeypatch):
    folder = shutil.copytree(photos, tmp_path / "photos")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = sorted(tmp_path.rglob("*"))
    own, stored = (liquid_tf.dataset(source, **TRAINING) for source in (folder, mixed))
    assert len(own) == 5
    assert_same(own.as_numpy_iterator(), stored.as_numpy_iterator())
    assert sorted(tmp_path.rglob("*")) == before
    shutil.rmtree(folder)
    assert_same(own.as_numpy_iterator(), stored.as_numpy_iterator())


def test_a_full_cache_says_once_that_converting_would_help(photos, mixed, capfd):
    loader = Loader(photos, options=Options(cache_bytes=40_000), **EVERYTHING)
    assert_same(list(loader), list(Loader(mixed, **EVERYTHING)))
    assert 20_000 < loader.opened.engine.totals().cached_bytes <= 40_000
    assert capfd.readouterr().err.count("liquid-tf convert") == 1


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (photo(8, 8, 1), photo(8, 8), "has 3 channels"),
        (photo(8, 8, 1), photo(8, 8, 2), "has 2 channels"),
        (photo(8, 8, 1), photo(8, 8, 1, np.uint16), "has samples of uint16"),
        (photo(8, 8), photo(8, 9), r"has a height and width of \(8, 9\)"),
    ],
)
def test_a_file_unlike_the_sample_is_named(tmp_path, few_headers, first, later, message):
    save(tmp_path / "a.png", first)
    save(tmp_path / "b.png", later)
    with pytest.raises(ValueError, match=f"b.png {message}"):
        list(Loader(tmp_path, options=SKIP))


def test_alpha_beside_rgb_is_dropped_unless_it_is_the_drawing(tmp_path, few_headers):
    save(tmp_path / "a.png", photo(8, 8))
    save(tmp_path / "b.png", photo(8, 8, 4))
    np.testing.assert_array_equal(Examples(tmp_path)[1]["image"], photo(8, 8, 4)[..., :3])
    save(tmp_path / "b.png", photo(8, 8, 4) * np.uint8([0, 0, 0, 1]))
    with pytest.raises(DamageError, match=r"b\.png is drawn in its alpha"):
        list(Loader(tmp_path))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("filter", ["NONE", "SUB", "UP", "AVG", "PAETH"])
def test_a_png_keeps_its_pixels_and_its_checksums(tmp_path, channels, filter):
    pixels = photo(9, 13, channels)
    data = bytearray(imagecodecs.png_encode(pixels, filter=imagecodecs.PNG.FILTER[filter]))
    assert quick.encode_file(bytes(data), probe(bytes(data), ""), channels)[1]
    (tmp_path / "a.png").write_bytes(data)
    assert_same([Examples(tmp_path)[0]["image"], *Loader(tmp_path, batch_size=None)], [pixels] * 2)
    data[-13] ^= 1
    assert not quick.encode_file(bytes(data), probe(bytes(data), ""), channels)[1]


def test_single_examples_do_not_rely_on_the_sampled_size(photos, few_headers):
    assert len({image.shape for image, _ in Loader(photos, batch_size=None)}) > 20


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("kept", [0, 30, -40])
def test_a_bad_file_is_named_or_replaced(tmp_path, capfd, kind, kept):
    for number in range(6):
        save(tmp_path / f"{number}.png", np.full((4, 4, 3), number, np.uint8))
    Image.fromarray(photo(20, 20)).save(file := io.BytesIO(), kind)
    (tmp_path / "3.png").write_bytes(file.getvalue()[:kept])
    arguments = {"image_size": 4, "batch_size": 6, "shuffle": False, "remainder": "pad", "seed": 0}
    with pytest.raises(DamageError, match=r'3\.png .*on_error="skip"'):
        list(Loader(tmp_path, **arguments))
    loader = Loader(tmp_path, options=SKIP, **arguments)
    ((images, weights),) = loader
    assert np.delete(images[:, 0, 0, 0], 3).tolist() == [0, 1, 2, 4, 5]
    assert (weights.tolist(), loader.skipped > 0) == ([1, 1, 1, 0, 1, 1], True)
    assert "3.png" in capfd.readouterr().err


def test_a_file_that_the_layout_refuses_is_named_or_left_out(photos, tmp_path, caplog):
    folder = shutil.copytree(photos, tmp_path / "photos")
    save(folder / "stray.png", photo(8, 8))
    with pytest.raises(ValueError, match=r"stray\.png is outside the class folders"):
        Loader(folder, image_size=8)
    assert len(Loader(folder, batch_size=None, options=SKIP)) == 23
    assert "stray.png" in caplog.text


def test_a_half_written_dataset_is_no_folder_of_images(mixed, photos, tmp_path):
    data = shutil.copytree(mixed, tmp_path / "data")
    for lost in ("manifest.json", "train.index"):
        (data / lost).unlink()
        with pytest.raises(ValueError, match="not a finished dataset"):
            Loader(data, image_size=8)
    folder = shutil.copytree(photos, tmp_path / "photos")
    (folder / "manifest.json").write_text('{"made_by": "another tool"}')
    assert len(Examples(folder)) == 23
    (folder / ".liquid_tf-partial").mkdir()
    (folder / "manifest.json").unlink()
    with pytest.raises(ValueError, match="not a finished dataset"):
        Examples(folder)


def test_a_folder_can_be_cut_relabelled_and_mixed_with_a_dataset(photos, mixed):
    def mix(source):
        some = Examples(source)[3::2].with_labels({0: "new"}, ["new", "emu", "dog", "cat"])
        return list(Loader({Examples(mixed)[:4]: 1, some: 2}, **EVERYTHING))

    assert_same(mix(photos), mix(mixed))
    assert Examples(photos).names.tolist() == Examples(mixed).names.tolist()


def _images(source):
    return list(Loader(source, **TRAINING))


@pytest.fixture
def bitmaps(tmp_path):
    """Files that only Python converts."""
    for number in range(60):
        save(tmp_path / f"{number:02}.bmp", np.full((4, 4, 3), number, np.uint8))
    return tmp_path


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_survives_a_fork_pickling_and_the_end_of_its_dataset(bitmaps):
    examples = pickle.loads(pickle.dumps(Examples(bitmaps)))
    expected = _images(examples)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply(_images, (examples,)), expected)
    batches = iter(tf.data.Dataset.zip(liquid_tf.dataset(bitmaps, **TRAINING)))
    gc.collect()
    Loader(bitmaps)
    assert_same([batch.numpy() for batch in batches], expected)


def test_a_program_can_end_while_files_are_being_converted(bitmaps):
    code = f"import liquid_tf; it = iter(liquid_tf.Loader('{bitmaps}', batch_size=20)); next(it)"
    assert run("-c", code + "; print('done')") == "done\n"
