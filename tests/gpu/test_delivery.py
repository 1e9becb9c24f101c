"""The GPU path under TensorFlow's real GPU runtime, on the stand-in driver.

TensorFlow's own kernels do nothing there, so batches are judged by their bytes, copied back.
"""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from digests import RECIPES, digest, load, pinned
from golden_inputs import GOLDEN
from support import EVERYTHING, assert_same, batches, malformed_record, records_of, totals

import liquid_tf

Dataset = tf.data.Dataset
PLAIN = {"batch_size": 5, "image_size": 16, "crop": "random_resized", "seed": 1}


def places(batch):
    """Of its images."""
    return tf.nest.flatten(batch)[0].backing_device[-5:]


@pytest.mark.parametrize("recipe", [n for n in RECIPES if "order" not in n or "shuffled" in n][::2])
def test_a_seed_gives_the_pinned_batches(recipe, many):
    assert digest(load(recipe, many)) == pinned(recipe)


@pytest.mark.parametrize("device", ["auto", "gpu:1"])
@pytest.mark.parametrize("batch_size", [7, None])
def test_every_feature_arrives_as_on_the_cpu(device, batch_size):
    features = liquid_tf.info(GOLDEN / "whole").features
    weighed = liquid_tf.Targets(class_weight={1: 0.5}, label_mode="categorical")
    arguments = {"features": features, "targets": weighed, "batch_size": batch_size, "seed": 0}
    arguments["image_size"] = batch_size and 70
    dataset = liquid_tf.dataset(GOLDEN / "whole", device=device, **arguments)
    found = list(dataset)
    assert digest(found) == digest(liquid_tf.dataset(GOLDEN / "whole", device="cpu", **arguments))
    assert {places(batch) for batch in found} == {"GPU:1" if device == "gpu:1" else "GPU:0"}
    assert totals(dataset).images_on_gpu > 0


def test_views_of_images_and_masks_arrive_as_on_the_cpu(annotated):
    turned = liquid_tf.View(30, "random_resized", True, [liquid_tf.augment.RandomRotation(20)])
    views = [turned, liquid_tf.View(70, "random", flip=True), liquid_tf.View(21, "letterbox")]
    arguments = {"views": views, "targets": liquid_tf.Targets(class_map={7: 8, 8: 9}), "seed": 0}
    dataset = liquid_tf.dataset(annotated, device="gpu", **arguments)
    assert digest(dataset) == digest(liquid_tf.dataset(annotated, device="cpu", **arguments))
    assert totals(dataset).images_on_gpu > 0


@pytest.mark.parametrize("crop", ["random", "random_resized"])
def test_dct_images_arrive_as_on_the_cpu(crop):
    arguments = {**PLAIN, "path": GOLDEN.parent / "v2/dct", "crop": crop, "flip": True, "epochs": 2}
    dataset = liquid_tf.dataset(**arguments)
    assert digest(dataset) == digest(liquid_tf.dataset(device="cpu", **arguments))
    assert totals(dataset).images_on_gpu > 10


def test_a_mix_of_a_folder_and_a_view_arrives_with_its_indices(photos, mixed):
    mix = {photos: 2, liquid_tf.Examples(mixed)[:7]: 1}
    arguments = {**PLAIN, "features": ("index", "image", "label"), "epochs": 2}
    dataset = liquid_tf.dataset(mix, **arguments)
    found = list(dataset)
    assert digest(found) == digest(liquid_tf.dataset(mix, device="cpu", **arguments))
    assert {places(batch) for batch in found} == {"GPU:0"}
    assert totals(dataset).images_on_gpu > 0


def test_a_batch_takes_two_pinned_copies_and_no_wait_for_training(annotated, driver):
    dataset = liquid_tf.dataset(annotated, epochs=None, remainder="pad", **EVERYTHING)
    iterator, counts = iter(dataset), []
    for steps in (1, 12):
        for _ in range(steps):
            assert next(iterator)[0].shape == (7, 40, 50, 3)
        time.sleep(0.5)  # For the batches ahead.
        counts.append(driver.counts())
    since = {name: counts[1][name] - counts[0][name] for name in counts[0]}
    batches = since["downloads"]  # The kernels' status, once for each batch, those ahead too.
    assert batches >= 12
    assert (since["pinned_uploads"], since["pageable_uploads"]) == (2 * batches, 0)
    assert since["waits_for_training"] == 0


