"""`Examples`, and loading views and mixes of them."""

import multiprocessing
import pickle
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, photo, pillow_pixels

import liquid_tf
from liquid_tf import Examples, Loader, Options
from liquid_tf.loading.order import Order
from liquid_tf.writing import shards

PETS, FARM = ["cat", "dog", "emu"], ["cow", "dog", "ant"]


def write(folder, prefix, class_names, count, first, **extra):
    """Every pixel of an example, and its feature "id", is `first` plus its number."""
    with liquid_tf.Writer(folder, class_names=class_names, mix="packed") as writer:
        for n in range(count):
            features = {"id": first + n, "tags": [f"é{n}"] * (n % 3), **extra}
            writer.write(
                np.full((6, 8, 3), first + n, np.uint8),
                name=f"{prefix}{n}",
                label=n % 3,
                boxes={"boxes": [[1, 1, 4, 2 + n % 4]], "labels": [(n + 1) % 3]},
                features=features,
                weight=n % 2,
            )
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("views")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_PIXEL_BYTES", 6 * 8 * 3 * 16)
        return write(root / "pets", "p", PETS, 60, 0, age=2.5), write(
            root / "farm", "f", FARM, 12, 100
        )


@pytest.fixture
def pets(folders):
    return Examples(folders[0])


@pytest.fixture
def farm(folders):
    return Examples(folders[1])


def loaded(source, feature="id", **arguments):
    return np.concatenate(list(Loader(source, features=feature, **arguments))).tolist()


def test_an_example_has_the_pixels_of_its_file(photos, tmp_path):
    liquid_tf.convert(photos, tmp_path, mix="source:0.4,packed:0.3,dense:0.3", verbose=False)
    examples, files = Examples(tmp_path), sorted(photos.glob("*/*"))
    assert examples.names.tolist() == [str(file.relative_to(photos)) for file in files]
    for example, file in zip(examples, files, strict=True):
        np.testing.assert_array_equal(example["image"], pillow_pixels(file))
        assert example["image"].flags.writeable
        assert examples.class_names[example["label"]] == file.parent.name
    assert_same([examples[examples.names[-2]]], [examples[-2]])


def test_an_example_has_all_its_parts(pets, tmp_path):
    example = pets["p5"]
    assert (example["name"], example["label"], example["id"], example["age"]) == ("p5", 2, 5, 2.5)
    assert example["tags"].tolist() == ["é5", "é5"]
    assert_same(
        [example["boxes"]], [{"boxes": np.float32([[1, 1, 4, 3]]), "labels": np.int64([0])}]
    )
    mask = photo(9, 7, 1) % 5
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(photo(9, 7), mask=mask, features={"joints": np.float16([[1, 2], [3, 4]])})
    np.testing.assert_array_equal(Examples(tmp_path)[0]["mask"], mask)
    assert Examples(tmp_path).column("joints").tolist() == [[[1, 2], [3, 4]]]


def test_columns_need_no_image_and_name_damage(tmp_path):
    folder = write(tmp_path, "p", PETS, 9, 200)
    (shard,) = folder.glob("*.tfrecord")
    payloads = {Examples(folder).selection.record(n).parts["image"] for n in range(9)}
    data = shard.read_bytes()
    for payload in payloads:
        data = data.replace(payload, bytes(len(payload)))
    shard.write_bytes(data)
    some = Examples(folder).select([7, 2])
    assert (some.names.tolist(), some.labels.tolist()) == (["p7", "p2"], [1, 2])
    assert (some.column("id").tolist(), some.column("weight").tolist()) == ([207, 202], [1, 0])
    assert [each.tolist() for each in some.column("tags")] == [["é7"], ["é2", "é2"]]
    with pytest.raises(liquid_tf.DamageError, match="record 7 fails its checksum"):
        some[0]
    shard.write_bytes(data.replace(b"p2", b"p3"))
    with pytest.raises(liquid_tf.DamageError, match="record 2 fails its checksum"):
        Examples(folder).column("name")


