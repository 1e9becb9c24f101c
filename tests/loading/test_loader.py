"""`Loader` with NumPy. tests/loading/test_frameworks.py has the other frameworks."""

import gc
import itertools
import json
import os
import pickle
import shutil
import weakref

import numpy as np
import pytest
from support import EVERYTHING, assert_same, batches, labels

import liquid_tf
from liquid_tf import Loader
from liquid_tf.loading import frameworks, ranks

ORDER = {"batch_size": 10, "seed": 7}


def seen(loader, most=None):
    return [batch[1].tolist() for batch in itertools.islice(loader, most)]


@pytest.fixture(scope="module")
def epochs(numbered):
    dataset = liquid_tf.dataset(numbered, **ORDER)
    return [labels(dataset) for _ in range(4)]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"remainder": "pad", "targets": liquid_tf.Targets(class_weight={7: 2.0})},
        {"features": ({"x": "image"}, "name"), "batch_size": None},
        {"features": ("name", "label"), "epochs": 2, "start_step": 4, "sampling": "balanced"},
        {"shard": (2, 3), "batch_size": 4, "shuffle": "blocks"},
        {"shard": (4, 5), "batch_size": 3},  # Its last batch is empty.
    ],
)
def test_batches_equal_those_of_dataset(annotated, arguments):
    arguments = EVERYTHING | arguments
    loader, dataset = Loader(annotated, **arguments), liquid_tf.dataset(annotated, **arguments)
    for _ in range(2):
        assert_same(loader, dataset.as_numpy_iterator())


def test_extra_features_keep_their_types_and_ragged_ones_are_lists(tmp_path):
    values = [
        {
            "rows": np.ones((n, 2), np.float16),
            "flag": n == 1,
            "id": 2**40 + n,
            "text": ["", "é" * n],
        }
        for n in (2, 0, 1)
    ]
    with liquid_tf.Writer(tmp_path) as writer:
        for each in values:
            writer.write(np.zeros((2, 2), np.uint16), features=each)
    ((rows, flag, id, text),) = Loader(tmp_path, features=list(values[0]), shuffle=False)
    assert_same(rows, [each["rows"] for each in values])
    assert_same([flag, id], [np.array([False, False, True]), 2**40 + np.array([2, 0, 1])])
    assert text.tolist() == [[b"", "é".encode() * n] for n in (2, 0, 1)]


def test_a_kept_batch_is_never_overwritten_and_outlives_its_loader(mixed):
    arguments = {"image_size": 200, "batch_size": 4, "seed": 0, "epochs": 6}
    loader = Loader(mixed, **arguments)
    engine = weakref.ref(loader.opened.engine)
    kept = [images[1:] for images, _ in itertools.islice(loader, 0, None, 5)]
    gc.disable()
    del loader
    gc.enable()
    assert engine() is None and not kept[0].flags.owndata
    assert_same(kept, [images[1:] for images, _ in batches(mixed, **arguments)[::5]])


def test_dropped_batches_give_their_memory_back(mixed):
    loader = Loader(mixed, image_size=200, batch_size=2, remainder="drop", epochs=20)
    assert len({images.ctypes.data for images, _ in loader}) < len(loader) / 3


def test_a_tensor_that_no_consumer_takes_is_deleted(mixed, monkeypatch):
    deleted, functions = [], liquid_tf.base.native.functions
    delete = functions.liquid_delete_export
    monkeypatch.setattr(functions, "liquid_delete_export", lambda *a: deleted.append(delete(*a)))
    loader = Loader(mixed, image_size=8)
    list(loader)
    assert not deleted
    monkeypatch.setattr(frameworks.Framework, "wrap", lambda _, array: array.__dlpack__())
    list(loader)
    assert len(deleted) == 2


def test_a_pass_takes_its_epoch_at_its_first_batch_unless_one_is_set(numbered, epochs):
    loader = Loader(numbered, **ORDER)
    unused, early = iter(loader), iter(loader)
    assert len(loader) == 6 and seen(loader, 1) == epochs[0][:1] and seen(loader) == epochs[1]
    loader.sampler.set_epoch(3)
    assert seen(early) == epochs[3]
    loader.set_epoch(0)
    assert seen(unused) == epochs[0]


@pytest.mark.parametrize("arguments", [{}, {"epochs": 2}, {"epochs": None}, {"shard": (1, 2)}])
def test_a_state_from_any_step_gives_the_rest_of_the_run(numbered, arguments):
    def run(loader, steps):
        passes = itertools.chain.from_iterable(itertools.repeat(loader))
        return [(y.tolist(), loader.state_dict()) for _, y in itertools.islice(passes, steps)]

    loader = Loader(numbered, batch_size=10, **arguments)
    next(iter(loader))  # Among several ranks, the epoch then comes again in another order.
    whole = run(loader, 20)
    for step, (_, state) in enumerate(whole[:14], 1):
        restored = Loader(numbered, batch_size=10, **arguments)
        restored.load_state_dict(json.loads(json.dumps(state)))
        assert restored.state_dict() == state
        assert run(restored, 20 - step) == whole[step:]