def test_the_host_runs_three_batches_ahead_of_a_training_stream_that_is_busy(mixed, driver):
    gc.collect()  # Freeing an earlier test's pinned memory would wait for the whole GPU.
    in_order = liquid_tf.Options(threads=1)
    iterator = iter(liquid_tf.dataset(mixed, options=in_order, epochs=8, **PLAIN))
    found = [next(iterator) for _ in range(12)]  # An iterator's first steps may still wait.
    found[-1][0].numpy()
    time.sleep(0.5)  # For the batches ahead.
    driver.hold_training(True)
    with ThreadPoolExecutor(1) as pool:
        try:
            found += pool.submit(lambda: [next(iterator) for _ in range(3)]).result(timeout=30)
        finally:
            driver.hold_training(False)
    assert_same([*found, *iterator], batches(mixed, epochs=8, **PLAIN))


@pytest.mark.parametrize(("seconds_a_block", "low", "high"), [(10, 0, 0.15), (1e-12, 0.85, 1)])
def test_work_moves_to_the_side_that_is_not_behind(numbered, driver, seconds_a_block, low, high):
    driver.set_speed(seconds_a_block, 1e15)
    dataset = liquid_tf.dataset(numbered, batch_size=8, remainder="drop", epochs=None)
    iterator, marks = iter(dataset), []
    for _ in range(2):
        for _ in range(30):
            next(iterator)
        marks.append(np.array([totals(dataset).images_on_gpu, totals(dataset).images_for_gpus]))
    assert low <= np.divide(*(marks[1] - marks[0])) <= high


KEEPING = {
    "take": lambda d: d.take(2),
    "skip": lambda d: d.skip(3),
    "repeat": lambda d: d.repeat(2),
    "all five": lambda d: d.map(lambda x, y: [{"x": x}, y]).skip(1).repeat().prefetch(2).take(9),
    "epoch": lambda d: d.epoch(4),
}
LEAVING = {
    "unbatch": lambda d: d.unbatch().batch(3),
    "cache": lambda d: d.cache(),
    "shuffle": lambda d: d.shuffle(3, seed=0),
    "zip": lambda d: Dataset.zip(d.map(lambda x, y: x), d.map(lambda x, y: y)),
}


@pytest.mark.parametrize("name", [*KEEPING, *LEAVING])
def test_a_transformed_dataset_gives_the_cpus_bytes(mixed, notices, name):
    transform = (KEEPING | LEAVING)[name]
    ours, theirs = (transform(liquid_tf.dataset(mixed, device=d, **PLAIN)) for d in ("auto", "cpu"))
    found = [*ours, *ours]
    assert digest(found) == digest([*theirs, *theirs])
    assert {places(batch) for batch in found} == {"GPU:0" if name in KEEPING else "CPU:0"}
    assert [text[:29] for text in notices()] == ["liquid_tf decodes on the CPU."] * (
        name in LEAVING
    )


@pytest.mark.parametrize("device", ["auto", "gpu:1"])
def test_map_fn_runs_an_op_without_a_gpu_kernel_on_the_cpu(mixed, device):
    def step(images, labels, seed):
        return images, tf.fingerprint(images), tf.strings.as_string(labels), seed

    found = list(liquid_tf.dataset(mixed, map_fn=step, device=device, **PLAIN))
    assert_same(found, batches(mixed, map_fn=step, device="cpu", **PLAIN))
    assert places(found[0]).startswith("GPU")


def test_a_function_can_loop_over_the_dataset_or_take_its_iterator(mixed):
    @tf.function
    def fingerprints(elements):
        with tf.device("/CPU:0"):
            found = tf.constant("")
            for images, _ in elements:
                with tf.device("/CPU:0"):
                    found += tf.io.serialize_tensor(tf.fingerprint(images))
        return found

    @tf.function
    def step(iterator):
        return next(iterator)

    ours, theirs = (liquid_tf.dataset(mixed, device=device, **PLAIN) for device in ("auto", "cpu"))
    with tf.device("/CPU:0"):
        for kind in (lambda dataset: dataset, iter):
            assert fingerprints(kind(ours)).numpy() == fingerprints(kind(theirs)).numpy() != b""
    iterator = iter(ours)
    assert_same([step(iterator) for _ in range(5)], theirs)
    with pytest.raises(tf.errors.OutOfRangeError):
        step(iterator)
    assert totals(ours).images_for_gpus >= 2 * 23


class Recorder(keras.Model):
    """Keeps each batch that it is given."""

    def __init__(self, seen, **settings):
        super().__init__()
        self.note = lambda *batch: seen.append([each.copy() for each in batch])
        self.compile(**{"jit_compile": False, **settings})
        self.built = True

    def train_step(self, batch):
        tf.numpy_function(self.note, batch, [])
        return {"loss": tf.constant(0.0)}


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_fit_trains_on_the_cpus_batches(mixed, steps_per_execution):
    dataset, seen = liquid_tf.dataset(mixed, **PLAIN), []
    # Keras counts its steps with TensorFlow's kernels.
    with tf.device("/CPU:0" if steps_per_execution > 1 else None):
        model = Recorder(seen, steps_per_execution=steps_per_execution)
        model.fit(dataset, epochs=2, verbose=0, callbacks=[liquid_tf.Callback(dataset)])
    assert_same(seen, batches(mixed, epochs=2, device="cpu", **PLAIN))
    assert totals(dataset).images_for_gpus >= 2 * 23 and totals(dataset).images_on_gpu > 0


