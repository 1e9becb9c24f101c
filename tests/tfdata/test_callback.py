"""The figures and the advice. tests/tfdata/test_callback_resume.py has the resuming."""

import io
import itertools
import logging
import random
import shlex
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import labels

import liquid_tf
from liquid_tf.cli.main import _parse
from liquid_tf.loading.opening import Arguments
from liquid_tf.loading.samples import sample_sheet
from liquid_tf.tfdata import callback
from liquid_tf.tfdata import figures as measuring
from liquid_tf.tfdata.figures import Figures, Job, advise
from liquid_tf.tfdata.iterator import HostIterator


class Recorder(keras.Model):
    """Keeps the labels of each batch."""

    def __init__(self, **settings):
        super().__init__()
        self.seen = Seen()
        self.compile("sgd", **{"run_eagerly": True, **settings})
        self.built = True

    def train_step(self, batch):
        tf.numpy_function(self.note, [tf.nest.flatten(batch)[-1]], [])
        self.optimizer._iterations.assign_add(1)
        return {"loss": tf.constant(0.0)}

    def note(self, found):
        self.seen.batches.append(found.tolist())


class Seen:
    def __init__(self):
        self.batches = []


def fit(dataset, folder, model=None, **arguments):
    """Each figure's values, by step."""
    watcher = liquid_tf.Callback(dataset, folder)
    (model or Recorder()).fit(dataset, callbacks=[watcher], verbose=0, **arguments)
    figures = {}
    for file in (folder / "input").iterdir():
        for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator():
            event = tf.compat.v1.Event.FromString(record)
            for value in event.summary.value:
                name = value.tag.removeprefix("input/")
                figures.setdefault(name, {})[event.step] = tf.make_ndarray(value.tensor)
    return figures


@pytest.fixture
def clock(monkeypatch):
    """The callback's time, which passes only when a test says so."""

    class Clock:
        now = 0.0
        process_time = staticmethod(lambda: 0)

        def perf_counter(self):
            return self.now

        def delay(self, owner, method, seconds):
            """Makes each call of the method take the next of those times."""
            plain = getattr(owner, method)

            def slow(*arguments):
                self.now += next(seconds, 0)
                return plain(*arguments)

            monkeypatch.setattr(owner, method, slow)

    clock = Clock()
    for module in (callback, measuring):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def no_samples(monkeypatch):
    """Saves the time of a second dataset."""
    monkeypatch.setattr(callback, "sample_sheet", lambda _: None)


@pytest.fixture
def warnings(caplog):
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if (record.name, record.levelno) == ("liquid_tf", logging.WARNING)
    ]


@pytest.mark.parametrize("seeded", [True, False])
def test_the_figures_leave_order_and_epochs_as_they_are(numbered, tmp_path, seeded):
    def load():
        random.seed(3)
        return liquid_tf.dataset(numbered, batch_size=20, seed=5 if seeded else None)

    plain = load()
    expected, next_draw = [batch for _ in range(3) for batch in labels(plain)], random.random()
    model = Recorder()
    figures = fit(load(), tmp_path, model, epochs=3)
    assert model.seen.batches == expected and random.random() == next_draw
    assert list(figures["examples_per_second"]) == [3, 6, 9] and list(figures["samples"]) == [0]
    assert "once" not in model.train_function.__name__


@pytest.mark.usefixtures("no_samples")
def test_the_figures_count_examples_bytes_and_cache_hits(numbered, tmp_path, monkeypatch):
    ticks, read = iter(range(10**6)), callback.read_figures
    # Each stretch takes one second.
    monkeypatch.setattr(callback, "read_figures", lambda *a: replace(read(*a), seconds=next(ticks)))
    monkeypatch.setattr(callback, "_POINT", float("inf"))
    dataset = liquid_tf.dataset(numbered, batch_size=20, options=liquid_tf.Options(cache_bytes=1e6))
    figures = fit(dataset, tmp_path, epochs=3)
    assert figures["examples_per_second"] == {3: 33, 6: 53, 9: 53}  # Less the very first step.
    assert figures["cache_hits_percent"][9] == 100 and figures["read_bytes_per_second"][9] == 0
    assert 53 * 28 < figures["read_bytes"][9] <= 2 * liquid_tf.info(numbered).bytes
    assert figures["decoded_on_gpu_percent"] == {3: 0, 6: 0, 9: 0}


def test_only_the_time_that_a_batch_takes_to_come_counts_as_waiting(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(measuring, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))

    class Unfinished:
        """A result that a device needs 4 more seconds for."""

        def __array__(self, *_, **__):
            now[0] = max(now[0], self.done)
            return np.zeros(())

    def train(batches):
        next(batches)
        result = Unfinished()
        result.done = now[0] + 4
        return {"loss": result}

    def batches():
        for arrival in range(10, 60, 10):
            now[0] = max(now[0], arrival)
            yield np.zeros((7, 1))

    model, source = Recorder(), batches()
    model.train_function = train
    clock = measuring.StepClock(model, nominal_batch=99)
    for _ in range(5):
        clock.watch_next_call(1)
        model.train_function(source)
    assert (clock.steps, clock.examples, clock.waited) == (5, 35, 10 + 4 * 6)


