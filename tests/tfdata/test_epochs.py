"""Which epoch each pass gets: through branches, threads, workers and the tf.data service."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, batches, labels

import liquid_tf

Dataset, service = tf.data.Dataset, tf.data.experimental.service


def images_of(images, ids):
    return images


def ids_of(images, ids):
    return ids


@pytest.fixture
def load(numbered):
    return lambda **more: liquid_tf.dataset(numbered, **{"batch_size": 8, "seed": 1, **more})


@pytest.fixture(scope="module")
def epochs(numbered):
    """The labels of each batch of the first epochs."""
    steps = labels(liquid_tf.dataset(numbered, batch_size=8, seed=1, epochs=12))
    return [steps[first : first + 7] for first in range(0, len(steps), 7)]


def paired_order(pairs):
    order = []
    for images, ids in pairs.as_numpy_iterator():
        assert (images[..., 0, 0, 0] == ids).all()
        order += np.ravel(ids).tolist()
    return tuple(order)


BEFORE_THE_BRANCHES = {
    "nothing": lambda dataset: dataset,
    "a map": lambda dataset: dataset.map(lambda *batch: batch).prefetch(2),
    "unbatch and filter": lambda dataset: dataset.unbatch().filter(lambda _, id: id >= 0),
}


@pytest.mark.parametrize("before", BEFORE_THE_BRANCHES)
@pytest.mark.parametrize("batch_size", [8, pytest.param(53, marks=pytest.mark.slow)])
def test_a_zip_of_two_maps_is_paired_in_a_new_order_each_pass(load, before, batch_size):
    dataset = BEFORE_THE_BRANCHES[before](load(batch_size=batch_size))
    first, second = dataset.map(images_of), dataset.map(ids_of)
    pairs = Dataset.zip(first, second)
    orders = {paired_order(pairs)}
    for branch in (first, second):
        next(iter(branch))
        orders.add(paired_order(pairs))
    assert len(orders) == 3 and all(sorted(order) == list(range(53)) for order in orders)


def test_a_zip_is_paired_after_another_op_has_looked_at_one_branch(load):
    dataset = load()
    first, second = dataset.map(images_of), dataset.map(ids_of)
    next(iter(Dataset.zip(second, Dataset.range(1))))
    assert len(paired_order(Dataset.zip(first, second))) == 53


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, None])
@pytest.mark.parametrize("taken", [-1, 1])
def test_repeated_branches_stay_paired_when_one_runs_epochs_ahead(load, count, taken):
    dataset = load(batch_size=53).take(taken)
    ahead = dataset.map(images_of).repeat(count).prefetch(5)
    pairs = Dataset.zip(ahead, dataset.map(ids_of).repeat(count)).take(3)
    orders = np.reshape([paired_order(pairs) for _ in range(2)], (6, 53))
    assert len({tuple(order) for order in orders}) == 6


def test_a_dataset_zipped_with_itself_has_two_orders(load, epochs):
    dataset = load()
    pairs = list(Dataset.zip(dataset, dataset).as_numpy_iterator())
    assert [[pair[side][1].tolist() for pair in pairs] for side in (0, 1)] == epochs[:2]


def test_loops_takes_and_repeats_get_the_epochs_in_turn(load, epochs):
    dataset = load()
    short, mapped = dataset.take(2), dataset.map(lambda *batch: batch)
    assert [labels(each) for each in (short, mapped, short)] == [
        epochs[0][:2],
        epochs[1],
        epochs[2][:2],
    ]
    assert labels(dataset.repeat(2)) == epochs[3] + epochs[4]
    assert labels(short.repeat(2)) == epochs[5][:2] + epochs[6][:2]
    assert labels(dataset.repeat().take(9)) == epochs[7] + epochs[8][:2]
    assert labels(dataset) == epochs[9]
    assert labels(load().repeat().skip(15).take(2)) == epochs[2][1:3]
    assert [len(each) for each in (short, mapped, short.repeat(3))] == [2, 7, 6]


def test_a_function_that_loops_gets_the_next_epoch_at_each_call(load, epochs):
    @tf.function
    def last_labels(dataset):
        last = tf.zeros([0], tf.int32)
        for _, ids in dataset:
            tf.autograph.experimental.set_loop_options(shape_invariants=[(last, [None])])
            last = ids
        return last

    dataset = load()
    assert [last_labels(dataset).numpy().tolist() for _ in range(2)] == [e[-1] for e in epochs[:2]]


def test_a_function_is_traced_when_it_is_given(load):
    dataset = load(shuffle=False)
    for step in (1, 10):
        dataset = dataset.map(lambda images, ids: (images, ids + step))  # noqa: B023
    assert labels(dataset.take(1)) == [list(range(11, 19))]


def test_an_iterator_outlives_its_dataset_with_its_epoch(load, epochs):
    iterator = iter(Dataset.zip(load(start_step=2), Dataset.range(9)))
    assert [batch[1].numpy().tolist() for batch, _ in iterator] == epochs[0][2:]


def test_one_epoch_is_the_same_under_any_graph_and_uses_up_none(load, epochs):
    dataset = load(epochs=None)
    fixed = dataset.epoch(3)
    assert len(fixed) == 7 and labels(fixed) == labels(fixed) == epochs[3]
    assert (
        labels(fixed.repeat(2))
        == labels(Dataset.range(2).flat_map(lambda _: fixed))
        == 2 * epochs[3]
    )
    assert len(paired_order(Dataset.zip(fixed, fixed).map(lambda a, b: (a[0], b[1])))) == 53
    assert labels(dataset.take(7)) == epochs[0]


@pytest.mark.slow
def test_threads_get_epochs_of_their_own(load):
    dataset, start = load(batch_size=53), threading.Barrier(4)

    def order(_):
        iterator = iter(dataset)
        start.wait()
        return tuple(next(iterator)[1].numpy())

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(order, range(80)))) == 80


CUTS = {
    "take, skip": lambda d: (d.take(3), d.skip(3)),
    "skip, take": lambda d: (d.skip(3), d.take(3)),
    "with a gap": lambda d: (d.take(2), d.skip(4)),
    "one batch": lambda d: (d.take(1), d.skip(1)),
    "after maps": lambda d: (d.map(ids_of).take(3), d.map(ids_of).prefetch(1).skip(3)),
    "of examples": lambda d: (d.unbatch().take(20), d.unbatch().skip(20)),
}


@pytest.mark.parametrize("cut", CUTS)
def test_take_and_skip_cannot_split_a_dataset_that_reshuffles(load, cut):
    with pytest.raises(ValueError, match=r"val_fraction=.*dataset\.epoch\(0\)"):
        CUTS[cut](load())
    CUTS[cut](load(shuffle=False))


def test_the_way_that_the_refusal_names_holds_examples_out(load):
    fixed = load().epoch(0)
    held_out, rest = (np.concatenate(labels(part)) for part in (fixed.take(3), fixed.skip(3)))
    assert sorted([*held_out, *rest]) == list(range(53))


def test_a_look_or_a_window_is_no_split(load, epochs):
    dataset = load()
    assert labels(dataset.take(1)) == epochs[0][:1]
    assert labels(dataset.skip(3).take(2)) == epochs[1][3:5]


def flat(dataset):
    return np.concatenate(labels(dataset)).tolist()


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("map_fn", [None, lambda *batch: batch])
def test_a_look_on_one_worker_keeps_the_shares_disjoint(load, shuffle, map_fn):
    arguments = {"batch_size": 4, "shuffle": shuffle, "map_fn": map_fn}
    chief, other = (load(shard=(i, 2), **arguments) for i in range(2))
    looks = {tuple(next(iter(chief))[1].numpy()) for _ in range(6)}
    assert len(looks) > 2  # A loop with `break` still sees new batches.
    orders = [flat(chief) + flat(other) for _ in range(3)]
    assert all(sorted(order) == list(range(53)) for order in orders)
    assert labels(chief) == labels(load(shard=(0, 2), **arguments).epoch(3))


def test_a_look_on_one_worker_keeps_its_start_step(load):
    looked, plain = (load(shard=(0, 2), batch_size=4, start_step=3) for _ in range(2))
    next(iter(looked))
    assert [labels(looked) for _ in range(2)] == [labels(plain) for _ in range(2)]


def test_an_abandoned_pass_gets_new_crops(annotated):
    arguments = {"image_size": 9, "crop": "random", "shuffle": False, "seed": 0, "shard": (0, 2)}
    dataset = liquid_tf.dataset(annotated, batch_size=4, **arguments)
    assert len({next(iter(dataset))[1].numpy().tobytes() for _ in range(3)}) == 3


def test_sharding_by_hand_needs_a_seed_and_survives_a_look(load):
    with pytest.raises(ValueError, match="Pass seed="):
        load(seed=None).shard(2, 0)
    halves = [load().rebatch(4).shard(2, i) for i in range(2)]
    next(iter(halves[0]))
    assert sorted(flat(halves[0]) + flat(halves[1])) == list(range(53))


@pytest.fixture(scope="module")
def dispatcher():
    server = service.DispatchServer()
    config = service.WorkerConfig(server.target.partition("://")[2], heartbeat_interval_ms=20)
    workers = [service.WorkerServer(config) for _ in range(2)]
    yield server.target
    for each in (*workers, server):
        each._stop()


@pytest.mark.slow
def test_the_data_service_gives_each_pass_the_next_epoch(load, epochs, dispatcher):
    serve = service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher)
    served = load().map(lambda *batch: batch).apply(serve).prefetch(1)
    assert [sorted(labels(served)) for _ in range(3)] == [sorted(each) for each in epochs[:3]]
    fixed = load().epoch(5).apply(serve)
    assert sorted(labels(fixed)) == sorted(labels(fixed)) == sorted(epochs[5])


@pytest.mark.slow
def test_a_named_job_and_a_registered_dataset_get_new_epochs_too(load, epochs, dispatcher):
    policy, dataset = service.ShardingPolicy.DYNAMIC, load()
    named = load().apply(service.distribute(policy, dispatcher, job_name="shared"))
    number = service.register_dataset(dispatcher, dataset)
    for served in (
        named,
        service.from_dataset_id(policy, dispatcher, number, dataset.element_spec),
    ):
        assert [sorted(labels(served)) for _ in range(2)] == [sorted(each) for each in epochs[:2]]


def test_replicas_together_equal_one_worker(mixed):
    arguments = {"image_size": 16, "crop": "random", "seed": 1, "remainder": "pad"}
    expected = batches(mixed, batch_size=8, epochs=2, **arguments)
    for kind in (tf.distribute.MirroredStrategy, tf.distribute.experimental.CentralStorageStrategy):
        strategy = kind(["/CPU:1", "/CPU:2"])
        distributed = liquid_tf.distribute(strategy, mixed, batch_size=4, **arguments)
        shares = [strategy.experimental_local_results(b) for _ in range(2) for b in distributed]
        together = [[tf.concat(parts, 0) for parts in zip(*each, strict=True)] for each in shares]
        assert_same(together, expected)