def test_fit_with_class_weights_keeps_the_gpu_path(mixed):
    dataset, seen = liquid_tf.dataset(mixed, **PLAIN), []
    Recorder(seen).fit(dataset, class_weight={0: 1.0, 1: 2.0, 2: 3.0}, verbose=0)
    assert_same([batch[:2] for batch in seen], batches(mixed, device="cpu", **PLAIN))
    assert totals(dataset).images_for_gpus >= 23


def test_each_replica_gets_its_share_on_its_own_gpu(mixed):
    strategy, arguments = tf.distribute.MirroredStrategy(), {**PLAIN, "remainder": "pad"}
    distributed = liquid_tf.distribute(strategy, mixed, **arguments)
    expected = batches(mixed, device="cpu", **{**arguments, "batch_size": 10, "epochs": 2})
    shares = [strategy.experimental_local_results(batch) for batch in distributed]
    assert {tuple(map(places, each)) for each in shares} == {("GPU:0", "GPU:1")}
    iterator, step = iter(distributed), tf.function(lambda each: next(each))
    shares += [strategy.experimental_local_results(step(iterator)) for _ in range(3)]
    assert_same([list(map(np.concatenate, zip(*each, strict=True))) for each in shares], expected)


def test_fit_under_a_strategy_takes_distribute_or_a_plain_dataset(numbered):
    strategy, arguments = tf.distribute.MirroredStrategy(), {"seed": 0, "remainder": "drop"}
    expected = sorted(
        np.concatenate([ids for _, ids in batches(numbered, batch_size=10, **arguments)])
    )
    for dataset in (
        liquid_tf.distribute(strategy, numbered, batch_size=5, **arguments),
        liquid_tf.dataset(numbered, batch_size=10, **arguments),
    ):
        seen = []
        with strategy.scope():
            model = Recorder(seen)
        model.fit(dataset, verbose=0, callbacks=[liquid_tf.Callback(dataset)])
        assert all((images[:, 0, 0, 0] == ids).all() for images, ids in seen)
        assert sorted(np.concatenate([ids for _, ids in seen])) == expected


def test_interleave_delivers_to_the_gpu(annotated):
    ours, theirs = (
        records_of(annotated)
        .apply(liquid_tf.interleave(annotated, device=d, **EVERYTHING))
        .repeat(2)
        for d in ("auto", "cpu")
    )
    found = list(ours)
    assert_same(found, theirs)
    assert places(found[0]) == "GPU:0" and totals(ours).images_on_gpu > 0


def test_a_malformed_tile_is_data_loss_before_its_batch_is_delivered(tmp_path):
    records = Dataset.from_tensors(malformed_record(tmp_path)).repeat(6)
    dataset = records.apply(liquid_tf.interleave(tmp_path, batch_size=1))
    iterator = iter(dataset)
    for _ in range(6):
        with pytest.raises(tf.errors.DataLossError, match=r"Example 0 \(0\) is malformed"):
            next(iterator)
    assert totals(dataset).images_on_gpu > 0


def test_a_checkpoint_of_an_iterator_restores_the_rest_and_the_next_epoch(mixed, tmp_path):
    first, second = (liquid_tf.dataset(mixed, **{**PLAIN, "seed": None}) for _ in range(2))
    iterator, restored = iter(first), iter(second)
    next(iterator)
    tf.train.Checkpoint(iterator=iterator).write(tmp_path / "saved")
    tf.train.Checkpoint(iterator=restored).read(tmp_path / "saved").assert_consumed()
    assert_same([*restored, *second], [*iterator, *first])


def test_an_empty_share_is_delivered(numbered):
    dataset = liquid_tf.dataset(numbered, batch_size=26, seed=0, shard=(1, 2))
    assert [images.shape for images, _ in dataset] == [(26, 4, 4, 3), (0, 4, 4, 3)]


def test_a_dropped_dataset_gives_its_gpu_memory_back(mixed):
    def used():
        gc.collect()
        return tf.config.experimental.get_memory_info("GPU:1")["current"]

    before, dataset = used(), liquid_tf.dataset(mixed, device="gpu:1", **PLAIN)
    for _ in range(3):
        next(iter(dataset))
    assert 32 << 20 < used() - before < 128 << 20  # TensorFlow rounds it up.
    del dataset
    deadline = time.monotonic() + 30
    while used() > before:
        assert time.monotonic() < deadline
