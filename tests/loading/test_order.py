import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, batches, labels, photo

import liquid_tf
from liquid_tf.loading.order import Order

CROPS = {"image_size": 16, "crop": "random_resized", "flip": True, "seed": 5}


def shuffled(seed, epoch, count):
    return Order(count, 100, shuffle=True).draw_epoch(seed, epoch)[:, 0]


@given(st.integers(1, 5000), st.integers(0, 2**62), st.integers(0, 1000))
def test_a_shuffle_is_a_permutation(count, seed, epoch):
    np.testing.assert_array_equal(np.sort(shuffled(seed, epoch, count)), np.arange(count))


def test_a_shuffle_is_even():
    counts = np.zeros((6, 6))
    for epoch in range(6000):
        counts[np.arange(6), shuffled(0, epoch, 6)] += 1
    assert np.abs(counts - 1000).max() < 120  # Four standard deviations.
    neighbours = shuffled(0, 0, 10**5)
    assert abs(np.corrcoef(neighbours[1:], neighbours[:-1])[0, 1]) < 0.013


@pytest.mark.parametrize("start_step", [1, 4, 5, 9, 10])
def test_start_step_gives_exactly_the_rest(mixed, start_step):
    arguments = {"batch_size": 5, "epochs": 2, **CROPS}
    whole = liquid_tf.dataset(mixed, **arguments)
    rest = liquid_tf.dataset(mixed, start_step=start_step, **arguments)
    assert len(rest) == 10 - start_step
    assert_same([*rest, *rest], [*whole, *whole][start_step:])


def test_start_step_costs_nothing(numbered):
    far = 10**15 + 3
    dataset = liquid_tf.dataset(numbered, batch_size=11, epochs=None, seed=5, start_step=far)
    expected = shuffled(5, far // 5, 53)[33:44]
    assert labels(dataset.take(1)) == [expected.tolist()]


@pytest.mark.parametrize("seed", [5, None])
def test_a_checkpoint_at_any_step_restores_the_rest_and_the_next_epoch(mixed, tmp_path, seed):
    arguments = {"batch_size": 6, **CROPS, "seed": seed}
    dataset = liquid_tf.dataset(mixed, **arguments)
    list(dataset)
    iterator, stream = iter(dataset), []
    for step in range(4):
        stream.append(next(iterator))
        tf.train.Checkpoint(iterator=iterator).write(tmp_path / str(step))
    stream += list(dataset)
    for step in range(4):
        fresh = liquid_tf.dataset(mixed, **arguments)
        iterator = iter(fresh)
        tf.train.Checkpoint(iterator=iterator).read(tmp_path / str(step)).assert_consumed()
        assert_same([*iterator, *fresh], stream[step + 1 :])


@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
@pytest.mark.parametrize(("workers", "batch_size"), [(2, 4), (3, 7)])  # The last leaves one none.
def test_workers_together_equal_one_worker(mixed, remainder, workers, batch_size):
    arguments = {"remainder": remainder, "epochs": 2, **CROPS}
    shards = [
        batches(mixed, batch_size=batch_size, shard=(i, workers), **arguments)
        for i in range(workers)
    ]
    together = [
        tuple(map(np.concatenate, zip(*step, strict=True))) for step in zip(*shards, strict=True)
    ]
    assert_same(together, batches(mixed, batch_size=batch_size * workers, **arguments))


def test_a_run_resumes_on_another_number_of_workers(numbered):
    def steps(workers, start_step):
        arguments = {"batch_size": 12 // workers, "seed": 1, "epochs": 2, "start_step": start_step}
        shards = [
            labels(liquid_tf.dataset(numbered, shard=(i, workers), **arguments))
            for i in range(workers)
        ]
        return [np.concatenate(step).tolist() for step in zip(*shards, strict=True)]

    assert steps(3, start_step=6) == steps(2, start_step=0)[6:]


@pytest.mark.parametrize(("workers", "batch_size"), [(4, 5), (2, 100)])
def test_padding_counts_every_example_once(numbered, workers, batch_size):
    counts = np.zeros(53)
    for i in range(workers):
        for _, ids, weights in batches(
            numbered, batch_size=batch_size, remainder="pad", shard=(i, workers), shuffle=False
        ):
            assert ids.shape == weights.shape == (batch_size,)
            np.add.at(counts, ids, weights)
    assert counts.tolist() == [1] * 53


def test_a_worker_with_no_example_left_gets_an_empty_batch(numbered):
    found = batches(numbered, batch_size=26, seed=0, shard=(1, 2))
    assert [(images.shape, ids.shape) for images, ids in found][1] == ((0, 4, 4, 3), (0,))


@pytest.fixture
def weighted(tmp_path):
    with liquid_tf.Writer(tmp_path) as writer:
        for label, weight in zip(
            [0, 0, 0, 0, 0, 0, 1, 1, 3], [0, 1, 1, 1, 1, 1, 4, 9, 0], strict=True
        ):
            writer.write(photo(30, 30), label=label, weight=weight)
    return tmp_path


def test_weighted_sampling_follows_the_weights(weighted):
    epochs = batches(weighted, features="name", sampling="weighted", epochs=200, seed=0)
    counts = np.array([np.bincount(names.astype(int), minlength=9) for names in epochs])
    expected = np.array([0, 1, 1, 1, 1, 1, 4, 9, 0]) / 2
    assert np.abs(counts - expected).max() < 1
    np.testing.assert_allclose(counts.mean(axis=0), expected, atol=0.12)


def test_balanced_sampling_evens_the_classes_and_crops_repeats_anew(weighted):
    for images, ids in batches(weighted, sampling="balanced", epochs=5, **CROPS):
        assert np.bincount(ids).tolist() == [3, 3, 0, 3]
        assert len({image.tobytes() for image in images[ids == 3]}) == 3