def test_set_epoch_keeps_a_restored_position_within_that_epoch(numbered, epochs):
    first, second = Loader(numbered, **ORDER), Loader(numbered, batch_size=10)
    first.set_epoch(2)
    seen(first, 4)
    second.load_state_dict(first.state_dict())
    second.set_epoch(2)
    assert len(second) == 6 and seen(second) == epochs[2][4:] and seen(second) == epochs[3]
    assert seen(pickle.loads(pickle.dumps(first))) == epochs[2][4:]


@pytest.fixture
def launch(monkeypatch):
    def launch(rank, total):
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
            monkeypatch.setenv(name, str(rank if "RANK" in name else total))

    return launch


def test_ranks_agree_without_a_seed_and_resume_on_another_number(numbered, launch):
    shares = []
    for rank in range(2):
        launch(rank, 2)
        loader = Loader(numbered, batch_size=5)
        shares.append(seen(loader, 2))
    assert len(seen(Loader(numbered, batch_size=1, shard=(0, 1)))) == 53
    state = loader.state_dict()
    launch(0, 1)
    alone = Loader(numbered, batch_size=10)
    alone.load_state_dict(state)
    assert sorted(itertools.chain(*shares[0], *shares[1], *seen(alone))) == list(range(53))


def test_a_loader_follows_a_launcher_that_starts_after_it(numbered, launch):
    loader = Loader(numbered, batch_size=5)
    seen(loader, 1)
    launch(1, 2)
    assert seen(loader) == labels(liquid_tf.dataset(numbered, batch_size=5, shard=(1, 2), seed=0))
    launch(0, 1)
    assert loader.state_dict()["epoch"] == 1


def test_a_state_that_is_loaded_before_the_launcher_starts_is_kept(numbered, launch):
    loader = Loader(numbered, batch_size=5)
    loader.load_state_dict(loader.state_dict() | {"seed": 7, "epoch": 2})
    launch(1, 2)
    share = liquid_tf.dataset(numbered, batch_size=5, shard=(1, 2), seed=7)
    assert seen(loader) == labels(share.epoch(2))


@pytest.mark.parametrize(("own", "threads", "expected"), [(16, None, 4), (4, None, 4), (16, 3, 3)])
def test_local_ranks_divide_the_cores(numbered, launch, monkeypatch, own, threads, expected):
    launch(0, 4)
    monkeypatch.setattr(ranks, "cores", lambda: own)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(16 if process else own))
    loader = Loader(numbered, options=liquid_tf.Options(threads=threads))
    assert loader.opened.arguments.options.threads == expected


def test_damage_raises_or_is_skipped_and_its_name_is_escaped(tmp_path, capfd):
    with liquid_tf.Writer(tmp_path / "data", mix="raw") as writer:
        for number in range(3):
            writer.write(np.full((9, 9), 70 + number, np.uint8), name=f"é\x1b[2J\x9b\u202e{number}")
    shard = tmp_path / "data/train-00000.tfrecord"
    shard.write_bytes(shard.read_bytes().replace(bytes([71] * 9), bytes(9), 1))
    arguments, name = {"batch_size": 1, "shuffle": False, "seed": 0}, r"é\x1b[2J\x9b\u202e1"
    iterator = iter(Loader(shard.parent, **arguments))
    assert next(iterator).max() == 70
    with pytest.raises(liquid_tf.DamageError, match="record 1 ") as raised:
        next(iterator)
    assert name in raised.value.message and next(iterator).max() == 72
    with pytest.raises(Exception, match="record 1 ") as raised:
        batches(shard.parent, **arguments)
    assert name in raised.value.message
    skipping = Loader(shard.parent, options=liquid_tf.Options(on_error="skip"), **arguments)
    assert len(list(skipping)) == 3 and skipping.skipped > 0 and name in capfd.readouterr().err
    shutil.move(shard, tmp_path)
    with pytest.raises(liquid_tf.DamageError, match="is missing"):
        Loader(shard.parent)


def test_mistakes_name_their_cause(numbered):
    for arguments, message in (
        ({"framework": "tf"}, "framework must be one of 'numpy', 'torch', 'jax'"),
        ({"device": "tpu"}, 'device must be "auto"'),
        ({"device": "gpu:99"}, "numpy sees no such GPU"),
        ({"start_step": 1}, "Pass seed="),
    ):
        with pytest.raises(ValueError, match=message):
            Loader(numbered, **arguments)
    loader = Loader(numbered, epochs=None)
    with pytest.raises(TypeError, match="never ends"):
        len(loader)
    with pytest.raises(ValueError, match="the result of state_dict"):
        loader.load_state_dict({"epoch": 1})
    next(iter(loader))
    with pytest.raises(ValueError, match="total_batch_size=32, but this loader has 8"):
        Loader(numbered, batch_size=8).load_state_dict(loader.state_dict())
