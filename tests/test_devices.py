"""The two-device pipeline, with a second logical CPU in the GPU's place."""

import json
import logging
from types import SimpleNamespace

import keras
import pytest
import tensorflow as tf
from support import assert_same, batches, image_of_one_tile, start

import liquid_tf
from liquid_tf.gpu import library, selftest
from liquid_tf.loading import devices

EVERYTHING = {
    "features": ("image", "mask", "boxes", "label"),
    "batch_size": 7,
    "image_size": (40, 50),
    "crop": "random_resized",
    "flip": True,
    "seed": 2,
}


def records_of(folder):
    return tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.tfrecord"))))


@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_two_devices_share_the_work_and_change_nothing(annotated, remainder):
    arguments = {**EVERYTHING, "epochs": 4, "remainder": remainder}
    dataset = liquid_tf.dataset(annotated, device="cpu:1", **arguments)
    found = list(dataset)
    assert len(dataset) == len(found) == 12
    assert_same(found, batches(annotated, device="cpu", **arguments))
    assert all(tensor.backing_device.endswith("CPU:1") for tensor in tf.nest.flatten(found))
    on_host, on_device = dataset._balancer.host.totals(), dataset._balancer.device.totals()
    assert on_host[0] == on_device[0] == 12 and on_host[1] > 0 and on_device[1] > 0
    if remainder == "keep":  # Of 18 images, 7 are `source`.
        assert on_host[1] + on_device[1] == 4 * 11


LOG_PLACEMENT = """
import sys, liquid_tf, tensorflow as tf
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
tf.debugging.set_log_device_placement(True)
step = lambda images, labels: tf.math.erf(images / 255)
list(liquid_tf.dataset(sys.argv[1], image_size=8, device="cpu:1", map_fn=step))
"""


def test_each_stage_runs_where_it_should(mixed):
    process = start("-c", LOG_PLACEMENT, mixed, TF_CPP_MIN_LOG_LEVEL="0")
    log = "".join(process.communicate(timeout=180)).splitlines()

    def places(op):
        return {line[-5:] for line in log if f"({op})" in line}

    assert places("LiquidFetch") == places("DecodeAndCropJpeg") == {"CPU:0"}
    assert places("LiquidAssemble") == {"CPU:0", "CPU:1"}
    assert places("Erf") == {"CPU:1"}


def test_fit_keeps_batches_on_the_device_with_xla_on(mixed):
    seen = set()

    class Spy(keras.Sequential):
        def make_train_function(self, force=False):
            super().make_train_function(force)
            step = self.train_function

            def spying(iterator):
                batch = next(iterator)
                seen.update(tensor.backing_device[-5:] for tensor in batch)
                return step(iter([batch]))

            self.train_function = spying

    model = Spy([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(3)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), jit_compile=True)
    dataset = liquid_tf.dataset(mixed, batch_size=5, image_size=8, device="cpu:1")
    model.fit(dataset, epochs=2, verbose=0)
    assert (seen, model.jit_compile, model.optimizer.iterations.numpy()) == ({"CPU:1"}, True, 10)
    assert dataset._balancer.device.totals()[0] == 10


@pytest.mark.parametrize("device", ["cpu", "cpu:1"])
@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_interleave_equals_dataset(annotated, device, remainder):
    arguments = {**EVERYTHING, "remainder": remainder}
    merged = records_of(annotated).apply(
        liquid_tf.interleave(annotated, device=device, **arguments)
    )
    plain = liquid_tf.dataset(annotated, shuffle=False, **arguments)
    assert len(merged) == len(plain)
    for _ in range(2):  # Each pass has new crops.
        ours, theirs = list(merged), list(plain)
        if remainder == "pad":  # They pad with different examples.
            ours[-1], theirs[-1] = ((b[0][:4], b[-1]) for b in (ours[-1], theirs[-1]))
        assert_same(ours, theirs)


def test_interleave_keeps_the_users_order_and_counts_only_what_it_can(numbered):
    transform = liquid_tf.interleave(numbered, batch_size=10)
    records = records_of(numbered)
    assert len(records.shuffle(9).prefetch(1).apply(transform)) == 6
    odd = records.shard(2, 1).apply(transform)
    assert odd.cardinality() == tf.data.UNKNOWN_CARDINALITY
    assert [int(label) for _, ids in odd for label in ids] == list(range(1, 53, 2))
    with pytest.raises(ValueError, match="single serialized records"):
        records.batch(2).apply(transform)


@pytest.mark.parametrize("device", ["cpu", "cpu:1"])
def test_a_malformed_tile_is_data_loss_on_either_device(tmp_path, device):
    with liquid_tf.Writer(tmp_path, mix="packed") as writer:
        writer.write(tf.zeros([2, 3], tf.uint8))
    example = tf.train.Example.FromString(next(iter(records_of(tmp_path))).numpy())
    example.features.feature["image/encoded"].bytes_list.value[0] = image_of_one_tile(
        2, 2, 3, b"\0\0\1\0\xff"
    )
    records = tf.data.Dataset.from_tensors(example.SerializeToString())
    with pytest.raises(tf.errors.DataLossError, match="Example 0 is malformed"):
        list(records.apply(liquid_tf.interleave(tmp_path, device=device)))