@pytest.mark.usefixtures("no_samples")
@pytest.mark.parametrize(("input_seconds", "percent"), [(0, 0), (3, 75)])
def test_slow_input_shows_as_waiting_and_a_slow_model_does_not(
    numbered, tmp_path, warnings, clock, monkeypatch, input_seconds, percent
):
    monkeypatch.setattr(callback, "_POINT", float("inf"))
    clock.delay(Recorder, "note", itertools.repeat(1))
    clock.delay(HostIterator, "_next_internal", itertools.repeat(input_seconds))
    figures = fit(liquid_tf.dataset(numbered, batch_size=10), tmp_path)
    assert figures["waiting_percent"] == {6: percent}
    assert ["slow step of your own" in each for each in warnings()] == ([True] if percent else [])


@pytest.mark.usefixtures("no_samples")
def test_starting_an_epoch_counts_as_waiting(numbered, tmp_path, clock):
    dataset = liquid_tf.dataset(numbered)
    clock.delay(Recorder, "note", itertools.repeat(1))
    # Keras makes an iterator before and after each epoch.
    clock.delay(type(dataset), "__iter__", iter([0, 0, 2]))
    assert fit(dataset, tmp_path, epochs=2)["waiting_percent"] == {2: 0, 4: 50}


@pytest.mark.usefixtures("no_samples")
def test_slow_storage_is_named_once(mixed, tmp_path, warnings, monkeypatch):
    monkeypatch.setattr(callback, "_VERDICT", 0.1)
    monkeypatch.setattr(measuring, "_machine_cpu_seconds", float)  # Other tests are running too.
    options = liquid_tf.Options(max_read_rate=liquid_tf.info(mixed).bytes)
    dataset = liquid_tf.dataset(mixed, image_size=8, batch_size=4, options=options)
    figures = fit(dataset, tmp_path, epochs=3)
    [advice] = warnings()
    assert "bottleneck is max_read_rate" in advice
    [written] = figures["advice"].values()
    assert written.item().decode().split() == advice.split()


@pytest.mark.slow
def test_replicas_add_up(numbered, tmp_path):
    strategy = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])
    dataset = liquid_tf.distribute(strategy, numbered, batch_size=10, remainder="drop")
    with strategy.scope():
        model = keras.Sequential(
            [keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1)]
        )
        model.compile("sgd", "mae")
    batch = next(iter(dataset))
    assert measuring._examples_in(batch) == 20
    figures = fit(dataset, tmp_path, model, epochs=2)
    assert list(figures["waiting_percent"]) == [2, 4]


@pytest.mark.usefixtures("no_samples")
def test_a_wait_that_cannot_be_timed_is_left_out(numbered, tmp_path):
    model = Recorder(steps_per_execution=2, run_eagerly=False)
    figures = fit(liquid_tf.dataset(numbered, batch_size=11), tmp_path, model)
    assert list(figures["examples_per_second"]) == [5] and "waiting_percent" not in figures


@pytest.mark.usefixtures("no_samples")
def test_a_fit_that_cannot_resume_says_so_when_it_is_restored(numbered, tmp_path, warnings):
    model = Recorder()
    model._initial_epoch = 1
    fit(liquid_tf.dataset(numbered).repeat(), tmp_path, model, epochs=3, steps_per_epoch=2)
    [warning] = warnings()
    assert "starts this epoch from its first batch" in warning and "seed=" in warning


def test_mistakes_are_named(numbered, tmp_path, monkeypatch):
    dataset = liquid_tf.dataset(numbered)
    with pytest.raises(ValueError, match=r"as in Callback\(train, log_dir\). It got a str"):
        liquid_tf.Callback("logs")
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=r"cannot write figures to .*file"):
        fit(dataset, tmp_path / "file")
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(ValueError, match="pip install tensorboard"):
        liquid_tf.Callback(dataset, tmp_path)