@pytest.mark.parametrize(
    ("which", "ids"),
    [
        ([5, -1, 5], [5, 59, 5]),
        (np.uint8([3, 1]), [3, 1]),
        (np.arange(60) % 29 == 1, [1, 30, 59]),
        (slice(None, None, -25), [59, 34, 9]),
        (range(2, 4), [2, 3]),
        (["p9", "p0"], [9, 0]),
        (np.array([b"p9", b"p0"]), [9, 0]),
        ({"p10", "p9"}, [9, 10]),
    ],
)
def test_select_keeps_the_order_given(pets, which, ids):
    some = pets.select(which)
    assert some.column("id").tolist() == loaded(some, shuffle=False) == ids
    assert [each["id"] for each in some[::-1]] == ids[::-1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda e: e[60], IndexError, "60 is out of range for 60"),
        (lambda e: e["p60"], KeyError, "such as 'p0'"),
        (lambda e: e[[1, 2]], TypeError, "call select"),
        (lambda e: e.select([0, -61]), IndexError, "-61 is out of range"),
        (lambda e: e.select([True]), ValueError, "1 booleans for 60"),
        (lambda e: e.select([1.0]), ValueError, "indices, booleans or names"),
        (lambda e: e.select("p1"), ValueError, "one dimension"),
        (lambda e: e.select(["p1", 2]), ValueError, "all of one kind"),
        (lambda e: e.with_labels({0: 1, 1: "cat"}), ValueError, "all of one kind"),
        (lambda e: e.column("image"), ValueError, "must be one of"),
        (lambda e: e.with_labels([0]), ValueError, "1 labels for 60"),
        (lambda e: e.with_labels({0: 3}), ValueError, "not from 0 to 2"),
        (lambda e: e.with_labels({0: "dgo"}), ValueError, "'dgo' is not among"),
        (lambda e: e.with_labels([0] * 60, ["x"]), ValueError, "boxes .* use its classes"),
        (lambda e: e.labels.fill(0), ValueError, "read-only"),
        (lambda e: Loader(e.select([])), ValueError, "nothing to load"),
        (lambda e: Loader(e, split="train"), ValueError, "have their split already"),
        (lambda e: Loader([e, e]), ValueError, r"Examples\(.a.\) \+"),
        (lambda e: Loader({e: 1, e[:5]: 0}), ValueError, "above 0"),
        (lambda e: Loader({e: 1, e[:5]: 1}, sampling="balanced"), ValueError, "no sampling"),
        (lambda e: liquid_tf.interleave(e), ValueError, "use liquid_tf.dataset"),
    ],
)
def test_mistakes_are_explained(pets, call, error, message):
    with pytest.raises(error, match=message):
        call(pets)


@pytest.mark.parametrize("arguments", [{}, {"sampling": "weighted"}, {"sampling": "balanced"}])
def test_a_view_loads_as_a_dataset_of_its_examples_would(pets, farm, tmp_path, arguments):
    view = (farm + pets.select(range(3, 60, 2))).with_labels({"p5": "ant", 0: "emu"})
    with liquid_tf.Writer(tmp_path, class_names=view.class_names) as writer:
        for example, weight in zip(view, view.column("weight"), strict=True):
            parts = {part: example[part] for part in ("name", "label", "boxes")}
            writer.write(example["image"], weight=weight, **parts)
    arguments = arguments | {"image_size": 5, "crop": "random", "flip": True, "seed": 1}
    arguments |= {"features": ("image", "label", "boxes", "name", "index"), "batch_size": 4}
    arguments |= {"epochs": 2, "shard": (1, 2), "start_step": 3}
    assert_same(list(Loader(view, **arguments)), list(Loader(tmp_path, **arguments)))


