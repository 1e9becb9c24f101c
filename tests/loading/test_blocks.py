import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import labels, totals

import liquid_tf
from liquid_tf.loading import order, origins

LENGTH = 3000


def places(shards, together, block, epoch=0):
    edges = np.cumsum([0, *shards])
    blocks = origins.Blocks(block, edges, np.arange(edges[-1]), np.zeros(0))
    return order.Order(edges[-1], together, shuffle="blocks", blocks=blocks).draw_epoch(7, epoch).T


@given(
    st.lists(st.integers(1, 900), min_size=1, max_size=5), st.integers(1, 300), st.integers(1, 40)
)
def test_an_epoch_takes_every_record_once_and_runs_tile_the_shards(shards, together, block):
    place, first, end = places(shards, together, block)
    assert sorted(place) == list(range(sum(shards)))
    assert ((first <= place) & (place < end) & (end - first <= block)).all()
    runs = np.unique(np.stack([first, end], axis=1), axis=0)
    assert (runs[1:, 0] == runs[:-1, 1]).all()
    assert set(np.cumsum(shards)) <= set(end)


@pytest.mark.parametrize("together", [1, 32, 100, 512])
def test_runs_are_long_few_are_open_at_once_and_each_stays_in_one_slot(together):
    length, block = 200_000, 20
    _, first, _ = places([length // 2] * 2, together, block)
    _, opened, run = np.unique(first, return_index=True, return_inverse=True)
    assert length / len(opened) > 0.85 * block
    assert (np.arange(length) % together == opened[run] % together).all()
    closed = length - 1 - np.unique(first[::-1], return_index=True)[1]
    held = np.cumsum(np.bincount(opened, minlength=length) - np.bincount(closed, minlength=length))
    assert held.max() <= 128 + together + 3  # A lane has one, or two across the end of a shard.


def test_batches_of_sorted_input_hold_as_many_classes_as_under_a_global_shuffle():
    length, classes = 1_280_000, 1000
    place, _, _ = places([length], 256, 15)

    def per_batch(order):
        batches = np.sort(order.reshape(-1, 256) * classes // length)
        return (np.diff(batches) != 0).sum(axis=1) + 1

    ours, shuffled = per_batch(place), per_batch(np.random.RandomState(0).permutation(length))
    assert ours.mean() > 0.99 * shuffled.mean()
    assert ours.min() > 0.9 * shuffled.min()


def test_an_example_meets_other_examples_each_epoch():
    def batch_of(epoch):
        return np.argsort(places([64_000], 64, 16, epoch)[0]) // 64

    pairs = np.unique(batch_of(0) * 1000 + batch_of(1), return_counts=True)[1]
    assert (pairs * (pairs - 1)).sum() / (64_000 * 63) < 0.01


@pytest.fixture(scope="module")
def by_class(tmp_path_factory):
    """Two mixes of the same tiny images, whose label is their number."""
    folders = [tmp_path_factory.mktemp("by_class") for _ in range(2)]
    for folder, mix in zip(folders, ("raw", "packed:0.5,dense:0.5"), strict=True):
        with liquid_tf.Writer(folder, mix=mix) as writer:
            for number in range(LENGTH):
                writer.write(np.full((8, 8, 3), number % 251, np.uint8), label=number)
    return folders


@pytest.fixture(autouse=True)
def blocks_of_six(monkeypatch):
    monkeypatch.setattr(origins, "BLOCK_PIXEL_BYTES", 6 * 8 * 8 * 3)


def test_the_order_is_a_permutation_under_any_mix_start_and_sharding(by_class):
    arguments = {"shuffle": "blocks", "seed": 3, "epochs": 2}
    found = list(liquid_tf.dataset(by_class[0], batch_size=64, **arguments).as_numpy_iterator())
    assert all((images == ids[:, None, None, None] % 251).all() for images, ids in found)
    whole = [ids.tolist() for _, ids in found]
    first, second = np.concatenate(whole).reshape(2, LENGTH)
    assert sorted(first) == sorted(second) == list(range(LENGTH))
    assert (first != second).mean() > 0.99
    arguments |= {"batch_size": 32, "start_step": 40}
    halves = [labels(liquid_tf.dataset(by_class[1], shard=(i, 2), **arguments)) for i in range(2)]
    assert [a + b for a, b in zip(*halves, strict=True)] == whole[40:]


def test_a_worker_reads_only_its_share_of_the_bytes(by_class):
    arguments = {"batch_size": 25, "shuffle": "blocks", "seed": 0, "epochs": 10, "shard": (1, 4)}
    options = liquid_tf.Options(max_read_rate=1e12)  # From the page cache, it reads no blocks.
    dataset = liquid_tf.dataset(by_class[0], options=options, **arguments)
    assert len(labels(dataset)) == 300
    epochs = totals(dataset).bytes_read / (liquid_tf.info(by_class[0]).bytes / 4)
    assert 9.9 < epochs < 11.3  # It reads an epoch ahead.


def test_blocks_refuse_sampling(numbered):
    with pytest.raises(ValueError, match="needs shuffle=True"):
        liquid_tf.dataset(numbered, shuffle="blocks", sampling="balanced")
