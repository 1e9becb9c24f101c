"""`Examples.save`."""

import numpy as np
import pytest
from converting import contents, convert, five_to_a_shard, pets, sound_manifest  # noqa: F401
from support import ROOT

import liquid_tf
from liquid_tf import Examples, Loader
from liquid_tf.base.errors import InputError
from liquid_tf.images.formats import Format


@pytest.fixture
def data(tmp_path):
    return convert(
        pets(tmp_path / "photos", 12), tmp_path / "data", mix="source:0.3,dct:0.4,dense:0.3"
    )


def batches(source):
    options = {"image_size": 9, "crop": liquid_tf.RandomResizedCrop(), "seed": 3, "batch_size": 4}
    return list(Loader(source, features=("image", "label"), **options))


def test_a_saved_view_has_its_examples_and_payloads(data, tmp_path, monkeypatch):
    other = [(np.full((5, 6, 3), n, np.uint8), name) for n, name in enumerate(["emu", "dog"])]
    more = Examples(convert(other, tmp_path / "more"))
    view = Examples(data).select([9, 0, 0, 3, 11, 4, 7, 8]).with_labels({1: "dog"}) + more
    monkeypatch.setattr(Format, "encode_pixels", None)
    view.save("memory://saved-view")
    saved = Examples("memory://saved-view")
    assert saved.class_names == ["cat", "dog", "emu"]
    assert saved.labels.tolist() == [1, 1, 0, 0, 1, 0, 1, 1, 2, 1]
    np.testing.assert_equal(list(saved), list(view))
    np.testing.assert_equal(batches(saved), batches(view))
    assert list(map(saved.selection.record, range(10))) == list(
        map(view.selection.record, range(10))
    )
    assert len(sound_manifest("memory://saved-view").splits["train"].shards) == 2


def test_a_view_of_an_unconverted_folder_can_be_saved(data, tmp_path):
    Examples(tmp_path / "photos")[3:8].save(tmp_path / "out")
    sound_manifest(tmp_path / "out")
    np.testing.assert_equal(list(Examples(tmp_path / "out")), list(Examples(data)[3:8]))


def test_examples_are_shuffled_over_the_shards_as_convert_does_it(data, tmp_path):
    Examples(data).save(tmp_path / "copy")
    shards = {name: own for name, own in contents(data).items() if name.endswith(".tfrecord")}
    assert len(shards) == 3 and shards.items() <= contents(tmp_path / "copy").items()


@pytest.mark.parametrize("golden", sorted(ROOT.glob("tests/golden/v1/*/manifest.json")))
def test_the_payloads_of_format_version_1_can_be_saved(golden, tmp_path):
    view = Examples(golden.parent)[::-1]
    view.save(tmp_path / "out")
    sound_manifest(tmp_path / "out")
    np.testing.assert_equal(list(Examples(tmp_path / "out")), list(view))


def test_an_append_must_repeat_the_max_size_that_all_sources_share(data, tmp_path):
    small = Examples(convert(tmp_path / "photos", tmp_path / "small", max_size=10))
    small[:2].save(tmp_path / "alone")
    with pytest.raises(InputError, match="max_size=10"):
        convert(tmp_path / "photos", tmp_path / "alone", append=True)
    (small[:2] + Examples(data)[2:4]).save(tmp_path / "joined")
    assert sound_manifest(tmp_path / "joined").max_size is None


def test_masks_keep_their_meaning(tmp_path):
    """Alone, the first mask would be black and white, where 255 is the object and not ignored."""
    pairs = [(np.zeros((1, 2, 3), np.uint8), np.uint8([[first, 255]])) for first in (0, 1)]
    Examples(convert(pairs, tmp_path / "data"))[:1].save(tmp_path / "out", split="Val")
    manifest = sound_manifest(tmp_path / "out")
    assert not manifest.binary_masks and list(manifest.splits) == ["val"]


def test_only_overwrite_replaces_a_dataset_and_never_the_views_own(data, tmp_path):
    view, out = Examples(data), tmp_path / "out"
    view[:2].save(out)
    (tmp_path / "link").symlink_to(data)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="is not empty"):
        view.save(out)
    with pytest.raises(InputError, match="is inside the input"):
        (Examples(out) + view).save(tmp_path / "link", overwrite=True)
    with pytest.raises(InputError, match="nothing to save"):
        view[:0].save(out, overwrite=True)
    with pytest.raises(InputError, match="not a split's name"):
        view.save(out, split="../x", overwrite=True)
    assert contents(tmp_path) == before
    view[:3].save(out, overwrite=True)
    shard = data / "train-00002.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-9] + bytes(9))
    with pytest.raises(liquid_tf.DamageError, match=r"train-00002\.tfrecord: record 1"):
        view.save(out, overwrite=True)
    assert len(Examples(out)) == 3 and sound_manifest(out)