def test_joining_matches_classes_by_name(pets, farm):
    both = sum([pets, farm])
    assert both.class_names == ["cat", "dog", "emu", "cow", "ant"]
    assert both.features == ("image", "boxes", "label", "name", "id", "tags")  # Not "age".
    labels = [0, 1, 2] * 20 + [3, 1, 4] * 4
    assert both.labels.tolist() == loaded(both, "label", shuffle=False) == labels
    box_labels = [1, 2, 0] * 20 + [1, 4, 3] * 4
    assert [boxes["labels"][0] for boxes in both.column("boxes")] == box_labels
    (boxes,) = Loader(both, features="boxes", batch_size=72, shuffle=False)
    assert boxes["labels"].ravel().tolist() == box_labels


def test_unlike_datasets_and_shared_names_are_refused(pets, tmp_path):
    with liquid_tf.Writer(tmp_path / "grey") as writer:
        writer.write(photo(4, 4, 1), label=0)
    with pytest.raises(ValueError, match=r"3 channels .* 1 channels"):
        pets + Examples(tmp_path / "grey")
    with pytest.raises(ValueError, match=r"'Cat' of .* is 'cat' in"):
        pets + Examples(write(tmp_path / "loud", "l", ["Cat", "b", "c"], 1, 0))
    with pytest.raises(ValueError, match="Several examples"):
        (pets + Examples(write(tmp_path / "again", "p", PETS, 2, 0)))["p1"]
    assert (pets + pets)["p1"]["id"] == 1


def test_labels_can_move_to_other_classes(numbered):
    examples = Examples(numbered)[:4]
    parity = examples.with_labels(["even", "odd"] * 2, class_names=["odd", "even"])
    assert loaded(parity, "label", shuffle=False) == [1, 0, 1, 0]
    renamed = parity.with_labels({1: "none"}, class_names=["even", "none", "odd"])
    assert renamed.labels.tolist() == [0, 1, 0, 2]
    assert examples.labels.tolist() == [0, 1, 2, 3]


def test_a_name_corrects_every_copy_of_its_example_and_an_index_only_one(pets):
    repeated = pets.select([0, 1, 0, 1])
    assert repeated.with_labels({"p0": "emu", 1: "cat"}).labels.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize("feature", ["original_size", "transform"])
def test_a_join_never_passes_a_shrunken_size_off_as_the_original(tmp_path, feature):
    for name, max_size in (("shrunken", 6), ("also", 100), ("whole", None)):
        liquid_tf.convert([photo(8, 12)], tmp_path / name, max_size=max_size, verbose=False)
    shrunken, also, whole = (Examples(tmp_path / name) for name in ("shrunken", "also", "whole"))
    assert loaded(shrunken + also, "original_size", image_size=4) == [[8, 12], [8, 12]]
    with pytest.raises(ValueError, match="shrunken stores one"):
        Loader(whole + shrunken, features=feature, image_size=4)


def test_the_index_is_a_place_in_the_arrays(pets, folders):
    some = pets.select(pets.labels != 1)
    dataset = liquid_tf.dataset(some, features=("index", "name"), batch_size=16)
    assert len(dataset) == 3
    index, names = map(np.concatenate, zip(*dataset.as_numpy_iterator(), strict=True))
    assert sorted(index) == list(range(40)) != index.tolist()
    assert [name.decode() for name in names] == some.names[index].tolist()
    assert loaded(folders[1], "index", shuffle=False) == list(range(12))


def test_a_stored_feature_called_index_keeps_its_name(tmp_path):
    assert loaded(write(tmp_path, "p", PETS, 2, 0, index=7), "index") == [7, 7]


@pytest.mark.parametrize("cache", [{"cache_bytes": 1e6}, {"cache_folder": True}, {}])
def test_blocks_and_caches_serve_a_view(pets, farm, tmp_path, cache):
    view = farm[::2] + pets[5::3]
    options = Options(
        max_read_rate=1e12, **{k: tmp_path if v is True else v for k, v in cache.items()}
    )
    loader = Loader(view, features=("image", "id"), shuffle="blocks", options=options)
    for _ in range(4):
        ((images, ids),) = loader
        assert sorted(ids) == sorted(view.column("id"))
        assert (images == ids[:, None, None, None]).all()
    assert bool(cache) == (loader.opened.engine.totals().cache_hits >= len(view))


