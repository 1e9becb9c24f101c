"""Every job keeps an example's other images, maps, points and targets."""

import json

import numpy as np
import pytest
from converting import convert, sound_manifest
from inputs import encoded, write
from PIL import Image as Pillow
from support import photo

import liquid_tf
from liquid_tf import Image, Map, Points
from liquid_tf.base.errors import InputError
from liquid_tf.cli.main import _main, _parse
from liquid_tf.jobs.export import export
from liquid_tf.jobs.remix import remix
from liquid_tf.storage.verify import find_damage
from liquid_tf.writing.beam import TaskCodec
from liquid_tf.writing.shards import Item

HEIGHT, WIDTH = 24, 32


def command(*words):
    _main(_parse(["liquid-tf", *words]))


def element(number, label):
    draws, count = np.random.default_rng(number), number % 3
    depth = draws.uniform(1, 9, (HEIGHT, WIDTH)).astype(np.float32)
    depth[0, 0] = np.nan
    joints = np.dstack([draws.uniform(2, 20, (count, 3, 2)), np.full((count, 3), 2)])
    return {
        "name": f"{number}.png",
        "image": photo(HEIGHT, WIDTH, seed=number),
        "label": label,
        "boxes": {"boxes": [[1, 2, 21, 22]] * count, "labels": ["b"] * count},
        "right": Image(encoded(photo(HEIGHT, WIDTH, seed=50 + number), "JPEG")),
        "large": Image(photo(2 * HEIGHT, 2 * WIDTH, seed=90 + number), target=True),
        "shift": Map(depth, kind="disparity", fill=-1),
        "ids": Map(draws.integers(0, 999, (HEIGHT, WIDTH)), kind="ids"),
        "keypoints": Points(joints, pairs=[(0, 2)]),
        "spots": Points(draws.uniform(2, 20, (number, 2))),
    }


def elements(numbers=range(6)):
    return [element(number, [["a", "b"], ["b"], []][number % 3]) for number in numbers]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return convert(elements(), tmp_path_factory.mktemp("parts") / "data", mix="dct:0.5,raw:0.5")


def assert_same_examples(folder, other):
    assert sound_manifest(folder).schema == sound_manifest(other).schema
    found, expected = (list(liquid_tf.Examples(each)) for each in (folder, other))
    assert liquid_tf.info(folder).class_names == liquid_tf.info(other).class_names
    np.testing.assert_equal(found, expected)


def test_an_iterable_gives_its_parts(data):
    for found, given in zip(liquid_tf.Examples(data), elements(), strict=True):
        for name in ("large", "shift", "ids"):
            np.testing.assert_array_equal(found[name], np.atleast_3d(given[name].data))
        np.testing.assert_allclose(found["keypoints"], given["keypoints"].data, 1e-6)
        assert ["ab"[label] for label in found["label"]] == given["label"]


@pytest.mark.parametrize("job", ["export", "remix", "save", "convert"])
def test_a_copy_has_the_same_examples(data, tmp_path, job):
    copy = tmp_path / "copy"
    if job == "export":
        export(data, tmp_path / "files")
        convert(tmp_path / "files", copy)
    elif job == "remix":
        remix(data, copy, mix="dense")
        sizes = (sound_manifest(each).splits["train"].stored_bytes for each in (copy, data))
        assert next(sizes)["pixels/large"] != next(sizes)["pixels/large"]
    elif job == "save":
        liquid_tf.Examples(data).save(copy)
    else:
        convert(liquid_tf.Examples(data), copy)
    assert_same_examples(copy, data)


@pytest.mark.parametrize("target", [0.1, [0.1, -2.5]])
def test_float_images_and_real_targets_survive_an_export(tmp_path, target):
    image = np.random.default_rng(0).normal(size=(20, 24, 3)).astype(np.float16)
    data = convert([(image, target), (-image, target)], tmp_path / "data")
    export(data, tmp_path / "files")
    assert_same_examples(convert(tmp_path / "files", tmp_path / "copy"), data)
    np.testing.assert_equal(liquid_tf.Examples(data)[1]["image"], -image)
    np.testing.assert_equal(liquid_tf.Examples(data)[1]["label"], np.float32(target))


@pytest.mark.parametrize("mix", ["dct", "source", "packed:0.5,raw:0.5"])
def test_an_append_knows_the_examples_that_are_stored(data, tmp_path, mix):
    grown = convert(elements(range(4)), tmp_path / "grown", mix=mix)
    convert(elements(), grown, append=True)
    assert_same_examples(grown, data)
    changed = {**elements([1])[0], "right": Image(photo(HEIGHT, WIDTH, seed=7))}
    with pytest.raises(InputError, match="other annotations"):
        convert([changed], grown, append=True)
    with pytest.raises(InputError, match="but the dataset's is"):
        convert([{**changed, "large": changed["right"]}], grown, append=True)


