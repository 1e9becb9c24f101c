import hashlib
import os
from collections import namedtuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, batches, labels, photo, run

import liquid_tf

AUGMENTED = {
    "batch_size": 5,
    "image_size": (40, 56),
    "crop": "random_resized",
    "flip": True,
    "seed": 3,
    "epochs": 2,
}


def test_it_is_a_dataset_of_known_length_and_shape(numbered):
    dataset = liquid_tf.dataset(numbered, batch_size=10, epochs=2)
    assert isinstance(dataset, tf.data.Dataset)
    assert len(dataset) == len(dataset.map(lambda *batch: batch)) == len(labels(dataset)) == 12
    assert dataset.element_spec == (
        tf.TensorSpec([None, 4, 4, 3], tf.uint8),
        tf.TensorSpec([None], tf.int32),
    )
    dropped = liquid_tf.dataset(numbered, batch_size=10, remainder="drop")
    assert (len(dropped), dropped.element_spec[0].shape) == (5, [10, 4, 4, 3])
    endless = liquid_tf.dataset(numbered, batch_size=53, epochs=None)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    assert len(labels(endless.take(4))) == 4


def test_each_pass_has_every_example_once_in_a_new_order(numbered):
    dataset = liquid_tf.dataset(numbered, batch_size=8, seed=1)
    iter(dataset)  # Never pulled, so it uses up no epoch.
    passes = [labels(dataset) for _ in range(3)]
    for each in passes:
        assert sorted(np.concatenate(each)) == list(range(53))
    assert len({tuple(each[0]) for each in passes}) == 3
    assert labels(liquid_tf.dataset(numbered, batch_size=8, seed=1, epochs=3)) == [
        b for each in passes for b in each
    ]
    assert (
        labels(liquid_tf.dataset(numbered, batch_size=8, seed=1).repeat(2)) == passes[0] + passes[1]
    )
    assert labels(liquid_tf.dataset(numbered, batch_size=8, seed=2)) != passes[0]


def test_without_a_seed_the_order_follows_keras_seed(numbered):
    orders = []
    for seed in (1, 1, 2):
        keras.utils.set_random_seed(seed)
        orders.append(labels(liquid_tf.dataset(numbered)))
    assert orders[0] == orders[1] != orders[2]


def test_fit_sees_the_same_batches_as_three_loops(numbered):
    seen = []

    class Recorder(keras.Model):
        def call(self, images):
            return images

        def train_step(self, batch):
            tf.numpy_function(lambda labels: seen.append(labels.tolist()), [batch[1]], [])
            return {}

    model = Recorder()
    model.compile()
    model.fit(liquid_tf.dataset(numbered, batch_size=8, seed=4), epochs=3, verbose=0)
    looped = liquid_tf.dataset(numbered, batch_size=8, seed=4)
    assert seen == [batch for _ in range(3) for batch in labels(looped)]


@pytest.mark.parametrize("mix", ["source", "dense", "packed", "raw"])
def test_one_seed_gives_the_same_batches_under_any_mix(photos, mixed, tmp_path, mix):
    liquid_tf.convert(photos, tmp_path, mix=mix, verbose=False)
    assert_same(batches(tmp_path, **AUGMENTED), batches(mixed, **AUGMENTED))


@pytest.mark.parametrize("threads", [1, 7])
def test_the_thread_count_changes_nothing(mixed, threads):
    options = liquid_tf.Options(threads=threads)
    assert_same(batches(mixed, options=options, **AUGMENTED), batches(mixed, **AUGMENTED))


def test_the_instruction_set_changes_nothing(mixed):
    script = (
        "import hashlib, sys, liquid_tf\n"
        f"batches = liquid_tf.Loader(sys.argv[1], **{AUGMENTED})\n"
        "print(hashlib.sha256(b''.join(images.tobytes() for images, _ in batches)).hexdigest())"
    )
    here = hashlib.sha256(b"".join(images.tobytes() for images, _ in batches(mixed, **AUGMENTED)))
    assert run("-c", script, mixed, LIQUID_TF_SIMD="sse4").strip() == here.hexdigest()


def test_unequal_sizes_say_what_to_pass_at_once(mixed):
    with pytest.raises(ValueError, match=r"Pass image_size=\(height, width\)"):
        liquid_tf.dataset(mixed)
    assert len(batches(mixed, batch_size=1)) == 23 and len(batches(mixed, features="label")) == 1


def test_a_call_inside_a_graph_is_refused(numbered):
    with pytest.raises(ValueError, match=r"cannot be called in a tf\.function"):
        tf.data.Dataset.range(2).flat_map(lambda _: liquid_tf.dataset(numbered))