def _ids(examples):
    return [int(each["id"]) for each in examples], loaded(examples, shuffle=False)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_view_survives_pickling_and_a_fork(pets, farm):
    view = (pets[:3] + farm[:1]).with_labels({0: "cow"})
    assert view.names[0] == "p0"
    copy = pickle.loads(pickle.dumps(view))
    assert (repr(copy), copy.labels.tolist()) == (repr(view), [3, 1, 2, 3])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(_ids, (view,)) == ([0, 1, 2, 100],) * 2


def test_a_mix_has_its_shares_in_every_batch_and_repeats_a_source_evenly(pets, folders):
    mix = {pets: 1, folders[1]: 3}
    loader = Loader(mix, features=("id", "index"), batch_size=24, seed=5)
    assert len(loader) == 3
    epochs = [list(loader) for _ in range(10)]
    batches = [ids for epoch in epochs for ids, _ in epoch]
    assert {int((ids < 100).sum()) for ids in batches} == {6}
    assert Counter(np.concatenate(batches).tolist()) == {
        **dict.fromkeys(range(60), 3),
        **dict.fromkeys(range(100, 112), 45),
    }
    ids, index = epochs[0][0]
    assert ids.tolist() == (pets + Examples(folders[1])).column("id")[index].tolist()
    assert len({tuple(ids) for ids in batches}) == 30

    arguments = {"features": "id", "batch_size": 12, "seed": 5, "epochs": 10, "start_step": 4}
    halves = [list(Loader(mix, shard=(i, 2), **arguments)) for i in range(2)]
    assert_same(list(map(np.concatenate, zip(*halves, strict=True))), batches[4:])


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 1000)), min_size=2, max_size=4))
def test_any_mix_keeps_its_shares_and_goes_through_each_source(members):
    lengths, weights = map(np.array, zip(*members, strict=True))
    mixture = {"lengths": lengths, "weights": weights.astype(np.uint32)}
    order = Order(int(lengths.sum()), 3, shuffle=True, mixture=mixture)
    drawn = np.concatenate([order.draw_epoch(1, epoch)[:, 0] for epoch in range(3)])
    counts = np.split(np.bincount(drawn, minlength=order.length), np.cumsum(lengths)[:-1])
    for own, weight in zip(counts, weights, strict=True):
        assert np.ptp(own) <= 1
        assert abs(own.sum() - len(drawn) * weight / weights.sum()) < 2


def test_replicas_share_a_mix(pets, farm):
    strategy = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])
    mix, arguments = {pets: 1, farm: 1}, {"features": "id", "seed": 2}
    found = liquid_tf.distribute(strategy, mix, batch_size=9, **arguments)
    ids = [own.numpy() for batch in found for own in strategy.experimental_local_results(batch)]
    assert np.concatenate(ids).tolist() == loaded(mix, batch_size=18, seed=2)


def test_converting_a_view_keeps_its_weights_and_its_features(tmp_path):
    features = {"split": b"fold_1", "class": 7, "key": b"\xff\0", "tags": [b"\xfe", b"a"]}
    with liquid_tf.Writer(tmp_path / "old") as writer:
        writer.write(photo(4, 4), weight=0.25, features=features)
    liquid_tf.convert(Examples(tmp_path / "old"), tmp_path / "new", verbose=False)
    new = Examples(tmp_path / "new", split="train")
    assert new.column("weight").tolist() == [0.25] and "label" not in new.features
    (found,) = Loader(new, features={name: name for name in features}, batch_size=None)
    assert {name: np.array(value, object).tolist() for name, value in found.items()} == features