@pytest.mark.parametrize("feature", ["mask", "boxes"])
def test_samples_show_their_targets_where_the_crop_put_them(annotated, tmp_path, feature):
    def sheet(*features):
        geometry = {"image_size": (40, 80), "crop": "random_resized", "flip": True}
        dataset = liquid_tf.dataset(annotated, features=features, map_fn=lambda *_: 0, **geometry)
        return sample_sheet(dataset.opened)

    plain, marked = sheet("image"), sheet("image", feature)
    assert plain.shape == (4 * 84 + 4, 4 * 164 + 4, 3)
    inside = np.tile(np.pad(np.ones((80, 160), bool), ((4, 0), (4, 0))), (4, 4))
    plain, marked = plain[:-4, :-4], marked[:-4, :-4].astype(int)
    white, black = inside & (plain.min(2) == 255), inside & (plain.max(2) == 0)
    if feature == "mask":  # One tint for the rectangles, and another for the ground.
        for pixels in (marked[white], marked[black]):
            assert (pixels == np.median(pixels, 0)).all(1).mean() > 0.99 and np.ptp(pixels[0]) > 0
    else:
        near_white = tf.nn.max_pool2d(np.float32(white)[None, ..., None], 33, 1, "SAME")[0, ..., 0]
        outlined = np.ptp(marked, axis=2) > 50
        assert outlined.mean() > 0.02 and near_white.numpy()[outlined].mean() > 0.95


def test_samples_of_unequal_size_reach_the_board(mixed, tmp_path):
    figures = fit(liquid_tf.dataset(mixed, batch_size=1), tmp_path, steps_per_epoch=2)
    assert Image.open(io.BytesIO(figures["samples"][0][2])).width == 4 * 164 + 4


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(measuring, "cores", lambda: 8)
    monkeypatch.setattr(measuring.os, "sched_getaffinity", lambda _: set(range(8)))


WAITING = Figures(seconds=10, cpu_seconds=5, waits=100, waited=6, bytes_read=2e8)


@pytest.mark.parametrize(
    ("figures", "options", "expected"),
    [
        ({"waited": 1.9}, {}, None),
        ({"waits": 20_000}, {}, None),
        ({"cpu_seconds": 75, "waited_on_storage": 6}, {}, "the CPU, with 7.5 of 8 cores"),
        (
            {"waited_on_storage": 9},
            {},
            'bottleneck is storage, at 20.0MB/s.\nTry shuffle="blocks", or',
        ),
        ({"waited_on_storage": 9}, {"max_read_rate": 1e9}, "bottleneck is storage"),
        ({"waited_on_storage": 9}, {"max_read_rate": 21e6}, "bottleneck is max_read_rate"),
        ({"waited_on_storage": 9}, {"cache_bytes": 1e6}, "a larger Options(cache_bytes=)"),
        ({"machine_cpu_seconds": 80}, {}, "other programs take 7.5 of 8 cores"),
        ({"device_seconds": 9}, {}, "bottleneck is the GPU"),
        ({"cpu_seconds": 21}, {"threads": 2}, "bottleneck is threads=2"),
        ({}, {}, "a slow step of your own"),
    ],
)
def test_advice_names_the_bottleneck(numbered, eight_cores, figures, options, expected):
    job = Job(Arguments(path=numbered, options=liquid_tf.Options(**options)))
    advice = advise(replace(WAITING, **figures), job)
    assert advice is None if expected is None else expected in advice


def test_the_advised_commands_describe_the_job_and_keep_an_odd_path_whole(eight_cores):
    path, options = "/my $data; 'x'", liquid_tf.Options(max_read_rate=2e7, threads=3)
    job = {"image_size": (30, 40), "crop": liquid_tf.CenterCrop(fraction=0.9), "antialias": False}
    advice = advise(
        replace(WAITING, waited_on_storage=9), Job(Arguments(path=path, options=options, **job))
    )
    profile, remix = (_parse(shlex.split(line)) for line in advice.splitlines()[-2:])
    assert (profile.path, profile.image_size, profile.crop) == (path, [30, 40], "center")
    assert (profile.storage_rate, profile.cores, profile.antialias) == ("20000000", 3, False)
    assert (remix.dataset, remix.profile) == (path, profile.save)


@pytest.mark.parametrize(
    ("path", "options", "waited_on_storage", "cache_bytes"),
    [
        ("data", {}, 0, None),
        ("data", {}, 9, "0"),
        ("data", {"max_read_rate": 1e9}, 0, "0"),
        ("data", {"max_read_rate": 1e9, "cache_bytes": 500}, 9, "500"),
        ("memory://data", {}, 0, "0"),
    ],
)
def test_the_advice_counts_on_no_cache_or_core_that_the_job_lacks(
    eight_cores, path, options, waited_on_storage, cache_bytes
):
    busy = {"cpu_seconds": 60, "training_cpu_seconds": 25, "machine_cpu_seconds": 70}
    job = Job(Arguments(path=path, shuffle="blocks", options=liquid_tf.Options(**options)))
    advice = advise(replace(WAITING, waited_on_storage=waited_on_storage, **busy), job)
    profile = _parse(shlex.split(advice.splitlines()[-2]))
    assert (profile.cache_bytes, profile.cores, profile.shuffle) == (cache_bytes, 4.5, "blocks")
