"""A `fit` that fails and is run again. tests/tfdata/test_processes.py kills real processes."""

import keras
import pytest
from resumable_fit import Preempted, Recorder, trained_through_restarts
from support import labels

import liquid_tf


@pytest.fixture(scope="module")
def expected(numbered):
    return labels(liquid_tf.dataset(numbered, batch_size=10, remainder="drop", seed=7, epochs=5))


@pytest.mark.parametrize("backup_first", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("endless", [False, True])
def test_no_batch_is_repeated_or_skipped(numbered, tmp_path, expected, backup_first, endless):
    # Within an epoch, soon after a restore, at an epoch's last batch, and at the very last one.
    trained = trained_through_restarts(numbered, tmp_path, (7, 2, 1, 5), endless, backup_first)
    assert trained == expected[:15]


def fit(model, numbered, folder, *more, **arguments):
    dataset = liquid_tf.dataset(numbered, batch_size=10, remainder="drop", seed=7)
    backup = keras.callbacks.BackupAndRestore(str(folder), save_freq=1)
    model.fit(
        dataset, callbacks=[liquid_tf.Callback(dataset), backup, *more], verbose=0, **arguments
    )


def test_steps_that_loss_scaling_skips_are_not_repeated(numbered, tmp_path, expected):
    def model():
        own = Recorder()
        # The first steps overflow, until the scale has been halved often enough.
        own.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.0), 2.0**127))
        return own

    trained = []
    with pytest.raises(Preempted):
        fit(first := model(), numbered, tmp_path, first.log(trained, fail_at=8), epochs=2)
    assert int(first.optimizer.inner_optimizer.iterations.numpy()) < 8
    fit(second := model(), numbered, tmp_path, second.log(trained), epochs=2)
    assert trained == expected[:10]


@pytest.mark.parametrize("new_optimizer", [False, True])
def test_a_second_fit_resumes_where_it_was(numbered, tmp_path, expected, new_optimizer):
    def program(trained, fail_at=None):
        model = Recorder()
        model.compile("adam")
        fit(model, numbered, tmp_path / "first", epochs=2)
        if new_optimizer:
            model.compile("adam")
        epochs = {"initial_epoch": 2, "epochs": 5} if new_optimizer else {"epochs": 2}
        fit(model, numbered, tmp_path / "second", model.log(trained, fail_at), **epochs)

    trained = []
    with pytest.raises(Preempted):
        program(trained, fail_at=7)
    program(trained)
    assert trained == (expected[10:] if new_optimizer else expected[:10])


def test_a_fit_after_a_resumed_one_starts_at_its_own_first_epoch(numbered, tmp_path, expected):
    model, trained = Recorder(), []
    model.compile("adam")
    with pytest.raises(Preempted):
        fit(model, numbered, tmp_path, model.log([], fail_at=7), epochs=2)
    fit(model, numbered, tmp_path, epochs=2)
    fit(model, numbered, tmp_path, model.log(trained), epochs=2)
    assert trained == expected[:10]


def test_files_that_are_saved_during_fit_load_without_the_callback(numbered, tmp_path):
    def model():
        layers = [keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1)]
        return keras.Sequential(layers)

    paths, trained = [str(tmp_path / name) for name in ("a.weights.h5", "a.keras")], model()
    trained.compile("sgd", "mae")
    savers = [keras.callbacks.ModelCheckpoint(p, save_weights_only="h5" in p) for p in paths]
    fit(trained, numbered, tmp_path / "backup", *savers)
    (fresh := model()).load_weights(paths[0])
    for loaded in (fresh, keras.saving.load_model(paths[1])):
        assert (loaded.get_weights()[0] == trained.get_weights()[0]).all()
    assert len(trained.layers) == 2