def test_any_nest_of_names_gives_that_nest(annotated):
    def first(features, **more):
        return batches(annotated, features=features, image_size=8, seed=0, **more)[0]

    image, mask, label = first(("image", "mask", "label"))
    Pair = namedtuple("Pair", "picture target")
    for names, expected in (
        ({"x": "image"}, {"x": image}),
        (
            ({"x": "image", "y": ["mask", "image"]}, "label"),
            ({"x": image, "y": (mask, image)}, label),
        ),
        (Pair("image", {"z": "label"}), Pair(image, {"z": label})),
    ):
        tf.nest.assert_same_structure(first(names), expected)
        assert_same([first(names)], [expected])
    inputs, weights = first({"x": "image"}, remainder="pad")
    assert list(inputs) == ["x"] and weights.sum() == 18
    assert_same([first({"x": "image"}, map_fn=lambda batch: batch["x"])], [image])


def test_a_batch_without_boxes_has_one_row_of_padding(tmp_path):
    with liquid_tf.Writer(tmp_path) as writer:
        writer.write(photo(99, 99), boxes={"boxes": [[0, 0, 2, 2]], "labels": [0], "iscrowd": [1]})
    arguments = {
        "features": ("boxes", "iscrowd"),
        "image_size": 9,
        "crop": liquid_tf.CenterCrop(fraction=0.5),
    }
    ((boxes, iscrowd),) = batches(tmp_path, **arguments)
    assert boxes["boxes"].tolist() == [[[-1] * 4]]
    assert boxes["labels"].tolist() == iscrowd.tolist() == [[-1]]


def test_features_choose_and_order_the_outputs(annotated):
    image, mask = batches(annotated, image_size=8)[0]
    assert (image.shape, mask.shape) == ((18, 8, 8, 3), (18, 8, 8, 1))
    ((names, ids),) = batches(annotated, features=("name", "label"), shuffle=False)
    assert (names[4], ids[4]) == (b"4", 1)


def test_map_fn_runs_on_each_batch(numbered):
    def step(images, labels):
        if labels[0] == 0:  # Python control flow, as Dataset.map allows.
            labels += 100
        return {"mean": tf.reduce_mean(tf.cast(images, tf.float32), [1, 2, 3])}, labels

    first, second = batches(numbered, batch_size=2, shuffle=False, map_fn=step)[:2]
    assert (first[0]["mean"].tolist(), first[1].tolist(), second[1].tolist()) == (
        [0, 1],
        [100, 101],
        [2, 3],
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size must be an integer"),
        ({"remainder": "last"}, "remainder must be one of"),
        ({"remainder": "drop", "batch_size": 54}, "leaves nothing"),
        ({"features": ("image", "mask")}, "one of 'image', 'label', 'name'"),
        ({"features": {"x": "picture"}}, "one of 'image', 'label', 'name'"),
        ({"features": {"image", "label"}}, "needs an order"),
        ({"crop": "center"}, "needs image_size"),
        ({"crop": "middle", "image_size": 2}, "crop must be"),
        ({"image_size": (2, 2, 3)}, r"must be \(height, width\)"),
        ({"shard": (0, 2)}, "Pass seed="),
        ({"start_step": 1}, "Pass seed="),
        ({"shard": (2, 2), "seed": 0}, "from 0 to 1"),
        ({"start_step": 3, "seed": 0}, "past the 2 steps"),
        ({"shard": (0, 2), "seed": 0, "batch_size": None}, "equal shares"),
        ({"image_size": 20000}, "past the limit"),
        ({"options": tf.data.Options()}, "must be a liquid_tf.Options"),
        ({"device": "tpu"}, "device must be"),
        ({"device": "gpu"}, "TensorFlow sees no /device:GPU:0"),
    ],
)
def test_mistakes_are_explained_at_once(numbered, arguments, message):
    with pytest.raises(ValueError, match=message):
        liquid_tf.dataset(numbered, **arguments)


def test_a_kept_batch_is_never_overwritten_and_memory_stays_flat(tmp_path):
    images = [photo(512, 512, seed=seed) for seed in range(8)]
    with liquid_tf.Writer(tmp_path, mix="packed") as writer:
        for image in images:
            writer.write(image)
    dataset = liquid_tf.dataset(tmp_path, batch_size=2, shuffle=False)
    kept, resident = list(dataset), []
    shuffled = liquid_tf.dataset(tmp_path, batch_size=2)
    for _ in range(50):
        assert sum(1 for _ in shuffled) == 4
        with open("/proc/self/statm") as file:  # noqa: PTH123
            resident.append(int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    np.testing.assert_array_equal(np.concatenate(kept), images)
    assert min(resident[-10:]) - max(resident[:10]) < 20e6  # The batches between come to 190 MB.