def test_an_append_matches_several_labels_by_name(tmp_path):
    data = convert([(photo(8, 8), ["b", "c"])], tmp_path / "data")
    convert([(photo(8, 8, seed=1), ["a", "c"])], data, append=True)
    examples = liquid_tf.Examples(data)
    assert [examples.class_names[label] for label in examples[1]["label"]] == ["c", "a"]


def test_whole_numbers_join_a_real_target(tmp_path):
    data = convert([(photo(8, 8), 0.5)], tmp_path / "data")
    convert([(photo(8, 8, seed=1), 3)], data, append=True)
    assert [each["label"] for each in liquid_tf.Examples(data)] == [0.5, 3]
    assert not liquid_tf.info(data).class_names


def test_max_size_shrinks_every_part(tmp_path):
    given = elements([2])[0]
    [found] = liquid_tf.Examples(convert([given], tmp_path / "small", max_size=16, quality=90))
    large = Pillow.fromarray(given["large"].data).resize((32, 24), Pillow.Resampling.BICUBIC)
    np.testing.assert_array_equal(found["large"], large)
    np.testing.assert_array_equal(found["ids"][..., 0], given["ids"].data[1::2, 1::2])
    np.testing.assert_array_equal(found["shift"][..., 0], given["shift"].data[1::2, 1::2] / 2)
    np.testing.assert_allclose(found["keypoints"], given["keypoints"].data * [0.5, 0.5, 1], 1e-6)
    assert found["right"].shape == found["image"].shape == (12, 16, 3)


def test_verify_finds_damage_in_a_part(data, tmp_path):
    liquid_tf.Examples(data).save(copy := tmp_path / "copy")
    manifest, shard = sound_manifest(copy), copy / "train-00000.tfrecord"
    content = bytearray(shard.read_bytes())
    content[content.index(b"pixels/shift") + 200] ^= 1
    shard.write_bytes(content)
    assert ["fails its checksum" in each for each in find_damage(copy, manifest)] == [True]


def test_the_plan_counts_the_other_images(tmp_path):
    for number in range(4):
        small, large = (encoded(photo(side, side, seed=number)) for side in (32, 128))
        write(tmp_path, {f"a/{number}.png": small, f"b/{number}x4.png": large})
    arguments = ["convert", f"{tmp_path}/a", f"{tmp_path}/data", f"--images=hr={tmp_path}/b,target"]
    pixels = 4 * 3 * (32**2 + 128**2)
    with pytest.raises(SystemExit, match="more than the disk_budget"):
        command(*arguments, "--mix=raw", f"--disk_budget={pixels}")
    command(*arguments, "--mix=raw", f"--disk_budget={1.05 * pixels}")
    assert sound_manifest(tmp_path / "data").schema.extra_parts[0].target


def test_a_jpeg_beside_a_png_keeps_its_size(tmp_path):
    jpeg = encoded(photo(256, 256), "JPEG", quality=90)
    data = convert([(encoded(photo(64, 64)), Image(jpeg))], tmp_path / "data", mix="auto")
    assert sound_manifest(data).splits["train"].stored_bytes["pixels/target"] < 1.5 * len(jpeg)


def test_inspect_counts_and_draws_the_parts(data, tmp_path, capsys):
    command("inspect", str(data), "--json", f"--sheet={tmp_path}/sheet.png")
    content = json.loads(capsys.readouterr().out)
    assert content["splits"]["train"]["class_counts"]["examples"] == {"0": 2, "1": 4}
    width, height = Pillow.open(tmp_path / "sheet.png").size
    assert width > 5 * 256 and height > 256


def test_parts_travel_to_beam_as_plain_data():
    features = {"a": Image(b"1", target=True), "b": Map(b"2", fill=np.nan, kind="depth")}
    features["c"] = Points(np.ones((2, 3), np.float32), pairs=((0, 1),))
    example = liquid_tf.storage.schema.Example("a", b"", features=features, target=np.arange(2))
    [item] = TaskCodec().load(TaskCodec().dump([Item(example, 0, 0)]))
    found = item.example.features
    assert (found["a"].target, found["b"].kind, found["c"].pairs) == (True, "depth", [[0, 1]])
    assert np.isnan(found["b"].fill) and item.example.target.tolist() == [0, 1]