def test_names_cannot_go_to_a_device(mixed):
    with pytest.raises(ValueError, match='"name" is a string'):
        liquid_tf.dataset(mixed, features=("image", "name"), device="cpu:1")


@pytest.fixture
def with_gpu(monkeypatch, tmp_path):
    """TensorFlow lists a GPU, and our GPU library is at a path that the test controls."""
    gpu = tf.config.LogicalDevice("/device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: [gpu])
    monkeypatch.setattr(library, "PATH", tmp_path / "_gpu_ops.so")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    caches = (library.load, selftest.failure, devices._say_once)
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.mark.parametrize(
    ("built_for", "message"),
    [
        (None, "has not been built"),
        ("2.0.0", "is for TensorFlow 2.0.0"),
        (tf.__version__, "does not load"),
    ],
)
def test_without_a_fitting_library_auto_says_so_once_and_gpu_is_an_error(
    numbered, with_gpu, caplog, built_for, message
):
    if built_for:
        library.PATH.with_suffix(".json").write_text(json.dumps({"tensorflow": built_for}))
    with caplog.at_level(logging.WARNING, "liquid_tf"):
        assert len(batches(numbered)) == len(batches(numbered)) == 2
    assert caplog.text.count(message) == 1
    with pytest.raises(ValueError, match=f"(?s){message}.*liquid-tf build-gpu"):
        liquid_tf.dataset(numbered, device="gpu")


def test_auto_takes_the_gpu_only_after_a_proof_and_remembers_it_by_build_and_driver(
    with_gpu, monkeypatch
):
    verdicts = [("wrong pixels", True), ("no room", False), (None, True), (None, True)]
    monkeypatch.setattr(selftest, "run_proof", lambda device: verdicts.pop(0))
    monkeypatch.setattr(library, "load", lambda: None)

    def in_a_new_process(build, driver):
        selftest.failure.cache_clear()
        library.PATH.write_text(build)
        monkeypatch.setattr(selftest, "_driver_version", lambda: driver)
        return devices.choose_destination("auto", SimpleNamespace(host_reason=None)).decodes, len(
            verdicts
        )

    assert in_a_new_process("a", "1") == in_a_new_process("a", "1") == (False, 3)
    assert in_a_new_process("a", "2") == (False, 2)  # Undecided, so it is tried again.
    assert in_a_new_process("a", "2") == in_a_new_process("a", "2") == (True, 1)
    assert in_a_new_process("b", "2") == (True, 0)


def test_the_proof_passes_on_a_second_device_and_fails_on_a_missing_one():
    assert selftest.run_proof("cpu:1") == (None, True)
    fault, lasting = selftest.run_proof("gpu:9")
    assert "sees no /device:GPU:9" in fault and not lasting


def test_each_replica_decodes_its_share_on_its_own_device(mixed):
    strategy = tf.distribute.MirroredStrategy(["/CPU:1", "/CPU:2"])
    arguments = {"image_size": 16, "crop": "random", "seed": 1, "remainder": "pad"}
    distributed = liquid_tf.distribute(strategy, mixed, batch_size=4, **arguments)
    together = []
    for batch in distributed:
        shares = strategy.experimental_local_results(batch)
        assert [share[0].backing_device[-5:] for share in shares] == ["CPU:1", "CPU:2"]
        together.append([tf.concat(parts, 0) for parts in zip(*shares, strict=True)])
    assert_same(together, batches(mixed, batch_size=8, **arguments))
    assert all(shard._balancer.device.totals()[1] > 0 for shard in distributed._liquid_shards)


def test_other_strategies_get_a_shard_for_each_local_replica(numbered):
    strategy = tf.distribute.experimental.CentralStorageStrategy(["/CPU:1", "/CPU:2"])
    distributed = liquid_tf.distribute(strategy, numbered, batch_size=4, seed=1, remainder="pad")
    shares = [strategy.experimental_local_results(batch[1]) for batch in distributed]
    expected = batches(numbered, batch_size=8, seed=1, remainder="pad")
    assert_same([tf.concat(each, 0) for each in shares], [batch[1] for batch in expected])


def test_iterators_dropped_midway_leave_the_next_one_whole(mixed):
    dataset = liquid_tf.dataset(mixed, batch_size=2, image_size=8, shuffle=False, device="cpu:1")
    for _ in range(20):
        next(iter(dataset))
    assert_same(dataset, batches(mixed, batch_size=2, image_size=8, shuffle=False))


@pytest.mark.parametrize("option", ["cache_bytes", "max_read_rate"])
def test_interleave_refuses_options_that_it_could_not_honour(mixed, option):
    with pytest.raises(ValueError, match="reads nothing itself"):
        liquid_tf.interleave(mixed, options=liquid_tf.Options(**{option: 1e6}))
