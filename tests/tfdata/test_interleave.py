"""`interleave`: the engine on a user's own stream of records."""

import pytest
import tensorflow as tf
from digests import digest
from golden_inputs import GOLDEN
from support import EVERYTHING, assert_same, malformed_record, records_of

import liquid_tf


@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_interleave_equals_dataset(annotated, remainder):
    arguments = {**EVERYTHING, "remainder": remainder}
    merged = records_of(annotated).apply(liquid_tf.interleave(annotated, **arguments))
    plain = liquid_tf.dataset(annotated, shuffle=False, **arguments)
    assert len(merged) == len(plain)
    for _ in range(2):  # Each pass has new crops.
        ours, theirs = list(merged), list(plain)
        if remainder == "pad":  # They pad with different examples.
            ours[-1], theirs[-1] = ((b[0][:4], b[-1]) for b in (ours[-1], theirs[-1]))
        assert_same(ours, theirs)


def test_records_that_protobuf_has_written_again_give_every_feature():
    folder = GOLDEN / "whole"
    stored = tf.data.TFRecordDataset(list(map(str, folder.glob("train-*.tfrecord"))))
    parsed = map(tf.train.Example.FromString, stored.as_numpy_iterator())
    in_order = sorted(parsed, key=lambda each: each.features.feature["number"].int64_list.value[0])
    records = tf.data.Dataset.from_tensor_slices([each.SerializeToString() for each in in_order])
    arguments = {"features": liquid_tf.info(folder).features, "image_size": 9, "batch_size": 3}
    assert digest(records.apply(liquid_tf.interleave(folder, **arguments))) == digest(
        liquid_tf.dataset(folder, shuffle=False, **arguments)
    )


def test_interleave_keeps_the_users_order_and_counts_only_what_it_can(numbered):
    transform = liquid_tf.interleave(numbered, batch_size=10)
    records = records_of(numbered)
    assert len(records.shuffle(9).prefetch(1).apply(transform)) == 6
    odd = records.shard(2, 1).apply(transform)
    assert odd.cardinality() == tf.data.UNKNOWN_CARDINALITY
    twice = [int(label) for _, ids in odd.repeat(2) for label in ids]
    assert twice == list(range(1, 53, 2)) * 2
    with pytest.raises(ValueError, match="single serialized records"):
        records.batch(2).apply(transform)


def test_a_malformed_tile_is_data_loss(tmp_path):
    records = tf.data.Dataset.from_tensors(malformed_record(tmp_path))
    with pytest.raises(tf.errors.DataLossError, match=r"Example 0 \(0\) is malformed"):
        list(records.apply(liquid_tf.interleave(tmp_path)))


@pytest.mark.parametrize("cut", [0, 5, 100, -3])
def test_a_record_that_is_not_ours_is_refused(numbered, cut):
    records = tf.data.Dataset.from_tensors(next(records_of(numbered).as_numpy_iterator())[:cut])
    with pytest.raises(tf.errors.InvalidArgumentError, match="A record has no feature"):
        list(records.apply(liquid_tf.interleave(numbered)))


@pytest.mark.parametrize("option", ["cache_bytes", "max_read_rate"])
def test_interleave_refuses_options_that_it_could_not_honour(mixed, option):
    with pytest.raises(ValueError, match="reads nothing itself"):
        liquid_tf.interleave(mixed, image_size=8, options=liquid_tf.Options(**{option: 1e6}))
