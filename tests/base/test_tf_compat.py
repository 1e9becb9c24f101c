"""Each private name of TensorFlow and Keras that we use still exists, and does what we need."""

import keras
import pytest
import tensorflow as tf
from support import records_of

import liquid_tf
from liquid_tf.base import tf_compat
from liquid_tf.tfdata import batches, iterator


@pytest.fixture
def model():
    model = keras.Sequential(
        [keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=2), "mae", run_eagerly=True)
    return model


@pytest.mark.parametrize("name", tf_compat.PRIVATE_NAMES)
def test_an_imported_name_exists(name):
    assert getattr(tf_compat, name) is not None


@pytest.mark.parametrize(
    "kind", [batches.Batches, iterator.HostIterator, iterator.GpuIterator, iterator._IteratorSpec]
)
def test_the_private_methods_that_we_override_are_still_tensorflows(kind):
    hooks = {"_variant_tensor", "_inputs", "_next_internal", "_type_spec", "_serialize"}
    hooks |= {"_component_specs", "_to_components", "_from_components"}
    ours = [base for base in kind.__mro__ if base.__module__.startswith("liquid_tf")]
    overridden = {name for base in ours for name in vars(base)} & hooks
    theirs = ours[-1].__base__ if kind is not iterator.GpuIterator else tf_compat.OwnedIterator
    assert overridden and all(hasattr(theirs, name) for name in overridden)


def test_the_runtime_tells_its_state():
    assert tf_compat.is_synchronous() and not tf_compat.is_one_of_several_workers()
    assert not tf.function(tf_compat.is_synchronous)()


def test_a_value_joins_its_owners_checkpoints(tmp_path):
    owner, value = tf.Module(), tf.Variable(3)
    tf_compat.add_to_checkpoints(owner, value, "value")
    saved = tf.train.Checkpoint(owner).write(tmp_path / "checkpoint")
    value.assign(0)
    tf.train.Checkpoint(owner).read(saved)
    assert value == 3


def test_a_dataset_shows_its_inputs_and_its_files(numbered):
    records = records_of(numbered)
    assert tf_compat.inputs_of(records.take(1)) == [records]
    same = records.shuffle(2).cache().prefetch(1).with_options(tf.data.Options())
    assert len(tf_compat.tfrecord_files(same)) == 1
    assert tf_compat.tfrecord_files(records.take(1)) is None


def test_a_distributed_dataset_takes_a_cardinality():
    strategy = tf.distribute.MirroredStrategy(["CPU:1"])
    distributed = strategy.distribute_datasets_from_function(lambda _: tf.data.Dataset.range(9))
    tf_compat.set_cardinality(distributed, 4)
    assert distributed.cardinality == 4


def test_fit_starts_at_the_restored_epoch_and_its_steps_are_counted(model, numbered):
    assert tf_compat.restored_epoch(model) is None
    tf_compat.set_restored_epoch(model, 2)
    assert model.fit(liquid_tf.dataset(numbered), epochs=3, verbose=0).epoch == [2]
    assert (tf_compat.restored_epoch(model), tf_compat.trained_steps(model)) == (2, 2)


def test_the_callback_raises_if_keras_keeps_its_position_elsewhere(model, numbered, monkeypatch):
    fit, dataset = model.fit, liquid_tf.dataset(numbered, seed=0)
    monkeypatch.setattr(keras.Model, "fit", lambda self: self._first_epoch)
    with pytest.raises(RuntimeError, match="a resumed fit would repeat data"):
        fit(dataset, callbacks=[liquid_tf.Callback(dataset)], verbose=0)
